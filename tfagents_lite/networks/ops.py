"""Small tensor operations that add nothing to a graph where there is nothing to do."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import tensorflow as tf


def reshape_rows(values: tf.Tensor, axes: int, shape: list[int]) -> tf.Tensor:
    """Keeps the first `axes` axes, which may be of unknown size, and reshapes the rest."""
    if values.shape[axes:].as_list() == shape:
        return values
    known = values.shape[:axes].as_list()
    return tf.reshape(values, [n or tf.shape(values)[i] for i, n in enumerate(known)] + shape)


def flatten(values: tf.Tensor, axes: int = 1) -> tf.Tensor:
    """Keeps the first `axes` axes, and merges the rest into one."""
    return reshape_rows(values, axes, [values.shape[axes:].num_elements()])


def join(parts: list[tf.Tensor]) -> tf.Tensor:
    """Concatenates along the last axis."""
    return tf.concat(parts, axis=-1) if len(parts) > 1 else parts[0]


def join_present(parts: Iterable[Any]) -> Any:
    """`join` for the parts that are neither None nor empty. Returns None if there are none."""
    present = [part for part in parts if part is not None and part.shape[1]]
    return join(present) if present else None


def pad_or_crop(values: tf.Tensor, size: int) -> tf.Tensor:
    """Pads axis 1 with zeros, or crops it, to `size`."""
    missing = tf.maximum(size - tf.shape(values)[1], 0)
    padded = tf.pad(values, [[0, 0], [0, missing]] + [[0, 0]] * (values.shape.rank - 2))
    return tf.reshape(padded[:, :size], [values.shape[0] or -1, size, *values.shape[2:]])


def one_hot(indices: tf.Tensor, sizes: list[int]) -> tf.Tensor:
    """Maps [..., len(sizes)] to the one-hot vectors of those sizes, end to end."""
    if len(sizes) > 1:
        indices = tf.gather(indices, np.repeat(np.arange(len(sizes)), sizes), axis=-1)
    options = np.concatenate([np.arange(size) for size in sizes])
    return tf.cast(indices == tf.constant(options, indices.dtype), tf.float32)
