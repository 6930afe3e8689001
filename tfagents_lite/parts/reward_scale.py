"""Reward normalization for off-policy algorithms."""

import dataclasses
from collections.abc import Callable

import tensorflow as tf

from tfagents_lite.parts.steps import Steps

MAX_HORIZON = 1_000


class RewardScale(tf.Module):
    """The running size of a return of independent rewards. `Builder.reward_scale` makes one.

    It is measured on minibatches, so the replay buffer keeps the environment's rewards, and old
    and new steps always share one unit.
    """

    def __init__(
        self,
        variable: Callable[..., tf.Variable] | None,
        discount: float,
        size: float,
        floor: float,
    ) -> None:
        super().__init__()
        self._horizon = 1 / max(1 - discount, 1 / MAX_HORIZON)
        self._size = size
        self._floor = floor
        self._is_on = variable is not None
        if variable:
            self._batches = variable(0.0, "batches", trainable=False)
            self._mean_square = variable(0.0, "mean_square", trainable=False)

    def normalize(self, steps: Steps) -> Steps:
        """Measures the steps' rewards, and returns the steps with rewards in this unit.

        Args:
            steps: A minibatch.
        """
        if not self._is_on:
            return steps
        squares = tf.square(steps.reward)
        mean = self._mean_square.read_value()
        mean += (steps.mean(squares) - mean) / self._batches.assign_add(1)
        if self._floor:
            largest = tf.reduce_max(squares * steps.real)
            mean = tf.maximum(mean, self._floor**2 * largest / self._horizon)
        self._mean_square.assign(mean)
        return dataclasses.replace(steps, reward=steps.reward / self.unit())

    def restart(self) -> None:
        """Lets the next minibatch replace all that was measured."""
        if self._is_on:
            self._batches.assign(0)

    def unit(self) -> tf.Tensor:
        """Returns the factor that turns a learned value into the environment's units."""
        if not self._is_on:
            return tf.constant(1.0)
        typical = tf.sqrt(self._horizon * self._mean_square)
        return tf.where(typical > 0, typical / self._size, 1.0)
