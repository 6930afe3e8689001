"""The schedules and the randomness that an update reads."""

import copy
from collections.abc import Sequence

import tensorflow as tf

from tfagents_lite.runtime.graphs import current_graph
from tfagents_lite.runtime.seeding import SeedStream
from tfagents_lite.specs.actions import ActionLayout, Noise


class Context:
    """Schedules and randomness for one gradient step. Its `progress` moves from 0 to 1."""

    def __init__(
        self,
        progress: tf.Tensor,
        learning_rate: tf.Tensor,
        seeds: SeedStream,
        action: ActionLayout,
        rows: int,
        normals: Sequence[tf.Tensor] = (),
        training: bool = True,
    ) -> None:
        self.progress = progress
        self.learning_rate = learning_rate  # The config's, at this point of its schedule.
        self.training = training  # False in validation, where optimizers only note their losses.
        self.graph = current_graph()
        self._seeds = seeds
        self._action = action
        self._rows = rows
        self._normals = iter(normals)
        # What the optimizers have done in this step.
        self.losses: list[tf.Tensor] = []
        self.penalties: list[tf.Tensor] = []
        self.gradient_norms: list[tf.Tensor] = []

    def for_branch(self) -> "Context":
        inner = copy.copy(self)
        inner.graph = current_graph()
        inner.losses, inner.penalties, inner.gradient_norms = [], [], []
        return inner

    def scheduled(self, start: float, end: float | None) -> tf.Tensor:
        """Returns a value that moves linearly over `schedule_steps`.

        Args:
            start: The first value.
            end: The last one. None keeps the first.
        """
        return interpolate(start, end, self.progress)

    def seed(self) -> tf.Tensor:
        """Returns a new seed for `tf.random.stateless_*`, which follows from the agent's."""
        return self._seeds.next()

    def noise(self) -> Noise:
        """Returns new noise for one action in each step, as `sample` takes it."""
        choices = (self._rows, self._action.num_options)
        numbers = (self._rows, self._action.num_continuous)
        normal = next(self._normals, None)
        uniform = tf.random.stateless_uniform
        return Noise(
            gumbel=-tf.math.log(-tf.math.log(uniform(choices, self.seed(), 1e-20))),
            normal=tf.random.stateless_normal(numbers, self.seed()) if normal is None else normal,
            uniform=uniform(numbers, self.seed(), -1.0, 1.0),
            coin=uniform((self._rows, 1), self.seed()),
        )


def interpolate(start: float, end: float | None, progress: tf.Tensor) -> tf.Tensor:
    return tf.constant(start, tf.float32) if end is None else start + (end - start) * progress
