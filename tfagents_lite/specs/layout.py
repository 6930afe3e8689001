"""A nest of specs, resolved once to flat lists so that acting needs no `tf.nest`."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tfagents_lite.errors import UserError
from tfagents_lite.runtime import quiet
from tfagents_lite.specs.leaves import Column, Spec

Path = tuple[Any, ...]


def children(nest: Any) -> list[tuple[Any, Any]]:
    return list(nest.items() if isinstance(nest, Mapping) else enumerate(nest))


def label(root: str, path: Path) -> str:
    """Names a leaf as Python would reach it: `action["arm"][0]`."""
    return root + "".join(f'["{key}"]' if isinstance(key, str) else f"[{key}]" for key in path)


def fill(skeleton: Any, values: Sequence[Any]) -> Any:
    """Replaces each position in a nest of positions by its value."""
    if isinstance(skeleton, int):
        return values[skeleton]
    if isinstance(skeleton, dict):
        return {key: fill(child, values) for key, child in skeleton.items()}
    return tuple([fill(child, values) for child in skeleton])


def _walk(skeleton: Any, path: Path = ()) -> Iterator[tuple[int, Path]]:
    if isinstance(skeleton, int):
        yield skeleton, path
    else:
        for key, child in children(skeleton):
            yield from _walk(child, (*path, key))


class Layout:
    """The leaves of a nest of specs in `tf.nest` order, and the arrays that hold their values."""

    def __init__(self, spec: Any, root: str) -> None:
        nest = quiet.tensorflow().nest
        self.spec = spec
        self._is_leaf = isinstance(spec, Spec)
        self.leaves: list[Any] = nest.flatten(spec)
        self.skeleton = nest.pack_sequence_as(spec, list(range(len(self.leaves))))
        self.paths = [path for _, path in sorted(_walk(self.skeleton))]
        self.labels = [label(root, path) for path in self.paths]
        self.names = ["/".join(map(str, path)) or root for path in self.paths]
        self.columns: list[Column] = []
        self._spans: list[slice] = []
        for name, leaf in zip(self.names, self.leaves):
            first = len(self.columns)
            self.columns += [c._replace(name=f"{name}/{c.name}".strip("/")) for c in leaf.columns()]
            self._spans.append(slice(first, len(self.columns)))

    @property
    def width(self) -> int:
        return sum(leaf.width for leaf in self.leaves)

    def pack(self, values: Sequence[Any]) -> Any:
        """Turns one value per leaf into a nest."""
        return fill(self.skeleton, values)

    def by_leaf(self, columns: Sequence[Any]) -> list[tuple[Any, list[Any]]]:
        """Pairs each leaf with its share of a list that has one entry per column."""
        return [(leaf, list(columns[span])) for leaf, span in zip(self.leaves, self._spans)]

    def pick(self, nest: Any, position: int) -> Any:
        """Returns one leaf's value from a nest of values."""
        try:
            for key in self.paths[position]:
                nest = nest[key]
        except (KeyError, IndexError, TypeError):
            found = f"keys {list(nest)}" if isinstance(nest, Mapping) else f"{nest!r:.60}"
            raise UserError(f"{self.labels[position]} is missing; found {found}.") from None
        return nest

    def store(self, nest: Any) -> list[np.ndarray]:
        """Checks a nest of values and copies it into one array per column."""
        position = 0
        arrays = []
        try:
            if self._is_leaf:
                return self.spec.store(nest)
            for position, leaf in enumerate(self.leaves):
                arrays += leaf.store(self.pick(nest, position))
        except (ValueError, TypeError) as error:
            raise self._fault(position, error) from None
        return arrays

    def store_rows(self, nest: Any) -> list[np.ndarray]:
        """`store` for a nest of batched values. Each column has a leading axis."""
        position = 0
        arrays = []
        try:
            for position, leaf in enumerate(self.leaves):
                values = self.pick(nest, position)
                if np.isscalar(values) or getattr(values, "shape", None) == () or not len(values):
                    raise ValueError("needs a batch axis with at least one row")
                arrays += leaf.store_rows(values)
        except (ValueError, TypeError) as error:
            raise self._fault(position, error) from None
        if len({len(array) for array in arrays}) > 1:
            sizes = ", ".join(f"{c.name}: {len(a)}" for c, a in zip(self.columns, arrays))
            raise UserError(f"The leaves hold different numbers of values ({sizes}).")
        return arrays

    def _fault(self, position: int, error: Exception) -> UserError:
        cause = str(error).removeprefix(f"{self.labels[position]} ").rstrip(".")
        return UserError(f"{self.labels[position]} {cause}.")

    def unstack(self, nest: Any) -> list[Any]:
        """Turns a nest of batched values into a list of nests."""
        batched = [self.pick(nest, position) for position in range(len(self.leaves))]
        if len({len(values) for values in batched}) > 1:
            sizes = ", ".join(f"{name}: {len(v)}" for name, v in zip(self.labels, batched))
            raise UserError(f"The leaves hold different numbers of values ({sizes}).")
        return [self.pack(values) for values in zip(*batched)]


def describe(spec: Any) -> dict[str, Any]:
    """Returns a nest of specs as plain values."""
    if isinstance(spec, Spec):
        return spec.describe()
    if isinstance(spec, dict):
        return {"kind": "dict", "items": [[key, describe(spec[key])] for key in sorted(spec)]}
    return {"kind": "tuple", "items": [describe(child) for child in spec]}


def _essence(leaf: Spec | None, ignored: Sequence[str]) -> Any:
    return leaf and (leaf.columns(), {k: v for k, v in leaf.describe().items() if k not in ignored})


def difference(ours: Layout, theirs: Layout, ignored: Sequence[str] = ()) -> str | None:
    """Names the first leaf in which two layouts differ, in other than the `ignored` fields."""
    left, right = dict(zip(ours.labels, ours.leaves)), dict(zip(theirs.labels, theirs.leaves))
    for name in left | right:
        if _essence(left.get(name), ignored) != _essence(right.get(name), ignored):
            return f"{name} is {left.get(name, 'absent')} against {right.get(name, 'absent')}"
    return None
