"""Dicts, lists, tuples and named tuples, walked without TensorFlow."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from tfagents_lite.specs.layout import Path, children, label


def is_nest(value: object) -> bool:
    return isinstance(value, Mapping | tuple | list)


def like(nest: Any, values: Iterable[Any]) -> Any:
    """A container of the kind of `nest`, with one of `values` for each of its children."""
    if isinstance(nest, Mapping):
        return dict(zip(nest, values))
    return type(nest)(*values) if hasattr(nest, "_fields") else type(nest)(values)


def map_leaves(function: Callable[..., Any], nest: Any, *others: Any) -> Any:
    """Calls `function` on each leaf of `nest`, and on what the `others` hold in its place."""
    if not is_nest(nest):
        return function(nest, *others)
    mapped = (
        map_leaves(function, child, *(other[key] for other in others))
        for key, child in children(nest)
    )
    return like(nest, mapped)


def mismatches(spec: Any, value: Any, name: str) -> Iterator[str]:
    """Says, leaf by leaf, where a value departs from a nest of array specs."""
    if not is_nest(spec):
        if problem := spec.mismatch(value):
            yield f"{name} {problem}"
        return
    if isinstance(spec, Mapping):
        if not isinstance(value, Mapping):
            yield f"{name} is {value!r:.60}, but its spec is a dict of {list(spec)}"
            return
        for key in value:
            if key not in spec:
                yield f"{label(name, (key,))} has no spec"
    elif not isinstance(value, tuple | list) or len(value) != len(spec):
        yield f"{name} is {value!r:.60}, but its spec is a sequence of {len(spec)}"
        return
    for key, child in children(spec):
        path: Path = (key,)
        inner = f"{name}.{spec._fields[key]}" if hasattr(spec, "_fields") else label(name, path)
        if isinstance(value, Mapping) and key not in value:
            yield f"{inner} is missing"
        else:
            yield from mismatches(child, value[key], inner)
