import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

import tfagents_lite as tfl
from tfagents_lite.algorithms import linear_bandit_exploration
from tfagents_lite.algorithms.linear_bandit_exploration import thompson_probabilities


@pytest.mark.parametrize("levels_at_once", [1, 7, 95, 96])
def test_the_levels_may_be_taken_in_parts(levels_at_once, monkeypatch):
    monkeypatch.setattr(linear_bandit_exploration, "MAX_CDFS", 15 * levels_at_once)
    rng = np.random.default_rng(0)
    mean, deviation = tf.constant(rng.random((2, 3, 5)), tf.float32)
    legal = tf.constant([[True] * 4 + [False]] * 3)
    specs = [tf.TensorSpec([None, 5], dtype) for dtype in (tf.float32, tf.float32, tf.bool)]
    in_parts = tf.function(thompson_probabilities, input_signature=specs, autograph=False)
    expected = thompson_probabilities(mean, deviation, legal)
    np.testing.assert_allclose(in_parts(mean, deviation, legal), expected, atol=1e-6)


def test_many_rows_of_many_arms_are_inspected_in_little_memory(monkeypatch):
    sizes = []
    sigmoid = tf.sigmoid

    def watched(values):
        with tf.control_dependencies([tf.py_function(sizes.append, [tf.size(values)], [])]):
            return sigmoid(values)

    agent = tfl.LinearBandit(
        spaces.Box(0, 1, (1,)), spaces.Discrete(1000), {"strategy": "thompson"}
    )
    monkeypatch.setattr(tf, "sigmoid", watched)
    probabilities = agent.policy.inspect(np.zeros((200, 1)))["probabilities"]
    np.testing.assert_allclose(probabilities, 1e-3, rtol=1e-3)
    assert max(sizes) < 25 * probabilities.size
