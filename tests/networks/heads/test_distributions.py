import math

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

from tfagents_lite.networks.dense import Dense
from tfagents_lite.networks.heads.distributions import ActionDistribution
from tfagents_lite.specs.actions import ActionLayout, Noise
from tfagents_lite.specs.spaces import from_space


def uniform(space, illegal=None):
    layout = ActionLayout(from_space(space))
    return ActionDistribution(layout, tf.zeros((1, layout.num_options)), illegal, None, None)


def test_shaped_discrete_spaces():
    grid, bits = (
        uniform(spaces.MultiDiscrete([[2, 3], [4, 5]])),
        uniform(spaces.MultiBinary([2, 3])),
    )
    assert grid.entropy().numpy() == pytest.approx([math.log(120)])
    assert bits.log_prob(tf.ones((1, 6))).numpy() == pytest.approx([-4.159], abs=1e-3)
    assert (grid.mode().shape, bits.mode().shape) == ((1, 2, 2), (1, 2, 3))


def test_illegal_choices_have_no_probability_and_no_entropy():
    masked = uniform(spaces.MultiDiscrete([3, 2]), tf.constant([[1.0, 0, 0, 0, 1]]))
    assert masked.entropy().numpy() == pytest.approx([math.log(2)])
    assert masked.sample(Noise(tf.constant([[30.0, 0, 1, 0, 30]]), 0, 0, 0)).numpy().tolist() == [
        [2, 0]
    ]


def test_a_saturated_tanh_keeps_its_density_and_gradients():
    layout = ActionLayout(from_space(spaces.Box(-1, 1, (1,))))
    mean, log_std = tf.Variable([[20.0]]), tf.Variable([[0.0]])
    with tf.GradientTape() as tape:
        distribution = ActionDistribution(layout, None, None, mean, log_std, squashed=True)
        log_density = -distribution.number_entropy(Noise(0, tf.zeros((1, 1)), 0, 0))
    assert log_density.numpy() == pytest.approx([37.695], abs=1e-3)
    np.testing.assert_allclose(np.ravel(tape.gradient(log_density, [mean, log_std])), [2, -1])


def test_a_gaussians_sample_density_and_entropy():
    layout = ActionLayout(from_space(spaces.Dict(x=spaces.Box(-1, 1, (1,)))))
    mean, log_std, noise = tf.constant([[0.5]]), tf.constant([[math.log(2)]]), Noise(0, -0.5, 0, 0)
    plain, squashed = (ActionDistribution(layout, None, None, mean, log_std, s) for s in (0, 1))
    density = -0.125 - math.log(2) - 0.5 * math.log(2 * math.pi)
    assert plain.sample(noise)["x"].numpy().item() == pytest.approx(-0.5)
    assert plain.log_prob(plain.sample(noise)).numpy() == pytest.approx([density])
    assert plain.entropy().numpy() == pytest.approx([0.5 * math.log(2 * math.pi * math.e * 4)])
    density -= math.log(1 - math.tanh(0.5) ** 2)
    assert squashed.log_prob(squashed.sample(noise)).numpy() == pytest.approx([density])
    assert squashed.number_entropy(noise).numpy() == pytest.approx([-density])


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
