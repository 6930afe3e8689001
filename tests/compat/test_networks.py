import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

import tfagents_lite as tfl
from tests.compat import tasks
from tests.compat.tasks import CHOICE, OBSERVATION
from tfagents_lite.compat import distributions, keras_layers, specs
from tfagents_lite.compat.networks import NestFlatten, NestMap, Network, Sequential
from tfagents_lite.compat.networks.q_network import QNetwork

both_versions = pytest.mark.parametrize("version", [keras, tf_keras], ids=["keras", "tf_keras"])
ONES = tf.ones((1, 2))


class Deep(Network):
    """Its layers' names and attributes sort in other orders than they are created in."""

    def __init__(self, version, depth=12):
        super().__init__(OBSERVATION, name="a deep/network")
        self.head = version.layers.Dense(3)
        self.blocks = {str(i): version.layers.Dense(2, "tanh") for i in range(depth)}
        self.scale = tf.Variable(2.0)

    def call(self, inputs, network_state=()):
        for block in self.blocks.values():
            inputs += block(inputs)
        return self.scale * self.head(inputs), network_state


@both_versions
def test_a_deep_subclass_gets_its_target_by_creation_order(version):
    online = Deep(version)
    agent = tasks.dqn(online, target_update_tau=0.25)
    target = agent._target_q_network
    layers = [*online.blocks.values(), online.head]
    created = [online.scale, *(weight for layer in layers for weight in layer.weights)]
    assert len(online.trainable_variables) == len(created) == 27
    for listed, own in zip(online.variables, created):
        np.testing.assert_array_equal(listed, own.numpy())
    before = target.blocks["10"].kernel.numpy()
    np.testing.assert_array_equal(before, online.blocks["10"].kernel.numpy())
    agent.train(tasks.experience(agent))
    after = online.blocks["10"].kernel.numpy()
    assert (after != before).all()
    np.testing.assert_allclose(target.blocks["10"].kernel.numpy(), 0.75 * before + after / 4, 1e-5)


@both_versions
def test_a_built_model_with_branches_gets_a_faithful_target(version):
    inputs = version.Input((2,))
    initializer = tf.random_normal_initializer()
    late = version.layers.Dense(3, lambda x: 2 * x, kernel_initializer=initializer)(inputs)
    early = version.layers.Dense(3, tf.nn.relu)(version.layers.BatchNormalization()(inputs))
    model = version.Model(inputs, version.layers.Subtract()([early, late]))
    agent = tasks.dqn(Sequential([model, version.layers.Lambda(lambda x: -x)]))
    np.testing.assert_array_equal(agent._target_q_network(ONES)[0], -model(ONES))
    assert not {*map(id, agent._target_q_network.variables)} & {
        *map(id, agent._q_network.variables)
    }


def test_a_target_that_would_differ_or_share_is_refused():
    class Forgetful(tf_keras.layers.Dense):
        def __init__(self, units, offset=0.0, **options):
            super().__init__(units, **options)
            self.offset = offset

        def call(self, inputs):
            return super().call(inputs) + self.offset

    with pytest.raises(tfl.UserError, match="gives other outputs"):
        tasks.dqn(Sequential([Forgetful(3, offset=1.0)]))
    layer = keras.layers.Dense(3)
    with pytest.raises(tfl.UserError, match="shares"):
        tasks.dqn(Sequential([layer]), target_q_network=Sequential([layer]))


@both_versions
def test_a_copy_has_fresh_weights(version):
    initializer = version.initializers.GlorotUniform()
    for network in (
        Sequential([version.layers.Dense(3, kernel_initializer=initializer)], OBSERVATION),
        QNetwork(OBSERVATION, CHOICE, kernel_initializer=initializer),
    ):
        assert (network.get_weights()[0] != network.copy().get_weights()[0]).all()


@both_versions
def test_layers_inherit_the_training_mode(version):
    class Noisy(Network):
        def __init__(self):
            super().__init__()
            self.dropout = version.layers.Dropout(0.5)

        def call(self, inputs):
            return self.dropout(inputs), ()

    network, ones = Noisy(), tf.ones((1, 100))
    assert set(network(ones, training=True)[0].numpy().ravel()) == {0, 2}
    assert set(network(ones)[0].numpy().ravel()) == {1}


@both_versions
def test_frozen_layers_regularizers_and_constraints_count(version):
    frozen = version.layers.Dense(2, trainable=False)
    head = version.layers.Dense(
        3,
        kernel_initializer="ones",
        kernel_regularizer=version.regularizers.L2(0.5),
        bias_constraint=version.constraints.NonNeg(),
    )
    agent = tasks.dqn(Sequential([frozen, head]), gamma=0.0, reward_scale_factor=-100.0)
    before = frozen.kernel.numpy()
    info = agent.train(tasks.experience(agent))
    assert float(info.loss - tf.reduce_mean(info.extra.td_loss)) == pytest.approx(3, abs=1e-3)
    np.testing.assert_array_equal(frozen.kernel.numpy(), before)
    assert not head.bias.numpy().any()


@both_versions
def test_a_sequence_gives_what_its_steps_give_one_by_one(version):
    cells = version.layers.StackedRNNCells([version.layers.LSTMCell(3), version.layers.LSTMCell(2)])
    gru = version.layers.GRU(3, return_state=True, return_sequences=True)
    agent = tasks.dqn(Sequential([keras_layers.DynamicUnroll(cells), gru]))
    network, sequence = agent._target_q_network, tf.random.normal((2, 3, 2))
    state, steps = network.get_initial_state(2), []
    for time in range(3):
        output, state = network(sequence[:, time], network_state=state)
        steps.append(output)
    np.testing.assert_allclose(network(sequence)[0], tf.stack(steps, 1), atol=1e-6)
    assert np.abs(network(sequence[:, 2])[0] - steps[2]).max() > 1e-4


def test_parts_of_an_observation_are_preprocessed_and_combined():
    spec = {"id": tf.TensorSpec((), tf.int32), "picture": tf.TensorSpec((3, 3, 1), tf.uint8)}
    layers = {"id": keras.layers.Embedding(5, 2), "picture": keras.layers.Flatten()}
    network = QNetwork(spec, CHOICE, layers, keras.layers.Concatenate(), fc_layer_params=None)
    values, _ = network(specs.zero_spec_nest(spec, [4, 5]))
    assert values.shape == (4, 5, 3)
    assert [tuple(variable.shape) for variable in network.variables] == [(5, 2), (11, 3), (3,)]
    with pytest.raises(tfl.UserError, match="preprocessing_combiner"):
        QNetwork(spec, CHOICE)


def test_nests_are_mapped_and_flattened():
    twice, negate = keras.layers.Lambda(lambda x: 2 * x), keras.layers.Lambda(tf.negative)
    members = [NestMap({"b": twice, "a": negate}), NestFlatten(), keras.layers.Concatenate()]
    outputs, _ = Sequential(members)({"a": ONES, "b": ONES})
    assert outputs.numpy().tolist() == [[-1, -1, 2, 2]]


def test_a_squashed_normal_has_a_density_within_its_bounds_even_where_tanh_saturates():
    spec = specs.BoundedTensorSpec((), tf.float32, 1, 5)
    grid = np.linspace(1, 5, 2001, dtype=np.float32)
    density = distributions.SquashedNormal(tf.fill([2001], 0.3), 0.5, spec).prob(grid)
    assert np.trapezoid(density, grid) == pytest.approx(1, abs=1e-3)
    far = distributions.SquashedNormal([30.0], 1e-3, spec)
    assert float(far.log_prob(far.sample())[0]) == pytest.approx(60, abs=10)


def test_a_categorical_samples_by_its_probabilities():
    tf.random.set_seed(0)
    distribution = distributions.Categorical(probs=[0.2, 0.0, 0.8], start=-1)
    counts = np.bincount(distribution.sample(2000).numpy() + 1)
    assert counts / 2000 == pytest.approx([0.2, 0, 0.8], abs=0.03)
    assert float(distribution.entropy()) == pytest.approx(0.5004, abs=1e-4)


def test_a_sequential_takes_its_state_second_and_an_rnn_refuses_a_mask():
    gru = tf_keras.layers.GRU(3, return_state=True, return_sequences=True)
    network = Sequential([gru])
    first, state = network(ONES)
    second, _ = network(ONES, state)
    np.testing.assert_array_equal(second, network(ONES, network_state=state)[0])
    assert np.abs(second - first).max() > 1e-4
    with pytest.raises(tfl.UserError, match="mask"):
        keras_layers.RNNWrapper(gru)(ONES, None, tf.constant([True]))
