"""Dicts, lists, tuples and named tuples, walked without TensorFlow."""

from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from tfagents_lite.specs.layout import Path, children, label

_CONTAINERS = (tuple, list, Mapping)


def is_nest(value: object) -> bool:
    return isinstance(value, _CONTAINERS)


def like(nest: Any, values: Iterable[Any]) -> Any:
    """A container of the kind of `nest`, with one of `values` for each of its children."""
    if isinstance(nest, Mapping):
        return (OrderedDict if isinstance(nest, OrderedDict) else dict)(zip(nest, values))
    return type(nest)(*values) if hasattr(nest, "_fields") else type(nest)(values)


def map_leaves(function: Callable[..., Any], nest: Any, *others: Any) -> Any:
    """Calls `function` on each leaf of `nest`, and on what the `others` hold in its place."""
    if not is_nest(nest):
        return function(nest, *others)
    mapped = [
        map_leaves(function, child, *[other[key] for other in others])
        for key, child in children(nest)
    ]
    return like(nest, mapped)


def flatten(nest: Any) -> list[Any]:
    """The leaves in the order of `tf.nest`, which sorts a dict's keys."""
    if not is_nest(nest):
        return [nest]
    inner = [nest[key] for key in sorted(nest)] if isinstance(nest, Mapping) else nest
    return [leaf for child in inner for leaf in flatten(child)]


def pack(nest: Any, leaves: Iterable[Any]) -> Any:
    """Undoes `flatten`: a nest like `nest` that holds `leaves`."""
    leaves = iter(leaves)
    if not is_nest(nest):
        return next(leaves)
    if isinstance(nest, Mapping):
        packed = {key: pack(nest[key], leaves) for key in sorted(nest)}
        return like(nest, [packed[key] for key in nest])
    return like(nest, [pack(child, leaves) for child in nest])


def stack(specs: Any, values: Iterable[Any]) -> Any:
    """Stacks nests along a new first axis, in the dtypes of their specs."""
    return map_leaves(lambda spec, *rows: np.array(rows, spec.dtype), specs, *values)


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
