"""Twelve narrow Dense layers, in tf_keras: --network=networks/deep_mlp.py:build

From the eleventh layer on, names no longer sort in creation order ("dense_10" < "dense_2"), so
this network breaks any code that pairs online and target variables by sorted name.
"""

import tf_keras

WIDTHS = (1, 1, 3, 1, 1, 1, 1, 1, 1, 1, 11, 2)


def build() -> tf_keras.Model:
    """Returns a network from a flat observation [B, N] to features [B, 2]."""
    # One dead ReLU, or one weight near zero, in a layer of width 1 would cut off the input.
    # tanh has a slope everywhere, and an orthogonal 1 x 1 kernel is 1 or -1.
    activations = ["tanh"] * (len(WIDTHS) - 1) + [None]
    return tf_keras.Sequential(
        [
            tf_keras.layers.Dense(width, activation, kernel_initializer="orthogonal")
            for width, activation in zip(WIDTHS, activations)
        ]
    )
