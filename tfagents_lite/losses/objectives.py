"""The losses of single steps, and their mean over the real ones."""

import tensorflow as tf


def masked_mean(values: tf.Tensor, mask: tf.Tensor) -> tf.Tensor:
    """Returns the mean where `mask` is 1. Both are [N]."""
    return tf.reduce_sum(values * mask) / tf.maximum(tf.reduce_sum(mask), 1.0)


def standardize(values: tf.Tensor, mask: tf.Tensor) -> tf.Tensor:
    """Gives the real values mean 0 and standard deviation 1. A lone value is left as it is."""
    centred = values - masked_mean(values, mask)
    std = tf.sqrt(masked_mean(tf.square(centred), mask))
    return tf.where(tf.reduce_sum(mask) > 1, centred / (std + 1e-8), values)


def huber(error: tf.Tensor, delta: float = 1.0) -> tf.Tensor:
    """Returns error^2 / 2 within `delta`, continued linearly beyond.

    Args:
        error: Of any shape.
        delta: Where the square ends.
    """
    size = tf.abs(error)
    inner = tf.minimum(size, delta)
    return inner * (size - 0.5 * inner)


def quantile_huber(quantiles: tf.Tensor, targets: tf.Tensor, delta: float = 1.0) -> tf.Tensor:
    """Returns the mean over i, j of |tau_i - 1[u_ij < 0]| huber(u_ij), u_ij = target_j - q_i.

    Dabney et al. 2018, with tau_i = (i + 1/2) / Q. The result is [N].

    Args:
        quantiles: [N, Q], the estimates.
        targets: [N, Q], samples of the return.
        delta: As for `huber`.
    """
    count = quantiles.shape[-1]
    taus = (tf.range(count, dtype=tf.float32)[:, None] + 0.5) / count
    errors = targets[:, None, :] - quantiles[:, :, None]
    return tf.reduce_mean(tf.where(errors < 0, 1 - taus, taus) * huber(errors, delta), axis=(1, 2))


def clipped_surrogate(ratio: tf.Tensor, advantage: tf.Tensor, clip: tf.Tensor) -> tf.Tensor:
    """Returns -min(ratio * A, clip(ratio, 1 - e, 1 + e) * A). Schulman et al. 2017.

    Args:
        ratio: Each action's new probability over its old one.
        advantage: A.
        clip: e.
    """
    return -tf.minimum(ratio * advantage, tf.clip_by_value(ratio, 1 - clip, 1 + clip) * advantage)


def approximate_kl(log_ratio: tf.Tensor) -> tf.Tensor:
    """Returns ratio - 1 - log ratio, an estimate of KL(old, new): unbiased, never negative.

    Args:
        log_ratio: Each action's new log-probability less its old one.
    """
    return tf.exp(log_ratio) - 1 - log_ratio
