import numpy as np
import pytest
import tensorflow as tf

from tfagents_lite.losses import objectives, returns


def column(*values):
    return tf.constant(values, tf.float32)[:, None]


def test_generalized_advantages_stop_at_a_sequences_end():
    reward, value, next_value = np.array([[1, 2, 4], [1, 1, 3], [1, 2, 0]], np.float32)
    last = np.array([False, True, True])
    # The errors are 0.5, 2 and 1; the first also gets a quarter of the second.
    advantages = returns.generalized_advantages(reward, value, next_value, last, 0.5, 0.5)
    np.testing.assert_allclose(advantages, [1, 2, 1])


@pytest.mark.parametrize(("terminated", "target"), [(0, 4), (1, 2)])
def test_n_steps_at_an_episodes_end(terminated, target):
    ended, real = column(0, terminated, terminated), column(1, 1, 0)
    total, weight, steps = returns.n_step_return(column(1, 2, 99), 0.5 * (1 - ended), real, 3)
    assert returns.td_target(total, weight, 8.0).numpy().item() == target
    assert steps.numpy().item() == 2


def test_padding_stays_out_of_means_and_deviations():
    values, mask = tf.constant([2.0, 4, 50, -7]), tf.constant([1.0, 1, 0, 0])
    assert objectives.masked_mean(values, mask) == 3
    np.testing.assert_allclose(objectives.standardize(values, mask)[:2], [-1, 1])


def test_huber():
    np.testing.assert_allclose(objectives.huber(tf.constant([0.5, -3.0])), [0.125, 2.5])


def test_quantile_huber():
    # Errors 1 and 3 at tau 1/4 cost 0.125 and 0.625; -1 and 1 at tau 3/4 cost 0.125 and 0.375.
    loss = objectives.quantile_huber(tf.constant([[0.0, 2.0]]), tf.constant([[1.0, 3.0]]))
    np.testing.assert_allclose(loss, [1.25 / 4])


def test_the_clip_only_ever_makes_the_objective_worse():
    ratio, advantage = tf.constant([1.5, 1.5, 0.5, 0.5]), tf.constant([2.0, -2, 2, -2])
    loss = objectives.clipped_surrogate(ratio, advantage, 0.2)
    np.testing.assert_allclose(loss, [-2.4, 3, -1, 1.6], rtol=1e-6)


def test_approximate_kl():
    np.testing.assert_allclose(objectives.approximate_kl(np.log([1, 2.0])), [0, 1 - np.log(2)])
