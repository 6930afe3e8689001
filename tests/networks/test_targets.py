import itertools

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from gymnasium import spaces

import tfagents_lite as tfl
from tests.tasks import UNIT
from tfagents_lite.importing import import_function

TWO = spaces.Discrete(2)
both_flavours = pytest.mark.parametrize("flavour", [tf_keras, keras], ids=["tf_keras", "keras3"])


def recording(build):
    def factory():
        factory.made.append(build())
        return factory.made[-1]

    factory.made = []
    return factory


def experience(action=0):
    seen = np.random.default_rng(0).normal(5, 1, (8, 2))
    return tfl.Experience(seen, [action] * 8, np.ones(8), seen, np.zeros(8), np.zeros(8))


def test_twelve_layers_are_the_whole_q_network():
    network = recording(import_function("networks/deep_mlp.py:build"))
    config = tfl.DQNConfig(warmup_steps=40, target_update_interval=5, collect_steps=20)
    agent = tfl.DQN(spaces.Box(-5, 5, (4,)), TWO, config, q_network=network)
    online, target = network.made
    before = online.get_weights()
    tfl.train(agent, "CartPole-v1", steps=80, progress=False)
    widths = [v.shape[1] for v in agent.trainable_variables if v.shape.rank == 2]
    assert widths == [1, 1, 3, 1, 1, 1, 1, 1, 1, 1, 11, 2]
    assert agent.networks == {"q": online}
    for first, ours, theirs in zip(before, online.get_weights(), target.get_weights(), strict=True):
        np.testing.assert_array_equal(ours, theirs)
        assert not np.array_equal(ours, first)


@both_flavours
def test_equal_widths_pair_by_creation_order_whatever_the_names(flavour):
    names = (f"layer_{i}" for i in itertools.count())  # layer_10 sorts before layer_2.
    network = recording(
        lambda: flavour.Sequential([flavour.layers.Dense(2, name=next(names)) for _ in range(12)])
    )
    agent = tfl.DQN(UNIT, TWO, network=network)
    online, target = network.made
    for i, weight in enumerate(online.weights):
        weight.assign(np.full(weight.shape, i, np.float32))
    agent.sync_targets()
    assert [weight.flat[0] for weight in target.get_weights()] == list(range(24))


@both_flavours
def test_batch_norm_statistics_follow_and_move_only_in_updates(flavour):
    layers = flavour.layers
    network = recording(
        lambda: flavour.Sequential([layers.BatchNormalization(), layers.Dropout(0.5)])
    )
    agent = tfl.DQN(UNIT, spaces.Discrete(50), network=network)
    online, target = (model.layers[0].moving_mean for model in network.made)
    assert len({agent.policy.act([3.0, -2.0])[0] for _ in range(20)}) == 1
    assert not online.numpy().any()
    agent.train(experience())
    assert online.numpy().all()
    assert not target.numpy().any()
    online.assign([5.0, 5.0])
    agent.sync_targets()
    assert target.numpy().tolist() == [5, 5]


def test_an_encoder_under_two_heads_moves_once():
    network = recording(lambda: tf_keras.layers.Dense(2))
    config = tfl.SACConfig(share_network=True, tau=0.1, learning_rate=0, hidden=(4,))
    agent = tfl.SAC(UNIT, UNIT, config, network=network)
    online, target = network.made
    online.kernel.assign(np.ones((2, 2)))
    target.kernel.assign(np.zeros((2, 2)))
    agent.train(experience(action=[0.0, 0.0]))
    np.testing.assert_allclose(target.kernel, 0.1)


@both_flavours
def test_frozen_layers_constraints_and_regularisers_are_kept(flavour):
    class Thousand(flavour.regularizers.Regularizer):
        def __call__(self, weights):
            return 1e3 + 0 * tf.reduce_sum(weights)

    def build():
        dense = flavour.layers.Dense
        frozen = dense(2)
        model = flavour.Sequential(
            [
                flavour.Input((2,)),
                frozen,
                dense(
                    2,
                    kernel_constraint="non_neg",
                    kernel_regularizer=Thousand(),
                ),
            ]
        )
        frozen.trainable = False
        return model

    network = recording(build)
    agent = tfl.DQN(UNIT, TWO, network=network)
    frozen, constrained = network.made[0].layers
    constrained.kernel.assign([[-1.0, 1], [1, 1]])
    before = frozen.get_weights()[0]
    assert 1000 < agent.train(experience()).loss < 1010
    np.testing.assert_array_equal(frozen.get_weights()[0], before)
    assert constrained.get_weights()[0].min() == 0


def test_a_factory_that_shares_variables_is_refused():
    shared = tf_keras.layers.Dense(3, name="reused")
    with pytest.raises(tfl.UserError, match=r"reused/kernel.* is shared"):
        tfl.DQN(UNIT, TWO, network=lambda: tf_keras.Sequential([shared]))
    outside = tf.Variable(1.0, name="outside")

    class Closure(tf.Module):
        def __call__(self, observation):
            return observation * outside

    with pytest.raises(tfl.UserError, match=r"outside.* is shared"):
        tfl.PPO(UNIT, TWO, network=Closure)


def test_a_factory_that_changes_shape_is_refused():
    widths = itertools.count(3)
    with pytest.raises(tfl.UserError, match=r"wide/kernel.*\(2, 3\) online but .*\(2, 4\)"):
        tfl.DQN(UNIT, TWO, network=lambda: tf_keras.layers.Dense(next(widths), name="wide"))


def test_a_model_in_place_of_a_factory_is_refused():
    with pytest.raises(tfl.UserError, match="takes a function"):
        tfl.DQN(UNIT, TWO, network=keras.layers.Dense(3))
