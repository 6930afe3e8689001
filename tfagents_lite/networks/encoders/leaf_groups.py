"""Many small leaves of one kind as one array, so that a graph need not grow with their number."""

import math
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfagents_lite import specs
from tfagents_lite.networks.encoders.leaves import BoxHook, encode, height_axis, spans_bytes
from tfagents_lite.networks.ops import reshape_rows
from tfagents_lite.specs.frames import Array
from tfagents_lite.specs.layout import Layout

FEWEST_LEAVES = 4
MOST_ENTRIES = 1_024  # In one leaf. A larger one is not worth the copy.


def _kind(leaf: Any) -> Hashable | None:
    """Leaves of one kind are encoded alike, entry by entry."""
    if not isinstance(leaf, specs.BoxSpec | specs.DiscreteSpec):
        return None
    if not 0 < math.prod(leaf.shape) <= MOST_ENTRIES or height_axis(leaf) is not None:
        return None
    if isinstance(leaf, specs.DiscreteSpec):
        return "discrete", leaf.dtype, leaf.binary
    return "box", leaf.dtype, spans_bytes(leaf)


def _as_one(leaves: list[Any]) -> Any:
    def joined(field: str) -> np.ndarray:
        return np.concatenate([getattr(leaf, field).ravel() for leaf in leaves])

    first = leaves[0]
    if len(leaves) == 1:
        return first
    if isinstance(first, specs.DiscreteSpec):
        return specs.DiscreteSpec(joined("n"), joined("start"), first.dtype, first.binary)
    return specs.BoxSpec(joined("low").shape, first.dtype, joined("low"), joined("high"))


class LeafGroups:
    """A layout's leaves in `groups` of positions. A leaf that stays alone is a group of one."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        by_kind: dict[Hashable, list[int]] = {}
        for position, leaf in enumerate(layout.leaves):
            by_kind.setdefault(_kind(leaf), []).append(position)
        large = [group for kind, group in by_kind.items() if kind and len(group) >= FEWEST_LEAVES]
        grouped = {position for group in large for position in group}
        alone = [[position] for position in range(len(layout.leaves)) if position not in grouped]
        self.joins = bool(large)
        self.groups = sorted(alone + large)
        leaves = [_as_one([layout.leaves[i] for i in group]) for group in self.groups]
        self._joined = Layout(tuple(leaves), "group")

    def join(self, columns: Sequence[Array]) -> list[Array]:
        """Maps the layout's columns to the groups'. Arrays may have several leading axes."""
        leaves = self.layout.by_leaf(columns)
        joined = []
        for group in self.groups:
            if len(group) == 1:
                joined += leaves[group[0]][1]
                continue
            members = [leaves[position] for position in group]
            parts = [_as_vectors(column, leaf.shape) for leaf, (column,) in members]
            concatenate = np.concatenate if isinstance(parts[0], np.ndarray) else tf.concat
            joined.append(concatenate(parts, axis=-1))
        return joined

    def encode(self, columns: Sequence[tf.Tensor], hook: BoxHook, one_hots: bool) -> Any:
        """`leaves.encode`, of columns that may have been joined. The hook gets whole groups."""
        if len(columns) != len(self._joined.columns):
            columns = self.join(columns)
        encoded: dict[int, Any] = {}
        for group, values in zip(self.groups, encode(self._joined, columns, hook, one_hots)):
            if len(group) == 1:
                encoded[group[0]] = values
                continue
            shapes = [_encoded_shape(self.layout.leaves[position], one_hots) for position in group]
            parts = tf.split(values, list(map(math.prod, shapes)), axis=1)
            for position, part, shape in zip(group, parts, shapes):
                encoded[position] = reshape_rows(part, 1, shape)
        return self.layout.pack([encoded[position] for position in range(len(encoded))])


def _as_vectors(values: Array, shape: tuple[int, ...]) -> Array:
    axes = len(values.shape) - len(shape)
    if isinstance(values, np.ndarray):  # `tf.is_tensor` is far slower on an array.
        return values.reshape(*values.shape[:axes], math.prod(shape))
    return reshape_rows(values, axes, [math.prod(shape)])


def _encoded_shape(leaf: Any, one_hots: bool) -> list[int]:
    is_one_hot = one_hots and isinstance(leaf, specs.DiscreteSpec) and not leaf.binary
    return [leaf.width] if is_one_hot else list(leaf.shape)
