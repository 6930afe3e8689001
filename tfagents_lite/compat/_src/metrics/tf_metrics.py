"""Metrics that keep their state in variables, and so work inside `tf.function`."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tfagents_lite import UserError
from tfagents_lite.compat._src import common
from tfagents_lite.compat._src.arguments import count
from tfagents_lite.compat._src.module import Module
from tfagents_lite.compat._src.trajectories import Trajectory


class Metric(Module):
    """Define `call`, `result` and `reset`. Its summaries are named "`prefix`/`name`"."""

    _write = staticmethod(lambda *arguments: tf.summary.scalar(*arguments))

    def __init__(self, name: str, prefix: str = "Metrics") -> None:
        super().__init__(name)
        self.prefix = prefix

    def call(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define call.")

    def result(self) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define result.")

    def reset(self) -> None:
        raise NotImplementedError(f"{type(self).__name__} must define reset.")

    def tf_summaries(self, train_step: Any = None, step_metrics: Sequence["Metric"] = ()) -> None:
        """Writes the result against `train_step`, and against the result of each step metric."""
        if not common.may_record_summaries():
            return
        steps = {} if train_step is None else {self.prefix: train_step}
        for other in step_metrics:
            if other.name != self.name:
                steps[f"{self.prefix}_vs_{other.name}".lstrip("_")] = other.result()
        for scope, step in steps.items():
            self._write(f"{scope}/{self.name}".lstrip("/"), self.result(), tf.cast(step, tf.int64))


class TFStepMetric(Metric):
    """A metric that observes a batch of trajectories. Its `call` is traced."""

    def __init__(self, name: str, prefix: str = "Metrics") -> None:
        super().__init__(name, prefix)
        self._traced_call = common.function(self.call)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._traced_call(*args, **kwargs)


class TFDeque(Module):
    """The last `max_len` values that were added, each of the given `dtype` and `shape`."""

    def __init__(
        self, max_len: int, dtype: tf.DType, shape: Sequence[int] = (), name: str = "TFDeque"
    ) -> None:
        super().__init__(name)
        self._size = count("buffer_size", max_len)
        self._values = common.create_variable("values", 0, [self._size, *shape], dtype)
        self._added = common.create_variable("added", dtype=tf.int32)

    @property
    def length(self) -> tf.Tensor:
        return tf.minimum(self._added, self._size)

    @property
    def data(self) -> tf.Tensor:
        return self._values[: self.length]

    def add(self, value: Any) -> None:
        self.extend([value])

    def extend(self, value: Any) -> None:
        values = tf.cast(value, self._values.dtype)[-self._size :]
        number = tf.shape(values)[0]
        places = (self._added + tf.range(number)) % self._size
        self._values.scatter_update(tf.IndexedSlices(values, places))
        self._added.assign_add(number)

    def clear(self) -> None:
        self._added.assign(0)

    def mean(self) -> tf.Tensor:
        return tf.reduce_sum(self.data, 0) / tf.cast(tf.maximum(self.length, 1), self._values.dtype)

    def max(self) -> tf.Tensor:
        return tf.maximum(tf.reduce_max(self.data, 0), self._values.dtype.min)

    def min(self) -> tf.Tensor:
        return tf.minimum(tf.reduce_min(self.data, 0), self._values.dtype.max)


class _Counter(TFStepMetric):
    def __init__(self, name: str, prefix: str, dtype: tf.DType) -> None:
        super().__init__(name, prefix)
        self._total = common.create_variable("total", dtype=dtype)

    def _count(self, flags: Any) -> None:
        self._total.assign_add(tf.reduce_sum(tf.cast(flags, self._total.dtype)))

    def result(self) -> tf.Tensor:
        return self._total.read_value()

    def reset(self) -> None:
        self._total.assign(0)


class EnvironmentSteps(_Counter):
    """Counts steps, except those between episodes."""

    def __init__(
        self, name: str = "EnvironmentSteps", prefix: str = "Metrics", dtype: tf.DType = tf.int64
    ) -> None:
        super().__init__(name, prefix, dtype)

    def call(self, trajectory: Trajectory) -> Trajectory:
        self._count(~trajectory.is_boundary())
        return trajectory


class NumberOfEpisodes(_Counter):
    """Counts the episodes that have ended."""

    def __init__(
        self, name: str = "NumberOfEpisodes", prefix: str = "Metrics", dtype: tf.DType = tf.int64
    ) -> None:
        super().__init__(name, prefix, dtype)

    def call(self, trajectory: Trajectory) -> Trajectory:
        self._count(trajectory.is_last())
        return trajectory


class AverageReturnMetric(TFStepMetric):
    """The mean return of the last `buffer_size` episodes, over `batch_size` environments."""

    _DEFAULT_NAME: str = "AverageReturn"

    def __init__(
        self,
        name: str | None = None,
        prefix: str = "Metrics",
        dtype: tf.DType = tf.float32,
        batch_size: int = 1,
        buffer_size: int = 10,
    ) -> None:
        super().__init__(name or self._DEFAULT_NAME, prefix)
        self._buffer = TFDeque(buffer_size, dtype)
        self._sums = common.create_variable("sums", 0, [batch_size], dtype)

    def _amounts(self, trajectory: Trajectory) -> tf.Tensor:
        return tf.reduce_sum(trajectory.reward, list(range(1, trajectory.reward.shape.rank)))

    def call(self, trajectory: Trajectory) -> Trajectory:
        rows = tf.nest.map_structure(tf.convert_to_tensor, trajectory)
        if rows.step_type.shape.rank == 0:
            rows = tf.nest.map_structure(lambda leaf: leaf[None], rows)
        if not rows.step_type.shape.is_compatible_with(self._sums.shape):
            raise UserError(
                f"{self.name} has batch_size={self._sums.shape[0]}, but got steps of the shape "
                f"{rows.step_type.shape}. Pass batch_size=env.batch_size."
            )
        before = tf.where(rows.is_first(), tf.zeros_like(self._sums), self._sums)
        sums = before + tf.cast(self._amounts(rows), self._sums.dtype)
        self._sums.assign(sums)
        self._buffer.extend(tf.gather_nd(sums, tf.where(rows.is_last())))
        return trajectory

    def result(self) -> tf.Tensor:
        return self._buffer.mean()

    def reset(self) -> None:
        self._buffer.clear()
        self._sums.assign(tf.zeros_like(self._sums))


class MaxReturnMetric(AverageReturnMetric):
    """The greatest return of the last `buffer_size` episodes."""

    _DEFAULT_NAME = "MaxReturn"

    def result(self) -> tf.Tensor:
        return self._buffer.max()


class MinReturnMetric(AverageReturnMetric):
    """The least return of the last `buffer_size` episodes."""

    _DEFAULT_NAME = "MinReturn"

    def result(self) -> tf.Tensor:
        return self._buffer.min()


class AverageEpisodeLengthMetric(AverageReturnMetric):
    """The mean length of the last `buffer_size` episodes."""

    _DEFAULT_NAME = "AverageEpisodeLength"

    def _amounts(self, trajectory: Trajectory) -> tf.Tensor:
        return ~trajectory.is_boundary()


class ChosenActionHistogram(TFStepMetric):
    """The last `buffer_size` actions, whose summary is a histogram."""

    _write = staticmethod(lambda *arguments: tf.summary.histogram(*arguments))

    def __init__(
        self,
        name: str = "ChosenActionHistogram",
        dtype: tf.DType = tf.int32,
        buffer_size: int = 100,
    ) -> None:
        super().__init__(name)
        self._buffer = TFDeque(buffer_size, dtype)

    def call(self, trajectory: Trajectory) -> Trajectory:
        self._buffer.extend(tf.reshape(trajectory.action, [-1]))
        return trajectory

    def result(self) -> tf.Tensor:
        return self._buffer.data

    def reset(self) -> None:
        self._buffer.clear()
