"""A policy's distribution: masked categoricals for discrete actions, Gaussians for the rest."""

import math
from typing import Any, NoReturn

import numpy as np
import tensorflow as tf

from tfagents_lite.errors import UserError
from tfagents_lite.networks import actions
from tfagents_lite.networks.heads.discrete import Categoricals, rule_out
from tfagents_lite.networks.ops import join
from tfagents_lite.specs import BoxSpec, DiscreteSpec
from tfagents_lite.specs.actions import ActionLayout, Noise

HALF_LOG_TWO_PI = 0.5 * math.log(2 * math.pi)
FARTHEST_SQUASHED = 1 - 1e-6
SATURATION = 2.5  # There, tanh is 0.987 and has under 3% of its slope.


def squash(values: tf.Tensor, bounded: np.ndarray) -> tuple[tf.Tensor, tf.Tensor]:
    """Applies tanh to the bounded entries. Also returns log |det Jacobian|, stable for any size."""
    log_slope = 2 * (math.log(2) - values - tf.nn.softplus(-2 * values))
    squashed = tf.tanh(values) if bounded.all() else tf.where(bounded, tf.tanh(values), values)
    return squashed, tf.reduce_sum(log_slope * bounded.astype(np.float32), axis=1)


class ActionDistribution:
    """The distribution over actions that an actor returns for a batch of N observations.

    Discrete actions are categorical, with no probability on masked options. Continuous ones are
    Gaussian. An action is a nest like the action space, [N, ...], on the policy's scale: discrete
    leaves count from 0, and a bounded Box spans -1 to 1. Log-probabilities and entropies are [N].

    Under `depends_on`, log-probabilities are those of the joint action. A dependent leaf's entropy
    is the one after a sample of the earlier leaves, and `describe` follows the greedy ones.
    """

    def __init__(
        self,
        layout: ActionLayout,
        logits: tf.Tensor | None,
        illegal: tf.Tensor | None,
        mean: Any,
        log_std: Any,
        squashed: bool = False,
        mean_before_tanh: tf.Tensor | None = None,
    ) -> None:
        self._layout = layout
        self._categoricals = Categoricals(layout.sizes)
        self._logits = logits
        self._illegal = illegal
        self._mean = mean
        self._log_std = log_std
        self._squashed = squashed
        self._mean_before_tanh = mean_before_tanh

    @staticmethod
    def from_logits(logits: tf.Tensor) -> "ActionDistribution":
        """Returns the distribution of one discrete action. Its actions are [N].

        Args:
            logits: [N, options].
        """
        layout = ActionLayout(DiscreteSpec(logits.shape[-1]))
        return ActionDistribution(layout, logits, None, None, None)

    @staticmethod
    def from_normal(
        mean: tf.Tensor, log_std: tf.Tensor, squashed: bool = False
    ) -> "ActionDistribution":
        """Returns independent Gaussians. Their actions are [N, width].

        Args:
            mean: [N, width].
            log_std: [N, width], the logarithm of the standard deviation.
            squashed: Passes samples through tanh.
        """
        layout = ActionLayout(BoxSpec((mean.shape[-1],), low=-1, high=1))
        return ActionDistribution(layout, None, None, mean, log_std, squashed)

    def sample(self, noise: Noise) -> Any:
        """Returns a sampled action. Its continuous leaves are reparameterised, so gradients pass.

        Args:
            noise: What `act` is given, or `context.noise()`. Zeros give the most likely action.
        """
        discrete = continuous = None
        if self._logits is not None:
            discrete = self._categoricals.best(self._logits + noise.gumbel, self._illegal)
        if self._mean is not None:
            continuous = self._continuous(noise.normal)[0]
        return actions.to_nest(self._layout, discrete, continuous)

    def mode(self) -> Any:
        """Returns the greedy action."""
        return self.sample(Noise(0.0, 0.0, 0.0, 0.0))

    def shifted(self, offsets: tf.Tensor) -> Any:
        """Returns the greedy action plus offsets on its continuous leaves, within bounds.

        Args:
            offsets: Shaped like `noise.normal`, on the policy's scale: `0.1 * noise.normal`.
        """
        discrete, continuous = actions.from_nest(self._layout, self.mode())
        if continuous is not None:
            continuous = self._within_bounds(continuous + offsets)
        return actions.to_nest(self._layout, discrete, continuous)

    def overshoot(self) -> tf.Tensor:
        """Returns the squared distance by which the greedy action lies beyond its bounds.

        Beyond a bound, `shifted` has no gradient. As a loss, this brings the mean back. With
        `squash_mean`, the bounds lie where tanh saturates, and the distance is measured before it.
        """
        if self._mean is None:
            return self._zeros()
        if self._mean_before_tanh is not None:
            excess = tf.nn.relu(tf.abs(self._mean_before_tanh) - SATURATION)
            return tf.reduce_sum(tf.square(excess) * self._layout.bounded.astype("float32"), axis=1)
        continuous, _ = self._continuous(0.0)
        return tf.reduce_sum(tf.square(continuous - self._within_bounds(continuous)), axis=1)

    def log_prob(self, action: Any) -> tf.Tensor:
        """Returns the log-probability of an action: for continuous leaves, their log-density.

        Args:
            action: A nest of actions, such as `steps.action`.
        """
        _, continuous = actions.from_nest(self._layout, action)
        total = self.choice_log_prob(action)
        if continuous is not None:
            if self._squashed:
                inside = tf.clip_by_value(continuous, -FARTHEST_SQUASHED, FARTHEST_SQUASHED)
                continuous = tf.where(self._layout.bounded, tf.atanh(inside), continuous)
                total -= squash(continuous, self._layout.bounded)[1]
            total += self._gaussian((continuous - self._mean) * tf.exp(-self._log_std))
        return total

    def choice_log_prob(self, action: Any) -> tf.Tensor:
        """Returns the log-probability of an action's discrete leaves alone.

        Args:
            action: A nest of actions, of which only the discrete leaves are read.
        """
        discrete, _ = actions.from_nest(self._layout, action)
        if discrete is None:
            return self._zeros()
        return tf.reduce_sum(
            self._categoricals.one_hot(discrete) * self._option_log_probs(), axis=1
        )

    def entropy(self) -> tf.Tensor:
        """Returns the entropy. A tanh-squashed policy has no exact one; see `number_entropy`."""
        if self._mean is None:
            return self.choice_entropy()
        if self._squashed:
            raise UserError("A squashed policy has no exact entropy. Use number_entropy(noise).")
        return self.choice_entropy() + tf.reduce_sum(self._log_std + 0.5 + HALF_LOG_TWO_PI, axis=1)

    def choice_entropy(self) -> tf.Tensor:
        """Returns the entropy of the discrete leaves."""
        if self._logits is None:
            return self._zeros()
        log_probabilities = self._option_log_probs()
        return -tf.reduce_sum(tf.exp(log_probabilities) * log_probabilities, axis=1)

    def largest_choice_entropy(self) -> tf.Tensor:
        """Returns what `choice_entropy` would be if all legal options were equally likely."""
        if self._illegal is None:
            return self._zeros() + sum(map(math.log, self._layout.sizes))
        legal = self._categoricals.total(1 - self._illegal)
        return tf.reduce_sum(tf.math.log(tf.maximum(legal, 1.0)), axis=1)

    def number_entropy(self, noise: Noise) -> tf.Tensor:
        """Estimates the entropy of the continuous leaves, as -log density of `sample(noise)`.

        Args:
            noise: The same as for that sample.
        """
        return self._zeros() if self._mean is None else -self._continuous(noise.normal)[1]

    def kl_divergence(self, other: "ActionDistribution") -> tf.Tensor:
        """Returns KL(self, other), exactly. Squashing does not change it.

        Args:
            other: A distribution over the same actions, with the same masks.
        """
        total = self._zeros()
        if self._logits is not None:
            log_probs = self._option_log_probs()
            total += tf.reduce_sum(
                tf.exp(log_probs) * (log_probs - other._option_log_probs()), axis=1
            )
        if self._mean is not None:
            log_ratio = self._log_std - other._log_std
            gap = (self._mean - other._mean) * tf.exp(-other._log_std)
            total += tf.reduce_sum((tf.math.expm1(2 * log_ratio) + gap**2) / 2 - log_ratio, axis=1)
        return total

    def describe(self) -> dict[str, Any]:
        """Returns "probabilities", "mean" and "std" for `inspect`, on the environment's scale."""
        layout = self._layout
        shown = {}
        if self._logits is not None:
            shown["probabilities"] = actions.nest_options(layout, tf.exp(self._option_log_probs()))
        if self._mean is not None:
            middle, above, below = (self._in_environment(normal) for normal in (0.0, 1.0, -1.0))
            boxes = [box for box in layout.scales if box]
            means = list(map(actions.within_bounds, middle, boxes))
            shown["mean"] = actions.nest_continuous(layout, join(means))
            shown["std"] = actions.nest_continuous(layout, tf.abs(join(above) - join(below)) / 2)
        return shown

    def __tf_tensor__(self, dtype: Any = None, name: Any = None) -> NoReturn:
        raise UserError("A distribution is no action. Take .sample(noise) or .mode() of it.")

    def _given(self, discrete: Any) -> "ActionDistribution":
        """Conditions each leaf on its parents in `discrete`. Here, no leaf has any."""
        return self

    def _within_bounds(self, continuous: tf.Tensor) -> tf.Tensor:
        limits = np.where(self._layout.bounded, 1, np.finfo(np.float32).max).astype(np.float32)
        return tf.clip_by_value(continuous, -limits, limits)

    def _in_environment(self, normal: float) -> list[tf.Tensor]:
        boxes = [box for box in self._layout.scales if box]
        parts = tf.split(self._continuous(normal)[0], [len(box.low) for box in boxes], axis=1)
        return list(map(actions.unscale, parts, boxes))

    def _continuous(self, normal: Any) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns the continuous actions for this noise, and their log-density."""
        continuous = self._mean + tf.exp(self._log_std) * normal
        if not self._squashed:
            return continuous, self._gaussian(normal)
        continuous, log_det = squash(continuous, self._layout.bounded)
        return continuous, self._gaussian(normal) - log_det

    def _option_log_probs(self) -> tf.Tensor:
        """Returns the log-probability of each option of each discrete action, [N, options]."""
        return self._categoricals.log_softmax(rule_out(self._logits, self._illegal))

    def _gaussian(self, normal: Any) -> tf.Tensor:
        return -tf.reduce_sum(0.5 * tf.square(normal) + self._log_std + HALF_LOG_TWO_PI, axis=1)

    def _zeros(self) -> tf.Tensor:
        return tf.zeros_like((self._mean if self._logits is None else self._logits)[:, 0])
