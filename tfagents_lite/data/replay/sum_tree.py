"""Sampling in proportion to priorities, in logarithmic time and for a whole batch at once."""

import numpy as np

FAN_OUT = 32  # A wide tree has few levels, and each level costs a few NumPy calls.


class SumTree:
    """Holds a priority for each of `size` leaves, and the sums over ever larger groups of them."""

    def __init__(self, size: int) -> None:
        self._levels: list[np.ndarray] = []  # Leaves first; a row holds one node's children.
        while not self._levels or size > 1:
            size = -(-size // FAN_OUT)
            self._levels.append(np.zeros((size, FAN_OUT)))
        self.values = self._levels[0].reshape(-1)

    @property
    def total(self) -> float:
        return float(self._levels[-1].sum())

    def set(self, indices: np.ndarray, values: np.ndarray | float) -> None:
        self.values[indices] = values
        for below, above in zip(self._levels, self._levels[1:]):
            indices = indices // FAN_OUT
            above.reshape(-1)[indices] = below.take(indices, axis=0).sum(axis=1)

    def set_all(self, indices: np.ndarray, values: np.ndarray | float) -> None:
        """For most of the leaves at once, where `set` would copy a row for each."""
        self.values[indices] = values
        for below, above in zip(self._levels, self._levels[1:]):
            above.reshape(-1)[: len(below)] = below.sum(axis=1)

    def find(self, fractions: np.ndarray) -> np.ndarray:
        """Returns the leaves that lie at these fractions, from 0 up to 1, of the total."""
        nodes = np.zeros(len(fractions), np.int64)
        rows = np.arange(len(fractions))
        for level in reversed(self._levels):
            weights = level.take(nodes, axis=0)
            sums = weights.cumsum(axis=1)
            # Staying short of the end keeps rounding from reaching a leaf of weight zero.
            mass = np.minimum(fractions, 1 - 1e-12) * sums[:, -1]
            child = (sums > mass[:, None]).argmax(axis=1)
            fractions = np.maximum(1 - (sums[rows, child] - mass) / weights[rows, child], 0)
            nodes = nodes * FAN_OUT + child
        return nodes
