"""Hashes observations for count-based exploration. Those in one grid cell share a hash."""

import functools
import zlib
from collections.abc import Sequence

import numpy as np

from tfagents_lite.errors import UserError
from tfagents_lite.specs.actions import OPEN_BOUND
from tfagents_lite.specs.layout import Layout
from tfagents_lite.specs.leaves import BoxSpec, Column, Spec

STDS_IN_RANGE = 4
NUMBERS_AT_A_TIME = 2**20
NARROWEST_CELL = 1e-6


class VisitHash:
    """A hash is a sum of cell indices times random factors, so zeros of padding add nothing."""

    def __init__(self, leaves: Sequence[str], bins: int) -> None:
        self._leaves = leaves
        self._bins = bins
        self.moments: dict[str, np.ndarray] = {}  # By column: count, sum and sum of squares.

    def __call__(self, layout: Layout, columns: Sequence[np.ndarray]) -> np.ndarray:
        for wanted in self._leaves:
            if not any(_is_within(name, wanted) for name in layout.names):
                raise UserError(f"The novelty bonus names {wanted!r}, not one of {layout.names}.")
        hashes = np.zeros(len(columns[0]), np.uint64)
        by_leaf = layout.by_leaf(list(zip(layout.columns, columns)))
        for name, (leaf, leaf_columns) in zip(layout.names, by_leaf):
            if not self._leaves or any(_is_within(name, wanted) for wanted in self._leaves):
                for column, values in leaf_columns:
                    hashes += _weighted_sums(column.name, self._indices(leaf, column, values))
        return hashes

    def _indices(self, leaf: Spec, column: Column, values: np.ndarray) -> np.ndarray:
        if values.dtype.kind != "f" or (isinstance(leaf, BoxSpec) and leaf.dtype.kind != "f"):
            return values
        if not isinstance(leaf, BoxSpec):
            return np.rint(values / self._open_widths(column, values))
        is_bounded = leaf.high - leaf.low < OPEN_BOUND
        low = np.where(is_bounded, leaf.low, 0)
        # A little wider, so that the upper bound lies in the last cell.
        widths = (np.where(is_bounded, leaf.high, 0) - low + NARROWEST_CELL) / self._bins
        indices = np.floor((values - low) / widths)
        if is_bounded.all():
            return indices
        return np.where(is_bounded, indices, np.rint(values / self._open_widths(column, values)))

    def _open_widths(self, column: Column, values: np.ndarray) -> np.ndarray:
        """Powers of two, so that the cells seldom move as the standard deviations do."""
        one_value = column.shape[1:] if column.variable else column.shape
        rows = values.reshape(-1, *one_value).astype(np.float64)
        added = np.stack([np.ones_like(rows), rows, np.square(rows)]).sum(axis=1)
        self.moments[column.name] = self.moments.get(column.name, 0) + added
        count, total, squares = self.moments[column.name]
        std = np.sqrt(np.maximum(squares / count - np.square(total / count), 0))
        widths = np.maximum(STDS_IN_RANGE * std / self._bins, NARROWEST_CELL)
        return 2 ** np.rint(np.log2(widths))


def _is_within(name: str, wanted: str) -> bool:
    return name == wanted or name.startswith(f"{wanted}/")


def _weighted_sums(name: str, indices: np.ndarray) -> np.ndarray:
    rows = indices.reshape(len(indices), indices[0].size)
    factors = _factors(name, rows.shape[1])
    parts = np.array_split(rows, 1 + rows.size // NUMBERS_AT_A_TIME)
    return np.concatenate([part.astype(np.int64).view(np.uint64) @ factors for part in parts])


@functools.lru_cache(maxsize=2048)
def _factors(name: str, count: int) -> np.ndarray:
    """A longer list starts with the shorter one."""
    return np.random.PCG64(zlib.crc32(name.encode())).random_raw(count)
