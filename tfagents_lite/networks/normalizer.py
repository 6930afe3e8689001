"""Running statistics that normalize the Box leaves of observations."""

import numpy as np
import tensorflow as tf

from tfagents_lite import specs
from tfagents_lite.networks.ops import reshape_rows

LIMIT = 10.0
LARGEST_CODE = 31  # An image with no larger byte holds codes, not brightness.


def _take(vector: tf.Tensor, indices: np.ndarray) -> tf.Tensor:
    """Along the last axis."""
    if len(indices) and (np.diff(indices) == 1).all():
        return vector[..., int(indices[0]) : int(indices[-1]) + 1]
    return tf.gather(vector, indices, axis=-1)


class Normalizer:
    """A running mean and variance. All leaves lie end to end in one vector."""

    def __init__(self, indices: list[np.ndarray]) -> None:
        """`indices` says where the entries of each leaf, or group of leaves, lie in that vector."""
        self._indices = indices
        width = sum(map(len, indices))
        # Count, mean and variance in float64, and what acting needs of them in float32.
        self._statistics = tf.Variable(np.zeros((3, width)), trainable=False, name="moments")
        self._shift = tf.Variable(tf.zeros(width), trainable=False, name="shift")
        self._scale = tf.Variable(tf.ones(width), trainable=False, name="scale")
        self.acting_variables = [self._shift, self._scale]
        self.variables = [self._statistics, *self.acting_variables]

    def standardize(self, values: tf.Tensor, leaf: int, shape: tuple[int, ...]) -> tf.Tensor:
        shift = tf.reshape(_take(self._shift.value(), self._indices[leaf]), shape)
        scale = tf.reshape(_take(self._scale.value(), self._indices[leaf]), shape)
        return tf.clip_by_value((values - shift) * scale, -LIMIT, LIMIT)

    @staticmethod
    def measure(values: tf.Tensor, spec: specs.BoxSpec, masks: list[tf.Tensor]) -> tf.Tensor:
        """Returns a leaf's count, mean and sum of squared deviations, where all masks are 1."""
        axes = values.shape.rank - len(spec.shape)
        weight = tf.ones(values.shape[:axes])
        for mask in masks:
            weight *= reshape_rows(mask, mask.shape.rank, [1] * (axes - mask.shape.rank))
        weight = tf.cast(tf.reshape(weight, (-1, 1)), tf.float64)
        rows = tf.cast(tf.reshape(values, (-1, spec.width)), tf.float64)
        count = tf.reduce_sum(weight) * tf.ones(spec.width, tf.float64)
        mean = tf.reduce_sum(weight * rows, 0) / tf.maximum(count, 1)
        return tf.stack([count, mean, tf.reduce_sum(weight * (rows - mean) ** 2, 0)])

    def merge(self, measured: list[tf.Tensor], unit_free: bool) -> None:
        """Takes what `measure` gave for each leaf (Chan et al. 1979)."""
        in_order = _take(tf.concat(measured, axis=1), np.concatenate(self._indices).argsort())
        added, added_mean, added_squares = tf.unstack(in_order)
        count, mean, variance = tf.unstack(self._statistics)
        total = tf.maximum(count + added, 1)
        gap = added_mean - mean
        mean += gap * added / total
        variance = (variance * count + added_squares + gap**2 * count * added / total) / total
        self._statistics.assign(tf.stack([count + added, mean, variance]))
        self._shift.assign(tf.cast(mean, tf.float32))
        scale = tf.math.rsqrt(variance + 1e-8)
        if unit_free:  # An entry that has varied by no more than its rounding says nothing.
            scale = tf.where(variance > 1e-16 * mean**2 + 1e-60, tf.math.rsqrt(variance), 0)
        self._scale.assign(tf.cast(scale, tf.float32))

    def reset(self) -> None:
        """It standardizes as it does now until the next `merge`, which starts afresh."""
        self._statistics.assign(tf.zeros_like(self._statistics))

    @property
    def is_fitted(self) -> bool:
        return bool(self._statistics.numpy()[0].any())


class ByteRanges:
    """What each image is divided by: 255, or its largest byte so far if all are small codes."""

    def __init__(self, count: int) -> None:
        self._largest = tf.Variable(tf.zeros(count), trainable=False, name="largest_byte")
        self.variables = [self._largest]

    def divisor(self, image: int) -> tf.Tensor:
        largest = self._largest.value()[image]
        return tf.where((largest > 0) & (largest <= LARGEST_CODE), largest, 255.0)

    def merge(self, images: list[tf.Tensor]) -> None:
        largest = tf.stack([tf.cast(tf.reduce_max(image), tf.float32) for image in images])
        self._largest.assign(tf.maximum(self._largest, largest))
