"""A minibatch. It reads the same with and without memory, masks or several players."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from tfagents_lite.data.extras import ENV_DISCOUNT, EXTRA
from tfagents_lite.errors import UserError
from tfagents_lite.losses import objectives
from tfagents_lite.networks.inputs import Inputs


@dataclasses.dataclass(frozen=True, kw_only=True)
class Steps:
    """A minibatch of N steps. Some may be padding, so average with `mean`.

    Args:
        inputs: What the networks are called on.
        action: A nest like the action space, on the policy's scale.
        reward: [N]. From a replay buffer, the discounted sum over `n_step` steps.
        discount: [N], the weight of the value of `next_inputs`: the agent's discount times the
            environment's. It is zero after termination.
        real: [N], 0 for padding and otherwise 1.
        importance: The weights that undo the bias of prioritized replay, [N], or 1.
        extras: Named values for each step: from `Decision.extras`, `prepare`, transforms or `info`.
    """

    inputs: Inputs
    action: Any
    reward: tf.Tensor
    discount: tf.Tensor
    real: tf.Tensor
    importance: tf.Tensor | float = 1.0
    extras: Mapping[str, tf.Tensor]
    _next_inputs: Inputs | None = None
    _continues: tf.Tensor | None = None  # [T, B], if the steps are sequences.
    _weight: tf.Tensor | None = None  # Evens out how often windows cover each step.

    @property
    def next_inputs(self) -> Inputs:
        """The inputs that the steps bootstrap from. Only an off-policy algorithm has them."""
        if self._next_inputs is None:
            raise UserError("A rollout's next frames are read in prepare(), by rollout.evaluate.")
        return self._next_inputs

    @property
    def continues(self) -> tf.Tensor:
        """[T, B]: 1 where time t + 1 of the same column holds the episode's next step, else 0.

        A backward sum over time, as in V-trace or Q(lambda), must stop where it is 0.
        """
        if self._continues is None:
            raise UserError("These steps are no sequences. Set sequences=True in the feed.")
        return self._continues

    def to_time_major(self, values: tf.Tensor) -> tf.Tensor:
        """Returns a view of the sequences, [T, B, ...], where T is `sequence_length`.

        Args:
            values: [N, ...], with an entry for each step.
        """
        return tf.reshape(values, (*self.continues.shape, *values.shape[1:]))

    def from_time_major(self, values: tf.Tensor) -> tf.Tensor:
        """Undoes `to_time_major`.

        Args:
            values: [T, B, ...].
        """
        if values.shape[:2] != self.continues.shape:
            raise UserError(f"This takes [T, B] = {self.continues.shape}, not {values.shape}.")
        return tf.reshape(values, (-1, *values.shape[2:]))

    def with_next(self, next_action: Any) -> tuple[Inputs, Any]:
        """Returns the frames and actions and then the next ones, as one batch of 2N for a critic.

        Batch normalization then takes its statistics from both. `QValues.halves` splits them again.

        Args:
            next_action: The actions to value in `next_inputs`.
        """
        inputs = Inputs.concatenate([self.inputs, self.next_inputs])
        inputs = inputs.with_batch_statistics(tf.tile(self.real, [2]))
        later = tf.nest.map_structure(tf.stop_gradient, next_action)
        return inputs, tf.nest.map_structure(lambda *pair: tf.concat(pair, 0), self.action, later)

    def mean(self, values: tf.Tensor) -> tf.Tensor:
        """Returns the mean over the real steps.

        Args:
            values: [N].
        """
        self._check_one_each(values)
        weighted = values if self._weight is None else values * self._weight
        return objectives.masked_mean(weighted, self.real)

    def standardize(self, values: tf.Tensor) -> tf.Tensor:
        """Returns the values with mean 0 and standard deviation 1 over the real steps.

        Args:
            values: [N].
        """
        self._check_one_each(values)
        return objectives.standardize(values, self.real)

    def _check_one_each(self, values: tf.Tensor) -> None:
        # [N, 1] would broadcast against [N], and silently average the wrong things.
        shape = tf.convert_to_tensor(values).shape
        if not shape.is_compatible_with(self.real.shape):
            raise UserError(f"This takes one value for each step, {self.real.shape}, not {shape}.")


def shift_back(values: tf.Tensor) -> tf.Tensor:
    """Gives time t of [T, B] the value of t + 1, and the last time 0."""
    return tf.pad(values[1:], [[0, 1], [0, 0]])


def discount_of(arrays: Mapping[str, tf.Tensor], discount: float) -> tf.Tensor:
    """Each step's weight of the value after it."""
    weight = discount * (1 - arrays["terminated"])
    return weight * arrays[EXTRA + ENV_DISCOUNT] if EXTRA + ENV_DISCOUNT in arrays else weight


def extras_of(arrays: Mapping[str, tf.Tensor]) -> dict[str, tf.Tensor]:
    named = arrays.items()
    return {name.removeprefix(EXTRA): values for name, values in named if name.startswith(EXTRA)}
