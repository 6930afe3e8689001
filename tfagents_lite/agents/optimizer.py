"""Gradient steps, by a built-in Adam or by the user's Keras optimizer."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfagents_lite.errors import UserError
from tfagents_lite.networks.tracking import Tracked, recording

BETA_1, BETA_2 = 0.9, 0.999
LARGE = 16_384


class Optimizer:
    """Small variables are updated as one flat vector, which saves kernels; large ones alone."""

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
        small = [i for i, size in enumerate(self._sizes) if size < LARGE]
        large = [[i] for i, size in enumerate(self._sizes) if size >= LARGE]
        self._groups = [small, *large] if small else large
        with recording() as self.variables:
            self._build()

    def _build(self) -> None:
        self.steps = tf.Variable(0, dtype=tf.int64, trainable=False, name="gradient_steps")
        if not self._factory:
            sizes = [sum(self._sizes[i] for i in group) for group in self._groups]
            self._means = [tf.Variable(tf.zeros(size), name="mean") for size in sizes]
            self._squares = [tf.Variable(tf.zeros(size), name="square") for size in sizes]
            return
        self._keras = self._factory()
        if not hasattr(self._keras, "build") or not hasattr(self._keras, "apply_gradients"):
            raise UserError(
                f"The optimizer factory returned {self._keras!r:.60}, not a current optimizer of "
                "tf_keras or Keras 3."
            )
        self._keras.build(self.learned)

    def apply(self, gradients: list[Any], learning_rate: tf.Tensor) -> tf.Tensor:
        """Takes one step for `learned`. Returns the gradient's norm before clipping."""
        dense = [tf.zeros_like(v) if g is None else g for g, v in zip(gradients, self.learned)]
        flat = [tf.cast(tf.reshape(gradient, [-1]), tf.float32) for gradient in dense]
        vectors = [tf.concat([flat[i] for i in group], axis=0) for group in self._groups]
        norm = tf.sqrt(tf.add_n([tf.tensordot(vector, vector, 1) for vector in vectors]))
        if self._max_norm:
            factor = self._max_norm / tf.maximum(norm, self._max_norm)
            vectors = [vector * factor for vector in vectors]
        steps = self.steps.assign_add(1)
        if self._factory:
            self._keras.apply_gradients(zip(self._per_variable(vectors), self.learned))
        else:
            changes = self._adam(vectors, tf.cast(steps, tf.float32), learning_rate)
            for variable, change in zip(self.learned, self._per_variable(changes)):
                variable.assign_sub(change)
        for variable, constraint in zip(self.learned, self._constraints):
            if constraint:
                variable.assign(constraint(variable))
        return norm

    def _adam(
        self, gradients: list[tf.Tensor], steps: tf.Tensor, learning_rate: tf.Tensor
    ) -> list[tf.Tensor]:
        """Kingma and Ba 2015, algorithm 1."""
        correction, changes = tf.sqrt(1 - BETA_2**steps), []
        rate = learning_rate * correction / (1 - BETA_1**steps)
        for gradient, mean, square in zip(gradients, self._means, self._squares):
            mean.assign(BETA_1 * mean + (1 - BETA_1) * gradient)
            square.assign(BETA_2 * square + (1 - BETA_2) * gradient * gradient)
            changes.append(rate * mean / (tf.sqrt(square) + self._epsilon * correction))
        return changes

    def _per_variable(self, vectors: list[tf.Tensor]) -> list[tf.Tensor]:
        parts: dict[int, tf.Tensor] = {}
        for group, vector in zip(self._groups, vectors):
            parts.update(zip(group, tf.split(vector, [self._sizes[i] for i in group])))
        return [tf.cast(tf.reshape(parts[i], v.shape), v.dtype) for i, v in enumerate(self.learned)]
