"""Several discrete actions in one tensor, and the masking of illegal options."""

import functools
from collections.abc import Callable

import numpy as np
import tensorflow as tf

RULED_OUT = -1e9  # Finite, so that 0 * RULED_OUT is 0 and a step with nothing legal is harmless.
LOWEST_LEGAL = -1e38
BELOW_LEGAL = -3e38
SMALL_TABLE = 256  # Cells. Up to here, padding costs less than more operations would.


def rule_out(scores: tf.Tensor, illegal: tf.Tensor | None, value: float = RULED_OUT) -> tf.Tensor:
    return scores if illegal is None else tf.where(illegal > 0, value, scores)


class Categoricals:
    """Categorical variables of the given sizes, whose options lie end to end along axis 1."""

    def __init__(self, sizes: list[int]) -> None:
        self.sizes = sizes
        self.owner = np.repeat(np.arange(len(sizes)), sizes)
        self._starts = np.cumsum([0, *sizes])[:-1]

    @functools.cached_property
    def _groups(self) -> list[np.ndarray]:
        """The variables that share a table. Padding at most doubles a large one."""
        sizes = np.array(self.sizes)
        if len(sizes) * sizes.max() <= max(2 * sizes.sum(), SMALL_TABLE):
            return [np.arange(len(sizes))]
        classes = np.ceil(np.log2(sizes))
        return [np.flatnonzero(classes == size_class) for size_class in dict.fromkeys(classes)]

    def _table(self, values: tf.Tensor, group: np.ndarray, padding: float) -> tf.Tensor:
        """Maps [N, options] to [N, the group's variables, their most options]."""
        sizes = np.array(self.sizes)[group]
        most = int(sizes.max())
        starts = self._starts[group]
        if sizes.min() == most and (np.diff(group) == 1).all():
            if len(group) < len(self.sizes):
                values = values[:, starts[0] : starts[-1] + most]
            return tf.reshape(values, (-1, len(group), most))
        exists = np.arange(most) < sizes[:, None]
        rows = tf.gather(values, (starts[:, None] + np.arange(most)) * exists, axis=1)
        return tf.where(exists, rows, padding)

    def _reduce(
        self, reduce: Callable[..., tf.Tensor], values: tf.Tensor, padding: float
    ) -> tf.Tensor:
        """Maps [N, options] to [N, variables]."""
        parts = [reduce(self._table(values, group, padding), axis=2) for group in self._groups]
        if len(parts) == 1:
            return parts[0]
        return tf.gather(tf.concat(parts, axis=1), np.concatenate(self._groups).argsort(), axis=1)

    def best(self, scores: tf.Tensor, illegal: tf.Tensor | None = None) -> tf.Tensor:
        """Returns the index of each variable's highest legal score, even if scores are NaN."""
        if illegal is not None or min(self.sizes) < max(self.sizes):
            scores = tf.where(scores > LOWEST_LEGAL, scores, LOWEST_LEGAL)
        if illegal is not None:
            scores = tf.where(illegal > 0, BELOW_LEGAL, scores)
        return self._reduce(functools.partial(tf.argmax, output_type=tf.int32), scores, BELOW_LEGAL)

    def spread(self, values: tf.Tensor) -> tf.Tensor:
        """Repeats [N, variables, ...] so that it lines up with the options."""
        return values if len(self.sizes) == 1 else tf.gather(values, self.owner, axis=1)

    def total(self, values: tf.Tensor) -> tf.Tensor:
        """Sums [N, options] within each variable."""
        return self._reduce(tf.reduce_sum, values, 0.0)

    def one_hot(self, indices: tf.Tensor) -> tf.Tensor:
        options = np.arange(len(self.owner)) - self._starts[self.owner]
        return tf.cast(
            self.spread(tf.cast(indices, tf.float32)) == options.astype(np.float32), tf.float32
        )

    def log_softmax(self, logits: tf.Tensor) -> tf.Tensor:
        if len(self.sizes) == 1:
            return tf.nn.log_softmax(logits)
        return logits - self.spread(self._reduce(tf.reduce_logsumexp, logits, RULED_OUT))
