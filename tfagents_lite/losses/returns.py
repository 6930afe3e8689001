"""Returns and advantages."""

import numpy as np
import tensorflow as tf


def generalized_advantages(
    reward: np.ndarray,
    value: np.ndarray,
    next_value: np.ndarray,
    last: np.ndarray,
    discount: float,
    gae_lambda: float,
) -> np.ndarray:
    """Returns A_t = d_t + discount * lambda * A_t+1, where d = r + discount * V(s') - V(s).

    Schulman et al. 2016. All arrays are [steps], sequences end to end; `last` marks their last
    steps. `next_value` is zero after termination, but not after truncation.
    """
    errors = (reward + discount * next_value - value).tolist()
    decays = np.where(last, 0.0, discount * gae_lambda).tolist()
    advantage = 0.0
    for step in reversed(range(len(errors))):
        errors[step] = advantage = errors[step] + decays[step] * advantage
    return np.array(errors, np.float32)


def n_step_return(
    reward: tf.Tensor, terminated: tf.Tensor, real: tf.Tensor, discount: float, n: int
) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """Returns sum_k discount^k r_t+k, the weight of the value after it, and the steps summed.

    Arguments are [T + n - 1, B] and results [T, B]. `real` is 0 past an episode's known steps,
    where the sum stops early. The weight is zero after termination, but not after truncation.
    """
    length = reward.shape[0] - n + 1
    total, weight, steps = 0.0, 1.0, 0.0
    for k in range(n):
        ahead = slice(k, k + length)
        total += weight * real[ahead] * reward[ahead]
        weight *= 1 + real[ahead] * (discount * (1 - terminated[ahead]) - 1)
        steps += real[ahead]
    return total, weight, steps


def td_target(reward: tf.Tensor, discount: tf.Tensor, next_value: tf.Tensor) -> tf.Tensor:
    """Returns r + discount * V(s'), without a gradient."""
    return tf.stop_gradient(reward + discount * next_value)
