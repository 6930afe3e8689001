"""SAC's options for few samples, on numbers worked by hand."""

import functools

import keras
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

import tfagents_lite as tfl
from tests.algorithms.test_learning import quiz, score
from tests.algorithms.test_mathematics import LINE, zeroed
from tests.learners.test_updates import STATES, step
from tests.tasks import RAW, Counter, inputs_of, spaces_of
from tfagents_lite.networks.norm_layers import BatchNorm, LayerNorm

PLAIN = RAW | {"quantiles": None, "policy_delay": 1, "layer_norm": False, "batch_norm": False}
COLD = PLAIN | {"initial_temperature": 1e-9, "learning_rate": 0, "discount": 0.5}


def with_constant_critics(values, targets, **options):
    agent = zeroed(tfl.SAC(STATES, LINE, tfl.SACConfig(critics=len(values), **COLD | options)))
    agent.algorithm.log_temperatures.assign([-30.0, -30.0])
    critics = [*agent.algorithm.critics, *agent.algorithm.critics.targets]
    for critic, value in zip(critics, [*values, *targets]):
        critic.variables[-1].assign(np.float32(value))
    return agent


def test_the_target_is_the_smallest_of_any_number_of_critics():
    agent = with_constant_critics([[1], [2], [6]], [[9], [8], [4]], hidden=(2,))
    metrics = agent.train(step(1, action=[[0.0]])).metrics
    assert metrics["critic_loss"] == pytest.approx((2**2 + 1**2 + 3**2) / 3)
    assert metrics["actor_loss"] == pytest.approx(-1)


def test_quantiles_are_pooled_and_the_highest_dropped():
    options = {"quantiles": 2, "dropped_quantiles": 1, "hidden": (2,)}
    agent = with_constant_critics([[0, 4], [4, 4]], [[2, 6], [50, 40]], **options)
    metrics = agent.train(step(0, action=[[0.0]])).metrics
    # The targets are 1 and 3. Quantile 1/4 weighs errors above it by 1/4, and 3/4 those below it.
    first = (0.5 / 4 + 2.5 / 4 + 2.5 / 4 + 0.5 / 4) / 4
    second = (2.5 * 3 / 4 + 0.5 * 3 / 4 + 2.5 / 4 + 0.5 / 4) / 4
    assert metrics["critic_loss"] == pytest.approx((first + second) / 2)
    assert metrics["actor_loss"] == pytest.approx(-3)  # The mean of all, not the smaller critic.
    with pytest.raises(tfl.UserError, match="leaves none"):
        tfl.SACConfig(quantiles=2, dropped_quantiles=2)


@pytest.mark.parametrize(("has_targets", "target"), [(True, 1 + 0.5 * 8), (False, 1 + 0.5 * 2)])
def test_batch_normalised_critics_bootstrap_from_targets_or_from_themselves(has_targets, target):
    config = COLD | {
        "batch_norm": True,
        "target_critics": has_targets,
        "critics": 1,
        "hidden": (2,),
    }
    agent = zeroed(tfl.SAC(STATES, LINE, config))
    agent.algorithm.log_temperatures.assign([-30.0, -30.0])
    for critic, value in zip(
        [*agent.algorithm.critics, *(agent.algorithm.critics.targets or ())], (2, 8)
    ):
        critic.variables[-1].assign([float(value)])
    loss = agent.train(step(1, action=[[0.0]])).metrics["critic_loss"]
    assert loss == pytest.approx((target - 2) ** 2, abs=1e-6)


def test_the_actor_and_temperature_move_on_every_third_step_and_the_critics_on_all():
    agent = tfl.SAC(STATES, LINE, tfl.SACConfig(hidden=(4,), policy_delay=3))
    algorithm = agent.algorithm
    watched = [algorithm.critics.networks[0].variables[-1], algorithm.actor.variables[-1]]
    watched.append(algorithm.log_temperatures)
    moves = []
    for _ in range(6):
        before = [variable.numpy() for variable in watched]
        agent.train(step(1, action=[[0.0]]))
        moves.append([not np.array_equal(a, b) for a, b in zip(before, watched)])
    assert moves == [[True, False, False], [True, False, False], [True, True, True]] * 2


def test_batch_norm_takes_its_moments_from_the_measured_rows():
    norm = BatchNorm(1)
    values = tf.constant([[1.0], [5.0], [99.0]])
    np.testing.assert_allclose(norm(values, tf.constant([1.0, 1, 0]))[:, 0], [-1, 1, 48], 1e-5)
    np.testing.assert_allclose([norm.mean[0], norm.variance[0]], [0.03, 1.03], 1e-5)
    np.testing.assert_allclose(norm(values, None)[0], 0.97 / 1.03**0.5, 1e-5)


def test_crossq_normalises_a_step_and_the_next_together_and_has_no_targets():
    wide = spaces.Box(-9, 9, (1,))
    options = {"hidden": (1,), "activation": "linear", "critics": 1, "batch_norm": True}
    agent = zeroed(tfl.SAC(wide, LINE, tfl.SACConfig(**COLD | options)))
    agent.algorithm.log_temperatures.assign([-30.0, -30.0])
    assert agent.algorithm.critics.targets is None
    head = agent.algorithm.critics.networks[0].module.head
    head.hidden[0].kernel.assign([[1.0], [0.0]])  # It reads the observation, and not the action.
    head.norms[0].scale.assign([4.0])
    head.norms[0].variance.assign([1.0])
    head.output.kernel.assign([[1.0]])
    # Together, 3 and 7 become -1 and 1. Apart, each would become 0.
    metrics = agent.train(step(1, now=[[3.0]], later=[[7.0]], action=[[0.0]])).metrics
    assert metrics["critic_loss"] == pytest.approx((-4 - (1 + 0.5 * 4)) ** 2, rel=1e-4)
    # The actor meets the running moments: a mean of 0.05, and a variance of 1.03.
    assert metrics["actor_loss"] == pytest.approx(-4 * 2.95 / 1.03**0.5, rel=1e-4)


def test_padding_stays_out_of_a_recurrent_critics_moments():
    config = {"memory": "gru", "memory_size": 2, "hidden": (3,), "batch_norm": True, "critics": 1}
    env = functools.partial(Counter, (1,))
    agent = tfl.SAC(*spaces_of(env), config | {"sequence_length": 4, "learning_rate": 0})
    replay = tfl.ReplayBuffer(1)
    replay.add(tfl.Collector(env, agent).collect(1))
    agent.train(replay.sample(2))
    critic = agent.algorithm.critics.networks[0]
    seen = np.float32([[0], [1]])
    states = np.float32([np.zeros(4), agent.policy.act(seen[0])[1]])
    features = critic.torso(inputs_of(agent, seen, states)).vector
    head = critic.module.head
    expected = 0.01 * tf.math.reduce_variance(head.hidden[0](features), axis=0) + 0.99
    np.testing.assert_allclose(head.norms[0].variance - 0.99, expected - 0.99, atol=2e-7)
    np.testing.assert_allclose(
        head.norms[0].mean, 0.01 * tf.reduce_mean(head.hidden[0](features), axis=0), 1e-4
    )


class OwnCritic(keras.Model):
    def __init__(self, norm=keras.layers.BatchNormalization):
        super().__init__()
        self.stack = keras.Sequential(
            [keras.layers.Dense(32), norm(), keras.layers.ReLU(), keras.layers.Dense(1)]
        )

    def call(self, observation, action, training=False):
        return self.stack(tf.concat([observation, action], axis=1), training=training)


def test_a_whole_critic_needs_a_batch_norm_of_its_own():
    plain = functools.partial(OwnCritic, keras.layers.Identity)
    with pytest.raises(tfl.UserError, match="BatchNormalization layers of its own"):
        tfl.SAC(STATES, LINE, {"batch_norm": True}, critic_network=plain)
    with pytest.raises(tfl.UserError, match="gives one value"):
        tfl.SAC(STATES, LINE, {"quantiles": 5}, critic_network=plain)
    agent = tfl.SAC(STATES, LINE, {"batch_norm": True, "hidden": ()}, critic_network=OwnCritic)
    dense, norm, *_ = agent.networks["critic"].stack.layers
    dense.kernel.assign(np.ones((3, 32)) * [[1], [5], [0]])
    agent.train(step(0, action=[[0.0]]))
    # Once, by the mean over the step and the next. The actor's pass leaves it alone.
    np.testing.assert_allclose(norm.moving_mean.numpy(), 0.01 * 3, rtol=1e-4)


@pytest.mark.parametrize("kind", [tfl.SAC, tfl.TD3])
def test_a_critics_batch_norm_does_not_hide_its_slope_from_the_actor(kind):
    config = {"hidden": (), "policy_delay": 1, "discount": 0}
    config |= {"initial_temperature": 1e-9} if kind is tfl.SAC else {}
    rate = functools.partial(keras.optimizers.SGD, 1e-3)
    agent = kind(STATES, LINE, config, critic_network=OwnCritic, optimizer=rate)
    for critic in (agent.networks["critic"], agent.networks["critic_2"]):
        first, norm, _, last = critic.stack.layers
        first.kernel.assign(np.ones((3, 32)) * [[0], [0], [1]])
        norm.beta.assign(np.full(32, 5))
        last.kernel.assign(np.full((32, 1), 1 / 32))  # Q is the action, normalised, plus 5.
    before = agent.policy.act(0)[0]
    agent.train(step(5, action=[[0.0]]))
    assert agent.policy.act(0)[0] - before > 1e-4


@pytest.mark.slow
def test_all_the_options_together_learn_a_mixed_action():
    @quiz(STATES, spaces.Tuple([spaces.Discrete(3), LINE]))
    def env(rng):
        seen = int(rng.integers(2))
        return seen, lambda action: (action[0] == 2 * seen) - abs(action[1][0] + 0.5 - seen)

    options = {"batch_norm": True, "quantiles": 4, "dropped_quantiles": 1, "policy_delay": 2}
    assert score("SAC", env, 3000, critics=3, **options) > 0.85


def test_layer_norm_on_numbers_worked_by_hand():
    norm = LayerNorm(2)
    norm.scale.assign([2.0, 1.0])
    norm.shift.assign([0.0, 5.0])
    rows = tf.constant([[1.0, 3.0], [40.0, -20.0]])
    np.testing.assert_allclose(norm(rows, None), [[-2, 6], [2, 4]], atol=1e-4)
