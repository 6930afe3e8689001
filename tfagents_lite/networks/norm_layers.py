"""Batch and layer normalization for the toolkit's own layers. Padding counts for nothing."""

import tensorflow as tf

from tfagents_lite.networks.tracking import Part

MOMENTUM = 0.99
EPSILON = 1e-5


class BatchNorm(Part):
    """Ioffe and Szegedy 2015."""

    def __init__(self, width: int) -> None:
        self.scale = tf.Variable(tf.ones(width), name="scale")
        self.shift = tf.Variable(tf.zeros(width), name="shift")
        self.mean = tf.Variable(tf.zeros(width), name="mean", trainable=False)
        self.variance = tf.Variable(tf.ones(width), name="variance", trainable=False)

    def __call__(self, values: tf.Tensor, mask: tf.Tensor | None) -> tf.Tensor:
        """Uses the statistics of the rows where `mask` is 1. Without it, uses the running ones."""
        if mask is None:
            mean, variance = self.mean, self.variance
        else:
            weights = (mask / tf.reduce_sum(mask))[:, None]
            mean = tf.reduce_sum(weights * values, axis=0)
            variance = tf.reduce_sum(weights * tf.square(values - tf.stop_gradient(mean)), axis=0)
            self.mean.assign_add((1 - MOMENTUM) * (mean - self.mean))
            self.variance.assign_add((1 - MOMENTUM) * (variance - self.variance))
        return (values - mean) * (self.scale * tf.math.rsqrt(variance + EPSILON)) + self.shift


class LayerNorm(Part):
    """Ba et al. 2016. It bounds the features, and so keeps bootstrapped values from diverging."""

    def __init__(self, width: int) -> None:
        self.scale = tf.Variable(tf.ones(width), name="scale")
        self.shift = tf.Variable(tf.zeros(width), name="shift")

    def __call__(self, values: tf.Tensor, mask: tf.Tensor | None) -> tf.Tensor:
        centred = values - tf.reduce_mean(values, axis=1, keepdims=True)
        variance = tf.reduce_mean(centred * centred, axis=1, keepdims=True)
        return centred * tf.math.rsqrt(variance + EPSILON) * self.scale + self.shift
