"""BC and IQL: losses worked by hand, and tasks that need what sets each apart."""

import functools
import math

import gymnasium as gym
import keras
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

import tfagents_lite as tfl
from tests.tasks import spaces_of

LINE = spaces.Box(-1, 1, (1,))
LINEAR = {"hidden": (), "normalize_observations": False}
SGD = functools.partial(keras.optimizers.SGD, 1.0)
CUE = "tfagents_lite/Cue-v0"


def with_biases(agent, *biases):
    """Every kernel is zero, so each network gives its bias."""
    given = iter(biases)
    weights = agent.get_weights()
    agent.set_weights([np.float32(next(given)) if w.ndim == 1 else 0 * w for w in weights])
    return agent


def steps(action, reward, terminated):
    seen = np.zeros((len(reward), 1), np.float32)
    return tfl.Experience(seen, action, reward, seen, terminated, np.zeros(len(reward), bool))


@pytest.mark.parametrize(("log_std", "floored"), [(-1.0, -1.0), (-9.0, -5.0)])
def test_bcs_loss_is_the_negative_log_likelihood_of_choices_and_numbers(log_std, floored):
    action = spaces.Tuple([spaces.Discrete(2), spaces.Box(0, 4, (1,))])
    agent = with_biases(tfl.BC(LINE, action, LINEAR), [log_std], [0, math.log(3), math.atanh(0.5)])
    assert agent.policy.act([0.0])[0] == (1, pytest.approx([3]))
    loss = agent.train(steps(([0, 1], [[3.0], [4.0]]), [0, 0], [0, 0])).loss
    # The choices have chances of 1/4 and 3/4. One number is the mean; the other is half a unit off.
    choices = -(math.log(1 / 4) + math.log(3 / 4)) / 2
    numbers = floored + math.log(2 * math.pi) / 2 + (0.5 / math.exp(floored)) ** 2 / 4
    assert loss == pytest.approx(choices + numbers, rel=1e-5)


@pytest.mark.parametrize(("normalize", "low_weight"), [(False, 1 / 16), (True, 1 / 4)])
def test_iqls_three_losses_and_what_each_moves(normalize, low_weight):
    config = LINEAR | {"discount": 0.5, "tau": 0.5, "expectile": 0.7, "max_weight": 3}
    config |= {"inverse_temperature": math.log(4), "normalize_advantages": normalize}
    config |= {"normalize_rewards": False}
    agent = tfl.IQL(LINE, spaces.Discrete(2), config, optimizer=SGD)
    # The actor; two critics and their targets, as each action's Q and a shared term; and V.
    with_biases(agent, [0, 0], [1, 5, 0], [3, 3, 0], [2, 0, 0], [4, -1, 0], [1])
    metrics = agent.train(steps([0, 1], [1, 2], [False, True])).metrics

    # The smaller targets are 2 and -1, so the advantages are 1 and -2; standardised, 1 and -1.
    assert metrics["value_loss"] == pytest.approx((0.7 * 1 + 0.3 * 4) / 2)
    # The critics should give 1 + 0.5 V = 1.5, and 2 where the episode ends.
    assert metrics["critic_loss"] == pytest.approx((0.5**2 + 1.5**2 + 3**2 + 1**2) / 4)
    assert metrics["actor_loss"] == pytest.approx((3 + low_weight) / 2 * math.log(2))
    actor, critic, _, target, _, value = (w for w in agent.get_weights() if w.ndim == 1)
    assert actor == pytest.approx(np.array([1, -1]) * (3 - low_weight) / 4)
    assert critic == pytest.approx([1.25, 3.5, -1.25])
    assert target == pytest.approx([1.625, 1.75, -0.625])
    assert value == pytest.approx([1 + 0.7 * 1 - 0.3 * 2])


def test_iql_learns_values_in_the_unit_of_a_return_and_shows_them_in_that_of_the_rewards():
    agent = tfl.IQL(LINE, spaces.Discrete(2), LINEAR | {"discount": 0.75}, optimizer=SGD)
    with_biases(agent, [0, 0], *[[0, 0, 0]] * 4, [0])
    metrics = agent.train(steps([0, 1], [100, 700], [True, True])).metrics
    # The rewards' root mean square is 500 and the horizon 4, so the unit is 1,000.
    assert metrics["critic_loss"] == pytest.approx((0.1**2 + 0.7**2) / 2)
    # A step adds 0.05 and 0.35 to each critic's Q of the actions, and both to their shared term.
    assert agent.policy.inspect([[0.0]])["q_values"][0] == pytest.approx([450, 750])


def test_iql_leaves_a_whole_critic_to_the_actions_and_a_whole_actor_without_tanh():
    class Critic(tf.Module):
        def __call__(self, observation, action):
            return observation + action

    def actor():
        return keras.layers.Dense(1, kernel_initializer="ones")

    agent = tfl.IQL(LINE, spaces.Box(-4, 4, (1,)), actor_network=actor, critic_network=Critic)
    assert agent.policy.act([0.75])[0] == pytest.approx([0.75])
    assert agent.networks.keys() >= {"actor", "critic", "critic_2"}


@pytest.mark.parametrize(("memory", "low", "high"), [("gru", 1, 1), (None, 0.3, 0.7)])
def test_bc_clones_an_expert_on_the_cue_only_with_a_memory(memory, low, high):
    cue = [0]

    def expert(observation):
        if observation[:2].any():
            cue[0] = int(observation[1])
        return cue[0] if observation[2] else 0  # Nothing gives the cue away before the question.

    config = {"hidden": (16,), "memory": memory, "memory_size": 16, "learning_rate": 0.01}
    agent = tfl.BC(*spaces_of(CUE), config | {"batch_size": 64, "sequence_length": 8, "burn_in": 4})
    tfl.train_offline(agent, tfl.record(expert, CUE, episodes=60), updates=300, progress=False)
    assert low <= tfl.evaluate(agent, CUE, episodes=60, seed=1).mean_return <= high


class Maze(gym.Env):
    """Each move costs 1. From the top left, G is 6 moves away through the middle, or 12 around."""

    ROWS = ("......", ".####.", "....#.", "##.##.", "##G...")
    MOVES = ((-1, 0), (1, 0), (0, -1), (0, 1))  # U, D, L and R.
    observation_space = spaces.Discrete(30)
    action_space = spaces.Discrete(4)

    def __init__(self, start=(0, 0), limit=20):
        self.start, self.limit = start, limit

    def reset(self, *, seed=None, options=None):
        self.at, self.time = self.start, 0
        return 6 * self.at[0] + self.at[1], {}

    def step(self, action):
        row, column = np.add(self.at, self.MOVES[action])
        if 0 <= row < 5 and 0 <= column < 6 and self.ROWS[row][column] != "#":
            self.at = row, column
        self.time += 1
        is_there = self.ROWS[self.at[0]][self.at[1]] == "G"
        return 6 * self.at[0] + self.at[1], -1.0, is_there, self.time == self.limit, {}


def walk(start, moves):
    remaining = map("UDLR".index, moves)
    return tfl.record(lambda _: next(remaining), Maze(start, len(moves)), steps=len(moves))


@pytest.mark.parametrize(("kind", "moves"), [(tfl.IQL, 6), (tfl.BC, 12)])
def test_only_iql_joins_the_parts_of_the_best_route(kind, moves):
    around = walk((0, 0), "RRRRRDDDDLLL")
    into_the_dead_end = walk((0, 0), "DDRRRR")
    out_of_it = walk((2, 3), "LDD")
    logs = tfl.SequenceBatch.concatenate([around] * 6 + [into_the_dead_end] * 3 + [out_of_it] * 2)
    agent = kind(*spaces_of(Maze), {"hidden": (32,), "batch_size": 32, "learning_rate": 0.01})
    tfl.train_offline(agent, logs, updates=1500, progress=False)
    assert tfl.evaluate(agent, Maze, episodes=1).lengths == [moves]
