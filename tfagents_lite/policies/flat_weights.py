"""The variables that acting reads, as one cached vector: what workers and snapshots are given."""

import contextlib
import functools
import itertools
import threading
from collections.abc import Callable, Iterator

import numpy as np
import tensorflow as tf

from tfagents_lite.runtime.graphs import flat_call
from tfagents_lite.runtime.variable_watcher import VariableWatcher, unwatched


class FlatWeights:
    """Reads and writes some variables as one float32 vector."""

    def __init__(self, variables: list[tf.Variable]) -> None:
        self.variables = variables
        self.offsets = [0, *itertools.accumulate(v.shape.num_elements() for v in variables)]
        self.size = self.offsets[-1]
        self.lock = threading.RLock()  # Held while the variables are lent to other weights.
        self._watch = VariableWatcher(variables)
        self._cached: np.ndarray | None = None

    def tensor(self) -> tf.Tensor:
        parts = [tf.reshape(tf.cast(variable, tf.float32), [-1]) for variable in self.variables]
        return tf.concat(parts or [tf.zeros(0)], axis=0)

    def read(self) -> np.ndarray:
        """Returns the same array until the variables change."""
        cached = None if self._watch.saw_change() else self._cached
        if cached is None:
            with self.lock:
                self._cached = None  # First, or another thread would take it to be up to date.
                self._watch.clear()
                cached = self._cached = self._read().numpy()
        return cached

    def forget(self, replacement: np.ndarray | None = None) -> None:
        """Call when the variables have changed, with their flat values if those are at hand."""
        self._cached = replacement

    def assign(self, weights: np.ndarray) -> None:
        with self.lock:
            self._write(tf.constant(weights))
            self._cached = weights

    @contextlib.contextmanager
    def holding(self, weights: np.ndarray) -> Iterator[None]:
        """Within, the variables hold these weights. So snapshots need no networks of their own."""
        with self.lock:
            if weights is self.read():
                yield
                return
            with unwatched():
                before = [variable.read_value() for variable in self.variables]
            self._write(tf.constant(weights))
            try:
                yield
            finally:
                self._put_back(*before)

    @functools.cached_property
    def _read(self) -> Callable[[], tf.Tensor]:
        return _traced(self.tensor)

    @functools.cached_property
    def _write(self) -> Callable[[tf.Tensor], tf.Tensor]:
        def write(weights: tf.Tensor) -> tf.Tensor:
            for variable, first, last in zip(self.variables, self.offsets, self.offsets[1:]):
                values = tf.reshape(weights[first:last], variable.shape)
                variable.assign(tf.cast(values, variable.dtype))
            return tf.constant(0)

        return _traced(write, tf.TensorSpec([self.size]))

    @functools.cached_property
    def _put_back(self) -> Callable[..., tf.Tensor]:
        """Whole numbers, such as a generator's state, would not survive the flat vector."""

        def put_back(*values: tf.Tensor) -> tf.Tensor:
            for variable, value in zip(self.variables, values):
                variable.assign(value)
            return tf.constant(0)

        return _traced(put_back, *(tf.TensorSpec(v.shape, v.dtype) for v in self.variables))


def _traced(function: Callable[..., tf.Tensor], *specs: tf.TensorSpec) -> Callable[..., tf.Tensor]:
    with unwatched():
        call = flat_call(tf.function(function, autograph=False).get_concrete_function(*specs))
    return lambda *tensors: call(*tensors)[0]
