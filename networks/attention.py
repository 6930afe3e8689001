"""Self-attention over a Sequence observation, in Keras 3: --network=networks/attention.py:build

The input is {"values": a nest of [B, K, ...], "mask": [B, K]}, with a mask of 0 on padding.
Nothing encodes an element's place, so the sequence is read as a set.
"""

import math

import keras
import tensorflow as tf


class SetAttention(keras.Model):
    """One transformer block over the elements, then a masked mean and maximum."""

    def __init__(self, width: int = 64, heads: int = 4) -> None:
        super().__init__()
        self.embed = keras.layers.Dense(width, activation="relu")
        self.attend = keras.layers.MultiHeadAttention(heads, width // heads)
        self.normalize = keras.layers.LayerNormalization()
        self.transform = keras.layers.Dense(width, activation="relu")

    def call(self, sequence: dict) -> tf.Tensor:
        # One more padded element, since a softmax and a maximum need something to reduce.
        mask = tf.pad(sequence["mask"], [[0, 0], [0, 1]])[:, :, tf.newaxis]
        values = tf.pad(_join_leaves(sequence["values"]), [[0, 0], [0, 1], [0, 0]])

        elements = self.embed(tf.where(mask > 0, values, 0.0))
        visible = tf.transpose(mask, [0, 2, 1]) > 0
        elements += self.attend(elements, elements, attention_mask=visible)
        elements = self.transform(self.normalize(elements)) * mask

        # After a ReLU, the zeros of the padding never exceed a real element.
        largest = tf.reduce_max(elements, axis=1)
        size = tf.reduce_sum(mask, axis=1)
        mean = tf.reduce_sum(elements, axis=1) / tf.maximum(size, 1.0)
        return tf.concat([mean, largest, tf.math.log(1.0 + size)], axis=-1)


def _join_leaves(values: object) -> tf.Tensor:
    """Turns a nest of [B, K, ...] into one tensor [B, K, F]."""
    leaves = [
        tf.reshape(leaf, [tf.shape(leaf)[0], tf.shape(leaf)[1], math.prod(leaf.shape[2:])])
        for leaf in tf.nest.flatten(values)
    ]
    return tf.concat(leaves, axis=-1)


def build() -> keras.Model:
    """Returns a network from a padded sequence to features [B, 129]."""
    return SetAttention()
