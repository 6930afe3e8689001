"""Whole updates on numbers worked by hand. The networks are linear in one-hot observations."""

import functools
import math

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from gymnasium import spaces

import tfagents_lite as tfl
from tests.tasks import RAW, UNIT, Counter, Sampled, spaces_of
from tfagents_lite.parts.update_rules import Adam, Parameter

STATES, THREE = spaces.Discrete(2), spaces.Discrete(3)
LINEAR = RAW | {"hidden": (), "learning_rate": 0}


def dqn(online, target, observation=STATES, action=THREE, **options):
    options = LINEAR | {"dueling": False, "huber_delta": 1e6} | options
    agent = tfl.DQN(observation, action, tfl.DQNConfig(**options))
    bias = np.zeros(np.shape(online)[1])
    agent.set_weights([np.float32(online), bias, np.float32(target), bias])
    return agent


def step(reward, terminated=False, truncated=False, now=(0,), later=(1,), action=(0,)):
    return tfl.Experience(now, action, [reward], later, [terminated], [truncated])


def target_of(agent, experience):
    """Where Q is 0, the loss is half the squared target."""
    return math.sqrt(2 * agent.train(experience).loss)


def test_dqn_bootstraps_after_truncation_but_not_after_termination():
    agent = dqn(np.zeros((2, 3)), [[100] * 3, [10] * 3], discount=0.9)
    assert target_of(agent, step(1, truncated=True)) == pytest.approx(10)
    assert target_of(agent, step(1, terminated=True)) == pytest.approx(1)


@pytest.mark.parametrize(("double", "expected"), [(False, 2), (True, 1.5)])
def test_dqn_targets_skip_masked_actions(double, expected):
    space = spaces.Dict(at=STATES, action_mask=spaces.MultiBinary(3))
    agent = dqn([[0, 0, 0], [9, 1, 2]], [[0, 0, 0], [9, 2, 1]], space, discount=0.5, double=double)
    now, later = ({"at": [at], "action_mask": [[not at, 1, 1]]} for at in (0, 1))
    assert target_of(agent, step(1, now=now, later=later)) == pytest.approx(expected)
    explored = {
        agent.policy.act({"at": 1, "action_mask": [0, 1, 1]}, greedy=False)[0] for _ in range(99)
    }
    assert explored == {1, 2}
    nothing_legal = {"at": [1], "action_mask": [[0, 0, 0]]}
    assert target_of(agent, step(1, True, now=now, later=nothing_legal)) == pytest.approx(1)


@pytest.mark.parametrize(("truncates", "expected"), [(True, 4), (False, 2)])
def test_dqn_sums_n_steps_up_to_an_episodes_end(truncates, expected):
    env = functools.partial(Counter, (2,), truncates)
    agent = dqn([[0, 0]], [[4, 4]], *spaces_of(env), discount=0.5, n_step=3)
    replay = tfl.ReplayBuffer(9)
    replay.add(tfl.Collector(env, agent.policy).collect(4))
    sample = next(s for s in iter(lambda: replay.sample(1), None) if s.ids[0] == 0)
    assert target_of(agent, sample) == pytest.approx(expected)


def test_dqn_adds_up_its_branches():
    target = [[0, 0, 0, 0], [1, 2, 7, 3]]
    pair = spaces.MultiDiscrete([2, 2])
    options = {"action": pair, "discount": 1, "double": False}
    branched = dqn(np.zeros((2, 4)), target, max_joint_actions=3, **options)
    joint = dqn(np.zeros((2, 4)), target, **options)
    assert target_of(branched, step(0, action=[[0, 1]])) == pytest.approx(2 + 7)
    assert target_of(joint, step(0, action=[[0, 1]])) == pytest.approx(7)


def test_importance_weights_undo_the_priorities():
    env = functools.partial(Counter, (2,))
    options = {"prioritized": True, "priority_exponent": 1, "importance_exponent": 1, "discount": 0}
    agent = dqn([[0, 0]], [[0, 0]], *spaces_of(env), **options)
    replay = tfl.ReplayBuffer(2)
    replay.add(tfl.Collector(env, agent.policy).collect(2))
    agent.train(replay.sample(64))
    sample = replay.sample(64)  # The errors are 1 and 2, so the second step weighs half.
    np.testing.assert_allclose(sample.probabilities, (sample.ids + 1) / 3, rtol=1e-5)
    assert agent.train(sample).loss == pytest.approx(np.where(sample.ids, 2 / 2, 0.5).mean())


@pytest.mark.parametrize("kind", [tfl.TD3, tfl.IQL])
def test_importance_weights_reach_the_critics_of_td3_and_iql(kind):
    env = functools.partial(Counter, (2,))
    options = {"prioritized": True, "priority_exponent": 1, "importance_exponent": 1, "discount": 0}
    options |= {"hidden": (), "learning_rate": 0, "normalize_rewards": False}
    agent = kind(*spaces_of(env), options)
    agent.set_weights([np.zeros_like(weights) for weights in agent.get_weights()])
    replay = tfl.ReplayBuffer(2)
    replay.add(tfl.Collector(env, agent.policy).collect(2))
    agent.train(replay.sample(64))
    sample = replay.sample(64)  # The errors are 1 and 2, so the second step weighs half.
    metrics = agent.train(sample).metrics
    weights = np.where(sample.ids, 0.5, 1)
    expected = np.mean(weights * np.where(sample.ids, 4, 1))
    assert metrics.get("critic_loss", metrics["loss"]) == pytest.approx(expected, rel=1e-4)
    if kind is tfl.IQL:  # All advantages are 0, and both actions have the probability 1/2.
        assert metrics["actor_loss"] == pytest.approx(weights.mean() * math.log(2), rel=1e-4)


def test_ppo_bootstraps_after_truncation_but_not_after_termination():
    agent = tfl.PPO(STATES, THREE, tfl.PPOConfig(discount=0.9, **LINEAR))
    agent.set_weights([np.zeros((2, 3)), np.zeros(3), [[0.0], [10.0]], [0.0]])
    truncated = agent.train(step(1, truncated=True)).metrics
    assert truncated["value_loss"] == pytest.approx(10**2)
    assert truncated["policy_loss"] == pytest.approx(-10)
    assert truncated["entropy"] == pytest.approx(math.log(3))
    assert agent.train(step(1, terminated=True)).metrics["value_loss"] == pytest.approx(1)


def test_sac_takes_the_smaller_twin_and_adds_the_entropy_of_legal_actions():
    space = spaces.Dict(at=STATES, action_mask=spaces.MultiBinary(3))
    config = tfl.SACConfig(discount=0.5, initial_temperature=1, policy_delay=1, **LINEAR)
    agent = tfl.SAC(space, THREE, config)
    weights = [np.zeros_like(array) for array in agent.get_weights()]
    weights[4][1, :3], weights[6][1, :3] = [9, 2, 4], [9, 6, 2]  # The targets' Q in state 1.
    agent.set_weights(weights)
    now, later = ({"at": [at], "action_mask": [[not at, 1, 1]]} for at in (0, 1))
    metrics = agent.train(step(1, now=now, later=later)).metrics
    # The smaller values are 2 and 2. The smaller of the two means would be 3.
    assert metrics["critic_loss"] == pytest.approx((1 + 0.5 * (2 + math.log(2))) ** 2, rel=1e-5)
    assert metrics["actor_loss"] == pytest.approx(-math.log(3))


def test_sac_warms_up_over_the_whole_box():
    box = spaces.Box(np.float32([0, -10]), np.float32([1, 30]))
    agent = tfl.SAC(UNIT, box, tfl.SACConfig(hidden=(), noise_color=0))
    batch = tfl.Collector(lambda: Sampled(UNIT, box), agent.policy).collect(900)
    quartiles = np.percentile(batch.action.flat_values[:, 1], [0, 25, 75, 100])
    np.testing.assert_allclose(quartiles, [-10, 0, 20, 30], atol=2)
    np.testing.assert_allclose(
        batch.action.flat_values[:, 1], batch.actions[:, 1] * 20 + 10, atol=1e-5
    )


def trained(kind="PPO", optimizer=None, **options):
    env = functools.partial(Sampled, UNIT, THREE)
    config = getattr(tfl, f"{kind}Config")(**options)
    agent = getattr(tfl, kind)(UNIT, THREE, config, optimizer=optimizer)
    return agent, agent.train(tfl.Collector(env, agent.policy).collect(64))


def test_adam_for_small_and_large_variables():
    variables = [tf.Variable(tf.zeros(size)) for size in (2, 20_000, 3)]
    adam = Adam([Parameter(variable, variable, 1) for variable in variables], epsilon=0.0)
    for gradient in (1.0, -3.0):
        gradients = [tf.fill(v.shape, gradient * s) for v, s in zip(variables, (1, -1, 5))]
        adam.step(adam.to_vectors(gradients), [True] * 3, 0.1)
    # The first step is the rate. Then the mean is -0.21 / 0.19, the square 0.009999 / 0.001999.
    moved = -0.1 + 0.1 * (0.21 / 0.19) / math.sqrt(0.009999 / 0.001999)
    for variable, sign in zip(variables, (1, -1, 1)):
        np.testing.assert_allclose(variable, sign * moved, rtol=1e-3)


def test_ppo_takes_wide_observations_with_wide_actions():
    wide = spaces.Box(-1, 1, (40,))
    agent = tfl.PPO(wide, wide, tfl.PPOConfig(hidden=(), epochs=1, batch_size=64))
    batch = tfl.Collector(lambda: Sampled(wide, wide), agent.policy).collect(256)
    assert agent.train(batch).gradient_steps == 4


@pytest.mark.parametrize("flavour", [tf_keras, keras], ids=["tf_keras", "keras3"])
def test_a_users_optimizer_takes_clipped_gradients(flavour):
    options = RAW | {"max_gradient_norm": 1e-3, "hidden": (4,)}
    before = tfl.DQN(UNIT, THREE, tfl.DQNConfig(**options)).get_weights()
    agent, result = trained("DQN", lambda: flavour.optimizers.SGD(100.0), **options)
    moved = math.sqrt(sum(np.square(a - b).sum() for a, b in zip(agent.get_weights(), before)))
    assert result.metrics["gradient_norm"] > 1e-3
    assert moved == pytest.approx(0.1, rel=1e-3)


def test_the_kl_stop_ends_an_update_early():
    assert trained(learning_rate=0.1, target_kl=1e-4, epochs=20)[1].gradient_steps == 2


def test_schedules_follow_the_steps_of_a_users_own_loop():
    config = tfl.DQNConfig(
        warmup_steps=0,
        epsilon_steps=100,
        epsilon_end=0.2,
        schedule_steps=200,
        final_learning_rate=0,
    )
    agent = tfl.DQN(*spaces_of(Counter), config)
    tfl.Collector(Counter, agent.policy).collect(50)
    tfl.evaluate(agent.policy, Counter, episodes=3, greedy=False)
    assert (agent.steps, agent.exploration()) == (50, pytest.approx(0.6))
    before = agent.get_weights()[5]  # The online outputs' bias, which Adam first moves by its rate.
    agent.train(tfl.Experience([[1.0]], [0], [9.0], [[2.0]], [True], [False]))
    after = agent.get_weights()[5]
    assert np.abs(after - before).max() == pytest.approx(0.75e-3, rel=1e-2)


def test_a_users_own_loop_ends_with_the_weights_of_train():
    config = tfl.DQNConfig(
        warmup_steps=32,
        train_every=32,
        gradient_steps=8,
        collect_steps=32,
        n_step=3,
        target_update_interval=5,
        schedule_steps=160,
        final_learning_rate=0,
    )
    by_train, by_loop = (tfl.DQN(*spaces_of(Counter), config, seed=0) for _ in range(2))
    tfl.train(by_train, Counter, steps=160)
    replay = tfl.ReplayBuffer(config.replay_size, seed=1)
    with tfl.Collector(Counter, by_loop.policy) as collector:
        replay.add(collector.collect(32))
        while by_loop.steps < 160:
            replay.add(collector.collect(32))
            for _ in range(8):
                by_loop.train(replay.sample(config.batch_size))
    for own, expected in zip(by_loop.get_weights(), by_train.get_weights(), strict=True):
        np.testing.assert_allclose(own, expected, atol=1e-5)


def test_a_diverged_update_raises():
    with pytest.raises(tfl.DivergedError, match="diverged"):
        trained(learning_rate=1e30, activation="relu")


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: tfl.DQNConfig(discount=1.5), "discount takes a number from 0 to 1, but is 1.5"),
        (lambda: tfl.PPOConfig(learning_rate=math.nan), "learning_rate takes a number"),
        (lambda: tfl.PPOConfig(hidden=(64, 0)), "hidden takes a whole number of at least 1"),
        (lambda: tfl.SACConfig(memory="rnn"), "memory takes one of 'lstm', 'gru'"),
        (lambda: tfl.PPO(UNIT, UNIT, tfl.DQNConfig()), "PPO takes a PPOConfig"),
        (lambda: tfl.PPO(UNIT, UNIT, tfl.PPOConfig(activation="rellu")), "not a Keras activation"),
        (
            lambda: tfl.DQN(UNIT, spaces.Dict(throttle=spaces.Box(-1, 1, (1,)))),
            r'DQN needs discrete actions, but action\["throttle"\] is Box\(-1.0, 1.0, \(1,\)\)',
        ),
    ],
)
def test_wrong_settings_are_named(make, message):
    with pytest.raises(tfl.UserError, match=message):
        make()
