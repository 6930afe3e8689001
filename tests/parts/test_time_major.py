"""The time-major view of a minibatch, and the V-trace example that is built on it."""

import functools
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

import tfagents_lite as tfl
from tests.tasks import Counter, spaces_of
from tfagents_lite import parts
from tfagents_lite.importing import import_function

EXAMPLE = "algorithms/vtrace.py"


def sequences(reward, discount, continues):
    reward, discount, continues = (
        tf.constant(x, tf.float32) for x in (reward, discount, continues)
    )
    return parts.Steps(
        inputs=None,
        action=None,
        reward=reward,
        discount=discount,
        real=tf.ones_like(reward),
        extras={},
        _continues=continues,
    )


def test_vtrace_on_numbers_worked_by_hand():
    # Two columns of two steps. The second column's steps are of different episodes.
    steps = sequences([1, 1, 2, 2], [0.5, 0.5, 0.5, 0], [[1, 0], [0, 0]])
    value, next_value = tf.constant([1.0, 1, 4, 4]), tf.constant([4.0, 4, 8, 8])
    rho = tf.constant([0.5, 0.5, 1, 1])
    target, advantage = import_function(f"{EXAMPLE}:vtrace")(steps, value, next_value, rho)
    # The first step: 0.5 * (1 + 0.5 * 4 - 1), and 0.5 * 0.5 of the 2 + 0.5 * 8 - 4 after it.
    np.testing.assert_allclose(advantage, [1.5, 1, 2, -2])
    np.testing.assert_allclose(target, [2.5, 2, 6, 2])


class Neighbours(tfl.Algorithm):
    """`Counter` pays 1, 2, 3 and so on, so a step that continues is followed by one more."""

    def __init__(self, build, config):
        self.actor = build.policy()

    def act(self, inputs, noise):
        return parts.Decision(self.actor(inputs).sample(noise))

    def update(self, steps, context):
        reward, real = steps.to_time_major(steps.reward), steps.to_time_major(steps.real)
        follows = tf.cast(reward[1:] == reward[:-1] + 1, tf.float32) * real[1:]
        wrong = tf.reduce_sum(tf.abs(follows - steps.continues[:-1])) + tf.norm(steps.continues[-1])
        return parts.Update({"wrong": wrong, "continuing": tf.reduce_mean(steps.continues)})


@pytest.mark.parametrize(
    "feed",
    [
        parts.Rollouts(steps=22, sequences=True),
        parts.Replay.of(tfl.OffPolicyConfig(warmup_steps=0, train_every=22), sequences=True),
    ],
    ids=["rollouts", "replay"],
)
def test_a_column_continues_exactly_where_its_episode_does(feed):
    algorithm = type("Neighbours", (Neighbours,), {"feed": lambda self: feed})
    env = functools.partial(Counter, (3, 6, 1))
    agent = tfl.Agent(algorithm, *spaces_of(env), {"sequence_length": 4, "hidden": ()})
    last = tfl.train(agent, env, steps=44, progress=False).history[-1]
    assert last["train/wrong"] == 0
    assert last["train/continuing"] > 0.2


def test_single_steps_have_no_time_major_view():
    steps = parts.Steps(inputs=None, action=None, reward=None, discount=None, real=None, extras={})
    with pytest.raises(tfl.UserError, match="sequences=True"):
        steps.to_time_major(tf.zeros(4))


class Lock(gym.Env):
    """Pays only for five right moves in a row, so credit must flow back through time."""

    observation_space, action_space = spaces.Discrete(6), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.position = 0
        return 0, {}

    def step(self, action):
        is_right = action == self.position % 2
        self.position += int(is_right)
        is_open = self.position == 5
        return self.position, float(is_open), is_open or not is_right, False, {}


def test_vtrace_is_short_and_opens_a_lock():
    assert len(Path(EXAMPLE).read_text().splitlines()) <= 110
    config = {"sequence_length": 4, "batch_size": 64, "hidden": (16,), "learning_rate": 1e-2}
    agent = tfl.Agent(import_function(f"{EXAMPLE}:VTrace"), *spaces_of(Lock), config)
    run = tfl.train(agent, Lock, steps=3_000, progress=False)
    assert tfl.evaluate(agent, Lock, episodes=1).mean_return == 1
    assert 0.5 < run.history[-1]["train/rho"] < 1
