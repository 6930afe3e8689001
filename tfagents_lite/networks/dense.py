"""The heads' Dense layer, with its products arranged for LiteRT and for XLA on a CPU."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf
import tf_keras

from tfagents_lite.machine_memory import check_memory

NARROW = 8
LARGE = 16_384
MOST_ACTING_ROWS = 32
LEAST_WEIGHT_BYTES = 32  # Eight copies: itself, a gradient, two moments, and those for acting.


class Dense(tf_keras.layers.Dense):
    """Starts orthogonal with `gain`, as in PPO, or else uniform within 1 / sqrt(inputs)."""

    def __init__(self, units: int, activation: Any, gain: float | None) -> None:
        super().__init__(units, activation, dtype="float32")  # Whatever the global policy.
        self._gain = gain

    def build(self, input_shape: Any) -> None:
        check_memory(
            input_shape[-1] * self.units * LEAST_WEIGHT_BYTES,
            f"Training a layer of {input_shape[-1]:,} inputs and {self.units:,} outputs",
            "Use narrower hidden layers, smaller spaces or a network of your own.",
        )
        initializers = tf_keras.initializers
        limit = input_shape[-1] ** -0.5
        if self._gain is None:
            self.kernel_initializer = initializers.RandomUniform(-limit, limit)
            self.bias_initializer = initializers.RandomUniform(-limit, limit)
        else:
            self.kernel_initializer = initializers.Orthogonal(self._gain)
        super().build(input_shape)

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        rows = inputs.shape[0] if inputs.shape.rank == 2 and not tf.executing_eagerly() else None
        if rows == 1 and self.kernel.shape.num_elements() >= LARGE:
            # LiteRT would pack the kernel anew for every product, which takes longer than this.
            products = tf.reshape(inputs, (-1, 1)) * self.kernel
            return self.activation(tf.reduce_sum(products, axis=0, keepdims=True) + self.bias)
        if not rows or rows <= MOST_ACTING_ROWS:
            return super().call(inputs)
        weights = map(tf.convert_to_tensor, (self.kernel, self.bias))
        return self.activation(_affine(inputs, *weights))


def _product(left: tf.Tensor, right: tf.Tensor) -> tf.Tensor:
    """A narrow product is written out, so that it fuses with the operations around it."""
    if left.shape[1] > NARROW:
        return left @ right
    return tf.add_n([left[:, i : i + 1] * right[i : i + 1] for i in range(left.shape[1])])


def _transposed_product(left: tf.Tensor, right: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns left^T right, and the sum of the rows of `right`.

    XLA's fast kernel takes no transposed left operand. The row of ones keeps the transpose from
    being folded into the product.
    """
    result = tf.concat([tf.transpose(left), tf.ones((1, left.shape[0]))], axis=0) @ right
    return result[:-1], result[-1]


@tf.custom_gradient
def _affine(
    inputs: tf.Tensor, kernel: tf.Tensor, bias: tf.Tensor
) -> tuple[tf.Tensor, Callable[..., Any]]:
    def gradient(d_outputs: tf.Tensor) -> tuple[tf.Tensor, ...]:
        d_inputs = _product(d_outputs, tf.transpose(kernel))
        if inputs.shape[1] <= d_outputs.shape[1]:  # The narrower one is transposed.
            return d_inputs, *_transposed_product(inputs, d_outputs)
        d_kernel = tf.transpose(_transposed_product(d_outputs, inputs)[0])
        return d_inputs, d_kernel, tf.reduce_sum(d_outputs, axis=0)

    return _product(inputs, kernel) + bias, gradient
