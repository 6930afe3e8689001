"""An encoder without weights, for linear models."""

from typing import Any

import tensorflow as tf

from tfagents_lite import specs
from tfagents_lite.networks.encoders.default import element_vectors
from tfagents_lite.networks.ops import flatten, join
from tfagents_lite.networks.tracking import Part
from tfagents_lite.specs.layout import Layout


class PlainEncoder(Part):
    """Flattens the observation. A set or graph gives its elements' mean."""

    def __init__(self, layout: Layout, point_at: dict[str, str]) -> None:
        self.layout = layout
        self.point_at = point_at

    def __call__(self, observation: Any) -> tuple[tf.Tensor, dict[str, tf.Tensor]]:
        layout = self.layout
        parts = []
        elements = {}
        for position, (name, spec) in enumerate(zip(layout.names, layout.leaves)):
            value = layout.pick(observation, position)
            if name in self.point_at.values():
                elements[name], mask = _elements(spec, value)
                parts.append(mask[:, :0])
            else:
                parts.append(_flat(spec, value))
        vector = join([part for part in parts if part.shape[1]] or parts[:1])
        return vector, {action: elements[name] for action, name in self.point_at.items()}


def _elements(spec: Any, value: dict[str, Any]) -> tuple[tf.Tensor, tf.Tensor]:
    keys = ("nodes", "node_mask") if isinstance(spec, specs.GraphSpec) else ("values", "mask")
    nest, mask = (value[key] for key in keys)
    return element_vectors(nest), mask


def _flat(spec: Any, value: Any) -> tf.Tensor:
    match spec:
        case specs.SequenceSpec() | specs.GraphSpec():
            elements, mask = _elements(spec, value)
            count = tf.maximum(tf.reduce_sum(mask, axis=1, keepdims=True), 1.0)
            return tf.reduce_sum(elements * mask[..., None], axis=1) / count
        case specs.OneOfSpec():
            options = zip(spec.options, value["options"])
            return join(
                [value["index"], *(PlainEncoder(layout, {})(x)[0] for layout, x in options)]
            )
        case specs.TextSpec():
            return flatten(value["characters"])
    return flatten(value)
