"""A `tf.function` for small steps in a Python loop, where the cost of the call matters."""

import collections
import functools
import types
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.eager import record

from tfagents_lite.runtime.graphs import flat_call
from tfagents_lite.runtime.xla import has_room_for_code, suits_xla
from tfagents_lite.user_warnings import warn_once

_CONSTANTS = (type(None), bool, int, float, str)
_DICTS = (dict, collections.OrderedDict)
_TENSOR = "tensor"


class _NotPlainError(Exception):
    """A nest holds something other than tensors, arrays, constants and plain containers."""


def _flatten(nest: Any, tensors: list[tf.Tensor]) -> Any:
    """Appends a nest's tensors, in the order of `tf.nest`, and returns the rest as a layout."""
    kind = type(nest)
    if isinstance(nest, tf.Tensor):
        tensors.append(nest)
    elif kind in (tuple, list) or (isinstance(nest, tuple) and hasattr(kind, "_make")):
        return kind, None, tuple([_flatten(item, tensors) for item in nest])
    elif kind in _CONSTANTS:
        return kind, nest
    elif isinstance(nest, np.ndarray | np.generic):
        tensors.append(tf.convert_to_tensor(nest))
    elif kind in _DICTS:
        return kind, tuple(nest), tuple([_flatten(nest[key], tensors) for key in sorted(nest)])
    else:
        raise _NotPlainError
    return _TENSOR


def _pack(layout: Any, tensors: Iterator[tf.Tensor]) -> Any:
    if layout is _TENSOR:
        return next(tensors)
    if len(layout) == 2:
        return layout[1]
    kind, keys, inner = layout
    items = [_pack(item, tensors) for item in inner]
    if keys is None:
        return kind(items) if kind in (tuple, list) else kind._make(items)
    by_key = dict(zip(sorted(keys), items))
    return kind((key, by_key[key]) for key in keys)


class GraphFunction:
    """Traces `function` as `tf.function` does, and calls it in a fraction of the time.

    Use it for a step of a loop of your own. Once a shape has varied, it is traced as unknown.

    Args:
        function: Takes and returns nests of tensors. Arrays become tensors.
        jit: Compiles with XLA if the shapes are known, and if XLA is able and faster.
        autograph: Converts Python's control flow.
        or_eagerly: If the function cannot be traced, warns and runs it eagerly.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        jit: bool = False,
        autograph: bool = False,
        or_eagerly: bool = False,
    ) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function = function
        self._jit = jit
        self._autograph = autograph
        self._or_eagerly = or_eagerly
        self._flat_functions: dict[Hashable, Any] = {}
        self._programs: dict[Hashable, _Program | str] = {}  # Or why there is none.

    @functools.cached_property
    def _general(self) -> Any:
        return tf.function(self._function, autograph=self._autograph, reduce_retracing=True)

    def get_concrete_function(self, *args: Any, **kwargs: Any) -> Any:
        """Returns what the method of a `tf.function` would.

        Args:
            *args: Example values or `tf.TensorSpec`s of the function's arguments.
            **kwargs: The same, by name.
        """
        return self._general.get_concrete_function(*args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        """As a method, it is traced for each instance."""
        if instance is None:
            return self
        by_function = vars(instance).setdefault("_graph_functions", {})
        if id(self) not in by_function:
            method = types.MethodType(self._function, instance)
            by_function[id(self)] = GraphFunction(
                method, self._jit, self._autograph, self._or_eagerly
            )
        return by_function[id(self)]

    @tf.autograph.experimental.do_not_convert
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        is_eager = tf.executing_eagerly()
        if tf.config.functions_run_eagerly() or not (is_eager or self._jit or self._autograph):
            return self._function(*args, **kwargs)
        tensors: list[tf.Tensor] = []
        try:
            layout = _flatten((args, kwargs), tensors)
        except _NotPlainError:
            return (self._function if self._or_eagerly else self._general)(*args, **kwargs)
        if not is_eager and not self._jit:
            return self._general(*args, **kwargs)
        key = (layout, *[(tensor.dtype, tensor.shape) for tensor in tensors])
        if key not in self._programs:
            self._programs[key] = self._trace(layout, tensors)
        if isinstance(program := self._programs[key], str):
            result = self._function(*args, **kwargs)  # It raises, unless only tracing was at fault.
            warn_once(f"A function cannot be traced, so it runs eagerly and slowly. {program:.300}")
            return result
        if is_eager and program.layout and not record.could_possibly_record():
            return _pack(program.layout, iter(program.flat_call(*tensors) or ()))
        return program.concrete(*tensors)

    def _trace(self, layout: Hashable, tensors: list[tf.Tensor]) -> "_Program | str":
        if layout not in self._flat_functions:

            def flat(*inputs: tf.Tensor) -> Any:
                args, kwargs = _pack(layout, iter(inputs))
                return function(*args, **kwargs)

            function = self._function
            self._flat_functions[layout] = tf.function(
                flat, autograph=self._autograph, reduce_retracing=True
            )
        specs = [tf.TensorSpec(tensor.shape, tensor.dtype) for tensor in tensors]
        try:
            concrete = self._flat_functions[layout].get_concrete_function(*specs)
        except Exception as error:
            if not self._or_eagerly:
                raise
            return f"{type(error).__name__}: {error}"
        return _Program(_compiled(concrete) if self._jit else concrete)


class _Program:
    def __init__(self, concrete: Any) -> None:
        self.concrete = concrete
        self.flat_call = flat_call(concrete)
        try:
            self.layout = _flatten(concrete.structured_outputs, [])
        except _NotPlainError:
            self.layout = None


def _compiled(concrete: Any) -> Any:
    """The function under XLA if that suits it, and else as it is."""
    specs, _ = concrete.structured_input_signature
    is_static = all(spec.shape.is_fully_defined() for spec in specs)
    if not is_static or not suits_xla(concrete) or not has_room_for_code():
        return concrete
    compiled = tf.function(lambda *inputs: concrete(*inputs), jit_compile=True, autograph=False)
    with tf.init_scope():
        try:  # Within a caller's graph, a failure to compile would come too late to be handled.
            compiled.experimental_get_compiler_ir(*specs)(stage="hlo_serialized")
        except (ValueError, tf.errors.OpError):
            return concrete
        return compiled.get_concrete_function(*specs)
