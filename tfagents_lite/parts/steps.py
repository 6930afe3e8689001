"""A minibatch, which reads the same with and without memory, masks or several players."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from tfagents_lite.data.batch import EXTRA
from tfagents_lite.data.extras import ENV_DISCOUNT
from tfagents_lite.errors import UserError
from tfagents_lite.losses import objectives
from tfagents_lite.networks.inputs import Inputs


@dataclasses.dataclass(frozen=True, kw_only=True)
class Steps:
    """N steps. Some may be padding, so average with `mean`.

    Args:
        inputs: What the networks are called on.
        action: A nest like the action space, on the policy's scale.
        reward: [N]. From a replay, the discounted sum over `n_step` steps.
        discount: [N], the weight of the value of `next_inputs`: the agent's discount times the
            environment's. It is zero after termination.
        real: [N], 0 for padding and otherwise 1.
        importance: The weights that undo a prioritised replay's bias, [N], or 1.
        extras: What `prepare` returned, and what transforms added or asked of `info`, by name.
    """

    inputs: Inputs
    action: Any
    reward: tf.Tensor
    discount: tf.Tensor
    real: tf.Tensor
    importance: tf.Tensor | float = 1.0
    extras: Mapping[str, tf.Tensor]
    _next_inputs: Inputs | None = None
    _weight: tf.Tensor | None = None  # Evens out how often windows cover each step.

    @property
    def next_inputs(self) -> Inputs:
        """The frames that the steps bootstrap from. Only a replay has them."""
        if self._next_inputs is None:
            raise UserError("A rollout's next frames are read in prepare(), by rollout.evaluate.")
        return self._next_inputs

    def with_next(self, next_action: Any) -> tuple[Inputs, Any]:
        """Returns the frames and actions and then the next ones, as one batch of 2N for a critic.

        Batch normalisation then takes its moments from both. `QValues.halves` parts them again.

        Args:
            next_action: The actions to value in `next_inputs`.
        """
        inputs = Inputs.concatenate([self.inputs, self.next_inputs])
        inputs = inputs.with_batch_statistics(tf.tile(self.real, [2]))
        later = tf.nest.map_structure(tf.stop_gradient, next_action)
        return inputs, tf.nest.map_structure(lambda *own: tf.concat(own, 0), self.action, later)

    def mean(self, values: tf.Tensor) -> tf.Tensor:
        """Returns the mean over the real steps.

        Args:
            values: [N].
        """
        self._check_one_each(values)
        weighted = values if self._weight is None else values * self._weight
        return objectives.masked_mean(weighted, self.real)

    def standardize(self, values: tf.Tensor) -> tf.Tensor:
        """Returns the values with mean 0 and deviation 1 over the real steps.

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


def discount_of(arrays: Mapping[str, tf.Tensor], discount: float) -> tf.Tensor:
    """Each step's weight of the value after it."""
    weight = discount * (1 - arrays["terminated"])
    return weight * arrays[EXTRA + ENV_DISCOUNT] if EXTRA + ENV_DISCOUNT in arrays else weight


def extras_of(arrays: Mapping[str, tf.Tensor]) -> dict[str, tf.Tensor]:
    named = arrays.items()
    return {name.removeprefix(EXTRA): values for name, values in named if name.startswith(EXTRA)}
