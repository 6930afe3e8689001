"""Scales rewards by the running deviation of their discounted sum (Engstrom et al. 2020)."""

from typing import Any

import numpy as np

from tfagents_lite.data.batch import RUNNING, SequenceBatch

LIMIT = 10.0


class RewardScaler:
    def __init__(self, discount: float) -> None:
        self._discount = discount
        self._moments = np.zeros(3)  # Count, sum and sum of squares.
        self._sums: dict[int, float] = {}  # Of the episodes that are still running.

    def __call__(self, batch: SequenceBatch) -> np.ndarray:
        sums, splits, running = batch.rewards.tolist(), batch.row_splits.tolist(), {}
        for i, episode in enumerate(batch.episodes.tolist()):
            total = self._sums.get(episode, 0.0) if batch.offsets[i] else 0.0
            for step in range(splits[i], splits[i + 1]):
                sums[step] = total = self._discount * total + sums[step]
            if batch.ends[i] == RUNNING:
                running[episode] = total
        self._sums = running
        self._moments += (len(sums), np.sum(sums), np.sum(np.square(sums)))
        mean, square = self._moments[1:] / self._moments[0]
        # Sums that never vary have no deviation to divide by, so their size stands in.
        deviation = np.sqrt(max(square - mean**2, 0.01 * square, 1e-16))
        return np.clip(batch.rewards / deviation, -LIMIT, LIMIT).astype(np.float32)

    def state(self) -> dict[str, Any]:
        return {"moments": self._moments, "sums": [list(pair) for pair in self._sums.items()]}

    def restore(self, state: dict[str, Any]) -> None:
        self._moments, self._sums = np.array(state["moments"]), dict(state["sums"])
