"""Metrics on NumPy arrays, for a `PyDriver`."""

import collections
import json
from collections.abc import Iterable
from typing import Any

import numpy as np
import tensorflow as tf
from absl import logging

from tfagents_lite.compat._src import nest_utils
from tfagents_lite.compat._src.metrics.tf_metrics import Metric
from tfagents_lite.compat._src.trajectories import Trajectory


class PyMetric(Metric):
    """Define `call`, `result` and `reset`."""

    def __call__(self, *args: Any) -> None:
        self.call(*args)

    def log(self) -> None:
        logging.info("%s/%s = %s", self.prefix, self.name, self.result())


class PyStepMetric(PyMetric):
    """A `PyMetric` whose `call` takes a trajectory."""


class _State(tf.train.experimental.PythonState):
    """A metric's numbers, in a form that a checkpoint stores."""

    def __init__(self, buffer_size: float = 0) -> None:
        size = None if np.isinf(buffer_size) else int(buffer_size)
        self.recent: collections.deque[float] = collections.deque(maxlen=size)
        self.sums: Any = np.zeros((), np.int64)

    def serialize(self) -> str:
        return json.dumps([list(self.recent), self.sums.tolist()])

    def deserialize(self, string_value: str) -> None:
        recent, sums = json.loads(string_value)
        self.recent = collections.deque(recent, self.recent.maxlen)
        self.sums = np.array(sums)


class _Counter(PyStepMetric):
    def __init__(self, name: str) -> None:
        super().__init__(name)
        self._state = _State()

    def result(self) -> np.int64:
        return np.int64(self._state.sums)

    def reset(self) -> None:
        self._state.sums = np.int64(0)


class EnvironmentSteps(_Counter):
    """Counts steps, except those between episodes."""

    def __init__(self, name: str = "EnvironmentSteps") -> None:
        super().__init__(name)

    def call(self, trajectory: Trajectory) -> None:
        self._state.sums += np.count_nonzero(np.logical_not(trajectory.is_boundary()))


class NumberOfEpisodes(_Counter):
    """Counts the episodes that have ended."""

    def __init__(self, name: str = "NumberOfEpisodes") -> None:
        super().__init__(name)

    def call(self, trajectory: Trajectory) -> None:
        self._state.sums += np.count_nonzero(trajectory.is_last())


class StreamingMetric(PyStepMetric):
    """The mean of the last `buffer_size` values that `_batched_call` gave to `add_to_buffer`.

    Define that and `_reset(batch_size)`. By default, the first trajectory tells the batch size.
    """

    def __init__(
        self, name: str = "StreamingMetric", buffer_size: float = 10, batch_size: int | None = None
    ) -> None:
        super().__init__(name)
        self._state = _State(buffer_size)
        self._batch_size = batch_size
        self.reset()

    def add_to_buffer(self, values: Iterable[float]) -> None:
        self._state.recent.extend(map(float, values))

    def call(self, trajectory: Trajectory) -> None:
        if np.ndim(trajectory.step_type) == 0:
            trajectory = nest_utils.batch_nested_array(trajectory)
        if not self._batch_size:
            self._batch_size = len(trajectory.step_type)
            self._reset(self._batch_size)
        self._batched_call(trajectory)

    def result(self) -> np.float32:
        return np.float32(np.mean(self._state.recent or 0.0))

    def reset(self) -> None:
        self._state.recent.clear()
        if self._batch_size:
            self._reset(self._batch_size)

    def _reset(self, batch_size: int) -> None:
        self._state.sums = np.zeros(batch_size)

    def _batched_call(self, trajectory: Trajectory) -> None:
        raise NotImplementedError(f"{type(self).__name__} must define _batched_call.")

    def _sum_over_episodes(self, trajectory: Trajectory, amounts: Any) -> None:
        state = self._state
        state.sums = np.where(trajectory.is_first(), 0, state.sums) + np.asarray(amounts)
        self.add_to_buffer(state.sums[np.asarray(trajectory.is_last())])


class AverageReturnMetric(StreamingMetric):
    """The mean return of the last `buffer_size` episodes."""

    def __init__(
        self, name: str = "AverageReturn", buffer_size: float = 10, batch_size: int | None = None
    ) -> None:
        super().__init__(name, buffer_size, batch_size)

    def _batched_call(self, trajectory: Trajectory) -> None:
        self._sum_over_episodes(trajectory, trajectory.reward)


class AverageEpisodeLengthMetric(StreamingMetric):
    """The mean length of the last `buffer_size` episodes."""

    def __init__(
        self,
        name: str = "AverageEpisodeLength",
        buffer_size: float = 10,
        batch_size: int | None = None,
    ) -> None:
        super().__init__(name, buffer_size, batch_size)

    def _batched_call(self, trajectory: Trajectory) -> None:
        self._sum_over_episodes(trajectory, ~trajectory.is_boundary())
