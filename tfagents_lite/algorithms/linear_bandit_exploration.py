"""The probability with which LinUCB and Thompson sampling pull each arm."""

import numpy as np
import tensorflow as tf

LOWEST = -1e30
TINY = 1e-30
TIE = 1e-6  # Bounds that differ by this share are equal.
REACH = 4.0  # Standard deviations within which a draw is taken to fall.
LEVELS = np.append(0, np.geomspace(1e-4, 1, 96)).astype(np.float32)
MAX_CDFS = 2**22  # Of rows, arms and levels, that are computed at once.
MIN_LEVELS = 4  # At once, however many rows and arms there are.


def highest(scores: tf.Tensor, legal: tf.Tensor) -> tf.Tensor:
    return tf.reduce_max(tf.where(legal, scores, LOWEST), axis=1, keepdims=True)


def normalized(amounts: tf.Tensor) -> tf.Tensor:
    amounts = tf.cast(amounts, tf.float32)
    return amounts / tf.maximum(tf.reduce_sum(amounts, axis=1, keepdims=True), TINY)


def ucb_probabilities(mean: tf.Tensor, std: tf.Tensor, legal: tf.Tensor) -> tf.Tensor:
    """Equal shares for the arms with the highest upper bound."""
    bound = mean + std
    top = highest(bound, legal)
    return normalized(legal & (bound >= top - TIE * tf.abs(top)))


def thompson_probabilities(mean: tf.Tensor, std: tf.Tensor, legal: tf.Tensor) -> tf.Tensor:
    """Each arm's probability of having the highest of independent normal draws.

    Drawing an arm by these is Thompson sampling, with probabilities that are known exactly. The
    highest draw is below a level with the product of the arms' CDFs. Its probability of lying
    between two levels is divided by the rise in each arm's log CDF. The levels crowd near the
    lowest, since any narrow distribution that can win lies there.
    """
    std = tf.maximum(std, TIE * tf.abs(mean) + 1e-12)
    low = highest(mean - REACH * std, legal)
    span = highest(mean + REACH * std, legal) - low

    def wins_between(levels: tf.Tensor) -> tf.Tensor:
        z = ((low - mean)[..., None] + span[..., None] * levels) / std[..., None]
        z = tf.clip_by_value(z, -5.0, 6.0)
        # Within 0.0002 of the normal CDF, which LiteRT lacks.
        log_cdf = tf.math.log(tf.sigmoid(1.5976 * z + 0.070566 * z * z * z))
        log_cdf *= tf.cast(legal, tf.float32)[..., None]
        below = tf.exp(tf.reduce_sum(log_cdf, axis=1, keepdims=True))
        between = tf.nn.relu(below[..., 1:] - below[..., :-1])
        rise = tf.nn.relu(log_cdf[..., 1:] - log_cdf[..., :-1])
        return tf.reduce_sum(normalized(rise) * between, axis=2)

    if mean.shape[0] is not None:  # A collector's few rows.
        return normalized(wins_between(LEVELS))
    # A user's batch may be large, and all levels at once take 400 times the result's memory.
    stride = tf.maximum(MAX_CDFS // tf.maximum(tf.size(mean), 1), MIN_LEVELS)

    def add_levels(start: tf.Tensor, wins: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        levels = tf.constant(LEVELS)[start : start + stride + 1]
        return start + stride, wins + wins_between(levels)

    _, wins = tf.while_loop(
        lambda start, _: start < len(LEVELS) - 1,
        add_levels,
        (0, tf.zeros_like(mean)),
        parallel_iterations=1,
    )
    return normalized(wins)
