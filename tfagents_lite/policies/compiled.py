"""Calls a function of many small arrays through XLA at the cost of one argument and one result."""

import logging
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

LARGEST_PACKED = 2**16  # Bytes. Beyond this, the copy costs more than another argument does.
_END = np.zeros(1, np.int32)  # Keeps the packed vector from being empty.

Function = Callable[..., dict[str, tf.Tensor]]


class Compiled:
    """Wraps `function(frames, **arrays)`, which returns a dict of float32 tensors.

    It is compiled once for each set of shapes. `frames` is a list of arrays or tensors.
    """

    def __init__(self, function: Function) -> None:
        self._function = function
        self._programs: dict[tuple[Any, ...], _Program] = {}
        self._jit = True

    @property
    def compilations(self) -> int:
        return len(self._programs)

    def __call__(self, frames: Sequence[Any], **named: np.ndarray) -> dict[str, np.ndarray]:
        arrays = [*frames, *named.values()]
        key = tuple([array.shape for array in arrays])
        if program := self._programs.get(key):
            return program(arrays)
        program = _Program(self._function, arrays, list(named), self._jit)
        if self._jit and program.holds_convolution:
            self._jit = False
            return self(frames, **named)
        try:
            results = program(arrays)
        except (tf.errors.InvalidArgumentError, tf.errors.UnimplementedError) as error:
            if not self._jit or "XLA" not in error.message:
                raise
            logging.getLogger("tfagents_lite").warning(
                "XLA cannot compile this network, so it runs in plain TensorFlow, which is slower."
            )
            self._jit = False
            return self(frames, **named)
        self._programs[key] = program
        return results


class _Program:
    def __init__(self, function: Function, arrays: list[Any], names: list[str], jit: bool) -> None:
        empty = [i for i, a in enumerate(arrays) if 0 in a.shape]
        self.packed = [i for i, a in enumerate(arrays) if i not in empty and _is_small(a)]
        self.loose = [i for i in range(len(arrays)) if i not in self.packed + empty]
        self.outputs: list[tuple[str, slice, tuple[int, ...]]] = []
        specs = [tf.TensorSpec(array.shape, array.dtype) for array in arrays]
        sizes = [specs[i].shape.num_elements() for i in self.packed]

        def run(packed: tf.Tensor, *loose: tf.Tensor) -> tf.Tensor:
            tensors = dict(zip(self.loose, loose))
            tensors |= {i: tf.zeros(specs[i].shape, specs[i].dtype) for i in empty}
            for i, bits in zip(self.packed, tf.split(packed, [*sizes, 1])):
                tensors[i] = tf.reshape(tf.bitcast(bits, specs[i].dtype), specs[i].shape)
            ordered, split = [tensors[i] for i in range(len(specs))], len(specs) - len(names)
            results, end = function(ordered[:split], **dict(zip(names, ordered[split:]))), 0
            for name, tensor in results.items():
                start, end = end, end + tensor.shape.num_elements()
                self.outputs.append((name, slice(start, end), tuple(tensor.shape)))
            return tf.concat([tf.reshape(tensor, [-1]) for tensor in results.values()], axis=0)

        traced = tf.function(run, jit_compile=jit, autograph=False)
        packed = tf.TensorSpec([sum(sizes) + 1], tf.int32)
        self._concrete = traced.get_concrete_function(packed, *(specs[i] for i in self.loose))
        graph = self._concrete.graph.as_graph_def()
        nodes = [*graph.node, *(n for f in graph.library.function for n in f.node_def)]
        self.holds_convolution = any("Conv2D" in node.op or "Conv3D" in node.op for node in nodes)
        # The flat call skips the binding of arguments, which takes as long as a small update.
        self._call = self._concrete.inference_fn.call_flat
        self._captured = self._concrete.captured_inputs

    def __call__(self, arrays: list[Any]) -> dict[str, np.ndarray]:
        packed = np.concatenate([*(arrays[i].ravel().view(np.int32) for i in self.packed), _END])
        inputs = [tf.constant(x) for x in (packed, *(arrays[i] for i in self.loose))]
        flat = np.asarray(self._call(*inputs, *self._captured)[0])
        return {name: flat[span].reshape(shape) for name, span, shape in self.outputs}


def _is_small(array: Any) -> bool:
    return not tf.is_tensor(array) and array.itemsize == 4 and array.nbytes <= LARGEST_PACKED
