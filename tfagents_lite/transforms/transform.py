"""What happens to steps between collecting and learning."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from tfagents_lite.data.batch import RUNNING, SequenceBatch
from tfagents_lite.data.extras import step_discounts
from tfagents_lite.errors import UserError

LARGEST_SCALED_REWARD = 10.0
MOST_RUNNING_EPISODES = 100_000  # Abandoned ones never report an end.


class Transform:
    """Maps a batch to a batch before an agent learns from it. Subclass it if it has a state.

    Reported returns stay the environment's own. `reward_scale` is what it divides rewards by, if
    it does, so that `inspect` can give values in the environment's units. `info_extras` names
    numbers in every step's `info`, which a run then puts into `batch.extras` and `steps.extras`.
    """

    reward_scale = 1.0
    info_extras: Sequence[str] = ()

    def __call__(self, batch: SequenceBatch) -> SequenceBatch:
        """Returns the batch to learn from.

        Args:
            batch: Steps that it has not seen before. An episode may come in several batches.
        """
        raise NotImplementedError

    def take_metrics(self) -> Mapping[str, Sequence[float]]:
        """Returns, once, figures of the last batch by name. A run reports their means."""
        return {}

    def state(self) -> dict[str, Any]:
        """Returns what checkpoints must hold: numbers, text and arrays, in lists and dicts."""
        return {}

    def restore(self, state: dict[str, Any]) -> None:
        """Undoes `state`.

        Args:
            state: What that returned, with tuples as lists and arrays read-only.
        """


class _Function(Transform):
    def __init__(self, function: Any) -> None:
        self.function = function

    def __call__(self, batch: SequenceBatch) -> SequenceBatch:
        return self.function(batch)


def as_transforms(given: Any) -> list[Transform]:
    items = list(given) if isinstance(given, Iterable) else [given]
    for item in items:
        if isinstance(item, type) or not callable(item):
            raise UserError(f"transforms takes functions and Transform objects, not {item!r:.60}.")
    return [item if isinstance(item, Transform) else _Function(item) for item in items]


def name_of(transform: Transform) -> str:
    own = transform.function if isinstance(transform, _Function) else transform
    return getattr(own, "__name__", type(own).__name__)


def apply_transforms(transforms: Iterable[Transform], batch: SequenceBatch) -> SequenceBatch:
    for transform in transforms:
        if batch.steps:
            batch = transform(batch)
        if not isinstance(batch, SequenceBatch):
            raise UserError(f"{name_of(transform)} returned {batch!r:.40}, not a SequenceBatch.")
    return batch


class RewardScaler(Transform):
    """Divides rewards by the running deviation of their discounted sum (Engstrom et al. 2020).

    Args:
        discount: Of that sum. The environment's own discounts multiply it.
    """

    def __init__(self, discount: float) -> None:
        self._discount = discount
        self._moments = np.zeros(3)  # Count, sum and sum of squares.
        self._running: dict[int, float] = {}  # The sums of the episodes that go on.

    def __call__(self, batch: SequenceBatch) -> SequenceBatch:
        sums = self._sums(batch)
        self._moments = self._moments + (len(sums), sums.sum(), np.square(sums).sum())
        mean, square = self._moments[1:] / self._moments[0]
        self.reward_scale = _deviation(mean, square)
        limit = LARGEST_SCALED_REWARD
        return batch.with_rewards(np.clip(batch.rewards / self.reward_scale, -limit, limit))

    def _sums(self, batch: SequenceBatch) -> np.ndarray:
        """Each step's discounted sum of rewards so far, in the order of episodes and offsets."""
        from tfagents_lite.losses.returns import discounted_sums  # It needs TensorFlow.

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
        surplus = len(self._running) - max(MOST_RUNNING_EPISODES, len(batch))
        for episode in list(itertools.islice(self._running, max(surplus, 0))):
            del self._running[episode]
        return sums

    def state(self) -> dict[str, Any]:
        return {"moments": self._moments, "sums": [list(pair) for pair in self._running.items()]}

    def restore(self, state: dict[str, Any]) -> None:
        self._moments = np.array(state["moments"])
        self._running = dict(state["sums"])
        count = self._moments[0]
        self.reward_scale = _deviation(*self._moments[1:] / count) if count else 1.0


def _deviation(mean: float, square: float) -> float:
    """Sums that never vary have no deviation to divide by, so their size stands in."""
    return float(np.sqrt(max(square - mean**2, 0.01 * square, 1e-16)))
