"""Stored frames become the floats that networks read."""

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfagents_lite import specs
from tfagents_lite.specs.interface import Interface
from tfagents_lite.specs.layout import Layout

SMALLEST_IMAGE = 8
NORMALIZED_LIMIT = 10.0

# Is given each Box leaf but those of bytes, with the mask of its elements, and returns the leaf.
BoxHook = Callable[[tf.Tensor, specs.BoxSpec, tf.Tensor | None], tf.Tensor]


class Inputs(NamedTuple):
    """N frames. With `restart`, which is [T, B], they are sequences in time-major order."""

    observation: Any
    illegal: tf.Tensor | None
    state: tf.Tensor
    central: Any
    restart: tf.Tensor | None


def height_axis(spec: Any) -> int | None:
    """For an image, the first of the two neighbouring axes that are its height and width."""
    if not isinstance(spec, specs.BoxSpec) or not 2 <= len(spec.shape) <= 4:
        return None
    if len(spec.shape) == 2 and spec.dtype != np.uint8:
        return None
    sides = dict(enumerate(zip(spec.shape, spec.shape[1:])))
    large = [axis for axis, pair in sides.items() if min(pair) >= SMALLEST_IMAGE]
    return max(large, key=lambda i: (sides[i][0] == sides[i][1], min(sides[i])), default=None)


def reshape_rows(values: tf.Tensor, axes: int, shape: list[int]) -> tf.Tensor:
    """Keeps the first `axes` axes, which may be of unknown size, and reshapes the rest."""
    if values.shape[axes:].as_list() == shape:
        return values
    known = values.shape[:axes].as_list()
    return tf.reshape(values, [n or tf.shape(values)[i] for i, n in enumerate(known)] + shape)


def one_hot(indices: tf.Tensor, sizes: list[int]) -> tf.Tensor:
    """Maps [..., components] to their one-hot vectors, end to end."""
    if len(sizes) > 1:
        indices = tf.gather(indices, np.repeat(np.arange(len(sizes)), sizes), axis=-1)
    choices = np.concatenate([np.arange(size) for size in sizes])
    return tf.cast(indices == tf.constant(choices, indices.dtype), tf.float32)


def encode(layout: Layout, columns: list[Any], hook: BoxHook, mask: Any = None) -> Any:
    return layout.pack([_encode(spec, own, hook, mask) for spec, own in layout.by_leaf(columns)])


def _encode(spec: Any, columns: list[Any], hook: BoxHook, mask: Any) -> Any:
    first = columns[0]
    match spec:
        case specs.BoxSpec():
            values = tf.cast(first, tf.float32)
            if spec.dtype == np.uint8 and spec.high.max() >= 255:
                return values / 255
            return hook(values, spec, mask)
        case specs.DiscreteSpec(binary=True):
            return tf.cast(first, tf.float32)
        case specs.DiscreteSpec():
            flat = reshape_rows(first, first.shape.rank - len(spec.shape), [spec.n.size])
            return one_hot(flat, spec.n.ravel().tolist())
        case specs.TextSpec():
            # LiteRT turns a bare one-hot into a lookup, which would fail on an index of -1.
            characters = tf.one_hot(first, len(spec.characters) + 1)[..., 1:]
            return {"characters": characters, "mask": tf.cast(first > 0, tf.float32)}
        case specs.SequenceSpec():
            present = tf.cast(columns[-1], tf.float32)
            return {"values": encode(spec.element, columns, hook, present), "mask": present}
        case specs.GraphSpec():
            count = len(spec.nodes.columns())
            nodes = _encode(spec.nodes, columns[:count], hook, None)
            graph = {"nodes": nodes["values"], "node_mask": nodes["mask"]}
            graph |= {"edge_links": columns[-2], "edge_mask": tf.cast(columns[-1], tf.float32)}
            if spec.edges:
                graph["edges"] = _encode(spec.edges, columns[count:], hook, None)["values"]
            return graph
    index, options, rest = tf.one_hot(first, len(spec.options)), [], columns[1:]
    for i, option in enumerate(spec.options):
        chosen = index[..., i] if mask is None else index[..., i] * mask
        options.append(_zero_unless(chosen, encode(option, rest, hook, chosen)))
        rest = rest[len(option.columns) :]
    return {"index": index, "options": tuple(options)}


def _zero_unless(chosen: tf.Tensor, nest: Any) -> Any:
    def scale(leaf: tf.Tensor) -> tf.Tensor:
        rank = chosen.shape.rank
        return leaf * tf.cast(
            reshape_rows(chosen, rank, [1] * (leaf.shape.rank - rank)), leaf.dtype
        )

    return tf.nest.map_structure(scale, nest)


class Reader:
    """Encodes frames, and standardises their Box leaves by running moments if asked to."""

    def __init__(self, interface: Interface, normalize: bool) -> None:
        self.interface = interface
        self._widths: list[int] = []
        self.variables: list[tf.Variable] = []

        def note_width(values: tf.Tensor, spec: specs.BoxSpec, _: Any) -> tf.Tensor:
            self._widths.append(spec.width)
            return values

        if normalize:
            self._visit(self.example(), note_width)
        if self._widths:
            width = sum(self._widths)
            # Count, mean and variance in float64, and what acting needs of them in float32.
            self._moments = tf.Variable(np.zeros((3, width)), trainable=False, name="moments")
            self._shift = tf.Variable(tf.zeros(width), trainable=False, name="shift")
            self._scale = tf.Variable(tf.ones(width), trainable=False, name="scale")
            self.variables = [self._moments, self._shift, self._scale]

    def example(self) -> list[tf.Tensor]:
        """Two frames of zeros. Each set has its own size, to tell which one a network scores."""
        sizes = (n for n in itertools.count(3) if n not in self.interface.action.sizes)
        arrays, size = [], next(sizes)
        for column in self.interface.columns().columns():
            arrays.append(tf.constant(np.stack([column.zeros(size)] * 2)))
            if column.name.endswith("/mask"):  # The last column of a set.
                size = next(sizes)
        return arrays

    def __call__(self, frames: list[tf.Tensor], restart: tf.Tensor | None = None) -> Inputs:
        interface, spans = self.interface, iter(np.cumsum([0, *self._widths]).tolist())

        def standardize(values: tf.Tensor, spec: specs.BoxSpec, _: Any) -> tf.Tensor:
            if not self._widths:
                return values
            first = next(spans)
            shift, scale = (
                tf.reshape(v[first : first + spec.width], spec.shape) for v in self.variables[1:]
            )
            return tf.clip_by_value((values - shift) * scale, -NORMALIZED_LIMIT, NORMALIZED_LIMIT)

        observation, central = self._visit(frames, standardize)
        illegal = frames[len(interface.observation.columns)]
        illegal = tf.cast(illegal, tf.float32) if illegal.shape[-1] else None
        return Inputs(observation, illegal, interface.name_columns(frames).memory, central, restart)

    def _visit(self, frames: list[tf.Tensor], hook: BoxHook) -> tuple[Any, Any]:
        observation = encode(self.interface.observation, frames, hook)
        layout, central = self.interface.central, self.interface.name_columns(frames).central
        return observation, encode(layout, central, hook) if layout and central else None

    def update(self, frames: list[tf.Tensor], real: tf.Tensor) -> None:
        """Merges the real frames into the moments (Chan et al. 1979)."""
        if not self._widths:
            return
        moments = []

        def measure(values: tf.Tensor, spec: specs.BoxSpec, mask: Any) -> tf.Tensor:
            axes = values.shape.rank - len(spec.shape)
            weight = tf.ones(values.shape[:axes])
            for factor in [real] if mask is None else [real, mask]:
                rank = factor.shape.rank
                weight *= reshape_rows(factor, rank, [1] * (axes - rank))
            weight = tf.cast(tf.reshape(weight, (-1, 1)), tf.float64)
            rows = tf.cast(tf.reshape(values, (-1, spec.width)), tf.float64)
            count = tf.reduce_sum(weight) * tf.ones(spec.width, tf.float64)
            mean = tf.reduce_sum(weight * rows, 0) / tf.maximum(count, 1)
            moments.append(tf.stack([count, mean, tf.reduce_sum(weight * (rows - mean) ** 2, 0)]))
            return values

        self._visit(frames, measure)
        added, added_mean, added_squares = tf.unstack(tf.concat(moments, axis=1))
        count, mean, variance = tf.unstack(self._moments)
        total, gap = tf.maximum(count + added, 1), added_mean - mean
        mean += gap * added / total
        variance = (variance * count + added_squares + gap**2 * count * added / total) / total
        self._moments.assign(tf.stack([count + added, mean, variance]))
        self._shift.assign(tf.cast(mean, tf.float32))
        self._scale.assign(tf.cast(tf.math.rsqrt(variance + 1e-8), tf.float32))
