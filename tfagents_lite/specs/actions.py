"""Actions as one float vector on the policy's scale: discrete ones from 0, then continuous."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tfagents_lite.errors import UserError
from tfagents_lite.specs.dependencies import Dependencies
from tfagents_lite.specs.layout import Layout
from tfagents_lite.specs.leaves import BoxSpec, DiscreteSpec

# Environments often write the largest number of a dtype to mean "no bound".
OPEN_BOUND = 1e9


class Noise(NamedTuple):
    """The random numbers from which a batch of actions is sampled. Zeros give greedy actions.

    Args:
        gumbel: Gumbel noise, one for each option of the discrete actions.
        normal: Standard normal noise, one for each continuous dimension.
        uniform: One for each continuous dimension, from -1 to 1.
        coin: From 0 to 1. It decides whether the row acts at random.
    """

    gumbel: Any
    normal: Any
    uniform: Any
    coin: Any


def _compact(values: np.ndarray) -> np.ndarray:
    """One number, if all are equal: NumPy broadcasts that in half the time of a row."""
    return values[:1].reshape(()) if len(set(values.tolist())) == 1 else values


class BoxScale:
    """Maps the policy's scale to a flattened Box.

    Bounded entries span -1 to 1. A half-open entry is a softplus away from its bound.
    """

    def __init__(self, spec: BoxSpec) -> None:
        low, high = spec.low.ravel(), spec.high.ravel()
        self.is_integer = spec.dtype.kind != "f"
        has_low, has_high = low > -OPEN_BOUND, high < OPEN_BOUND
        self.bounded = has_low & has_high
        self.half_open = has_low != has_high
        margin = 0.5 if self.is_integer else 0.0  # Gives the outermost integers their full share.
        bottom, top = np.where(has_low, low - margin, 0), np.where(has_high, high + margin, 0)
        self.shift = np.where(self.bounded, (bottom + top) / 2, bottom + top)
        self.scale = np.where(self.bounded, (top - bottom) / 2, np.where(has_high, -1.0, 1.0))
        self.low = low
        self.high = high
        self._softens = self.half_open.any()
        self._rescales = bool((self.scale != 1).any() or self.shift.any())
        # Without rescaling, nothing rounds, and equal dtypes keep NumPy from casting.
        is_exact = not (self._softens or self._rescales) and spec.dtype == np.float32
        self._limits = [_compact(b.astype(np.float32) if is_exact else b) for b in (low, high)]
        self._scale, self._shift = _compact(self.scale), _compact(self.shift)

    def decode(self, values: np.ndarray) -> np.ndarray:
        if self._softens:
            values = np.where(self.half_open, np.logaddexp(0, values), values)
        if self._rescales:
            values = values * self._scale + self._shift
        low, high = self._limits
        return np.minimum(np.maximum(np.rint(values) if self.is_integer else values, low), high)

    def encode(self, values: np.ndarray) -> np.ndarray:
        values = (values - self.shift) / np.where(self.scale == 0, 1, self.scale)
        positive = np.maximum(values, 1e-9)
        return np.where(self.half_open, positive + np.log(-np.expm1(-positive)), values)


class ActionLayout(Layout):
    """Where each leaf lies in an action vector.

    MultiDiscrete([2, 3]) is two discrete actions, of `sizes` 2 and 3, which have five options.
    """

    def __init__(self, spec: Any, depends_on: Sequence[str] = ()) -> None:
        super().__init__(spec, "action")
        for name, leaf in zip(self.labels, self.leaves):
            if not isinstance(leaf, BoxSpec | DiscreteSpec):
                raise UserError(
                    f"Actions need a fixed size, but {name} is {leaf}. Use Box, Discrete, "
                    "MultiDiscrete or MultiBinary; a Discrete action can point at an element."
                )
        discrete = [leaf for leaf in self.leaves if isinstance(leaf, DiscreteSpec)]
        self.sizes = [int(n) for leaf in discrete for n in leaf.n.flat]
        self.offsets = np.cumsum([0, *self.sizes])
        self.num_discrete = len(self.sizes)
        self.num_options = sum(self.sizes)
        self.dependencies = Dependencies(self, depends_on) if depends_on else None
        self.depends_on = self.dependencies.pairs if self.dependencies else ()
        # The width of `Frame.illegal`. Narrower masks lack tables, which then allow everything.
        self.mask_size = self.dependencies.mask_size if self.dependencies else self.num_options
        self.scales = [BoxScale(s) if isinstance(s, BoxSpec) else None for s in self.leaves]
        self.bounded = np.array([b for scale in self.scales if scale for b in scale.bounded], bool)
        self.num_continuous = len(self.bounded)
        self.size = self.num_discrete + self.num_continuous
        if not self.size:
            raise UserError("The action space is empty: there is nothing to decide.")
        self.spans: list[slice] = []
        ends = {True: 0, False: self.num_discrete}
        for leaf in self.leaves:
            is_discrete = isinstance(leaf, DiscreteSpec)
            first = ends[is_discrete]
            ends[is_discrete] += int(np.prod(leaf.shape))
            self.spans.append(slice(first, ends[is_discrete]))
        is_lone_discrete = isinstance(spec, DiscreteSpec) and not spec.shape
        self._lone_start = int(spec.start) if is_lone_discrete else None
        is_lone_vector = isinstance(spec, BoxSpec) and len(spec.shape) == 1
        self._lone_scale = self.scales[0] if is_lone_vector else None

    def chosen_options(self, vectors: np.ndarray) -> np.ndarray:
        """The place of each discrete action among all options: [rows, num_discrete]."""
        return vectors[:, : self.num_discrete].astype(np.int64) + self.offsets[:-1]

    def breaks_mask(self, vectors: np.ndarray, illegal: np.ndarray) -> np.ndarray:
        """For each row, whether its flat mask rules out its action."""
        return np.take_along_axis(illegal, self.places_in_mask(vectors), axis=1).sum(axis=1) > 0

    def places_in_mask(self, vectors: np.ndarray) -> np.ndarray:
        """For each row, all entries of a flat mask that could rule out its action."""
        places = [self.chosen_options(vectors)]
        if dependencies := self.dependencies:
            for leaf, table in dependencies.tables.items():
                row = self._combination(vectors, dependencies.axes[leaf])[:, None]
                option = places[0][:, self.spans[leaf]] - dependencies.options[leaf].start
                places.append(table.start + row * self.leaves[leaf].width + option)
        return np.hstack(places)

    def best_legal(self, scores: np.ndarray, illegal: np.ndarray) -> np.ndarray:
        """The discrete actions that take, leaf by leaf, the highest legal score."""
        discrete = np.zeros((len(scores), self.num_discrete), np.int64)
        for _ in range(self.dependencies.stages if self.dependencies else 1):
            masked = np.where(self.illegal_given(illegal, discrete), -np.inf, scores)
            for i, (start, stop) in enumerate(itertools.pairwise(self.offsets)):
                discrete[:, i] = masked[:, start:stop].argmax(axis=1)
        return discrete

    def illegal_given(self, illegal: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        """[rows, num_options]: each leaf's illegal options, given the action's earlier leaves."""
        if not (dependencies := self.dependencies):
            return illegal
        propagated, rows = dependencies.propagate(illegal), np.arange(len(illegal))
        return np.hstack(
            [
                propagated[leaf][rows, self._combination(vectors, dependencies.scopes[leaf])]
                for leaf in dependencies.options
            ]
        )

    def _combination(self, vectors: np.ndarray, leaves: list[int]) -> np.ndarray:
        """The row-major index of what some Discrete leaves chose."""
        index = np.zeros(len(vectors), np.int64)
        for leaf in leaves:
            chosen = vectors[:, self.spans[leaf].start].astype(np.int64)
            index = index * self.leaves[leaf].width + chosen
        return index

    def decode_leaves(self, vectors: np.ndarray) -> list[np.ndarray]:
        """Returns each leaf as the environment takes it, for vectors with any leading axes."""
        arrays = []
        for leaf, span, scale in zip(self.leaves, self.spans, self.scales):
            values = vectors[..., span]
            values = scale.decode(values) if scale else values.astype(np.int64) + leaf.start.ravel()
            arrays.append(values.astype(leaf.dtype).reshape(vectors.shape[:-1] + leaf.shape))
        return arrays

    def decode(self, vector: np.ndarray) -> Any:
        """Returns one action, inside the action space."""
        if self._lone_start is not None:
            return int(vector.item(0)) + self._lone_start
        pairs = zip(self.decode_leaves(vector), self.scales)
        return self.pack([a if scale or a.shape else int(a) for a, scale in pairs])

    def decode_rows(self, vectors: np.ndarray) -> list[Any]:
        """`decode` for each row. Columns beyond the action's are ignored."""
        start = self._lone_start
        if start is not None:
            return [int(option) + start for option in vectors[:, 0].tolist()]
        if self._lone_scale:
            decoded = self._lone_scale.decode(vectors[:, : self.size])
            return list(decoded.astype(self.leaves[0].dtype, copy=False))
        leaves = [
            [rows[row, ...] for row in range(len(rows))] if scale or leaf.shape else rows.tolist()
            for rows, leaf, scale in zip(self.decode_leaves(vectors), self.leaves, self.scales)
        ]
        return leaves[0] if self._is_leaf else [self.pack(values) for values in zip(*leaves)]

    def encode(self, action: Any) -> np.ndarray:
        """Checks one action as the environment takes it, and returns its vector."""
        return self._to_vectors([array[None] for array in self.store(action)])[0]

    def encode_rows(self, actions: Any) -> np.ndarray:
        """`encode` for a nest of batched actions."""
        return self._to_vectors(self.store_rows(actions))

    def _to_vectors(self, arrays: list[np.ndarray]) -> np.ndarray:
        vectors = np.empty((len(arrays[0]), self.size), np.float32)
        for array, span, scale in zip(arrays, self.spans, self.scales):
            rows = array.reshape(len(array), -1)
            vectors[:, span] = scale.encode(rows) if scale else rows
        return vectors
