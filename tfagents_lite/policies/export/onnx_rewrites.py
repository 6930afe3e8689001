"""Corrects the operations that tf2onnx converts wrongly, and adds common ones that it lacks."""

from typing import Any

import numpy as np


def rewrite_operations(graph: Any, nodes: list[Any]) -> list[Any]:
    """A `custom_rewriter` for tf2onnx. It runs before TensorFlow's operations are converted."""
    for node in list(nodes):
        match node.type:
            case "Select" | "SelectV2" if _dtype(graph, node).kind == "f":
                # Else it becomes a product, through which a NaN score would defeat the mask.
                node.set_attr("handles_nan", True)
            case "ScatterNd":
                # Else the last of a graph node's messages would replace their sum.
                node.set_attr("reduction", "add")
            case "Log" if node.inputs[0].type == "Sigmoid":
                # ONNX Runtime's sigmoid reaches 0 at -16, and its logarithm would be infinite.
                negated = _add(graph, "Neg", node.inputs[0].input[0])
                _replace(graph, node, "Neg", _add(graph, "Softplus", negated))
            case "Erfc":  # In GELU.
                _replace(graph, node, "Sub", _one(graph, node), _add(graph, "Erf", node.input[0]))
            case "Expm1":
                _replace(graph, node, "Sub", _add(graph, "Exp", node.input[0]), _one(graph, node))
    return graph.get_nodes()


def _dtype(graph: Any, node: Any) -> np.dtype:
    from tf2onnx.utils import map_onnx_to_numpy_type  # It is an optional dependency.

    return np.dtype(map_onnx_to_numpy_type(graph.get_dtype(node.output[0])))


def _one(graph: Any, node: Any) -> str:
    return graph.make_const(f"{node.name}/one", np.ones((), _dtype(graph, node))).output[0]


def _add(graph: Any, operation: str, argument: str) -> str:
    """Adds a node to the graph, and returns the name of its output."""
    return graph.make_node(operation, [argument]).output[0]


def _replace(graph: Any, node: Any, operation: str, *inputs: str) -> None:
    node.type = operation
    graph.replace_inputs(node, list(inputs))
