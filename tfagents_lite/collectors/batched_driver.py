"""The base class of the drivers of environments that step many rows at once."""

import abc

import numpy as np

from tfagents_lite.collectors.driver import Driver, Matchups
from tfagents_lite.collectors.episode_infos import InfoValues, infos_at
from tfagents_lite.collectors.episode_tracker import EpisodeTracker, Timeline
from tfagents_lite.collectors.results import CollectResult
from tfagents_lite.collectors.step_buffer import SequenceSlots, StepBuffer
from tfagents_lite.specs.interface import Interface


class BatchedDriver(Driver):
    """Each row plays episodes of its own, and counts as one player in a policy mapping."""

    _tracker: EpisodeTracker
    _row_policies: np.ndarray  # The index of the policy that plays each row's running episode.
    _latest_infos: dict[str, InfoValues]
    _buffer: StepBuffer  # All policies share it.
    _buffer_layout: tuple[Interface, int, int] | None = None
    _policy_names: list[str] | None = None

    def collect(self, first_tick: int, ticks: int, matchups: Matchups) -> CollectResult:
        if not self.is_running:
            self.begin(matchups)
        timeline = self._play(first_tick, ticks, self._assigned_policies(matchups))
        located, policies, episodes = self._tracker.add(
            timeline, self._buffer.rewards, list(self._policies)
        )
        batches = {
            name: self._buffer.to_batch(
                _select(located, policies == index),
                policy.interface,
                policy.policy_spec,
                self._extra_names,
            )
            for index, (name, policy) in enumerate(self._policies.items())
            if policy.records
        }
        episodes, self.results = self.results + episodes, []
        return CollectResult(batches, episodes, timeline.ends.size)

    def begin(self, matchups: Matchups) -> None:
        seed = self._count_reset()
        self._tracker = EpisodeTracker(len(self.env.spec.players), self._key, self._infos.summed)
        self._row_policies = self._assigned_policies(matchups)
        self._latest_infos = {}
        try:
            self._reset(seed)
        except Exception as error:
            self.abandon()
            raise self._fault(error, "at the reset") from error

    @abc.abstractmethod
    def _reset(self, seed: int) -> None: ...

    @abc.abstractmethod
    def _play(self, first_tick: int, ticks: int, assigned: np.ndarray) -> Timeline:
        """Fills the buffer. A row passes to its `assigned` policy when its next episode starts."""

    @property
    def _extra_names(self) -> tuple[str, ...]:
        """What the batches take from `info`."""
        return self._extras.names

    def _clear_buffer(self, interface: Interface, memory_size: int, action_size: int) -> None:
        if self._buffer_layout != (interface, memory_size, action_size):
            self._buffer_layout = (interface, memory_size, action_size)
            self._buffer = StepBuffer(interface.columns(memory_size), action_size)
        self._buffer.clear()

    def _assigned_policies(self, matchups: Matchups) -> np.ndarray:
        """Each row's policy, by its index among the runner's."""
        names = self._choose_policies(matchups)
        if names is not self._policy_names:
            indices = {name: index for index, name in enumerate(self._policies)}
            self._policy_names = names
            self._policy_indices = np.array([indices[name] for name in names], np.int32)
        return self._policy_indices

    def cut_off(self, longest: int, matchups: Matchups) -> bool:
        rows = np.flatnonzero(self._tracker.lengths >= longest)
        if not len(rows):
            return False
        names = list(self._policies)
        for row, infos in zip(rows.tolist(), infos_at(self._latest_infos, rows)):
            policy = names[self._row_policies[row]]
            self.results.append([self._tracker.running_result(row, policy, infos)])
        self.begin(matchups)
        return True


def _select(located: SequenceSlots, is_chosen: np.ndarray) -> SequenceSlots:
    if is_chosen.all():
        return located
    lengths = np.diff(located.row_splits)
    return SequenceSlots(
        located.frames[is_chosen.repeat(lengths + 1)],
        located.steps[is_chosen.repeat(lengths)],
        np.append(0, np.cumsum(lengths[is_chosen])),
        located.episodes[is_chosen],
        located.offsets[is_chosen],
        located.ends[is_chosen],
        located.envs[is_chosen],
    )
