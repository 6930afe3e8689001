"""`depends_on`: the order in which an action's leaves are chosen, and the masks that follow.

A flat mask holds an entry for each option of each discrete leaf, and then a table for each
dependent discrete leaf: [options of each earlier leaf..., its options], in row-major order. An
action is illegal if any of these marks it. Leaves are named here by their positions in the layout.
"""

import graphlib
import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from tfagents_lite.errors import UserError
from tfagents_lite.specs.frames import Array
from tfagents_lite.specs.layout import Layout
from tfagents_lite.specs.leaves import DiscreteSpec

MAX_TABLE = 2**22  # Entries. Every stored step with a mask holds its tables.
MOST_GUESSES = 1_000


class Dependencies:
    """What follows from pairs "LATER:EARLIER".

    Attributes:
        pairs: The same pairs, with the full name of each leaf.
        axes: For each leaf with a table, the leaves that index it.
        tables: Where each table lies in a flat mask.
        scopes: For each discrete leaf, the earlier leaves that decide which options are legal.
            Two leaves that index one table constrain each other, so this may go beyond `axes`.
        parents: For each dependent leaf, all leaves that it is chosen knowing.
        stages: The length of the longest chain of leaves.
    """

    def __init__(self, layout: Layout, pairs: Iterable[str]) -> None:
        self._layout = layout
        declared = _parse(layout, pairs)
        names = layout.names
        self.pairs = tuple(f"{names[i]}:{names[j]}" for i in declared for j in declared[i])
        order = _in_order(layout, declared)
        discrete = [i for i, leaf in enumerate(layout.leaves) if isinstance(leaf, DiscreteSpec)]
        self.order = [i for i in order if i in discrete]
        self.axes = {
            i: axes
            for i in discrete
            if (axes := [j for j in declared.get(i, ()) if _can_index(layout.leaves[j])])
        }

        widths = [layout.leaves[i].width for i in discrete]
        widths += [math.prod(self.table_shape(i)) for i in self.axes]
        spans = list(itertools.starmap(slice, itertools.pairwise(np.cumsum([0, *widths]).tolist())))
        self.options = dict(zip(discrete, spans))
        self.tables = dict(zip(self.axes, spans[len(discrete) :]))
        self.mask_size = sum(widths)

        self.scopes = self._find_scopes()
        known = {i: {*declared.get(i, ()), *self.scopes.get(i, ())} for i in order}
        self.parents = {i: sorted(known[i]) for i in sorted(known) if known[i]}
        depths: dict[int, int] = {}
        for i in order:
            depths[i] = 1 + max((depths[j] for j in known[i]), default=0)
        self.stages = max(depths.values())

    def _find_scopes(self) -> dict[int, list[int]]:
        scopes = {i: set(self.axes.get(i, ())) for i in self.order}
        in_order = {}
        for i in reversed(self.order):
            scope = in_order[i] = [j for j in self.order if j in scopes[i]]
            if scope:
                scopes[scope[-1]].update(scope[:-1])
            if scope and (size := math.prod(self.widths([*scope, i]))) > MAX_TABLE:
                raise UserError(
                    f"A mask for {self.label([*scope, i])} together has {size:,} entries; the "
                    f"limit is {MAX_TABLE:,}. Let each leaf depend on fewer others."
                )
        return in_order

    def widths(self, leaves: Iterable[int]) -> list[int]:
        return [self._layout.leaves[i].width for i in leaves]

    def sizes(self, leaf: int) -> list[int]:
        return self._layout.leaves[leaf].n.ravel().tolist()

    def table_shape(self, leaf: int) -> tuple[int, ...]:
        return tuple(self.widths([*self.axes[leaf], leaf]))

    def label(self, leaves: Iterable[int]) -> str:
        return " and ".join(self._layout.labels[i] for i in leaves)

    def ancestors(self, leaves: Iterable[int]) -> set[int]:
        parents = {parent for leaf in leaves for parent in self.parents.get(leaf, ())}
        return parents | self.ancestors(parents) if parents else set()

    def propagate(self, illegal: Array, ops: Any = np) -> dict[int, Array]:
        """Also marks each option after which no legal action is left, by variable elimination.

        Maps flat masks to [rows, combinations of the leaf's scope, options] for each discrete
        leaf. `ops` has NumPy's `reshape`, `transpose`, `maximum` and `min`, for arrays or tensors.
        """
        # Each factor is the leaves that it spans, and marks with one axis for each.
        factors = {i: [([i], illegal[:, span])] for i, span in self.options.items()}
        for i, span in self.tables.items():
            factors[i].append(([*self.axes[i], i], illegal[:, span]))
        propagated = {}
        for i in reversed(self.order):
            scope, sizes = self.scopes[i], self.sizes(i)
            aligned = [self._align(*factor, [*scope, i], ops) for factor in factors[i]]
            marks = _any(aligned, ops)
            marks = ops.reshape(marks, (-1, math.prod(self.widths(scope)), sum(sizes)))
            propagated[i] = marks
            if scope:
                ends = itertools.pairwise([0, *itertools.accumulate(sizes)])
                dead_ends = _any([ops.min(marks[:, :, a:b], axis=2) for a, b in ends], ops)
                factors[scope[-1]].append((scope, dead_ends))
        return propagated

    def _align(self, leaves: list[int], marks: Array, wanted: list[int], ops: Any) -> Array:
        """Gives flat marks over `leaves` an axis for each wanted leaf, of size 1 for the others."""
        order = [1 + leaves.index(i) for i in wanted if i in leaves]
        if order != sorted(order):
            marks = ops.transpose(ops.reshape(marks, (-1, *self.widths(leaves))), [0, *order])
        shape = [width if i in leaves else 1 for i, width in zip(wanted, self.widths(wanted))]
        return ops.reshape(marks, (-1, *shape))


def _any(marks: Sequence[Array], ops: Any) -> Array:
    return marks[0] if len(marks) == 1 else ops.maximum(marks[0], _any(marks[1:], ops))


def _can_index(leaf: Any) -> bool:
    return isinstance(leaf, DiscreteSpec) and not leaf.shape


def _parse(layout: Layout, pairs: Iterable[str]) -> dict[int, list[int]]:
    """In a Tuple of players' actions, names within one player's action apply to every player."""
    positions = {name: i for i, name in enumerate(layout.names)}
    slots = [f"{i}/" for i in range(len(layout.spec))] if isinstance(layout.spec, tuple) else []
    declared: dict[int, list[int]] = {}
    for pair in pairs:
        names = pair.split(":")
        if len(names) != 2:
            raise UserError(f'depends_on takes pairs "LATER:EARLIER", but holds {pair!r}.')
        found = [[positions.get(prefix + name) for name in names] for prefix in ["", *slots]]
        found = [both for both in found if None not in both]
        if not found:
            raise UserError(f"depends_on names {pair!r}, but the action has {layout.names}.")
        for later, earlier in found:
            assert later is not None and earlier is not None
            if not isinstance(layout.leaves[earlier], DiscreteSpec):
                raise UserError(
                    f"{layout.labels[later]} cannot depend on {layout.labels[earlier]}, which is "
                    f'{layout.leaves[earlier]}. In "LATER:EARLIER" the earlier leaf is discrete.'
                )
            if earlier not in declared.setdefault(later, []):
                declared[later].append(earlier)
    return dict(sorted(declared.items()))


def _in_order(layout: Layout, declared: Mapping[int, Sequence[int]]) -> list[int]:
    graph = {i: declared.get(i, ()) for i in range(len(layout.leaves))}
    try:
        return list(graphlib.TopologicalSorter(graph).static_order())
    except graphlib.CycleError as error:
        circle = " on ".join(layout.labels[i] for i in reversed(error.args[1]))
        raise UserError(f"depends_on makes a circle: {circle}. Remove one pair.") from None


def guess_pairs(layout: Layout, shapes: Mapping[int, tuple[int, ...]]) -> tuple[str, ...]:
    """The `depends_on` that tables of these shapes imply. Empty unless exactly one fits."""
    candidates = []
    for i, shape in shapes.items():
        others = [j for j, leaf in enumerate(layout.leaves) if j != i and _can_index(leaf)]
        siblings = [j for j in others if layout.paths[j][:-1] == layout.paths[i][:-1]]
        for size in shape[:-1]:
            near, far = ([j for j in js if layout.leaves[j].n == size] for js in (siblings, others))
            candidates.append([f"{layout.names[i]}:{layout.names[j]}" for j in near or far])
    fitting = []
    for count, pairs in enumerate(itertools.product(*candidates)):
        if count == MOST_GUESSES:
            return ()
        if len(set(pairs)) == len(pairs) and _has_no_circle(layout, pairs):
            fitting.append(pairs)
    return fitting[0] if len(fitting) == 1 else ()


def _has_no_circle(layout: Layout, pairs: Sequence[str]) -> bool:
    try:
        _in_order(layout, _parse(layout, pairs))
    except UserError:
        return False
    return True
