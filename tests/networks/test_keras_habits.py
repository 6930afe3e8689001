"""What works in plain Keras works here."""

import functools
import gc
import weakref

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from gymnasium import spaces

import tfagents_lite as tfl
from tests.algorithms.test_learning import quiz, score
from tests.networks.test_targets import both_flavours, experience
from tests.tasks import UNIT, Sampled, same_weights

TWO = spaces.Discrete(2)


def test_ids_reach_an_embedding_as_they_are():
    @quiz(spaces.Box(0, 49, (1,), np.int64), TWO)
    def env(rng):
        number = rng.integers(50)
        return [number], lambda action: action == number % 2

    assert score("PPO", env, 5000, network=lambda: keras.layers.Embedding(50, 8)) > 0.95


def test_a_picture_beside_ids_is_still_divided_and_raw_leaves_are_not():
    class Spy(keras.layers.Layer):
        def __init__(self):
            super().__init__()
            self.embed = keras.layers.Embedding(256, 1)

        def call(self, seen):
            leaves = [
                tf.cast(tf.reshape(seen[k], (tf.shape(seen[k])[0], -1))[:, -1], "float32")
                for k in "abc"
            ]
            self.embed(seen["b"])
            return tf.stack(leaves, axis=1)

    space = spaces.Dict(
        a=spaces.Box(0, 255, (8, 8), np.uint8),
        b=spaces.Box(0, 255, (2,), np.uint8),
        c=spaces.Discrete(3, start=5),
    )
    seen = {"a": np.full((1, 8, 8), 51), "b": [[9, 9]], "c": [7]}
    for encodes, expected in ((True, [0.2, 9, 1]), (False, [51, 9, 7])):
        config = tfl.DQNConfig(encode_observations=encodes)
        agent = tfl.DQN(space, spaces.Discrete(3), config, q_network=Spy)
        np.testing.assert_allclose(agent.policy.inspect(seen)["q_values"], [expected])


@pytest.mark.slow
def test_small_codes_in_bytes_are_learned_or_else_a_warning_names_the_cure(caplog):
    @quiz(spaces.Box(0, 255, (3,), np.uint8), TWO)
    def env(rng):
        codes = rng.integers(2, size=3).astype(np.uint8)
        return codes + 4, lambda action: action == codes[0] ^ codes[1]

    assert score("PPO", env, 3000) == 1
    assert "scale_bytes" not in caplog.text
    assert score("PPO", env, 3000, normalize_bytes=False) < 0.85
    assert caplog.text.count("set scale_bytes=False") == 1
    assert score("PPO", env, 3000, normalize_bytes=False, scale_bytes=False) == 1


class Noisy(keras.layers.Layer):
    def __init__(self, source):
        super().__init__()
        self.source, self.generator = source, keras.random.SeedGenerator(1)
        self.bias = self.add_weight(shape=(), initializer="zeros")

    def call(self, seen):
        shape = tf.shape(seen)
        if self.source == "tf":
            return self.bias + tf.random.normal(shape)
        seed = self.generator if self.source == "own" else None
        return self.bias + keras.random.normal(shape, seed=seed)


@pytest.mark.parametrize("source", ["tf", "keras", "own"])
def test_a_layers_noise_is_new_in_every_step_repeats_by_seed_and_loads(source, tmp_path):
    network = functools.partial(Noisy, source)

    def draws(seed):
        agent = tfl.DQN(UNIT, TWO, tfl.DQNConfig(learning_rate=0), q_network=network, seed=seed)
        losses = [agent.train(experience()).loss for _ in range(3)]
        actions = [agent.policy.act([0.0, 0.0])[0] for _ in range(20)]
        return agent, losses, actions

    agent, losses, actions = draws(1)
    assert len(set(losses)) == 3
    assert set(actions) == {0, 1}
    assert draws(1)[1:] == (losses, actions)
    agent.save(tmp_path)
    assert same_weights(agent, tfl.load(tmp_path, q_network=network))


def test_regularisers_in_a_cell_and_in_a_plain_module_are_in_the_loss():
    class Wrapper(tf.Module):
        def __init__(self):
            self.dense = keras.layers.Dense(
                1, kernel_initializer="ones", kernel_regularizer=keras.regularizers.L2(1000)
            )

        def __call__(self, seen):
            return self.dense(seen)

    def cell():
        return tf_keras.layers.SimpleRNNCell(
            3, kernel_initializer="ones", kernel_regularizer=tf_keras.regularizers.L2(10_000)
        )

    agent = tfl.DQN(UNIT, TWO, tfl.DQNConfig(sequence_length=2), network=Wrapper, cell=cell)
    assert agent.train(experience()).loss == pytest.approx(2 * 1000 + 3 * 10_000, abs=5)
    assert agent.networks["q_cell"].kernel.numpy().max() < 1


def named_dense():
    return keras.Sequential([keras.layers.Dense(2, name="first"), keras.layers.Dense(2)])


def moves(optimizer, q_network=named_dense):
    agent = tfl.DQN(UNIT, TWO, q_network=q_network, optimizer=optimizer)
    before = [variable.numpy() for variable in agent.trainable_variables]
    agent.train(experience())
    return [variable.numpy() - start for variable, start in zip(agent.trainable_variables, before)]


@both_flavours
def test_loss_scaling_changes_no_step(flavour):
    def sgd():
        return flavour.optimizers.SGD(0.1)

    scaling = (
        keras.optimizers if flavour is keras else tf_keras.mixed_precision
    ).LossScaleOptimizer
    for scaled, plain in zip(moves(lambda: scaling(sgd())), moves(sgd), strict=True):
        np.testing.assert_allclose(scaled, plain, atol=1e-6)
        assert plain.any()


@pytest.mark.skipif(not hasattr(keras.optimizers, "Muon"), reason="This Keras has no Muon.")
def test_muon_steps_the_users_layers_and_ours():
    agent = tfl.DQN(UNIT, TWO, network=named_dense, optimizer=keras.optimizers.Muon)
    before = [variable.numpy() for variable in agent.trainable_variables]
    agent.train(experience())
    assert not any(map(np.array_equal, before, agent.trainable_variables))


@pytest.mark.skipif(not hasattr(keras.optimizers, "MultiOptimizer"), reason="This Keras has none.")
def test_a_multi_optimizer_picks_variables_by_their_keras_paths():
    still, moving = keras.optimizers.SGD(0.0), keras.optimizers.SGD(0.1)

    def choose(variable):
        return still if "first" in variable.path else moving

    changes = moves(lambda: keras.optimizers.MultiOptimizer(choose))
    assert [change.any() for change in changes] == [False, False, True, True]


@pytest.mark.parametrize("optimizer", [None, lambda: keras.optimizers.SGD(0.1)])
def test_a_backbone_has_its_own_learning_rate(optimizer):
    def slowed():
        model = named_dense()
        model.layers[0].learning_rate_scale = 0.25
        return model

    for scale, own, plain in zip([0.25, 0.25, 1, 1], moves(optimizer, slowed), moves(optimizer)):
        np.testing.assert_allclose(own, scale * plain, atol=1e-6)


@both_flavours
def test_a_backbone_is_unfrozen_later_and_stays_so_when_loaded(flavour, tmp_path):
    def network():
        backbone = flavour.Sequential([flavour.layers.Dense(2)])
        backbone.trainable = False
        return flavour.Sequential([backbone, flavour.layers.Dense(2)])

    agent = tfl.DQN(UNIT, TWO, q_network=network)
    backbone = agent.networks["q"].layers[0]
    (before, _) = backbone.get_weights()
    for _ in range(3):
        agent.train(experience())
    np.testing.assert_array_equal(backbone.get_weights()[0], before)
    backbone.trainable = True
    agent.train(experience())
    # Adam's first step is its rate, so its moments have started afresh.
    np.testing.assert_allclose(np.abs(backbone.get_weights()[0] - before), 1e-3, rtol=1e-2)
    agent.save(tmp_path)
    loaded = tfl.load(tmp_path, q_network=network)
    for own in (agent, loaded):
        own.train(experience())
    assert same_weights(agent, loaded)


@pytest.mark.parametrize(
    ("flavour", "policy"), [(tf_keras, "mixed_float16"), (keras, "mixed_bfloat16")]
)
@pytest.mark.slow
def test_a_global_mixed_precision_policy_trains(flavour, policy):
    flavour.mixed_precision.set_global_policy(policy)
    try:
        code = {
            "network": lambda: flavour.layers.Dense(3),
            "cell": lambda: flavour.layers.GRUCell(2),
        }
        agent = tfl.PPO(UNIT, TWO, tfl.PPOConfig(share_network=True, epochs=1), **code)
        before = [variable.numpy() for variable in agent.trainable_variables]
        agent.train(tfl.Collector(lambda: Sampled(UNIT, TWO), agent.policy).collect(16))
    finally:
        flavour.mixed_precision.set_global_policy("float32")
    assert agent.networks["actor"].compute_dtype == policy.removeprefix("mixed_")
    assert not any(map(np.array_equal, before, agent.trainable_variables))


def test_building_an_agent_leaves_the_users_seeds_alone():
    def draws(between):
        tf_keras.utils.set_random_seed(1)
        keras.utils.set_random_seed(1)
        found = []
        for _ in range(2):
            found += [tf.random.normal(()), keras.random.normal(()), np.random.rand()]
            found.append(tf_keras.initializers.RandomNormal()(()))
            between()
        return list(map(float, found))

    try:
        assert draws(lambda: tfl.DQN(UNIT, TWO, network=named_dense)) == draws(lambda: None)
    finally:
        tf.random.set_seed(None)


def test_a_module_around_an_agent_counts_only_what_it_learns():
    outer = tf.Module()
    outer.agent = tfl.DQN(UNIT, TWO, tfl.DQNConfig(normalize_observations=True))
    assert len(outer.agent.trainable_variables) == 10
    assert set(map(id, outer.trainable_variables)) == set(map(id, outer.agent.trainable_variables))


def test_a_dropped_agent_frees_its_replay_without_a_collection():
    agent = tfl.DQN(UNIT, TWO)
    replay, policy = weakref.ref(agent.replay), agent.policy
    gc.disable()
    try:
        del agent
        assert replay() is None
    finally:
        gc.enable()
    assert policy.act([0.0, 0.0])[0] in TWO
