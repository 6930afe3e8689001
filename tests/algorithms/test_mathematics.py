"""More values worked by hand: each guards a line whose fault learning would hide."""

import functools
import math

import keras
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

import tfagents_lite as tfl
from tests.learners.test_updates import LINEAR, STATES, THREE, dqn, step
from tests.tasks import Counter, spaces_of
from tfagents_lite.data.replay.buffer import Sample
from tfagents_lite.data.replay.windows import WindowShape, sequences
from tfagents_lite.learners.bursts import window_errors
from tfagents_lite.specs.frames import PolicySpec

LINE = spaces.Box(-1, 1, (1,))
SGD = functools.partial(keras.optimizers.SGD, 1.0)


def zeroed(agent):
    agent.set_weights([np.zeros_like(array) for array in agent.get_weights()])
    return agent


def counted(lengths, *collections, truncates=False):
    collector = tfl.Collector(functools.partial(Counter, lengths, truncates), "random")
    return [collector.collect(steps) for steps in collections]


def test_sacs_temperatures_fall_by_the_surplus_of_entropy():
    config = tfl.SACConfig(hidden=(), choice_entropy=0.25, target_entropy=5, policy_delay=1)
    action = spaces.Tuple([THREE, spaces.Box(-np.inf, np.inf, (2,))])
    agent = zeroed(tfl.SAC(STATES, action, config, optimizer=SGD))
    zeros = np.zeros(4000)
    steps = tfl.Experience(zeros, (zeros, np.zeros((4000, 2))), zeros, zeros, zeros, zeros)
    agent.train(steps)
    # The choice is uniform. Two unit Gaussians have an entropy of log(2 pi e), and want 10.
    surplus = [0.75 * math.log(3), math.log(2 * math.pi * math.e) - 10]
    np.testing.assert_allclose(agent.algorithm.log_temperatures, np.negative(surplus), atol=0.05)


def test_sacs_actor_climbs_the_smaller_critic_and_leaves_the_critics_alone():
    slopes = iter([2.0, 3.0, 0.0, 0.0])

    class Critic(tf.Module):
        def __init__(self):
            self.slope = tf.Variable(next(slopes))

        def __call__(self, observation, action):
            return self.slope * (action + 100)

    config = tfl.SACConfig(hidden=(), initial_temperature=1e-9, discount=0, tau=0.25)
    free = spaces.Box(-np.inf, np.inf, (1,))
    rate = functools.partial(keras.optimizers.SGD, 1e-5)
    agent = tfl.SAC(STATES, free, config, critic_network=Critic, optimizer=rate)
    before = agent.policy.act(0)[0]
    metrics = agent.train(step(100, action=[[0.0]])).metrics
    assert metrics["critic_loss"] == pytest.approx((100**2 + 200**2) / 2)
    assert metrics["q"] == pytest.approx(250)
    # The actor's bias and one weight each gain the rate times the smaller slope.
    assert agent.policy.act(0)[0] - before == pytest.approx([2 * 1e-5 * 2], rel=0.02)
    # Each slope loses the rate times its error times 100, and its target a quarter of that.
    np.testing.assert_allclose(agent.get_weights()[:4], [1.9, 2.8, 1.975, 2.95], rtol=1e-5)


def test_the_reward_scaler_divides_by_the_deviation_of_discounted_sums():
    scaler = tfl.parts.RewardScaler(0.5)
    (batch,) = counted((3, 2), 5)
    deviation = np.std([1, 2.5, 4.25, 1, 2.5])
    np.testing.assert_allclose(scaler(batch).rewards, np.divide([1, 2, 3, 1, 2], deviation), 1e-6)
    assert scaler.reward_scale == pytest.approx(deviation)


def test_the_reward_scalers_sums_go_on_across_parts_and_batches():
    first, second, third = counted((5,), 2, 1, 2)
    (other,) = counted((1,), 1)
    together, apart = tfl.parts.RewardScaler(0.5), tfl.parts.RewardScaler(0.5)
    together(tfl.SequenceBatch.concatenate([third, other, first, second]))
    for batch in (first, other, second, third):
        apart(batch)
    deviation = np.std([1, 2.5, 4.25, 6.125, 8.0625, 1])
    assert (together.reward_scale, apart.reward_scale) == pytest.approx((deviation, deviation))


def test_a_windows_priority_mixes_its_largest_and_its_mean_real_error():
    errors, real = tf.constant([1.0, 4, 3, 2, 8, 99]), tf.constant([1.0, 1, 1, 1, 1, 0])
    np.testing.assert_allclose(window_errors(errors, real, 3), [7.2 + 0.4, 3.6 + 0.3], rtol=1e-6)


def test_dueling_centres_the_advantages_of_the_legal_actions():
    agent = zeroed(tfl.DQN(STATES, THREE, tfl.DQNConfig(**LINEAR)))
    agent.variables[1].assign([1.0, 3, 8, 10])  # Three advantages and the value.
    shown = agent.policy.inspect([0, 0], mask=np.array([[1, 1, 1], [1, 1, 0]]))
    assert shown["q_values"].tolist() == [[7, 9, 14], [9, 11, -np.inf]]
    assert shown["value"].tolist() == [14, 11]


def test_dqns_target_moves_by_tau_at_its_interval():
    agent = dqn(np.full((2, 3), 8), np.zeros((2, 3)), tau=0.25, target_update_interval=2)
    seen = []
    for _ in range(4):
        agent.train(step(0))
        seen.append(agent.get_weights()[2][0, 0])
    assert seen == [0, 2, 2, 3.5]


def test_ppos_loss_weighs_its_terms_and_its_advantages_are_standardised():
    options = {"value_cost": 0.25, "entropy_cost": 2, "normalize_rewards": False, "epochs": 1}
    config = tfl.PPOConfig(hidden=(), max_gradient_norm=None, **options)
    agent = zeroed(tfl.PPO(STATES, THREE, config, optimizer=SGD))
    result = agent.train(tfl.Experience([0, 0], [0, 1], [5, 1], [1, 1], [1, 1], [0, 0]))
    assert result.loss == pytest.approx(0.25 * (25 + 1) / 2 - 2 * math.log(3))
    _, logits, _, value = agent.get_weights()
    np.testing.assert_allclose(logits, [0.5, -0.5, 0], atol=1e-6)  # Advantages of 1 and -1.
    assert value == pytest.approx([0.25 * 2 * 3])


def test_ppo_sums_its_errors_by_lambda_within_a_sequence():
    config = tfl.PPOConfig(discount=0.5, gae_lambda=0.5, **LINEAR)
    agent = zeroed(tfl.PPO(*spaces_of(Counter), config))
    agent.variables[-1].assign([4.0])
    # Every value is 4, so the errors are -1, 0 and -1, and the advantages -17/16, -1/4 and -1.
    squares = np.square([17 / 16, 1 / 4, 1])
    assert agent.train(*counted((3,), 3)).metrics["value_loss"] == pytest.approx(squares.mean())


def test_the_normaliser_merges_moments_and_clips():
    wide = spaces.Box(-np.inf, np.inf, (1,))
    agent = tfl.DQN(
        wide, THREE, tfl.DQNConfig(dueling=False, **LINEAR | {"normalize_observations": True})
    )
    for seen in ([[1.0], [3.0]], [[5.0], [11.0]]):
        agent.train(tfl.Experience(seen, [0, 0], [0, 0], seen, [1, 1], [0, 0]))
    agent.variables[3].assign(np.ones((1, 3)))
    agent.variables[4].assign(np.zeros(3))
    values = agent.policy.inspect([[5 + math.sqrt(14)], [1e6]])["value"]
    np.testing.assert_allclose(values, [1, 10], rtol=1e-5)


@pytest.mark.parametrize("episode", [100, 5])
def test_windows_weigh_every_step_of_an_episode_alike(episode):
    replay = tfl.ReplayBuffer(episode)
    replay.add(*counted((episode,), episode))
    sample = Sample(replay, np.arange(episode).repeat(40_000 // episode))
    read = sequences(sample, 1, WindowShape(2, 16, 3), PolicySpec(1), np.random.default_rng(0))
    weights = read.arrays["real"][0] * read.arrays["weight"]
    shares = np.bincount(read.ids.ravel(), weights.ravel())
    np.testing.assert_allclose(shares / shares.mean(), 1, atol=0.08)
    assert weights.sum() == pytest.approx(read.arrays["real"].sum(), rel=1e-4)


def test_a_recurrent_loss_applies_the_windows_weights():
    config = tfl.DQNConfig(memory="gru", memory_size=2, discount=0, huber_delta=99, **LINEAR)
    agent = zeroed(tfl.DQN(*spaces_of(Counter), config))
    replay = tfl.ReplayBuffer(9)
    replay.add(*counted((9,), 9))
    # The rewards are 1 to 9. Without weights the middle ones count more, and the mean is 15.4.
    loss = agent.train(Sample(replay, np.arange(9).repeat(4000))).loss
    assert loss == pytest.approx(np.mean(np.arange(1, 10) ** 2) / 2, rel=0.008)


def test_a_sample_keeps_how_its_steps_ended():
    replay = tfl.ReplayBuffer(9)
    replay.add(*counted((2,), 2, truncates=True))
    replay.add(*counted((2,), 2))
    batch = Sample(replay, np.arange(4)).to_batch()
    assert (batch.truncated.tolist(), batch.terminated.tolist()) == ([0, 1, 0, 0], [0, 0, 0, 1])


def test_scaled_rewards_are_clipped_and_constant_ones_stay_finite():
    (batch,) = counted((1,), 400)
    assert tfl.parts.RewardScaler(0.9)(batch).rewards == pytest.approx(10)
    rare = batch.with_rewards(np.arange(400) == 0)  # Its one reward is 20 deviations.
    assert tfl.parts.RewardScaler(0.9)(rare).rewards.max() == 10


def test_priorities_are_a_power_of_the_errors_and_weights_one_of_their_inverse():
    options = {"priority_exponent": 0.5, "importance_exponent": 0.2, "schedule_steps": 100}
    agent = dqn([[0, 0]], [[0, 0]], *spaces_of(Counter), prioritized=True, discount=0, **options)
    replay = tfl.ReplayBuffer(2)
    replay.add(counted((2,), 2)[0].with_rewards([1, 16]))
    agent.train(Sample(replay, np.arange(2)))
    sample = replay.sample(50)
    np.testing.assert_allclose(sample.probabilities, np.where(sample.ids, 0.8, 0.2), rtol=1e-5)
    agent.count(50)  # The exponent is halfway from 0.2 to 1.
    loss = agent.train(Sample(replay, np.arange(2), np.array([0.2, 0.8]))).loss
    assert loss == pytest.approx((0.5 + 128 * 0.25**0.6) / 2)


def test_epsilon_takes_a_fifth_of_the_schedule():
    agent = tfl.DQN(STATES, THREE, {"warmup_steps": 0, "schedule_steps": 1000, "epsilon_end": 0.2})
    agent.count(50)
    assert agent.exploration() == pytest.approx(0.8)
