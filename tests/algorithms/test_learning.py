"""Tiny tasks that cannot be learned without the feature in the test's name."""

import functools

import gymnasium as gym
import keras
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

import tfagents_lite as tfl
from tests.tasks import RAW, UNIT, Quiz, inputs_of, spaces_of
from tfagents_lite.importing import import_function

TWO = spaces.Discrete(2)
every_agent = pytest.mark.parametrize("kind", ["DQN", "PPO", "SAC"])


def learned(kind, env, steps, network=None, **options):
    quick = {"hidden": (32,), "learning_rate": 5e-3, "batch_size": 64}
    if kind == "PPO":
        quick |= {"rollout_steps": 32, "epochs": 4}
    else:
        quick |= {"warmup_steps": 200, "train_every": 4, "collect_steps": 64}
    config = getattr(tfl, f"{kind}Config")(**quick | options)
    agent = getattr(tfl, kind)(*spaces_of(env), config, network=network)
    tfl.train(agent, env, steps=steps, num_envs=8, progress=False)
    return agent


def score(kind, env, steps, **options):
    return tfl.evaluate(learned(kind, env, steps, **options).policy, env, episodes=100).mean_return


def quiz(observation_space, action_space):
    return lambda ask: functools.partial(Quiz, observation_space, action_space, ask)


@pytest.mark.parametrize(("assets", "joint"), [(1, 256), (2, 256), (3, 1)])
def test_dqn_learns_every_leaf_of_a_dict_in_a_users_own_loop(assets, joint):
    names = [f"asset_{i}" for i in range(assets)]

    @quiz(spaces.MultiDiscrete([4] * assets), spaces.Dict({n: spaces.Discrete(4) for n in names}))
    def env(rng):
        wanted = rng.integers(4, size=assets)
        return wanted, lambda action: np.mean([action[n] == w for n, w in zip(names, wanted)])

    config = tfl.DQNConfig(learning_rate=5e-3, max_joint_actions=joint)
    agent = tfl.DQN(*spaces_of(env), config)
    collector, replay = tfl.Collector(env, agent.policy), tfl.ReplayBuffer(5000)
    for _ in range(400):
        replay.add(collector.collect(4))
        loss = agent.train(replay.sample(64)).loss
    assert loss < 0.01
    assert tfl.evaluate(agent.policy, env, episodes=100).mean_return > 0.98


def test_joint_q_values_let_leaves_coordinate():
    # On average the last choice is best for each leaf alone, but the first pair is best of all.
    payoff = np.array([[1, -2, -2], [-2, 0, 0], [-2, 0, 0.5]])
    env = quiz(TWO, spaces.MultiDiscrete([3, 3]))(lambda rng: (0, lambda a: payoff[tuple(a)]))
    assert score("DQN", env, 1500, epsilon_end=1) == 1
    assert score("DQN", env, 1500, epsilon_end=1, max_joint_actions=1) < 1


def test_n_steps_carry_a_late_reward_that_a_frozen_target_cannot():
    class Delayed(gym.Env):
        observation_space, action_space = spaces.Discrete(5), TWO

        def reset(self, *, seed=None, options=None):
            self.actions = []
            return 0, {}

        def step(self, action):
            self.actions.append(action)  # The first choice pays 1 at once, or 5 at the end.
            time = len(self.actions)
            return (
                time,
                {(1, 0): 1, (4, 1): 5}.get((time, self.actions[0]), 0),
                time == 4,
                False,
                {},
            )

    assert score("DQN", Delayed, 1500, n_step=4, target_update_interval=10**6) == 5
    assert score("DQN", Delayed, 1500, n_step=1, target_update_interval=10**6) == 1


def test_priorities_let_a_rare_step_be_learned():
    def rare_value(prioritized):
        rare = iter(np.arange(500) == 0)
        env = quiz(TWO, spaces.Discrete(1))(lambda _: (n := int(next(rare, 0)), lambda _: 10 * n))
        options = {"hidden": (), "dueling": False, "importance_exponent": 0, "priority_exponent": 1}
        config = tfl.DQNConfig(prioritized=prioritized, **RAW | options)
        agent = tfl.DQN(*spaces_of(env), config, optimizer=lambda: keras.optimizers.SGD(0.5))
        replay = tfl.ReplayBuffer(500)
        replay.add(tfl.Collector(env, agent.policy).collect(500))
        for _ in range(300):
            agent.train(replay.sample(32))
        kernel, bias = agent.get_weights()[:2]
        return kernel[1, 0] + bias[0]

    assert rare_value(False) < 3 < 9 < rare_value(True)


def test_quantiles_learn_the_spread_with_all_other_options_on():
    env = quiz(TWO, TWO)(lambda rng: (0, lambda action: action + rng.uniform(-2, 2)))
    options = {"quantiles": 4, "n_step": 2, "prioritized": True, "importance_exponent": 1}
    agent = learned("DQN", env, 4000, huber_delta=0.01, final_learning_rate=0, **RAW | options)
    quantiles = agent.algorithm.q(inputs_of(agent, [0])).quantiles_of(tf.constant([1]))[0]
    np.testing.assert_allclose(quantiles, [-0.5, 0.5, 1.5, 2.5], atol=0.3)


@pytest.mark.parametrize(("kind", "steps"), [("PPO", 12000), ("SAC", 8000)])
@pytest.mark.slow(but=["PPO"])
def test_a_discrete_and_a_continuous_choice_together(kind, steps):
    assert score(kind, "tfagents_lite/Hybrid-v0", steps, hidden=(32, 32)) > 0.7


@every_agent
def test_masks_reveal_the_best_legal_action(kind):
    space = spaces.Dict(blank=TWO, action_mask=spaces.MultiBinary(6))

    @quiz(space, spaces.Discrete(6))
    def env(rng):
        legal = rng.permutation(6) < 2
        return {"blank": 0, "action_mask": legal}, lambda a: a == np.flatnonzero(legal).max()

    assert score(kind, env, 3000) > 0.9


@every_agent
@pytest.mark.slow(but=["DQN"])
def test_memory_recalls_a_cue(kind):
    env = functools.partial(gym.make, "tfagents_lite/Cue-v0", delay=3)
    options = {"memory_size": 16, "sequence_length": 4, "discount": 0.9}
    assert score(kind, env, 6000, memory="gru" if kind == "SAC" else "lstm", **options) > 0.95
    assert score(kind, env, 6000, **options) < 0.7


def test_the_previous_action_and_reward_solve_a_hidden_bandit():
    class Bandit(gym.Env):
        observation_space, action_space = spaces.Discrete(1), TWO

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            self.best, self.time = self.np_random.integers(2), 0
            return 0, {}

        def step(self, action):
            self.time += 1
            return 0, float(action == self.best), self.time == 4, False, {}

    options = {"memory": "lstm", "memory_size": 16, "sequence_length": 4, "discount": 0.5}
    assert score("PPO", Bandit, 8000, feed_previous=True, **options) > 3.2  # Blind play gets 2.


@pytest.mark.parametrize("shape", [(8, 8, 1), (2, 8, 8)])
def test_images_in_either_layout(shape):
    @quiz(spaces.Box(0, 255, shape, np.uint8), TWO)
    def env(rng):
        line, upright = np.zeros((8, 8), np.uint8), rng.integers(2)
        line[rng.integers(8)] = 255
        return np.resize(line.T if upright else line, shape), lambda action: action == upright

    assert score("DQN", env, 1200) > 0.95


@every_agent
@pytest.mark.slow(but=["PPO"])
def test_an_action_points_at_the_largest_element_of_a_set(kind):
    @quiz(spaces.Sequence(UNIT, stack=True), spaces.Discrete(12))
    def env(rng):
        items = rng.uniform(-1, 1, (rng.integers(2, 8), 2)).astype(np.float32)
        return items, lambda action: items[action, 0] - items[:, 0].max()

    assert score(kind, env, 2000, point_at=("action:observation",)) > -0.05  # Chance: -0.6.


@pytest.mark.slow
def test_messages_pass_along_a_graphs_edges():
    @quiz(spaces.Graph(TWO, None), spaces.Discrete(6))
    def env(rng):
        order = rng.permutation(6)  # A path; the answer is the neighbour of its marked end.
        links = np.stack([order[:-1], order[1:]]).T
        graph = spaces.GraphInstance(np.int64(np.arange(6) == order[0]), None, links)
        return graph, lambda action: action == order[1]

    assert score("PPO", env, 2500, point_at=("action:observation",), learning_rate=2e-3) > 0.95


def test_text_and_alternatives():
    @quiz(spaces.OneOf([spaces.Text(2, min_length=2, charset="ab"), TWO]), TWO)
    def env(rng):
        answer, is_number = rng.integers(2, size=2)
        seen = (1, answer) if is_number else (0, ["ab", "ba"][answer])
        return seen, lambda action: action == answer

    assert score("PPO", env, 1500) == 1


def test_normalisation_finds_a_small_signal_on_a_large_offset():
    @quiz(spaces.Box(0, 2000, (1,)), TWO)
    def env(rng):
        answer = rng.integers(2)
        return np.float32([1000 + 0.01 * answer]), lambda action: action == answer

    assert score("DQN", env, 1500, normalize_observations=True) == 1


@pytest.mark.parametrize(
    ("name", "space"),
    [
        ("residual_cnn", spaces.Box(0, 255, (8, 8, 1), np.uint8)),
        ("attention", spaces.Sequence(spaces.Box(0, 255, (2,), np.uint8), stack=True)),
    ],
)
@pytest.mark.slow
def test_the_example_networks_learn(name, space):
    @quiz(space, TWO)
    def env(rng):
        bright, shape = rng.integers(2), space.shape or (rng.integers(1, 8), 2)
        return np.uint8(rng.integers(128, size=shape) + 128 * bright), lambda a: a == bright

    network = import_function(f"networks/{name}.py:build")
    assert score("DQN", env, 1500, network=network, learning_rate=1e-3, batch_size=16) > 0.9
