"""One distribution over a whole action: masked choices and Gaussian numbers."""

import math
from typing import Any, NoReturn

import numpy as np
import tensorflow as tf

from tfagents_lite.errors import UserError
from tfagents_lite.networks import actions
from tfagents_lite.networks.encoders.default import join
from tfagents_lite.networks.heads.discrete import Categoricals, rule_out
from tfagents_lite.specs.actions import ActionLayout, Noise

HALF_LOG_TWO_PI = 0.5 * math.log(2 * math.pi)
FARTHEST_SQUASHED = 1 - 1e-6


def squash(values: tf.Tensor, bounded: np.ndarray) -> tuple[tf.Tensor, tf.Tensor]:
    """Applies tanh to the bounded numbers. Also returns log |det Jacobian|, stable for any size."""
    log_slope = 2 * (math.log(2) - values - tf.nn.softplus(-2 * values))
    squashed = tf.tanh(values) if bounded.all() else tf.where(bounded, tf.tanh(values), values)
    return squashed, tf.reduce_sum(log_slope * bounded.astype(np.float32), axis=1)


class ActionDistribution:
    """What a policy network gives: independent choices, without the illegal ones, and numbers.

    Actions are nests like the action space, [N, ...], on the policy's scale. All else is [N].
    """

    def __init__(
        self,
        layout: ActionLayout,
        logits: tf.Tensor | None,
        illegal: tf.Tensor | None,
        mean: Any,
        log_std: Any,
        squashed: bool = False,
    ) -> None:
        self._layout = layout
        self._choices = Categoricals(layout.sizes)
        self._logits = logits
        self._illegal = illegal
        self._mean = mean
        self._log_std = log_std
        self._squashed = squashed

    def sample(self, noise: Noise) -> Any:
        """Turns noise into an action, through whose numbers a gradient can pass.

        Args:
            noise: What `act` is given, or `context.noise()`. Zeros give the most likely action.
        """
        choices = numbers = None
        if self._logits is not None:
            choices = self._choices.best(self._logits + noise.gumbel, self._illegal)
        if self._mean is not None:
            numbers = self._numbers(noise.normal)[0]
        return actions.to_nest(self._layout, choices, numbers)

    def mode(self) -> Any:
        """Returns the greedy action."""
        return self.sample(Noise(0.0, 0.0, 0.0, 0.0))

    def shifted(self, offsets: tf.Tensor) -> Any:
        """Returns the greedy action with its numbers moved, but not beyond their bounds.

        Args:
            offsets: [N, numbers], on the policy's scale, such as `0.1 * noise.normal`.
        """
        choices, numbers = actions.from_nest(self._layout, self.mode())
        if numbers is not None:
            numbers = self._within_bounds(numbers + offsets)
        return actions.to_nest(self._layout, choices, numbers)

    def overshoot(self) -> tf.Tensor:
        """Returns the squared distance by which the greedy numbers pass their bounds.

        Beyond a bound, `shifted` has no gradient. As a loss, this brings the numbers back.
        """
        if self._mean is None:
            return self._zeros()
        numbers, _ = self._numbers(0.0)
        return tf.reduce_sum(tf.square(numbers - self._within_bounds(numbers)), axis=1)

    def log_prob(self, action: Any) -> tf.Tensor:
        """Returns the log-probability of the choices plus the log-density of the numbers.

        Args:
            action: A nest of actions, such as `steps.action`.
        """
        _, numbers = actions.from_nest(self._layout, action)
        total = self.choice_log_prob(action)
        if numbers is not None:
            if self._squashed:
                inside = tf.clip_by_value(numbers, -FARTHEST_SQUASHED, FARTHEST_SQUASHED)
                numbers = tf.where(self._layout.bounded, tf.atanh(inside), numbers)
                total -= squash(numbers, self._layout.bounded)[1]
            total += self._gaussian((numbers - self._mean) * tf.exp(-self._log_std))
        return total

    def choice_log_prob(self, action: Any) -> tf.Tensor:
        """Returns the log-probability of the choices alone.

        Args:
            action: A nest of actions, of which only the discrete leaves are read.
        """
        choices, _ = actions.from_nest(self._layout, action)
        if choices is None:
            return self._zeros()
        return tf.reduce_sum(self._choices.one_hot(choices) * self._log_choices(), axis=1)

    def entropy(self) -> tf.Tensor:
        """Returns the exact entropy. A squashed policy has none; see `number_entropy`."""
        if self._mean is None:
            return self.choice_entropy()
        if self._squashed:
            raise UserError("A squashed policy has no exact entropy. Use number_entropy(noise).")
        return self.choice_entropy() + tf.reduce_sum(self._log_std + 0.5 + HALF_LOG_TWO_PI, axis=1)

    def choice_entropy(self) -> tf.Tensor:
        """Returns the entropy of the discrete leaves."""
        if self._logits is None:
            return self._zeros()
        log_probabilities = self._log_choices()
        return -tf.reduce_sum(tf.exp(log_probabilities) * log_probabilities, axis=1)

    def largest_choice_entropy(self) -> tf.Tensor:
        """Returns what `choice_entropy` would be if all legal choices were equally likely."""
        if self._illegal is None:
            return self._zeros() + sum(map(math.log, self._layout.sizes))
        legal = self._choices.total(1 - self._illegal)
        return tf.reduce_sum(tf.math.log(tf.maximum(legal, 1.0)), axis=1)

    def number_entropy(self, noise: Noise) -> tf.Tensor:
        """Returns -log density of the numbers of `sample(noise)`, which estimates their entropy.

        Args:
            noise: The same as for that sample.
        """
        return self._zeros() if self._mean is None else -self._numbers(noise.normal)[1]

    def describe(self) -> dict[str, Any]:
        """Returns "probabilities", "mean" and "std" for `inspect`, on the environment's scale."""
        layout = self._layout
        shown = {}
        if self._logits is not None:
            shown["probabilities"] = actions.per_choice(layout, tf.exp(self._log_choices()))
        if self._mean is not None:
            middle, above, below = (self._in_environment(normal) for normal in (0.0, 1.0, -1.0))
            boxes = [box for box in layout.scales if box]
            means = list(map(actions.within_bounds, middle, boxes))
            shown["mean"] = actions.per_number(layout, join(means))
            shown["std"] = actions.per_number(layout, tf.abs(join(above) - join(below)) / 2)
        return shown

    def __tf_tensor__(self, dtype: Any = None, name: Any = None) -> NoReturn:
        raise UserError("A distribution is no action. Take .sample(noise) or .mode() of it.")

    def _within_bounds(self, numbers: tf.Tensor) -> tf.Tensor:
        limits = np.where(self._layout.bounded, 1, np.finfo(np.float32).max).astype(np.float32)
        return tf.clip_by_value(numbers, -limits, limits)

    def _in_environment(self, normal: float) -> list[tf.Tensor]:
        boxes = [box for box in self._layout.scales if box]
        parts = tf.split(self._numbers(normal)[0], [len(box.low) for box in boxes], axis=1)
        return list(map(actions.unscale, parts, boxes))

    def _numbers(self, normal: Any) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns the numbers for this noise, and their log-density."""
        numbers = self._mean + tf.exp(self._log_std) * normal
        if not self._squashed:
            return numbers, self._gaussian(normal)
        numbers, log_det = squash(numbers, self._layout.bounded)
        return numbers, self._gaussian(normal) - log_det

    def _log_choices(self) -> tf.Tensor:
        """Of every option of every choice, [N, options]."""
        return self._choices.log_softmax(rule_out(self._logits, self._illegal))

    def _gaussian(self, normal: Any) -> tf.Tensor:
        return -tf.reduce_sum(0.5 * tf.square(normal) + self._log_std + HALF_LOG_TWO_PI, axis=1)

    def _zeros(self) -> tf.Tensor:
        return tf.zeros_like((self._mean if self._logits is None else self._logits)[:, 0])
