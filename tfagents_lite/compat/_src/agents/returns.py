"""The toolkit's returns and advantages, for tensors with the axes [batch, time]."""

from collections.abc import Callable

import numpy as np
import tensorflow as tf

from tfagents_lite import parts


def _by_rows(function: Callable[..., np.ndarray], *tensors: tf.Tensor) -> tf.Tensor:
    """Calls `function(last, *arrays)` with the rows end to end. `last` marks each row's end."""

    def call(*arrays: np.ndarray) -> np.ndarray:
        last = np.zeros(arrays[0].shape, bool)
        last[:, -1:] = True
        return function(*(array.ravel() for array in (last, *arrays))).reshape(last.shape)

    result = tf.numpy_function(call, tensors, tf.float32, stateful=False)
    return tf.stop_gradient(tf.ensure_shape(result, tensors[0].shape))


def discounted_returns(
    rewards: tf.Tensor, discounts: tf.Tensor, final_value: tf.Tensor
) -> tf.Tensor:
    """Each step's return, with `final_value` for all that follows a row's last step."""
    final = rewards[:, -1:] + discounts[:, -1:] * final_value[:, None]
    rewards = tf.concat([rewards[:, :-1], final], axis=1)
    return _by_rows(lambda last, r, d: parts.discounted_returns(r, last, d), rewards, discounts)


def generalized_advantages(
    rewards: tf.Tensor,
    discounts: tf.Tensor,
    values: tf.Tensor,
    next_values: tf.Tensor,
    gae_lambda: float,
) -> tf.Tensor:
    def advantages(last: np.ndarray, *arrays: np.ndarray) -> np.ndarray:
        reward, discount, value, next_value = arrays
        return parts.generalized_advantages(reward, value, next_value, last, discount, gae_lambda)

    return _by_rows(advantages, rewards, discounts, values, next_values)
