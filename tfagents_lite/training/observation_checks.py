"""Notices observations that never change, or that lie far outside their space."""

from collections.abc import Iterator

import numpy as np

from tfagents_lite.data.batch import SequenceBatch
from tfagents_lite.specs.leaves import BoxSpec


class ObservationChecks:
    """Watches one agent's observations. A leaf costs nothing more once it has changed."""

    def __init__(self) -> None:
        self.steps = 0
        self._latest: SequenceBatch | None = None
        self._first: dict[int, list[np.ndarray]] = {}  # Of each leaf that has not changed.

    def record(self, batch: SequenceBatch) -> None:
        if not batch.steps:
            return
        if self._first or not self.steps:
            leaves = list(batch.interface.observation.by_leaf(batch.frames.observation))
            if not self.steps:
                self._first = {i: [c[0].copy() for c in cs] for i, (_, cs) in enumerate(leaves)}
            self._first = {
                position: first
                for position, first in self._first.items()
                if all(map(_all_equal, leaves[position][1], first))
            }
        self._latest = batch
        self.steps += batch.steps

    @property
    def constant(self) -> list[str]:
        """The labels of the leaves that have never changed."""
        labels = self._latest.interface.observation.labels if self._latest is not None else []
        return [labels[position] for position in self._first]

    def far_outside(self) -> Iterator[str]:
        """Describes each Box of the latest batch that passes a bound by more than its width."""
        if self._latest is None:
            return
        layout = self._latest.interface.observation
        leaves = layout.by_leaf(self._latest.frames.observation)
        for label, (leaf, (values, *_)) in zip(layout.labels, leaves):
            if not isinstance(leaf, BoxSpec):
                continue
            low, high = (
                np.broadcast_to(b, leaf.shape).astype(float) for b in (leaf.low, leaf.high)
            )
            width = high - low
            for extreme in (values.min(axis=0), values.max(axis=0)):
                is_far = (extreme < low - width) | (extreme > high + width)
                if is_far.any():
                    at = np.unravel_index(is_far.argmax(), leaf.shape)
                    yield (
                        f"{label}{list(map(int, at)) or ''} is {extreme[at]:.4g}, far outside its "
                        f"space, which runs from {low[at]:.4g} to {high[at]:.4g}"
                    )
                    break


def _all_equal(rows: np.ndarray, first: np.ndarray) -> bool:
    return rows.shape[1:] == first.shape and bool((rows == first).all())
