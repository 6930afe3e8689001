"""Replay buffers that sample uniformly from a ring of steps for each environment."""

from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfagents_lite import UserError, parts
from tfagents_lite.compat._src import common, tensor_specs
from tfagents_lite.compat._src.arguments import count, refuse
from tfagents_lite.compat._src.module import Module
from tfagents_lite.environments.tf_agents import nests


class BufferInfo(NamedTuple):
    """When each sampled step was added, counted in calls of `add_batch`, and its probability."""

    ids: Any
    probabilities: Any


def dataset_options() -> tf.data.Options:
    """Turns autotuning off: deleting an iterator waits out its thread's sleep, of up to 60 s."""
    options = tf.data.Options()
    options.autotune.enabled = False
    return options


class TFUniformReplayBuffer(Module):
    """Keeps the last `max_length` steps of each of `batch_size` environments, in variables.

    Args:
        data_spec: The specs of one step, such as `agent.collect_data_spec`.
        scope: The buffer's name.
        dataset_drop_remainder: In a single pass, drops batches and windows that are short.
        dataset_window_shift: In a single pass, the steps from one window to the next.
        stateful_dataset: Lets an iterator be checkpointed, though it reads the buffer.
    """

    def __init__(
        self,
        data_spec: Any,
        batch_size: int,
        max_length: int = 1000,
        scope: str = "TFUniformReplayBuffer",
        device: str = "cpu:*",
        table_fn: None = None,
        dataset_drop_remainder: bool = False,
        dataset_window_shift: int | None = None,
        stateful_dataset: bool = False,
    ) -> None:
        super().__init__(scope)
        refuse(self, "table_fn", table_fn)
        self.data_spec = tensor_specs.from_spec(data_spec)
        self._batch_size = count("batch_size", batch_size)
        self._max_length = count("max_length", max_length)
        self.capacity = self._batch_size * self._max_length
        self.device = device
        self._drops_remainder = dataset_drop_remainder
        self._window_shift = dataset_window_shift
        self._is_stateful = stateful_dataset
        with tf.device(device):
            # A step's rows lie side by side: row r of step t is at t % max_length * batch_size + r.
            self._columns = [
                tf.Variable(tf.zeros([self.capacity, *spec.shape], spec.dtype), trainable=False)
                for spec in nests.flatten(self.data_spec)
            ]
            self._added = common.create_variable("added")
        rows = nests.flatten(tensor_specs.add_outer_dim(self.data_spec, self._batch_size))
        self._shapes = [spec.shape for spec in rows]
        self._add = parts.GraphFunction(self._write)
        self._sample = parts.GraphFunction(self._draw)

    def num_frames(self) -> tf.Tensor:
        """The number of steps that it holds, over all environments."""
        return tf.minimum(self._added, self._max_length) * self._batch_size

    def add_batch(self, items: Any) -> None:
        """Adds one step of each environment."""
        leaves = nests.flatten(tensor_specs.without_constants(self.data_spec, items))
        # Checked outside the graph, in which a shape that has varied is unknown.
        shapes = [leaf.shape for leaf in leaves]
        if not all(map(tf.TensorShape.is_compatible_with, self._shapes, shapes)):
            raise UserError(
                f"add_batch got leaves of the shapes {list(map(tuple, shapes))}, but data_spec and "
                f"batch_size call for {list(map(tuple, self._shapes))}."
            )
        self._add(leaves)

    def get_next(
        self,
        sample_batch_size: int | None = None,
        num_steps: int | None = None,
        time_stacked: bool = True,
    ) -> tuple[Any, BufferInfo]:
        """Samples, with the axes [sample_batch_size, num_steps]. None leaves an axis out.

        Without `time_stacked`, it gives a tuple with an entry for each step.
        """
        items, info = self._sample(sample_batch_size, num_steps)
        if time_stacked or num_steps is None:
            return items, info
        axis = 0 if sample_batch_size is None else 1
        leaves = [tf.unstack(leaf, axis=axis) for leaf in nests.flatten(items)]
        steps = tuple(nests.pack(self.data_spec, step) for step in zip(*leaves))
        return steps, info._replace(ids=tuple(tf.unstack(info.ids, axis=axis)))

    def as_dataset(
        self,
        sample_batch_size: int | None = None,
        num_steps: int | None = None,
        num_parallel_calls: int | None = None,
        single_deterministic_pass: bool = False,
    ) -> tf.data.Dataset:
        """An endless dataset of what `get_next` gives, or one pass over all steps in order."""
        if single_deterministic_pass:
            source = self._windows(sample_batch_size, num_steps)
            dataset = source.map(self._read_window, num_parallel_calls)
        else:
            draw = tf.autograph.experimental.do_not_convert(
                lambda _: self._draw(sample_batch_size, num_steps)
            )
            dataset = tf.data.Dataset.from_tensors(0).repeat().map(draw, num_parallel_calls)
        options = dataset_options()
        if self._is_stateful:
            options.experimental_external_state_policy = (
                tf.data.experimental.ExternalStatePolicy.IGNORE
            )
        return dataset.with_options(options)

    @tf.autograph.experimental.do_not_convert
    def gather_all(self) -> Any:
        """All steps, oldest first, with the axes [batch_size, steps]."""
        rows = np.arange(self._batch_size)[:, None]
        return self._read(self._held_ids()[None], rows)

    def clear(self) -> None:
        """Forgets all steps."""
        self._added.assign(0)

    def _write(self, leaves: list[Any]) -> None:
        with tf.device(self.device):
            places = self._places(self._added, np.arange(self._batch_size))
            writes = [
                column.scatter_update(tf.IndexedSlices(tf.cast(leaf, column.dtype), places))
                for column, leaf in zip(self._columns, leaves)
            ]
            with tf.control_dependencies(writes):  # A dataset's thread may be sampling.
                self._added.assign_add(1)

    def _places(self, ids: tf.Tensor, rows: Any) -> tf.Tensor:
        return tf.convert_to_tensor(ids) % self._max_length * self._batch_size + rows

    def _read(self, ids: tf.Tensor, rows: Any) -> Any:
        with tf.device(self.device):
            places = self._places(ids, rows)
            return nests.pack(self.data_spec, [tf.gather(c, places) for c in self._columns])

    def _held_ids(self) -> tf.Tensor:
        added = self._added.read_value()
        return tf.range(tf.maximum(added - self._max_length, 0), added)

    def _draw(self, batch: int | None, steps: int | None) -> tuple[Any, BufferInfo]:
        shape = [] if batch is None else [count("sample_batch_size", batch)]
        length = 1 if steps is None else count("num_steps", steps)
        added = self._added.read_value()
        oldest = tf.maximum(added - self._max_length, 0)
        windows = (added - oldest - (length - 1)) * self._batch_size
        message = f"The replay buffer holds fewer than {length} steps. Add some before sampling."
        with tf.control_dependencies([tf.debugging.Assert(windows > 0, [message])]):
            drawn = tf.random.uniform(shape, 0, windows, tf.int64)
        ids, rows = oldest + drawn // self._batch_size, drawn % self._batch_size
        if steps is not None:
            ids, rows = tf.expand_dims(ids, -1) + np.arange(length), tf.expand_dims(rows, -1)
        probabilities = tf.fill(shape, 1 / tf.cast(windows, tf.float32))
        return self._read(ids, rows), BufferInfo(ids, probabilities)

    def _windows(self, batch: int | None, steps: int | None) -> tf.data.Dataset:
        """The ids and rows of one pass: environment after environment, each from its oldest."""
        rows = tf.data.Dataset.range(self._batch_size)
        if batch is not None:
            rows = rows.batch(batch, self._drops_remainder)
        # Short windows could not be batched, as TF-Agents has it.
        drops = self._drops_remainder or batch is not None

        def of_rows(row_ids: tf.Tensor) -> tf.data.Dataset:
            ids = tf.data.Dataset.from_tensor_slices(self._held_ids())
            if steps is not None:
                ids = ids.window(steps, self._window_shift).flat_map(
                    lambda w: w.batch(steps, drops)
                )
                row_ids = tf.expand_dims(row_ids, -1)
            return tf.data.Dataset.zip(ids, tf.data.Dataset.from_tensors(row_ids).repeat())

        return rows.flat_map(of_rows)

    def _read_window(self, ids: tf.Tensor, rows: tf.Tensor) -> tuple[Any, BufferInfo]:
        return self._read(ids, rows), BufferInfo(ids + tf.zeros_like(rows), ())


class PyUniformReplayBuffer(Module):
    """Keeps the last `capacity` steps of one environment, and gives arrays without an info."""

    def __init__(self, data_spec: Any, capacity: int) -> None:
        super().__init__()
        self._buffer = TFUniformReplayBuffer(data_spec, 1, capacity)
        self.capacity = capacity

    @property
    def data_spec(self) -> Any:
        return tensor_specs.to_array_spec(self._buffer.data_spec)

    @property
    def size(self) -> int:
        return int(self._buffer.num_frames())

    def add_batch(self, items: Any) -> None:
        """Adds one step, which has a batch axis of one."""
        self._buffer.add_batch(items)

    def get_next(
        self,
        sample_batch_size: int | None = None,
        num_steps: int | None = None,
        time_stacked: bool = True,
    ) -> Any:
        """Samples, as `TFUniformReplayBuffer.get_next` does."""
        items, _ = self._buffer.get_next(sample_batch_size, num_steps, time_stacked)
        return nests.map_leaves(np.array, items)

    def as_dataset(
        self,
        sample_batch_size: int | None = None,
        num_steps: int | None = None,
        num_parallel_calls: int | None = None,
    ) -> tf.data.Dataset:
        """An endless dataset of samples."""
        dataset = self._buffer.as_dataset(sample_batch_size, num_steps, num_parallel_calls)
        return dataset.map(tf.autograph.experimental.do_not_convert(lambda items, _: items))

    def gather_all(self) -> Any:
        """All steps, oldest first, with the axes [1, steps]."""
        return nests.map_leaves(np.array, self._buffer.gather_all())

    def clear(self) -> None:
        """Forgets all steps."""
        self._buffer.clear()
