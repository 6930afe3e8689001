"""The ONNX format: one file for ONNX Runtime, in browsers, C++, C#, Java and Python."""

import os
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import tensorflow as tf

from tfagents_lite.errors import UserError, require
from tfagents_lite.policies.export.base import DESCRIPTION_KEY, Arrays, ExportedModel
from tfagents_lite.policies.export.onnx_rewrites import rewrite_operations

OPSET = 17


class OnnxModel(ExportedModel):
    title = "ONNX"
    suffix = ".onnx"

    def __init__(self, path: Path) -> None:
        runtime = _require("onnxruntime")
        options = runtime.SessionOptions()
        options.intra_op_num_threads = 1
        self._session = runtime.InferenceSession(str(path), options, ["CPUExecutionProvider"])
        self.inputs = {
            value.name: tuple(size if isinstance(size, int) else None for size in value.shape[1:])
            for value in self._session.get_inputs()
        }
        self.outputs = [value.name for value in self._session.get_outputs()]
        self.description = self._session.get_modelmeta().custom_metadata_map.get(DESCRIPTION_KEY)

    @staticmethod
    def write(module: tf.Module, description: str, path: Path) -> None:
        onnx = _require("onnx")
        model, _ = _require("tf2onnx").convert.from_function(
            module.act, module.act.input_signature, OPSET, custom_rewriter=[rewrite_operations]
        )
        # tf2onnx leaves an operation that it does not know in the graph, under TensorFlow's name.
        used = {(node.op_type, node.domain) for node in _nodes(model.graph)}
        if missing := sorted(name for name, domain in used if not onnx.defs.has(name, domain)):
            raise UserError(
                f"This network uses operations that ONNX lacks: {', '.join(missing)}. "
                "Replace them, or export it as saved_model."
            )
        _name_axes(model.graph, module.act.get_concrete_function().structured_outputs)
        onnx.helper.set_model_props(model, {DESCRIPTION_KEY: description})
        path.write_bytes(model.SerializeToString())

    def run(self, inputs: Arrays) -> Arrays:
        return dict(zip(self.outputs, self._session.run(self.outputs, inputs)))


def _require(module: str) -> ModuleType:
    # Unless this is set before it loads, ONNX Runtime reports its use to its makers.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    return require(module, extra="onnx")


def _nodes(graph: Any) -> Iterator[Any]:
    """Yields all nodes, including those in the bodies of loops and branches."""
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from _nodes(attribute.g)


def _name_axes(graph: Any, outputs: dict[str, tf.Tensor]) -> None:
    """Replaces names such as unk__17, and restores the sizes that the converter has lost."""
    for value in graph.output:
        for axis, size in zip(value.type.tensor_type.shape.dim, outputs[value.name].shape):
            if size is not None:
                axis.dim_value = size
    for value in (*graph.input, *graph.output):
        for position, axis in enumerate(value.type.tensor_type.shape.dim):
            if not axis.HasField("dim_value"):
                axis.dim_param = f"{value.name}_length" if position else "batch"
