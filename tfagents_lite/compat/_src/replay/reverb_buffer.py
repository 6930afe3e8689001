"""A table of Reverb as a source of `tf.data` datasets."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tfagents_lite import UserError
from tfagents_lite.compat._src import tensor_specs
from tfagents_lite.compat._src.arguments import refuse
from tfagents_lite.compat._src.module import Module
from tfagents_lite.compat._src.replay.reverb import Client, SampleInfo, Server, TableInfo
from tfagents_lite.compat._src.replay.uniform import dataset_options
from tfagents_lite.environments.tf_agents import nests

DEFAULT_TABLE = "experience"
_INFO_SPEC = SampleInfo(
    *(tf.TensorSpec((), dtype) for dtype in ("uint64", "float64", "int64", "float64", "int32"))
)
_SHUFFLED_WINDOWS = 100  # Of items whose length is unknown.
_plain = tf.autograph.experimental.do_not_convert


class ReverbReplayBuffer(Module):
    """Samples from the table `table_name`, which observers fill through `py_client`.

    Args:
        sequence_length: The steps of each item, or None if that varies.
        dataset_buffer_size: How many elements a dataset prefetches.
        rate_limiter_timeout_ms: If it is not negative, a dataset ends when the table has too few
            items. Otherwise that is an error, since no other process could add any.
    """

    def __init__(
        self,
        data_spec: Any,
        table_name: str,
        sequence_length: int | None,
        server_address: str | None = None,
        local_server: Server | None = None,
        dataset_buffer_size: int | None = None,
        max_cycle_length: int = 32,
        num_workers_per_iterator: int = -1,
        max_samples_per_stream: int = -1,
        rate_limiter_timeout_ms: int = -1,
    ) -> None:
        super().__init__()
        refuse(self, "max_cycle_length", max_cycle_length != 32)
        refuse(self, "num_workers_per_iterator", num_workers_per_iterator != -1)
        refuse(self, "max_samples_per_stream", max_samples_per_stream != -1)
        if (server_address is None) == (local_server is None):
            raise UserError("Pass either local_server or server_address.")
        self.local_server = local_server
        self.py_client = (
            local_server.localhost_client() if local_server else Client(server_address or "")
        )
        self.data_spec = tensor_specs.from_spec(data_spec)
        self._table = self.py_client.table(table_name)
        self.capacity = self._table.info.max_size
        self._length = sequence_length
        self._prefetched = dataset_buffer_size
        self._ends_when_empty = rate_limiter_timeout_ms >= 0

    def get_table_info(self) -> TableInfo:
        return self._table.info

    def num_frames(self) -> int:
        """The number of items in the table."""
        return self._table.info.current_size

    def clear(self) -> None:
        self._table.reset()

    def update_priorities(self, keys: Any, priorities: Any) -> None:
        """Sets the priorities of the items whose keys a sample's info gave."""

        def update(keys: np.ndarray, priorities: np.ndarray) -> None:
            self._table.mutate(dict(zip(keys.ravel().tolist(), priorities.ravel().tolist())), ())

        tf.numpy_function(update, [keys, priorities], [])

    def as_dataset(
        self,
        sample_batch_size: int | None = None,
        num_steps: int | None = None,
        num_parallel_calls: int | None = None,
        sequence_preprocess_fn: Callable[[Any], Any] | None = None,
        single_deterministic_pass: bool = False,
    ) -> tf.data.Dataset:
        """A dataset of (steps, `SampleInfo`), with the axes [sample_batch_size, num_steps].

        Args:
            num_steps: Cuts items into windows of this length.
            sequence_preprocess_fn: Changes each whole item, before it is cut.
            single_deterministic_pass: Keeps the order of a table whose selectors are not random.
        """
        if single_deterministic_pass and not self._table.is_deterministic:
            raise UserError("single_deterministic_pass needs selectors that are not random.")
        if num_steps and self._length and self._length % num_steps:
            raise UserError(f"num_steps={num_steps} must divide sequence_length={self._length}.")
        is_cut = num_steps and num_steps != self._length
        calls = None if single_deterministic_pass else num_parallel_calls
        if is_cut or sequence_preprocess_fn:
            dataset = self._items(None, calls)
            if sequence_preprocess_fn:
                dataset = dataset.map(lambda steps, info: (sequence_preprocess_fn(steps), info))
            if num_steps and is_cut:
                dataset = _cut(dataset, num_steps)
                if not single_deterministic_pass:
                    windows = self._length // num_steps if self._length else _SHUFFLED_WINDOWS
                    dataset = dataset.shuffle(windows)
            if sample_batch_size:
                dataset = dataset.batch(sample_batch_size, drop_remainder=True)
        else:
            dataset = self._items(sample_batch_size, calls)
        if self._prefetched:
            dataset = dataset.prefetch(self._prefetched)
        options = dataset_options()
        # Sampling ahead, unasked, would use up items and outlast `clear`.
        options.experimental_optimization.inject_prefetch = False
        options.experimental_optimization.map_parallelization = False
        return dataset.with_options(options)

    def _items(self, batch: int | None, calls: int | None) -> tf.data.Dataset:
        outer = [self._length] if batch is None else [batch, self._length]
        specs = tensor_specs.add_outer_dims_nest((self.data_spec, _INFO_SPEC), outer)
        leaves = nests.flatten(specs)
        dtypes = [spec.dtype.as_numpy_dtype for spec in leaves]
        table, ends, length = self._table, self._ends_when_empty, self._length

        def sample() -> list[np.ndarray]:
            taken = table.sample(batch or 1)
            if not taken and ends:
                return [np.array(False), *(np.zeros(0, dtype) for dtype in dtypes)]
            if not taken:
                raise UserError(f"The table {table.name!r} has too few items. Collect more first.")
            arrays = _stack(taken, dtypes, length)
            return [np.array(True), *(arrays if batch else [array[0] for array in arrays])]

        def shaped(_: tf.Tensor, *tensors: tf.Tensor) -> Any:
            for tensor, spec in zip(tensors, leaves):
                tensor.set_shape(spec.shape)
            return nests.pack(specs, tensors)

        def draw(_: tf.Tensor) -> Any:
            tensors = tf.numpy_function(sample, [], [tf.bool, *dtypes])
            return tuple(tensors) if ends else shaped(*tensors)

        dataset = tf.data.Dataset.from_tensors(0).repeat().map(_plain(draw), calls)
        if ends:
            has_items = _plain(lambda found, *_: tf.reshape(found, []))
            return dataset.take_while(has_items).map(_plain(shaped))
        return dataset


def _stack(taken: list[Any], dtypes: list[Any], length: int | None) -> list[np.ndarray]:
    """The leaves of the steps and then of the infos, each with the axes [items, steps]."""
    items, infos = zip(*taken)
    lengths = set(map(len, items))
    if len(lengths | {length} - {None}) > 1:
        raise UserError(
            f"Items of {sorted(lengths)} steps make no batch for sequence_length={length}. Give "
            "the buffer its observer's length, or for whole episodes pass num_steps."
        )
    outer = (len(items), len(items[0]))
    columns = zip(*[step for item in items for step in item])
    arrays = [np.array(column, dtype) for column, dtype in zip(columns, dtypes)]
    for column, dtype in zip(zip(*infos), dtypes[len(arrays) :]):
        arrays.append(np.array(column, dtype).repeat(outer[1]))
    return [array.reshape(outer + array.shape[1:]) for array in arrays]


def _cut(dataset: tf.data.Dataset, steps: int) -> tf.data.Dataset:
    def windows(*item: Any) -> tf.data.Dataset:
        return tf.data.Dataset.from_tensor_slices(item).batch(steps, drop_remainder=True)

    return dataset.flat_map(_plain(windows))
