"""The Dense layer of the default heads."""

from typing import Any

import tensorflow as tf
import tf_keras

from tfagents_lite.machine_memory import check_memory
from tfagents_lite.runtime import products

MOST_ACTING_ROWS = 32
LEAST_WEIGHT_BYTES = 32  # Eight copies: itself, a gradient, Adam's two, and those for acting.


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
        if rows == 1 and self.kernel.shape.num_elements() >= products.LARGE_KERNEL:
            return self.activation(products.affine_for_one_row(inputs, self.kernel, self.bias))
        if not rows or rows <= MOST_ACTING_ROWS:
            return super().call(inputs)
        weights = map(tf.convert_to_tensor, (self.kernel, self.bias))
        return self.activation(products.affine_for_training(inputs, *weights))
