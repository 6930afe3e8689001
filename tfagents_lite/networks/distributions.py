"""One distribution over a whole action: masked choices and Gaussian numbers."""

import math
from typing import Any

import numpy as np
import tensorflow as tf

from tfagents_lite.networks.encoders import join
from tfagents_lite.specs.actions import ActionLayout

RULED_OUT = -1e9  # Finite, so that 0 * RULED_OUT is 0 and a step with nothing legal is harmless.
HALF_LOG_TWO_PI = 0.5 * math.log(2 * math.pi)


def rule_out(scores: tf.Tensor, illegal: tf.Tensor | None) -> tf.Tensor:
    return scores if illegal is None else tf.where(illegal > 0, RULED_OUT, scores)


class Choices:
    """Several choices of the given sizes, whose options lie end to end along axis 1."""

    def __init__(self, sizes: list[int]) -> None:
        self.sizes = sizes
        self.owner = np.repeat(np.arange(len(sizes)), sizes)
        self._starts = np.cumsum([0, *sizes])[:-1]

    def table(self, values: tf.Tensor, padding: float) -> tf.Tensor:
        """Maps [N, options] to [N, choices, most options]."""
        most = max(self.sizes)
        if min(self.sizes) == most:
            return tf.reshape(values, (-1, len(self.sizes), most))
        exists = np.arange(most) < np.array(self.sizes)[:, None]
        rows = tf.gather(values, (self._starts[:, None] + np.arange(most)) * exists, axis=1)
        return tf.where(exists, rows, padding)

    def best(self, scores: tf.Tensor) -> tf.Tensor:
        """Returns the index of the highest score of each choice, as floats."""
        indices = tf.argmax(self.table(scores, 2 * RULED_OUT), axis=2, output_type=tf.int32)
        return tf.cast(indices, tf.float32)

    def spread(self, values: tf.Tensor) -> tf.Tensor:
        """Repeats [N, choices, ...] so that it lines up with the options."""
        return values if len(self.sizes) == 1 else tf.gather(values, self.owner, axis=1)

    def total(self, values: tf.Tensor) -> tf.Tensor:
        """Sums [N, options] within each choice."""
        return tf.reduce_sum(self.table(values, 0.0), axis=2)

    def one_hot(self, indices: tf.Tensor) -> tf.Tensor:
        options = np.arange(len(self.owner)) - self._starts[self.owner]
        return tf.cast(self.spread(indices) == options.astype(np.float32), tf.float32)

    def log_softmax(self, logits: tf.Tensor) -> tf.Tensor:
        if len(self.sizes) == 1:
            return tf.nn.log_softmax(logits)
        return logits - self.spread(tf.reduce_logsumexp(self.table(logits, RULED_OUT), axis=2))


def squash(values: tf.Tensor, bounded: np.ndarray) -> tuple[tf.Tensor, tf.Tensor]:
    """Applies tanh to the bounded numbers. Also returns log |det Jacobian|, stable for any size."""
    log_slope = 2 * (math.log(2) - values - tf.nn.softplus(-2 * values))
    squashed = tf.tanh(values) if bounded.all() else tf.where(bounded, tf.tanh(values), values)
    return squashed, tf.reduce_sum(log_slope * bounded.astype(np.float32), axis=1)


class ActionDistribution:
    """Independent components. Absent parts are None; actions are `ActionLayout` vectors."""

    def __init__(
        self,
        layout: ActionLayout,
        logits: tf.Tensor | None,
        illegal: tf.Tensor | None,
        mean: Any,
        log_std: Any,
    ) -> None:
        self.layout, self.choices = layout, Choices(layout.sizes)
        self.logits = None if logits is None else rule_out(logits, illegal)
        self.mean, self.log_std = mean, log_std

    def sample(self, gumbel: tf.Tensor, normal: tf.Tensor, squashed: bool = False) -> tf.Tensor:
        """Turns noise into an action. Noise of zeros gives the most likely one."""
        parts = [] if self.logits is None else [self.choices.best(self.logits + gumbel)]
        if self.mean is not None:
            numbers = self.mean + tf.exp(self.log_std) * normal
            parts.append(squash(numbers, self.layout.bounded)[0] if squashed else numbers)
        return join(parts)

    def squashed_numbers(self, normal: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns squashed numbers that a gradient can pass through, and their log-density."""
        numbers, log_det = squash(self.mean + tf.exp(self.log_std) * normal, self.layout.bounded)
        return numbers, self._gaussian(normal) - log_det

    def log_probabilities(self) -> tf.Tensor:
        """Of every option of every choice, [N, options]."""
        return self.choices.log_softmax(self.logits)

    def log_prob(self, action: tf.Tensor) -> tf.Tensor:
        total, split = 0.0, self.layout.components
        if self.logits is not None:
            taken = self.choices.one_hot(action[:, :split])
            total += tf.reduce_sum(taken * self.log_probabilities(), axis=1)
        if self.mean is not None:
            total += self._gaussian((action[:, split:] - self.mean) * tf.exp(-self.log_std))
        return total

    def choice_entropy(self) -> tf.Tensor:
        log_probabilities = self.log_probabilities()
        return -tf.reduce_sum(tf.exp(log_probabilities) * log_probabilities, axis=1)

    def entropy(self) -> tf.Tensor:
        total = 0.0 if self.logits is None else self.choice_entropy()
        if self.mean is not None:
            total += tf.reduce_sum(self.log_std + 0.5 + HALF_LOG_TWO_PI, axis=1)
        return total

    def _gaussian(self, normal: tf.Tensor) -> tf.Tensor:
        return -tf.reduce_sum(0.5 * tf.square(normal) + self.log_std + HALF_LOG_TWO_PI, axis=1)
