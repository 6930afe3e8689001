"""An action as a nest of tensors, and as the one vector in which it is stored and sent.

Algorithms see the nest, on the policy's scale: a discrete leaf counts from 0, and a bounded Box
spans -1 to 1.
"""

from typing import Any

import numpy as np
import tensorflow as tf

from tfagents_lite.errors import UserError
from tfagents_lite.networks.ops import flatten, join, reshape_rows
from tfagents_lite.specs.actions import ActionLayout, BoxScale

NEAREST_TO_BOUND = 1e-3


def leaves_of(layout: ActionLayout, nest: Any, what: str) -> list[Any]:
    """Returns one entry for each leaf of the action, after checking the nest's structure."""
    nest = _plain(layout.spec, nest)
    try:
        tf.nest.assert_same_structure(layout.spec, nest)
    except (TypeError, ValueError):
        wanted = tf.nest.map_structure(str, layout.spec)
        found = tf.nest.map_structure(lambda leaf: str(getattr(leaf, "shape", leaf)), nest)
        raise UserError(f"{what} must be nested like the action, {wanted}, not {found}.") from None
    return tf.nest.flatten(nest)


def _plain(spec: Any, nest: Any) -> Any:
    """Keras turns tuples into lists, and users' dicts come in many classes."""
    if isinstance(spec, dict) and isinstance(nest, dict):
        return {key: _plain(spec.get(key), child) for key, child in nest.items()}
    if isinstance(spec, tuple) and isinstance(nest, tuple | list) and len(spec) == len(nest):
        return tuple(map(_plain, spec, nest))
    return nest


def to_nest(layout: ActionLayout, discrete: tf.Tensor | None, continuous: tf.Tensor | None) -> Any:
    """Takes the discrete actions, [N, num_discrete], and the continuous, [N, num_continuous]."""
    leaves = []
    for leaf, span, scale in zip(layout.leaves, layout.spans, layout.scales):
        if scale:
            values = _columns(
                continuous, span.start - layout.num_discrete, span.stop - layout.num_discrete
            )
        else:
            values = tf.cast(_columns(discrete, span.start, span.stop), tf.int32)
        leaves.append(reshape_rows(values, 1, list(leaf.shape)))
    return tf.nest.pack_sequence_as(layout.spec, leaves)


def _columns(values: Any, first: int, last: int) -> tf.Tensor:
    return values if last - first == values.shape[1] else values[:, first:last]


def from_nest(layout: ActionLayout, action: Any) -> tuple[tf.Tensor | None, tf.Tensor | None]:
    """Undoes `to_nest`. The discrete actions come back as floats."""
    discrete: list[tf.Tensor] = []
    continuous: list[tf.Tensor] = []
    leaves = leaves_of(layout, action, "An action")
    for values, name, span, scale in zip(leaves, layout.labels, layout.spans, layout.scales):
        flat = flatten(tf.cast(values, tf.float32))
        if flat.shape[1] != span.stop - span.start:
            raise UserError(f"{name} has shape {values.shape}, which does not fit its space.")
        (continuous if scale else discrete).append(flat)
    return join(discrete) if discrete else None, join(continuous) if continuous else None


def from_vectors(layout: ActionLayout, vectors: tf.Tensor) -> Any:
    return to_nest(layout, vectors[:, : layout.num_discrete], vectors[:, layout.num_discrete :])


def to_vectors(layout: ActionLayout, action: Any) -> tf.Tensor:
    return join([part for part in from_nest(layout, action) if part is not None])


def nest_options(layout: ActionLayout, values: tf.Tensor) -> Any:
    """Splits [N, num_options] into a nest like the action, with None for each Box leaf."""
    widths = [0 if scale else leaf.width for leaf, scale in zip(layout.leaves, layout.scales)]
    parts = tf.split(values, widths, axis=1)
    leaves = [None if scale else part for part, scale in zip(parts, layout.scales)]
    return tf.nest.pack_sequence_as(layout.spec, leaves)


def nest_continuous(layout: ActionLayout, values: tf.Tensor) -> Any:
    """Splits [N, num_continuous] into a nest like the action, with None for each discrete leaf."""
    widths = [leaf.width if scale else 0 for leaf, scale in zip(layout.leaves, layout.scales)]
    leaves = [
        reshape_rows(part, 1, list(leaf.shape)) if scale else None
        for part, leaf, scale in zip(tf.split(values, widths, axis=1), layout.leaves, layout.scales)
    ]
    return tf.nest.pack_sequence_as(layout.spec, leaves)


def unscale(values: tf.Tensor, box: BoxScale) -> tf.Tensor:
    """From the policy's scale to the environment's, without clipping or rounding."""
    if box.half_open.any():
        soft = tf.nn.relu(values) + tf.math.log(1 + tf.exp(-tf.abs(values)))
        values = tf.where(box.half_open, soft, values)
    return values * box.scale.astype(np.float32) + box.shift.astype(np.float32)


def rescale(values: tf.Tensor, box: BoxScale) -> tf.Tensor:
    """Undoes `unscale`. Past a half-open bound it goes on straight, and so keeps a gradient."""
    values = (values - box.shift.astype(np.float32)) / unit(box)
    if not box.half_open.any():
        return values
    inside = tf.maximum(values, NEAREST_TO_BOUND)
    return tf.where(box.half_open, values + tf.math.log(1 - tf.exp(-inside)), values)


def unit(box: BoxScale) -> np.ndarray:
    """What one unit of the policy's scale is in the environment's."""
    return np.where(box.scale == 0, 1, box.scale).astype(np.float32)


def within_bounds(values: tf.Tensor, box: BoxScale) -> tf.Tensor:
    low, high = (np.clip(bound, -3e38, 3e38).astype(np.float32) for bound in (box.low, box.high))
    return tf.minimum(tf.maximum(values, low), high)


def to_environment(layout: ActionLayout, vectors: tf.Tensor) -> Any:
    """`ActionLayout.decode` in TensorFlow. Floats are float32, and integers int64."""
    leaves = []
    for leaf, span, box in zip(layout.leaves, layout.spans, layout.scales):
        values = vectors[:, span]
        if not box:
            values = tf.cast(values, tf.int64) + leaf.start.ravel()
        elif box.is_integer:
            values = tf.cast(within_bounds(tf.round(unscale(values, box)), box), tf.int64)
        else:
            values = within_bounds(unscale(values, box), box)
        leaves.append(tf.reshape(values, (-1, *leaf.shape)))
    return tf.nest.pack_sequence_as(layout.spec, leaves)
