"""A small residual network for images, in Keras 3: --network=networks/residual_cnn.py:build"""

import keras
import tensorflow as tf


class ResidualStage(keras.layers.Layer):
    """Halves the height and the width, then adds a correction from two more convolutions."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.shrink = keras.layers.Conv2D(channels, 3, strides=2, padding="same", activation="relu")
        self.first = keras.layers.Conv2D(channels, 3, padding="same", activation="relu")
        self.second = keras.layers.Conv2D(channels, 3, padding="same")

    def call(self, images: tf.Tensor) -> tf.Tensor:
        shrunk = self.shrink(images)
        return keras.ops.relu(shrunk + self.second(self.first(shrunk)))


def build() -> keras.Model:
    """Returns a network from images [B, H, W, C] within 0..1 to features [B, 128]."""
    return keras.Sequential(
        [
            ResidualStage(16),
            ResidualStage(32),
            ResidualStage(32),
            keras.layers.Flatten(),  # Global pooling would lose where things are.
            keras.layers.Dense(128, activation="relu"),
        ]
    )
