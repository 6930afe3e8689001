"""Returns and advantages."""

import numpy as np
import tensorflow as tf


def discounted_sums(values: np.ndarray, decays: np.ndarray) -> np.ndarray:
    """Returns y_t = x_t + decay_t * y_t+1, in as many passes as a sequence's length has bits."""
    sums, decays = values.astype(np.float64), decays.astype(np.float64)
    reach = 1
    while reach < len(sums) and decays[:-reach].any():
        sums[:-reach] += decays[:-reach] * sums[reach:]
        decays[:-reach] = decays[:-reach] * decays[reach:]
        reach *= 2
    return sums


def discounted_returns(
    reward: np.ndarray, last: np.ndarray, discount: float | np.ndarray
) -> np.ndarray:
    """Returns G_t = r_t + discount * G_t+1, up to the end of each sequence.

    Args:
        reward: [steps], with sequences end to end.
        last: [steps], true for each sequence's last step.
        discount: The weight of the next step, such as `rollout.discount`.
    """
    return discounted_sums(reward, np.where(last, 0.0, discount)).astype(np.float32)


def generalized_advantages(
    reward: np.ndarray,
    value: np.ndarray,
    next_value: np.ndarray,
    last: np.ndarray,
    discount: float | np.ndarray,
    gae_lambda: float,
) -> np.ndarray:
    """Returns A_t = d_t + discount * lambda * A_t+1, where d = r + discount * V(s') - V(s).

    Schulman et al. 2016.

    Args:
        reward: [steps], with sequences end to end, like all the arrays.
        value: V(s).
        next_value: V(s'). It is zero after termination, but not after truncation.
        last: True for each sequence's last step.
        discount: The weight of the next step, such as `rollout.discount`.
        gae_lambda: The decay, from 0 for one step to 1 for the whole return.
    """
    weight = np.asarray(discount, np.result_type(next_value, np.float32))
    return discounted_returns(reward + weight * next_value - value, last, discount * gae_lambda)


def n_step_return(
    reward: tf.Tensor, discount: tf.Tensor, exists: tf.Tensor, n: int
) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """Returns the discounted sum of n rewards, the weight of the next value, and their number.

    Args:
        reward: [T + n - 1, B], like the next two. The results are [T, B].
        discount: Zero after termination, but not after truncation.
        exists: 0 past an episode's known steps, where the sum stops.
        n: The most rewards in a sum.
    """
    length = reward.shape[0] - n + 1
    total, weight, steps = 0.0, 1.0, 0.0
    for k in range(n):
        ahead = slice(k, k + length)
        total += weight * exists[ahead] * reward[ahead]
        weight *= tf.where(exists[ahead] > 0, discount[ahead], 1.0)  # Padding leaves it alone.
        steps += exists[ahead]
    return total, weight, steps


def td_target(reward: tf.Tensor, discount: tf.Tensor, next_value: tf.Tensor) -> tf.Tensor:
    """Returns r + discount * V(s'), without a gradient.

    Args:
        reward: Such as `steps.reward`.
        discount: Such as `steps.discount`, which is zero after termination.
        next_value: V(s').
    """
    return tf.stop_gradient(reward + discount * next_value)
