import math

import numpy as np
import pytest
import tensorflow as tf

from tfagents_lite import parts
from tfagents_lite.losses.categorical import project

SUPPORT = np.float32([0, 2, 4])


def test_a_return_is_split_between_its_neighbours_and_clipped_to_the_support():
    returns = tf.constant([[0.5, 9.0], [-3.0, 2.0]])
    probabilities = tf.constant([[0.8, 0.2], [0.5, 0.5]])
    expected = [[0.6, 0.2, 0.2], [0.5, 0.5, 0.0]]
    np.testing.assert_allclose(project(returns, probabilities, SUPPORT), expected, atol=1e-6)


def test_the_loss_is_a_cross_entropy_whose_target_has_no_gradient():
    logits = tf.math.log([[0.5, 0.25, 0.25]])
    returns = tf.Variable([[1.0]])
    with tf.GradientTape() as tape:
        loss = parts.categorical_loss(logits, returns, tf.ones((1, 1)), SUPPORT)
    assert loss.numpy() == pytest.approx([1.5 * math.log(2)])
    assert tape.gradient(loss, returns) is None
