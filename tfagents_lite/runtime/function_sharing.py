"""Keeps a process from growing with every agent that it builds and drops.

TensorFlow never frees what XLA has compiled, and finds it again by the function's name. So
functions are named by their content, and agents that differ only in their variables' values run the
same machine code.
"""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import tensorflow as tf
from tensorflow.core.framework.function_pb2 import FunctionDef
from tensorflow.python.eager import context, execute
from tensorflow.python.framework import ops

# These hold names that differ from one trace to the next, and play no part in running.
_LABELS = (
    *("_class", "_gradient_op_type", "_user_specified_name"),
    *("backward_function_name", "forward_function_name"),
)

Library = dict[str, FunctionDef]


def shared_call(concrete: Any) -> Callable[..., Sequence[tf.Tensor]]:
    """Returns a quick way to call, eagerly, a function that XLA compiles and that has one result.

    It holds the function's variables, but not its graph. A plain graph must not be shared, since
    its kernels may have a state.
    """
    name = _register(concrete.function_def, _library(concrete), {})
    captured, eager = concrete.captured_inputs, context.context()
    # `call_function` would add options for plain graphs, which take time to build and to hash.
    return lambda *tensors: execute.quick_execute(name, 1, [*tensors, *captured], None, eager)


def release(concrete: Any) -> None:
    """Lets a traced graph be freed once it is dropped. No more gradients can be taken of it."""
    # Every `tf.custom_gradient` leaves its whole graph in this registry.
    for name in _custom_gradients(concrete.function_def, _library(concrete)):
        ops._gradient_registry._registry.pop(name, None)


def _library(concrete: Any) -> Library:
    return {inner.signature.name: inner for inner in concrete.graph.as_graph_def().library.function}


def _callees(node: Any) -> list[Any]:
    """The attributes that name a function."""
    single = [value.func for value in node.attr.values() if value.HasField("func")]
    return [*single, *(callee for value in node.attr.values() for callee in value.list.func)]


def _custom_gradients(function: FunctionDef, library: Library) -> Iterator[str]:
    for node in function.node_def:
        if node.op == "IdentityN" and "_gradient_op_type" in node.attr:
            name = node.attr["_gradient_op_type"].s.decode()
            if name.startswith("CustomGradient-"):
                yield name
        elif node.op.endswith(("While", "If")):  # A user's `tf.function` may be needed again.
            for callee in _callees(node):
                yield from _custom_gradients(library[callee.name], library)


def _register(original: FunctionDef, library: Library, renamed: dict[str, str]) -> str:
    """Gives the runtime a function and all that it calls, and returns its new name."""
    if original.signature.name in renamed:
        return renamed[original.signature.name]
    function = _anonymous(original)
    for node in function.node_def:
        for callee in _callees(node):
            callee.name = _register(library[callee.name], library, renamed)
        if node.op in library:
            node.op = _register(library[node.op], library, renamed)
    digest = hashlib.sha256(function.SerializeToString(deterministic=True)).hexdigest()
    name = renamed[original.signature.name] = function.signature.name = f"shared_{digest[:32]}"
    if not context.context().has_function(name):
        context.context().add_function_def(function)
    return name


def _anonymous(original: FunctionDef) -> FunctionDef:
    """A copy whose arguments, operations and results are named by their positions."""
    function = FunctionDef()
    function.CopyFrom(original)
    signature = function.signature
    signature.name = ""
    named = [*signature.input_arg, *function.node_def]
    names = {item.name: f"n{position:06}" for position, item in enumerate(named)}
    for item in named:
        item.name = names[item.name]

    def rename(reference: str) -> str:
        source, colon, output = reference.removeprefix("^").partition(":")
        return ("^" if reference.startswith("^") else "") + names[source] + colon + output

    for node in function.node_def:
        inputs = [rename(reference) for reference in node.input]
        controls = sorted(reference for reference in inputs if reference.startswith("^"))
        node.input[:] = inputs[: len(inputs) - len(controls)] + controls
        node.ClearField("experimental_debug_info")
    for owner in (function, *function.node_def, *function.arg_attr.values()):
        for label in _LABELS:
            owner.attr.pop(label, None)

    function.ret.clear()
    for position, result in enumerate(signature.output_arg):
        function.ret[f"r{position}"] = rename(original.ret[result.name])
        result.name = f"r{position}"
    function.control_ret.clear()
    signature.control_output[:] = sorted(map(rename, original.control_ret.values()))
    function.control_ret.update({name: name for name in signature.control_output})
    return function
