"""TD3's update on numbers worked by hand, and tiny tasks for each kind of action."""

import functools

import keras
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

import tfagents_lite as tfl
from tests.algorithms.test_learning import quiz, score
from tests.learners.test_updates import STATES, step

LINE = spaces.Box(-1, 1, (1,))


def linear_td3(slopes, start=0.5, rate=0.0, **options):
    """Critic i is slopes[i] * action. The actor's action is one variable."""
    given = iter([*slopes, *slopes])

    class Critic(tf.Module):
        def __init__(self):
            self.slope = tf.Variable(next(given))

        def __call__(self, observation, action):
            return self.slope * action

    class Actor(tf.Module):
        def __init__(self):
            self.action = tf.Variable([start])

        def __call__(self, observation):
            return self.action + 0 * observation[:, :1]

    config = tfl.TD3Config(critics=len(slopes), **{"target_noise": 0, "discount": 0.5} | options)
    optimizer = functools.partial(keras.optimizers.SGD, rate)
    networks = {"actor_network": Actor, "critic_network": Critic}
    return tfl.TD3(STATES, LINE, config, optimizer=optimizer, **networks)


def many(count):
    zeros = np.zeros(count)
    return tfl.Experience(zeros, zeros[:, None], zeros, zeros, zeros, zeros)


@pytest.mark.parametrize(
    ("slopes", "terminated", "loss"),
    [
        ([8.0, 4.0], False, ((8 - 4) ** 2 + (4 - 4) ** 2) / 2),  # The target is 3 + 4 * 0.5 / 2.
        ([8.0, 4.0], True, ((8 - 3) ** 2 + (4 - 3) ** 2) / 2),
        ([8.0], False, (8 - 5) ** 2),
    ],
)
def test_the_target_takes_the_smallest_critic_at_the_target_actors_action(slopes, terminated, loss):
    agent = linear_td3(slopes)
    agent.networks["actor"].action.assign([-1.0])  # Its target stays at 0.5.
    assert agent.train(step(3, terminated, action=[[1.0]])).loss == pytest.approx(loss)


def test_the_targets_noise_is_clipped_and_so_is_its_action():
    # Nearly all noise is -0.3 or 0.3, so the next action is 0.6 or 1, and the target is half that.
    agent = linear_td3([1.0], start=0.9, target_noise=1e4, target_noise_clip=0.3)
    assert agent.train(many(4000)).loss == pytest.approx((0.3**2 + 0.5**2) / 2, rel=0.03)


def test_the_actor_climbs_the_first_critic_and_targets_follow_on_every_second_step():
    agent = linear_td3([3.0, 1.0], start=0.0, rate=0.1, discount=0, tau=0.5)
    (target_actor, *_) = agent.algorithm.targets
    seen = []
    for _ in range(4):
        agent.train(many(2))  # The critics are right about action 0, and stay as they are.
        seen.append([agent.policy.act(0)[0][0], target_actor.torso.variables[0].numpy()[0]])
    np.testing.assert_allclose(seen, [[0, 0], [0.3, 0.15], [0.3, 0.15], [0.6, 0.375]], atol=1e-6)


def test_an_actor_beyond_its_bounds_is_drawn_back_and_no_longer_climbs():
    agent = linear_td3([3.0], start=2.0, rate=0.1, discount=0, policy_delay=1)
    agent.train(many(2))
    assert agent.networks["actor"].action.numpy() == pytest.approx([2 - 0.1 * 2 * (2 - 1)])


@pytest.mark.parametrize(("start", "end"), [(10.0, 10 - 0.1 * 2 * (10 - 2.5)), (-2.0, -2.0)])
def test_an_actor_whose_tanh_has_saturated_is_drawn_back(start, end):
    agent = linear_td3([0.0], start, rate=0.1, discount=0, policy_delay=1, squash_mean=True)
    agent.train(many(2))
    assert agent.networks["actor"].action.numpy() == pytest.approx([end])


def test_it_explores_with_noise_of_its_setting():
    agent = linear_td3([1.0], start=0.0, action_noise=0.2, warmup_steps=0)
    actions, _ = agent.policy.act_batch(np.zeros(2000, int), greedy=False)
    assert actions.std() == pytest.approx(0.2, rel=0.05)


def test_it_learns_a_choice_together_with_the_number_that_suits_it():
    @quiz(STATES, spaces.Dict(gear=spaces.Discrete(3), amount=spaces.Box(0, 4, (1,))))
    def env(rng):
        seen = int(rng.integers(2))
        return seen, lambda a: (a["gear"] == 2 * seen) - abs(a["amount"][0] - 1 - 2 * seen) / 2

    assert score("TD3", env, 3000, action_noise=0.3, policy_delay=1) > 0.85


def test_a_shared_encoder_learns_from_the_critics_alone():
    config = tfl.TD3Config(hidden=(4,), share_network=True)
    agent = tfl.TD3(LINE, LINE, config, network=lambda: keras.layers.Dense(3))
    kernel = agent.networks["critic"].kernel.value
    reach = [agent.algorithm.critic_optimizer, agent.algorithm.actor_optimizer]
    assert [any(v is kernel for v in own.trainable_variables) for own in reach] == [True, False]
