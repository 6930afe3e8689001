"""An exploration bonus for what an episode has not seen yet."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from tfagents_lite.data.batch import SequenceBatch
from tfagents_lite.data.sequences import RUNNING
from tfagents_lite.settings.base import Settings, setting
from tfagents_lite.transforms.transform import MAX_RUNNING_EPISODES, Transform
from tfagents_lite.transforms.visit_hash import VisitHash
from tfagents_lite.user_warnings import warn_once

STEPS_TO_CHECK = 2_000
MAX_NEW_SHARE = 0.995


@dataclasses.dataclass(frozen=True, kw_only=True)
class NoveltySettings(Settings):
    novelty_bonus: float = setting(
        0.0, "If above 0, the reward for an observation that is new in its episode."
    )
    novelty_leaves: tuple[str, ...] = setting(
        (), "The keys of the observation that make it new, such as arm/angle. Empty: all."
    )
    novelty_bins: int = setting(16, "Cells into which the range of each real number is cut.", 1)


@dataclasses.dataclass
class _Episode:
    seen: set[int]
    bonus: float = 0.0


class NoveltyBonus(Transform):
    """Pays for each observation that is new within its episode (Henaff et al. 2023).

    `episode/return` stays the task's own, and `episode/bonus` is what this has added to it.

    Args:
        bonus: The reward for a new observation. Keep it under what a step of delay costs, or the
            agent will rather wander than finish.
        leaves: The keys of the observation that count, such as "arm/angle". Empty: all.
        bins: Cells into which the range of each real number is cut. An unbounded one's range is
            about four standard deviations.
    """

    def __init__(self, bonus: float = 0.01, *, leaves: Sequence[str] = (), bins: int = 16) -> None:
        self._settings = settings = NoveltySettings(
            novelty_bonus=bonus,
            novelty_leaves=(leaves,) if isinstance(leaves, str) else tuple(leaves),
            novelty_bins=bins,
        )
        # Resumes and comparisons know a transform by its name.
        self.__name__ = f"NoveltyBonus{dataclasses.astuple(settings)}"
        self._cells = VisitHash(settings.novelty_leaves, settings.novelty_bins)
        self._running: dict[int, _Episode] = {}
        self._finished: list[float] = []
        self._steps = 0
        self._new_steps = 0

    def __call__(self, batch: SequenceBatch) -> SequenceBatch:
        cells = self._cells(batch.interface.observation, batch.frames.observation).tolist()
        is_new = np.zeros(batch.steps, bool)
        self._finished = []
        for sequence in batch.episode_order().tolist():
            first, stop = batch.row_splits[sequence : sequence + 2].tolist()
            start, *reached = cells[first + sequence : stop + sequence + 1]
            identifier = int(batch.episodes[sequence])
            episode = self._running.pop(identifier, None)
            if episode is None or not batch.offsets[sequence]:
                episode = _Episode({start})
            for step, cell in enumerate(reached, first):
                is_new[step] = cell not in episode.seen
                episode.seen.add(cell)
            episode.bonus += self._settings.novelty_bonus * int(is_new[first:stop].sum())
            if batch.ends[sequence] == RUNNING:
                self._running[identifier] = episode
            elif identifier >= 0:  # The others are hindsight's copies.
                self._finished.append(episode.bonus)
        while len(self._running) > max(MAX_RUNNING_EPISODES, len(batch)):
            del self._running[next(iter(self._running))]
        self._warn_if_all_is_new(is_new)
        return batch.with_rewards(batch.rewards + np.where(is_new, self._settings.novelty_bonus, 0))

    def _warn_if_all_is_new(self, is_new: np.ndarray) -> None:
        """Only the first steps tell, since a good policy may never come back to a place."""
        if self._steps >= STEPS_TO_CHECK:
            return
        self._steps += len(is_new)
        self._new_steps += int(is_new.sum())
        if self._steps >= STEPS_TO_CHECK and self._new_steps > MAX_NEW_SHARE * self._steps:
            warn_once(
                "Nearly every observation so far was new, so the novelty bonus pays only for "
                "staying alive. Give it fewer bins, or only the leaves that tell places apart."
            )

    def take_metrics(self) -> dict[str, list[float]]:
        finished, self._finished = self._finished, []
        return {"episode/bonus": finished}

    def state(self) -> dict[str, Any]:
        episodes = self._running.values()
        return {
            "episodes": np.array(list(self._running), np.int64),
            "bonuses": np.array([episode.bonus for episode in episodes]),
            "sizes": np.array([len(episode.seen) for episode in episodes], np.int64),
            "seen": np.array([cell for e in episodes for cell in sorted(e.seen)], np.uint64),
            "moments": self._cells.moments,
            "steps": [self._steps, self._new_steps],
        }

    def restore(self, state: dict[str, Any]) -> None:
        seen = np.split(np.array(state["seen"], np.uint64), np.cumsum(state["sizes"], dtype=int))
        self._running = {
            int(identifier): _Episode(set(cells.tolist()), float(bonus))
            for identifier, cells, bonus in zip(state["episodes"], seen, state["bonuses"])
        }
        self._cells.moments = {name: np.array(sums) for name, sums in state["moments"].items()}
        self._steps, self._new_steps = state["steps"]
        self._finished = []
