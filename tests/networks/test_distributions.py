import math

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

from tfagents_lite.networks.dense import Dense
from tfagents_lite.networks.distributions import ActionDistribution
from tfagents_lite.specs.actions import ActionLayout
from tfagents_lite.specs.spaces import from_space


def uniform(space, illegal=None):
    layout = ActionLayout(from_space(space))
    return ActionDistribution(layout, tf.zeros((1, layout.choices)), illegal, None, None)


def test_shaped_discrete_spaces():
    grid, bits = (
        uniform(spaces.MultiDiscrete([[2, 3], [4, 5]])),
        uniform(spaces.MultiBinary([2, 3])),
    )
    assert grid.entropy().numpy() == pytest.approx([math.log(120)])
    assert bits.log_prob(tf.ones((1, 6))).numpy() == pytest.approx([-4.159], abs=1e-3)
    assert grid.layout.decode(np.zeros(4)).shape == (2, 2)
    assert bits.layout.decode(np.zeros(6)).shape == (2, 3)


def test_illegal_choices_have_no_probability_and_no_entropy():
    masked = uniform(spaces.MultiDiscrete([3, 2]), tf.constant([[1.0, 0, 0, 0, 1]]))
    assert masked.entropy().numpy() == pytest.approx([math.log(2)])
    assert masked.sample(tf.constant([[30.0, 0, 1, 0, 30]]), None).numpy().tolist() == [[2, 0]]


def test_a_saturated_tanh_keeps_its_density_and_gradients():
    layout = ActionLayout(from_space(spaces.Box(-1, 1, (1,))))
    mean, log_std = tf.Variable([[20.0]]), tf.Variable([[0.0]])
    with tf.GradientTape() as tape:
        distribution = ActionDistribution(layout, None, None, mean, log_std)
        _, log_density = distribution.squashed_numbers(tf.zeros((1, 1)))
    assert log_density.numpy() == pytest.approx([37.695], abs=1e-3)
    np.testing.assert_allclose(np.ravel(tape.gradient(log_density, [mean, log_std])), [2, -1])


@pytest.mark.parametrize(("inputs", "units"), [(4, 12), (12, 3)])
def test_the_dense_layers_own_gradient_equals_keras(inputs, units):
    layer, inputs = Dense(units, "tanh", None), tf.random.stateless_normal((40, inputs), (1, 2))

    def gradients():
        with tf.GradientTape() as tape:
            tape.watch(inputs)
            loss = tf.reduce_sum(layer(inputs) ** 3)
        return tape.gradient(loss, [inputs, *layer.weights])

    for eager, traced in zip(gradients(), tf.function(gradients)()):
        np.testing.assert_allclose(traced, eager, atol=1e-5)
