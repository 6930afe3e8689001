"""The default encoder, built from the specs. Sets and graphs are read without regard to order."""

from typing import Any

import tensorflow as tf
from tf_keras import layers

from tfagents_lite import specs
from tfagents_lite.machine_memory import check_memory
from tfagents_lite.networks.encoders.leaves import height_axis
from tfagents_lite.networks.ops import (
    flatten,
    join,
)
from tfagents_lite.networks.tracking import Part
from tfagents_lite.specs.layout import Layout

ELEMENT_WIDTH = 64
LEAST_ELEMENT_BYTES = 3 * 4 * ELEMENT_WIDTH  # Two layers' features, and a gradient.
MESSAGE_ROUNDS = 2
LARGE_IMAGE = 36  # The smallest side that the three convolutions of Mnih et al. 2015 can take.


def element_vectors(nest: Any) -> tf.Tensor:
    return join([flatten(leaf, axes=2) for leaf in tf.nest.flatten(nest)])


def _dense(width: int = ELEMENT_WIDTH) -> layers.Layer:
    return layers.Dense(width, "relu", kernel_initializer="he_uniform", dtype="float32")


def _pool(elements: tf.Tensor, mask: tf.Tensor) -> tf.Tensor:
    """Returns the mean, maximum and log-count of features that are not negative."""
    real = elements * mask[..., None]
    count = tf.reduce_sum(mask, axis=1, keepdims=True)
    mean = tf.reduce_sum(real, axis=1) / tf.maximum(count, 1.0)
    return join([mean, tf.reduce_max(real, axis=1), tf.math.log(1 + count)])


class ImageEncoder(Part):
    def __init__(self, shape: tuple[int, ...], at: int) -> None:
        """Height and width are the axes from `at`; all others are channels."""
        channels = [i + 1 for i in range(len(shape)) if i - at not in (0, 1)]
        self.order = [0, at + 1, at + 2, *channels]
        large = min(shape[at : at + 2]) >= LARGE_IMAGE
        plan = [(32, 8, 4), (64, 4, 2), (64, 3, 1)] if large else [(16, 3, 1)]
        self.convolutions = [
            layers.Conv2D(
                *layer, activation="relu", kernel_initializer="he_uniform", dtype="float32"
            )
            for layer in plan
        ]
        self.top = _dense(512 if large else ELEMENT_WIDTH)

    def __call__(self, image: tf.Tensor) -> tuple[tf.Tensor, None]:
        if self.order != sorted(self.order):
            image = tf.transpose(image, self.order)
        values = flatten(image, axes=3)
        for convolution in self.convolutions:
            values = convolution(values)
        return self.top(flatten(values)), None


def _check_room(mask: tf.Tensor, what: str) -> None:
    """Refuses a batch whose features could not fit, for which the system would end the process."""
    if mask.shape.is_fully_defined():
        frames, size = mask.shape
        check_memory(
            frames * size * LEAST_ELEMENT_BYTES,
            f"A batch of {frames:,} observations, each padded to {size:,} {what},",
            f"Lower batch_size, or keep fewer {what} in the largest observations.",
        )


class SetEncoder(Part):
    def __init__(self) -> None:
        self.first = _dense()
        self.second = _dense()

    def __call__(self, sequence: dict[str, Any]) -> tuple[tf.Tensor, tf.Tensor]:
        _check_room(sequence["mask"], "elements")
        elements = self.second(self.first(element_vectors(sequence["values"])))
        return _pool(elements, sequence["mask"]), elements


class _Message(layers.Dense):
    """A Dense layer on each edge's source node, target node and own features, in that order.

    The nodes' products are taken once for each node, not once for each of its edges.
    """

    def __init__(self) -> None:
        super().__init__(ELEMENT_WIDTH, "relu", kernel_initializer="he_uniform", dtype="float32")
        self.input_spec = None  # A Dense layer's admits one input.

    def build(self, shapes: list[tf.TensorShape]) -> None:
        edge_width = sum(shape[-1] for shape in shapes[3:])
        super().build([None, 2 * ELEMENT_WIDTH + edge_width])
        self.input_spec = None

    def call(self, inputs: list[tf.Tensor]) -> tf.Tensor:
        nodes, sources, targets, *edges = inputs
        kernel = tf.convert_to_tensor(self.kernel)
        total = tf.gather(nodes @ kernel[:ELEMENT_WIDTH] + self.bias, sources)
        total += tf.gather(nodes @ kernel[ELEMENT_WIDTH : 2 * ELEMENT_WIDTH], targets)
        if edges:
            total += edges[0] @ kernel[2 * ELEMENT_WIDTH :]
        return self.activation(total)


def _end_to_end(values: tf.Tensor) -> tf.Tensor:
    """Maps [N, K, F] to [N * K, F]."""
    return tf.reshape(values, (-1, values.shape[2]))


class GraphEncoder(Part):
    """Each node adds up messages from the nodes that link to it, and from those it links to."""

    def __init__(self) -> None:
        self.embed = _dense()
        self.rounds = [(_Message(), _dense()) for _ in range(MESSAGE_ROUNDS)]

    def __call__(self, graph: dict[str, Any]) -> tuple[tf.Tensor, tf.Tensor]:
        _check_room(graph["node_mask"], "nodes")
        _check_room(graph["edge_mask"], "edges")
        # The batch becomes one large graph. Padding links a node to itself, and sends nothing.
        frames, size = tf.unstack(tf.shape(graph["node_mask"]))
        is_edge = graph["edge_mask"][..., None]
        links = graph["edge_links"] * tf.cast(is_edge, tf.int32)
        links += tf.reshape(tf.range(frames) * size, (-1, 1, 1))
        sources, targets = tf.unstack(_end_to_end(links), axis=1)
        nodes = self.embed(_end_to_end(element_vectors(graph["nodes"])))
        edges = [_end_to_end(element_vectors(graph["edges"]))] if "edges" in graph else []
        for message, update in self.rounds:
            messages = message([nodes, sources, targets, *edges]) * _end_to_end(is_edge)
            sums = [
                tf.scatter_nd(ends[:, None], messages, tf.shape(nodes))
                for ends in (targets, sources)
            ]
            sums = [tf.reshape(total, (-1, ELEMENT_WIDTH)) for total in sums]
            nodes = update(join([nodes, *(tf.math.log(1 + total) for total in sums)]))
        nodes = tf.reshape(nodes, (frames, size, ELEMENT_WIDTH))
        nodes.set_shape([*graph["node_mask"].shape, ELEMENT_WIDTH])
        return _pool(nodes, graph["node_mask"]), nodes


class TextEncoder(Part):
    def __init__(self) -> None:
        self.embed = layers.Dense(16, use_bias=False, dtype="float32")

    def __call__(self, text: dict[str, Any]) -> tuple[tf.Tensor, None]:
        return flatten(self.embed(text["characters"])), None


class OneOfEncoder(Part):
    def __init__(self, spec: specs.OneOfSpec) -> None:
        self.options = [Encoder(option, {}) for option in spec.options]

    def __call__(self, value: dict[str, Any]) -> tuple[tf.Tensor, None]:
        parts = [encoder(option)[0] for encoder, option in zip(self.options, value["options"])]
        return join([value["index"], *parts]), None


def _leaf_encoder(spec: Any) -> Any:
    match spec:
        case specs.SequenceSpec():
            return SetEncoder()
        case specs.GraphSpec():
            return GraphEncoder()
        case specs.TextSpec():
            return TextEncoder()
        case specs.OneOfSpec():
            return OneOfEncoder(spec)
    if (axis := height_axis(spec)) is not None:
        return ImageEncoder(spec.shape, axis)
    return lambda values: (flatten(values), None)


class Encoder(Part):
    """Joins the features of all leaves. `point_at` maps action leaves to observation leaves."""

    def __init__(self, layout: Layout, point_at: dict[str, str]) -> None:
        self.layout = layout
        self.point_at = point_at
        self.leaves = [_leaf_encoder(spec) for spec in layout.leaves]

    def __call__(self, observation: Any) -> tuple[tf.Tensor, dict[str, tf.Tensor]]:
        encoded = [leaf(self.layout.pick(observation, i)) for i, leaf in enumerate(self.leaves)]
        elements = {name: per_element for name, (_, per_element) in zip(self.layout.names, encoded)}
        pointed = {action: elements[target] for action, target in self.point_at.items()}
        return join([features for features, _ in encoded]), pointed
