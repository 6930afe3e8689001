"""The loss of a categorical distribution of returns (C51, Bellemare et al. 2017)."""

import numpy as np
import tensorflow as tf


def project(returns: tf.Tensor, probabilities: tf.Tensor, support: np.ndarray) -> tf.Tensor:
    """Splits each return's probability between the two nearest atoms of an evenly spaced support.

    `returns` and `probabilities` are [..., K], `support` is [atoms], and the result [..., atoms].
    """
    spacing = (support[-1] - support[0]) / (len(support) - 1)
    inside = tf.clip_by_value(returns, support[0], support[-1])
    shares = tf.nn.relu(1 - tf.abs(inside[..., None, :] - support[:, None]) / spacing)
    return tf.reduce_sum(shares * probabilities[..., None, :], axis=-1)


def categorical_loss(
    logits: tf.Tensor, returns: tf.Tensor, probabilities: tf.Tensor, support: np.ndarray
) -> tf.Tensor:
    """Returns -sum_i m_i log p_i, where m is the target distribution projected onto the support.

    Bellemare et al. 2017. No gradient flows into the target. Any axes may come before the last.

    Args:
        logits: [N, atoms], of the estimated distribution p.
        returns: [N, K], the target's returns, such as r + discount * support.
        probabilities: [N, K], of those returns.
        support: [atoms], evenly spaced and rising. Returns beyond it count as its ends.
    """
    target = tf.stop_gradient(project(returns, probabilities, np.asarray(support, np.float32)))
    return -tf.reduce_sum(target * tf.nn.log_softmax(logits), axis=-1)
