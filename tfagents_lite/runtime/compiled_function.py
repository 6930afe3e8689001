"""Calls a function of many small arrays at the cost of one argument and one result."""

import operator
import threading
from collections.abc import Callable
from typing import Any, Protocol, Self, TypeVar

import numpy as np
import tensorflow as tf

from tfagents_lite.runtime import compile_cache
from tfagents_lite.runtime.function_sharing import release, shared_call
from tfagents_lite.runtime.graphs import flat_call
from tfagents_lite.runtime.variable_watcher import unwatched
from tfagents_lite.runtime.xla import has_room_for_code, suits_xla, warn_of_leaving_xla

LARGEST_PACKED = 2**14  # Numbers. Beyond this, the copy costs more than another argument does.
_ALIGNMENT = 64  # Bytes. TensorFlow's kernels rely on it.
_shape_of = operator.attrgetter("shape")

Function = Callable[..., dict[str, tf.Tensor]]


class Arrays(Protocol):
    """A fixed structure of arrays, such as a batch of frames."""

    def columns(self) -> list[Any]: ...

    def map(self, function: Callable[[Any], Any]) -> Self: ...


Batch = TypeVar("Batch", bound=Arrays)


class CompiledFunction:
    """Wraps `function(frames, **arrays)`, which returns a dict of float32 tensors.

    Its small arguments travel in one block. Scalars come back as floats, and the rest as arrays.

    It is compiled once for each set of shapes: by XLA if its operations suit that, or else as a
    plain graph. `prepare` changes the frames first, in NumPy.
    """

    def __init__(self, function: Function, prepare: Callable[[Batch], Batch] | None = None) -> None:
        self._function = function
        self._prepare: Callable[[Any], Arrays] | None = prepare
        self._programs: dict[tuple[Any, ...], _Program] = {}
        self._jit = True

    @property
    def compilations(self) -> int:
        return len(self._programs)

    def forget(self) -> None:
        """Call when the function would now trace differently."""
        self._programs = {}

    def __call__(self, frames: Arrays, **named: np.ndarray) -> dict[str, Any]:
        if self._prepare:
            frames = self._prepare(frames)
        arrays = [*frames.columns(), *named.values()]
        key = (*named, *map(_shape_of, arrays))
        if program := self._programs.get(key):
            return program(arrays)
        return self._compile_and_run(key, frames, list(named), arrays)

    def _compile_and_run(
        self, key: tuple[Any, ...], frames: Arrays, named: list[str], arrays: list[Any]
    ) -> dict[str, Any]:
        def with_names(tensors: list[tf.Tensor]) -> dict[str, tf.Tensor]:
            taken = iter(tensors)
            return self._function(frames.map(lambda _: next(taken)), **dict(zip(named, taken)))

        self._jit = self._jit and has_room_for_code()
        program = _Program(with_names, arrays, self._jit)
        if self._jit and not program.suits_xla:
            self._jit = False
            return self._compile_and_run(key, frames, named, arrays)
        try:
            results = program(arrays)
        except tf.errors.OpError as error:
            if not self._jit:
                raise
            # XLA has changed no variable yet. A fault that is not its own is raised again here.
            program = _Program(with_names, arrays, jit=False)
            results = program(arrays)
            self._jit = False
            warn_of_leaving_xla("this network", error)
        self._programs[key] = program
        compile_cache.publish()
        return results


class _Program:
    def __init__(self, function: Function, arrays: list[Any], jit: bool) -> None:
        empty = {i for i, array in enumerate(arrays) if 0 in array.shape}
        small = {i for i, array in enumerate(arrays) if _is_small(array)} - empty
        packed = sorted(small)
        self._loose = loose = sorted(set(range(len(arrays))) - small - empty)
        scalars: list[str] = []
        outputs: list[tuple[str, slice, tuple[int, ...]]] = []
        specs = [tf.TensorSpec(array.shape, array.dtype) for array in arrays]
        sizes = [specs[i].shape.num_elements() for i in packed]

        def run(vector: tf.Tensor, *others: tf.Tensor) -> tf.Tensor:
            tensors = dict(zip(loose, others))
            tensors |= {i: tf.zeros(specs[i].shape, specs[i].dtype) for i in sorted(empty)}
            for i, bits in zip(packed, tf.split(vector, [*sizes, 1])):
                values = tf.bitcast(bits, _packed_dtype(specs[i].dtype.as_numpy_dtype))
                tensors[i] = tf.reshape(tf.cast(values, specs[i].dtype), specs[i].shape)
            results = pending.pop()([tensors[i] for i in range(len(specs))])
            scalars.extend(name for name, tensor in results.items() if not tensor.shape.rank)
            end = len(scalars)
            for name, tensor in results.items():
                if tensor.shape.rank:
                    start, end = end, end + tensor.shape.num_elements()
                    outputs.append((name, slice(start, end), tuple(tensor.shape)))
            names = [*scalars, *(name for name, _, _ in outputs)]
            return tf.concat([tf.reshape(results[name], [-1]) for name in names], axis=0)

        pending = [function]  # Once traced, it and the first call's arrays may be freed.
        traced = tf.function(run, jit_compile=jit, autograph=False)
        # With an odd last word the block is never empty, and `tf.split` copies what it hands out.
        vector_spec = tf.TensorSpec([sum(sizes) + 1], tf.int32)
        with unwatched():
            concrete = traced.get_concrete_function(vector_spec, *(specs[i] for i in loose))
        self.suits_xla = jit and suits_xla(concrete)
        self._call = shared_call(concrete) if self.suits_xla else flat_call(concrete)
        self._concrete = None if self.suits_xla else concrete  # A flat call needs it alive.
        release(concrete)
        self._scalars, self._outputs = scalars, outputs
        self._block = _aligned_bytes(4 * vector_spec.shape[0]).view(np.int32)
        parts = np.split(self._block, np.cumsum(sizes, dtype=int))
        self._places = [
            (i, part.view(_packed_dtype(arrays[i].dtype)).reshape(arrays[i].shape))
            for i, part in zip(packed, parts)
        ]
        # A CPU reads the block in place. Another device would keep reading its first copy.
        self._shares_block = all(d.device_type == "CPU" for d in tf.config.list_logical_devices())
        self._tensor: tf.Tensor | None = None
        self._lock = threading.Lock()

    def __call__(self, arrays: list[Any]) -> dict[str, Any]:
        loose = [tf.constant(arrays[i]) for i in self._loose] if self._loose else ()
        with self._lock:
            for i, place in self._places:
                place[...] = arrays[i]
            if self._tensor is None or not self._shares_block:
                # `tf.constant` would run an operation. Held here, it is freed by our thread.
                self._tensor = tf.experimental.dlpack.from_dlpack(self._block.__dlpack__())
            flat = np.asarray(self._call(self._tensor, *loose)[0])
        results = dict(zip(self._scalars, flat[: len(self._scalars)].tolist()))
        for name, span, shape in self._outputs:
            results[name] = flat[span].reshape(shape)
        return results


def _aligned_bytes(count: int) -> np.ndarray:
    memory = np.zeros(count + _ALIGNMENT, np.uint8)
    return memory[-memory.ctypes.data % _ALIGNMENT :][:count]


def _is_small(array: Any) -> bool:
    return not tf.is_tensor(array) and array.itemsize <= 4 and array.size <= LARGEST_PACKED


def _packed_dtype(dtype: Any) -> Any:
    """Narrow numbers, such as a mask's bytes, take a whole word of the block."""
    return dtype if np.dtype(dtype).itemsize == 4 else np.float32
