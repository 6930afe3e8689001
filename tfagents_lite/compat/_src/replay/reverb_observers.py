"""Observers that write a driver's steps to Reverb's tables, as windows or as whole episodes."""

import collections
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tfagents_lite import UserError
from tfagents_lite.compat._src import trajectories
from tfagents_lite.compat._src.arguments import count
from tfagents_lite.compat._src.replay.reverb import Client, Step
from tfagents_lite.environments.tf_agents import nests


def _leaves(trajectory: trajectories.Trajectory) -> Step:
    return [np.array(leaf) for leaf in nests.flatten(trajectory)]


class _Observer:
    def __init__(
        self, py_client: Client, table_name: str | Sequence[str], priority: Any, kept: int | None
    ) -> None:
        self.py_client = py_client
        names = [table_name] if isinstance(table_name, str) else table_name
        self._tables = [py_client.table(name) for name in names]
        self._priority = priority
        self._steps: collections.deque[Step] = collections.deque(maxlen=kept)
        self._seen = 0

    def update_priority(self, priority: float) -> None:
        """Sets the priority of the items to come."""
        self._priority = priority

    def flush(self) -> None:
        """Has nothing to wait for, since an item is in its table as soon as it is complete."""

    def open(self) -> None:
        """Has nothing to do, since there is no connection."""

    def close(self) -> None:
        """Forgets the steps that are in no item yet."""
        self._steps.clear()
        self._seen = 0

    def _write(self) -> None:
        for table in self._tables:
            table.insert(tuple(self._steps), float(self._priority))


class ReverbAddEpisodeObserver(_Observer):
    """Writes each episode as an item, with the step that follows its end.

    An episode longer than `max_sequence_length` is an error, or with `bypass_partial_episodes` is
    left out.
    """

    def __init__(
        self,
        py_client: Client,
        table_name: str | Sequence[str],
        max_sequence_length: int,
        priority: float = 1,
        bypass_partial_episodes: bool = False,
    ) -> None:
        self._longest = count("max_sequence_length", max_sequence_length)
        super().__init__(py_client, table_name, priority, self._longest)
        self._bypasses = bypass_partial_episodes

    def __call__(self, trajectory: trajectories.Trajectory) -> None:
        self._steps.append(_leaves(trajectory))
        self._seen += 1
        if self._seen > self._longest and not self._bypasses:
            raise UserError(f"An episode is longer than max_sequence_length={self._longest}.")
        if trajectory.is_boundary():
            self.reset()

    def reset(self, write_cached_steps: bool = True) -> None:
        """Ends the episode here."""
        if write_cached_steps and 0 < self._seen <= self._longest:
            self._write()
        self.close()


class ReverbAddTrajectoryObserver(_Observer):
    """Writes a window of `sequence_length` steps every `stride_length` steps, within episodes.

    Args:
        pad_end_of_episodes: Fills up an episode that is shorter than a window, with boundary steps.
        tile_end_of_episodes: Pads every episode, until each of its steps has begun a window.
    """

    _stops_at_boundaries: bool = True

    def __init__(
        self,
        py_client: Client,
        table_name: str | Sequence[str],
        sequence_length: int,
        stride_length: int = 1,
        priority: float = 1,
        pad_end_of_episodes: bool = False,
        tile_end_of_episodes: bool = False,
    ) -> None:
        if tile_end_of_episodes and not pad_end_of_episodes:
            raise UserError("tile_end_of_episodes needs pad_end_of_episodes=True.")
        self._length = count("sequence_length", sequence_length)
        super().__init__(py_client, table_name, priority, self._length)
        self._stride = count("stride_length", stride_length)
        self._pads = pad_end_of_episodes
        self._tiles = tile_end_of_episodes

    def __call__(self, trajectory: trajectories.Trajectory) -> None:
        self._latest = trajectory
        self._append(_leaves(trajectory))
        if self._stops_at_boundaries and trajectory.is_boundary():
            self.reset(write_cached_steps=self._pads)

    def reset(self, write_cached_steps: bool = True) -> None:
        """Ends the episode here."""
        if write_cached_steps and self._seen and self._pads:
            _, observation, action, info, _, *rest = nests.map_leaves(np.zeros_like, self._latest)
            padding = _leaves(trajectories.boundary(observation, action, info, *rest))
            for _ in range(self._length - (1 if self._tiles else self._seen)):
                self._append(padding)
        elif write_cached_steps and self._seen and not self._ends_a_window():
            raise UserError(
                "The cached steps do not fill a window. Pass write_cached_steps=False, or "
                "pad_end_of_episodes=True to the observer."
            )
        self.close()

    def _ends_a_window(self) -> bool:
        return self._seen >= self._length and (self._seen - self._length) % self._stride == 0

    def _append(self, step: Step) -> None:
        self._steps.append(step)
        self._seen += 1
        if self._ends_a_window():
            self._write()


class ReverbTrajectorySequenceObserver(ReverbAddTrajectoryObserver):
    """A `ReverbAddTrajectoryObserver` whose windows run on from one episode into the next."""

    _stops_at_boundaries = False


class BatchedObserverUnbatching:
    """Shows each row of a batched environment to an observer of its own."""

    def __init__(self, create_delegated_observer_fn: Callable[[], Any], batch_size: int) -> None:
        self._observers = [create_delegated_observer_fn() for _ in range(batch_size)]

    def __call__(self, batched_trajectory: trajectories.Trajectory) -> None:
        for row, observer in enumerate(self._observers):
            observer(nests.map_leaves(operator.itemgetter(row), batched_trajectory))
