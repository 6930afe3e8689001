"""The heads' Dense layer."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf
import tf_keras


class Dense(tf_keras.layers.Dense):
    """Starts orthogonal with `gain`, as in PPO, or else uniform within 1 / sqrt(inputs)."""

    def __init__(self, units: int, activation: Any, gain: float | None) -> None:
        super().__init__(units, activation)
        self._gain = gain

    def build(self, input_shape: Any) -> None:
        initializers, limit = tf_keras.initializers, input_shape[-1] ** -0.5
        if self._gain is None:
            self.kernel_initializer = initializers.RandomUniform(-limit, limit)
            self.bias_initializer = initializers.RandomUniform(-limit, limit)
        else:
            self.kernel_initializer = initializers.Orthogonal(self._gain)
        super().build(input_shape)

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        if inputs.shape.rank != 2 or inputs.shape[0] is None or tf.executing_eagerly():
            return super().call(inputs)
        weights = map(tf.convert_to_tensor, (self.kernel, self.bias))
        return self.activation(_affine(inputs, *weights))


@tf.custom_gradient
def _affine(
    inputs: tf.Tensor, kernel: tf.Tensor, bias: tf.Tensor
) -> tuple[tf.Tensor, Callable[..., Any]]:
    def gradient(d_outputs: tf.Tensor) -> tuple[tf.Tensor, ...]:
        # XLA's fast CPU kernel takes no transposed left operand. The row of ones keeps the
        # transpose from being folded into the product, and yields the bias's gradient as well.
        rows = tf.concat([tf.transpose(inputs), tf.ones((1, inputs.shape[0]))], axis=0)
        d_weights = rows @ d_outputs
        return tf.matmul(d_outputs, kernel, transpose_b=True), d_weights[:-1], d_weights[-1]

    return tf.nn.bias_add(inputs @ kernel, bias), gradient
