"""Reward normalization for on-policy algorithms."""

import itertools
from typing import Any

import numpy as np

from tfagents_lite.data.batch import SequenceBatch
from tfagents_lite.data.extras import step_discounts
from tfagents_lite.data.sequences import RUNNING
from tfagents_lite.losses.returns import discounted_sums
from tfagents_lite.transforms.transform import MAX_RUNNING_EPISODES, Transform

MAX_SCALED_REWARD = 10.0


class RewardScaler(Transform):
    """Divides rewards by the running standard deviation of the return (Engstrom et al. 2020).

    Args:
        discount: Of that return. The environment's own discounts multiply it.
    """

    def __init__(self, discount: float) -> None:
        self._discount = discount
        self._totals = np.zeros(3)  # Count, sum and sum of squares.
        self._running: dict[int, float] = {}  # The sums of the episodes that go on.

    def __call__(self, batch: SequenceBatch) -> SequenceBatch:
        sums = self._sums(batch)
        self._totals = self._totals + (len(sums), sums.sum(), np.square(sums).sum())
        mean, square = self._totals[1:] / self._totals[0]
        self.reward_scale = _std(mean, square)
        limit = MAX_SCALED_REWARD
        return batch.with_rewards(np.clip(batch.rewards / self.reward_scale, -limit, limit))

    def _sums(self, batch: SequenceBatch) -> np.ndarray:
        """Each step's discounted sum of rewards so far, in the order of episodes and offsets."""
        order = batch.episode_order()
        episodes = batch.episodes[order]
        offsets = batch.offsets[order]
        lengths = batch.lengths[order]
        firsts = np.cumsum(lengths) - lengths
        steps = np.repeat(batch.row_splits[order] - firsts, lengths) + np.arange(batch.steps)
        rewards = batch.rewards[steps].astype(np.float64)
        follows = np.append(False, episodes[1:] == episodes[:-1]) & (offsets > 0)
        resumes = ~follows & (offsets > 0)
        earlier = [self._running.pop(episode, 0.0) for episode in episodes[resumes].tolist()]
        rewards[firsts[resumes]] += self._discount * np.array(earlier)
        decays = np.roll(step_discounts(batch.extras, self._discount, batch.steps)[steps], 1)
        decays[firsts[~follows]] = 0
        sums = discounted_sums(rewards[::-1], decays[::-1])[::-1]

        goes_on = (batch.ends[order] == RUNNING) & ~np.append(follows[1:], False)
        lasts = (firsts + lengths - 1)[goes_on]
        carried = sums[lasts] * step_discounts(batch.extras, 1.0, batch.steps)[steps[lasts]]
        self._running.update(zip(episodes[goes_on].tolist(), carried.tolist()))
        surplus = len(self._running) - max(MAX_RUNNING_EPISODES, len(batch))
        for episode in list(itertools.islice(self._running, max(surplus, 0))):
            del self._running[episode]
        return sums

    def state(self) -> dict[str, Any]:
        return {"moments": self._totals, "sums": [list(pair) for pair in self._running.items()]}

    def restore(self, state: dict[str, Any]) -> None:
        self._totals = np.array(state["moments"])
        self._running = dict(state["sums"])
        count = self._totals[0]
        self.reward_scale = _std(*self._totals[1:] / count) if count else 1.0


def _std(mean: float, square: float) -> float:
    """Sums that never vary have no spread to divide by, so their size stands in."""
    return float(np.sqrt(max(square - mean**2, 0.01 * square, 1e-16)))
