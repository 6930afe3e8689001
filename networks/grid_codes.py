"""An encoder for grids of small codes, such as MiniGrid's: --network=networks/grid_codes.py:build

Codes are names, not amounts, so each becomes a one-hot vector. It needs --noencode_observations.
"""

import tensorflow as tf
import tf_keras

OBJECTS = 11
DOOR_STATES = 3


class GridCodes(tf_keras.layers.Layer):
    """Reads what is in each cell, and whether it is open. Colours are left out."""

    def call(self, grid: tf.Tensor) -> tf.Tensor:
        objects, _, states = tf.unstack(tf.cast(grid, tf.int32), axis=-1)
        return tf.concat([tf.one_hot(objects, OBJECTS), tf.one_hot(states, DOOR_STATES)], axis=-1)


def build() -> tf_keras.layers.Layer:
    """Returns a network from codes [B, height, width, 3] to flags [B, height, width, 14]."""
    return GridCodes()
