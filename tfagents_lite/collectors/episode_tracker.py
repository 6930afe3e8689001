"""Finds the sequences and the finished episodes among a batched environment's steps."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tfagents_lite.collectors.episode_infos import InfoValues, infos_at
from tfagents_lite.collectors.results import EpisodeResult
from tfagents_lite.collectors.step_buffer import SequenceSlots
from tfagents_lite.data.sequences import RUNNING


class Timeline(NamedTuple):
    """How a batched environment's steps belong to episodes. Each array is [ticks, rows].

    The step of a tick and a row lies in the buffer at `first_slot + tick * rows + row`.
    """

    first_slot: int
    next_slots: np.ndarray  # Where the frame after each step lies.
    ends: np.ndarray
    is_step: np.ndarray  # False where a row only started its next episode.
    policies: np.ndarray  # The index of the policy that acted.
    infos: dict[str, InfoValues]
    summands: Mapping[str, np.ndarray]  # Each step's value, for the `info_sums` that appeared.


class EpisodeTracker:
    """Follows each row's running episode from one collection to the next."""

    def __init__(self, rows: int, key: int, summed: Sequence[str]) -> None:
        self._key = key
        self.finished = np.zeros(rows, np.int64)  # Episodes.
        self.lengths = np.zeros(rows, np.int64)
        self.totals = np.zeros(rows, np.float64)
        self.info_sums = {name: np.zeros(rows, np.float64) for name in summed}

    def add(
        self, timeline: Timeline, rewards: np.ndarray, names: Sequence[str]
    ) -> tuple[SequenceSlots, np.ndarray, list[list[EpisodeResult]]]:
        """Cuts each row's steps wherever an episode ends.

        Takes the buffer's rewards and the policies' names. Returns the sequences, row by row; the
        index of each one's policy; and the episodes that ended.
        """
        ticks, count = timeline.ends.shape
        steps = np.arange(ticks * count).reshape(ticks, count).T[timeline.is_step.T]
        steps_in_row = timeline.is_step.sum(axis=0)
        is_last = timeline.ends.ravel()[steps] != RUNNING
        is_last[np.cumsum(steps_in_row)[steps_in_row > 0] - 1] = True
        splits = np.append(0, np.flatnonzero(is_last) + 1)
        last_steps = steps[is_last]
        rows = last_steps % count
        ranks = np.arange(len(rows)) - np.searchsorted(rows, rows)  # Within the row.
        ends = timeline.ends.ravel()[last_steps].astype(np.int64)
        is_over = ends != RUNNING

        def accumulate(running: np.ndarray, added: np.ndarray) -> np.ndarray:
            """Returns each sequence's sum since its episode began, and updates `running`."""
            sums = added + np.where(ranks == 0, running[rows], 0)
            running[rows] = 0
            running[rows[~is_over]] = sums[~is_over]
            return sums

        def summed(values: np.ndarray) -> np.ndarray:
            return np.add.reduceat(values, splits[:-1], dtype=np.float64)

        step_slots = steps + timeline.first_slot
        totals = accumulate(self.totals, summed(rewards[step_slots]))
        lengths = accumulate(self.lengths, np.diff(splits))
        infos = infos_at(timeline.infos, last_steps[is_over])
        for name, running in self.info_sums.items():
            values = timeline.summands.get(name, np.zeros((ticks, count)))
            sums = accumulate(running, summed(values.ravel()[steps]))
            for episode_infos, value in zip(infos, sums[is_over].tolist()):
                episode_infos[name] = value
        located = SequenceSlots(
            np.insert(step_slots, splits[1:], timeline.next_slots.ravel()[last_steps]),
            step_slots,
            splits,
            self._key + (self.finished[rows] + ranks) * count + rows,
            lengths - np.diff(splits),
            ends,
            rows,
        )
        self.finished += np.bincount(rows[is_over], minlength=count)
        policies = timeline.policies.ravel()[last_steps]
        results = map(
            EpisodeResult,
            rows[is_over].tolist(),
            [names[index] for index in policies[is_over].tolist()],
            totals[is_over].tolist(),
            lengths[is_over].tolist(),
            infos,
        )
        return located, policies, [[result] for result in results]

    def running_result(self, row: int, policy: str, infos: dict[str, float]) -> EpisodeResult:
        """A row's episode so far."""
        sums = {name: float(running[row]) for name, running in self.info_sums.items()}
        return EpisodeResult(
            row, policy, float(self.totals[row]), int(self.lengths[row]), infos | sums
        )

    def state(self) -> dict[str, Any]:
        state = {name: getattr(self, name).copy() for name in ("finished", "lengths", "totals")}
        sums = {name: running.copy() for name, running in self.info_sums.items()}
        return state | {"info_sums": sums} if sums else state

    def restore(self, state: Mapping[str, Any]) -> None:
        self.finished = state["finished"].copy()
        self.lengths = state["lengths"].copy()
        self.totals = state["totals"].copy()
        for name in self.info_sums.keys() & state.get("info_sums", {}).keys():
            self.info_sums[name] = state["info_sums"][name].copy()
