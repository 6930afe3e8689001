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
            case "Erfc":  # In GELU.
                _replace(graph, node, "Sub", _one(graph, node), _apply(graph, "Erf", node))
            case "Expm1":
                _replace(graph, node, "Sub", _apply(graph, "Exp", node), _one(graph, node))
    return graph.get_nodes()


def _dtype(graph: Any, node: Any) -> np.dtype:
    from tf2onnx.utils import map_onnx_to_numpy_type  # It is an optional dependency.

    return np.dtype(map_onnx_to_numpy_type(graph.get_dtype(node.output[0])))


def _one(graph: Any, node: Any) -> str:
    return graph.make_const(f"{node.name}/one", np.ones((), _dtype(graph, node))).output[0]


def _apply(graph: Any, operation: str, node: Any) -> str:
    """Applies another operation to a node's inputs."""
    return graph.make_node(operation, list(node.input)).output[0]


def _replace(graph: Any, node: Any, operation: str, *inputs: str) -> None:
    node.type = operation
    graph.replace_inputs(node, list(inputs))
