"""Discrete choices of several sizes in one tensor, and the ruling out of illegal ones."""

import numpy as np
import tensorflow as tf

RULED_OUT = -1e9  # Finite, so that 0 * RULED_OUT is 0 and a step with nothing legal is harmless.
LOWEST_LEGAL = -1e38
BELOW_LEGAL = -3e38


def rule_out(scores: tf.Tensor, illegal: tf.Tensor | None, value: float = RULED_OUT) -> tf.Tensor:
    return scores if illegal is None else tf.where(illegal > 0, value, scores)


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

    def best(self, scores: tf.Tensor, illegal: tf.Tensor | None = None) -> tf.Tensor:
        """Returns the index of each choice's highest legal score, even if scores are NaN."""
        if illegal is not None or min(self.sizes) < max(self.sizes):
            scores = tf.where(scores > LOWEST_LEGAL, scores, LOWEST_LEGAL)
        if illegal is not None:
            scores = tf.where(illegal > 0, BELOW_LEGAL, scores)
        return tf.argmax(self.table(scores, BELOW_LEGAL), axis=2, output_type=tf.int32)

    def spread(self, values: tf.Tensor) -> tf.Tensor:
        """Repeats [N, choices, ...] so that it lines up with the options."""
        return values if len(self.sizes) == 1 else tf.gather(values, self.owner, axis=1)

    def total(self, values: tf.Tensor) -> tf.Tensor:
        """Sums [N, options] within each choice."""
        return tf.reduce_sum(self.table(values, 0.0), axis=2)

    def one_hot(self, indices: tf.Tensor) -> tf.Tensor:
        options = np.arange(len(self.owner)) - self._starts[self.owner]
        return tf.cast(
            self.spread(tf.cast(indices, tf.float32)) == options.astype(np.float32), tf.float32
        )

    def log_softmax(self, logits: tf.Tensor) -> tf.Tensor:
        if len(self.sizes) == 1:
            return tf.nn.log_softmax(logits)
        return logits - self.spread(tf.reduce_logsumexp(self.table(logits, RULED_OUT), axis=2))
