"""Gradient steps, by a built-in Adam or by the user's Keras optimizer."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfagents_lite.errors import UserError
from tfagents_lite.networks.tracking import Tracked

BETA_1, BETA_2 = 0.9, 0.999


class Optimizer:
    def __init__(
        self,
        parts: list[Tracked],
        factory: Callable[[], Any] | None,
        max_norm: float | None,
        epsilon: float,
    ) -> None:
        self.learned = [variable for part in parts for variable in part.trainable_variables]
        self._constraints = [constraint for part in parts for constraint in part.constraints]
        self._factory, self._max_norm, self._epsilon = factory, max_norm, epsilon
        self._sizes = [variable.shape.num_elements() for variable in self.learned]
        self.variables = Tracked(self._build).variables

    def _build(self) -> None:
        self.steps = tf.Variable(0, dtype=tf.int64, trainable=False, name="gradient_steps")
        if not self._factory:
            # Two flat vectors make a few large kernels, and few variables for a call to pass.
            self._mean = tf.Variable(tf.zeros(sum(self._sizes)), trainable=False, name="mean")
            self._square = tf.Variable(tf.zeros(sum(self._sizes)), trainable=False, name="square")
            return
        self._keras = self._factory()
        if not hasattr(self._keras, "build") or not hasattr(self._keras, "apply_gradients"):
            raise UserError(
                f"The optimizer factory returned {self._keras!r:.60}, not a current Keras optimizer."
            )
        self._keras.build(self.learned)

    def apply(self, gradients: list[Any], learning_rate: tf.Tensor) -> tf.Tensor:
        """Takes one step for `learned`. Returns the gradient's norm before clipping."""
        parts = [tf.zeros_like(v) if g is None else g for g, v in zip(gradients, self.learned)]
        flat = tf.concat([tf.cast(tf.reshape(g, [-1]), tf.float32) for g in parts], axis=0)
        norm = tf.sqrt(tf.reduce_sum(tf.square(flat)))
        if self._max_norm:
            flat *= self._max_norm / tf.maximum(norm, self._max_norm)
        steps = self.steps.assign_add(1)
        if self._factory:
            self._keras.apply_gradients(zip(self._unflatten(flat), self.learned))
        else:
            change = self._adam(flat, tf.cast(steps, tf.float32), learning_rate)
            for variable, part in zip(self.learned, self._unflatten(change)):
                variable.assign_sub(part)
        for variable, constraint in zip(self.learned, self._constraints):
            if constraint:
                variable.assign(constraint(variable))
        return norm

    def _adam(self, gradient: tf.Tensor, steps: tf.Tensor, learning_rate: tf.Tensor) -> tf.Tensor:
        """Kingma and Ba 2015, algorithm 1."""
        mean = self._mean.assign(BETA_1 * self._mean + (1 - BETA_1) * gradient)
        square = self._square.assign(BETA_2 * self._square + (1 - BETA_2) * tf.square(gradient))
        correction = tf.sqrt(1 - BETA_2**steps)
        rate = learning_rate * correction / (1 - BETA_1**steps)
        return rate * mean / (tf.sqrt(square) + self._epsilon * correction)

    def _unflatten(self, flat: tf.Tensor) -> list[tf.Tensor]:
        pairs = zip(tf.split(flat, self._sizes), self.learned)
        return [tf.cast(tf.reshape(part, v.shape), v.dtype) for part, v in pairs]
