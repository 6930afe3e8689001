"""Stored frames become the floats that networks read."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfagents_lite import specs
from tfagents_lite.networks.ops import (
    one_hot,
    reshape_rows,
)
from tfagents_lite.specs.layout import Layout

SMALLEST_IMAGE = 8

# Is given each Box leaf as it is stored, with the mask of its elements, and returns it encoded.
BoxHook = Callable[[tf.Tensor, specs.BoxSpec, tf.Tensor | None], tf.Tensor]


def height_axis(spec: Any) -> int | None:
    """For an image, the first of the two neighbouring axes that are its height and width."""
    if not isinstance(spec, specs.BoxSpec) or not 2 <= len(spec.shape) <= 4:
        return None
    if len(spec.shape) == 2 and spec.dtype != np.uint8:
        return None
    sides = dict(enumerate(zip(spec.shape, spec.shape[1:])))
    large = [axis for axis, pair in sides.items() if min(pair) >= SMALLEST_IMAGE]
    return max(large, key=lambda i: (sides[i][0] == sides[i][1], min(sides[i])), default=None)


def spans_bytes(spec: specs.BoxSpec) -> bool:
    """Whether a leaf holds bytes that may reach 255."""
    return spec.dtype == np.uint8 and spec.high.max() >= 255


def encode(
    layout: Layout, columns: Sequence[Any], hook: BoxHook, one_hots: bool = True, mask: Any = None
) -> Any:
    """Returns the nest of tensors. Without `one_hots`, discrete leaves stay integers."""
    leaves = layout.by_leaf(columns)
    return layout.pack([_encode(spec, arrays, hook, one_hots, mask) for spec, arrays in leaves])


def _encode(spec: Any, columns: list[Any], hook: BoxHook, one_hots: bool, mask: Any) -> Any:
    first = columns[0]
    match spec:
        case specs.BoxSpec():
            return hook(first, spec, mask)
        case specs.DiscreteSpec() if not one_hots:
            return tf.cast(tf.cast(first, tf.int64) + spec.start, spec.dtype)
        case specs.DiscreteSpec(binary=True):
            return tf.cast(first, tf.float32)
        case specs.DiscreteSpec():
            flat = reshape_rows(first, first.shape.rank - len(spec.shape), [spec.n.size])
            return one_hot(flat, spec.n.ravel().tolist())
        case specs.TextSpec() if not one_hots:
            return {"characters": first, "mask": tf.cast(first > 0, tf.float32)}
        case specs.TextSpec():
            # LiteRT turns a bare one-hot into a lookup, which would fail on an index of -1.
            characters = tf.one_hot(first, len(spec.characters) + 1)[..., 1:]
            return {"characters": characters, "mask": tf.cast(first > 0, tf.float32)}
        case specs.SequenceSpec():
            present = tf.cast(columns[-1], tf.float32)
            return {
                "values": encode(spec.element, columns, hook, one_hots, present),
                "mask": present,
            }
        case specs.GraphSpec():
            count = len(spec.nodes.columns())
            nodes = _encode(spec.nodes, columns[:count], hook, one_hots, None)
            graph = {"nodes": nodes["values"], "node_mask": nodes["mask"]}
            graph |= {"edge_links": columns[-2], "edge_mask": tf.cast(columns[-1], tf.float32)}
            if spec.edges:
                edges = _encode(spec.edges, columns[count:], hook, one_hots, None)
                graph["edges"] = edges["values"]
            return graph
    index = tf.one_hot(first, len(spec.options))
    options = []
    rest = columns[1:]
    for i, option in enumerate(spec.options):
        chosen = index[..., i] if mask is None else index[..., i] * mask
        options.append(_zero_unless(chosen, encode(option, rest, hook, one_hots, chosen)))
        rest = rest[len(option.columns) :]
    return {"index": index if one_hots else first, "options": tuple(options)}


def boxes_within(spec: Any) -> list[specs.BoxSpec]:
    """The Box leaves of a spec, in the order in which `encode` gives them to its hook."""
    match spec:
        case specs.BoxSpec():
            return [spec]
        case specs.SequenceSpec():
            inner = spec.element.leaves
        case specs.GraphSpec():
            inner = [spec.nodes, spec.edges]
        case specs.OneOfSpec():
            inner = [leaf for option in spec.options for leaf in option.leaves]
        case _:
            return []
    return [box for leaf in inner for box in boxes_within(leaf)]


def _zero_unless(chosen: tf.Tensor, nest: Any) -> Any:
    def scale(leaf: tf.Tensor) -> tf.Tensor:
        rank = chosen.shape.rank
        return leaf * tf.cast(
            reshape_rows(chosen, rank, [1] * (leaf.shape.rank - rank)), leaf.dtype
        )

    return tf.nest.map_structure(scale, nest)
