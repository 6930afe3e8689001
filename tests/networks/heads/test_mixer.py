import itertools
import math

import gymnasium as gym
import keras
import numpy as np
import pytest
from gymnasium import spaces

import tfagents_lite as tfl
from tests.algorithms.test_learning import learned
from tests.algorithms.test_mathematics import zeroed
from tests.learners.test_updates import target_of
from tests.tasks import RAW, UNIT, inputs_of, spaces_of

GAME = "tfagents_lite/TwoStepGame-v0"
MIXED = {"mixer": "qmix", "multiagent_networks": "separate"}
TWO = spaces.Discrete(2)


def set_mixer(network, slot_values, first, first_bias, second, second_bias):
    """Only the first of the mixer's hidden units counts, and nothing depends on the state."""
    for head, values in zip(network.module.head.slots, slot_values):
        head.output.bias.assign(values)
    weights = [np.zeros((2, 32)), np.zeros(32), np.zeros(32), np.float32([second_bias])]
    weights[0][:, 0], weights[1][0], weights[2][0] = first, first_bias, second
    for head, values in zip(network.module.mixer.hyper, weights):
        head.output.bias.assign(values.ravel())


def test_the_loss_mixes_the_taken_values_against_the_target_mixers_best():
    options = RAW | {"hidden": (), "learning_rate": 0, "dueling": False, "huber_delta": 1e6}
    agent = zeroed(tfl.DQN(*spaces_of(GAME), MIXED | options | {"discount": 0.5}))
    set_mixer(agent.algorithm.q, [[-2, 1], [3, 0]], [-2, 1], 1, -3, 5)
    set_mixer(*agent.algorithm.target_q, [[9, 2], [4, 9]], [1, 5], 0, 2, -4)
    # Q = 3 elu(2 a + b + 1) + 5. Online, (1, 0) is best, and the target gives it 2 (2 + 20) - 4.
    shown = agent.policy.inspect(([0], [0]))
    assert shown["value"] == [3 * 6 + 5]
    np.testing.assert_allclose(shown["q_values"], [[[5, 23]], [[23, 14]]])
    np.testing.assert_allclose(shown["slot_values"], [[[-2, 1]], [[3, 0]]])
    steps = tfl.Experience(([0], [0]), ([0], [1]), [1], ([1], [1]), [False], [False])
    taken = 3 * (math.exp(-3) - 1) + 5
    assert target_of(agent, steps) == pytest.approx(1 + 0.5 * 40 - taken)


@pytest.mark.parametrize("whole", [False, True])
def test_the_slots_own_best_actions_are_the_teams_best(whole):
    action = spaces.Tuple([spaces.Discrete(3), spaces.Discrete(3)])
    networks = {"q_network": lambda: keras.layers.Dense(3)} if whole else {}
    agent = tfl.DQN(spaces.Tuple([UNIT, UNIT]), action, MIXED, **networks)
    rng = np.random.default_rng(0)
    agent.set_weights([rng.normal(size=own.shape) / 4 for own in agent.get_weights()])
    seen = tuple(rng.uniform(-1, 1, (2, 50, 2)))
    q = agent.algorithm.q(inputs_of(agent, seen))
    pairs = list(itertools.product(range(3), repeat=2))
    joint = np.stack([q.of(tuple(np.full((2, 50), np.c_[[*pair]]))) for pair in pairs], axis=1)
    np.testing.assert_allclose(q.of(agent.policy.act_batch(seen)[0]), joint.max(axis=1), 1e-5)


@pytest.mark.parametrize(("mixer", "both"), [("qmix", 0.25 * 0.375), (None, 0.5 * 0.5 * 0.75)])
def test_with_a_mixer_each_slot_explores_by_its_own_coin(mixer, both):
    action = spaces.Tuple([spaces.Discrete(3), spaces.MultiDiscrete([2, 2])])
    options = {"mixer": mixer, "epsilon_start": 0.5, "epsilon_end": 0.5, "warmup_steps": 0}
    agent = zeroed(tfl.DQN(spaces.Tuple([TWO, TWO]), action, MIXED | options))
    rows = 20_000
    mask = (np.tile([1, 0, 1], (rows, 1)), None)
    (first, second), _ = agent.policy.act_batch(tuple(np.zeros((2, rows))), greedy=False, mask=mask)
    strays = [first == 2, second.any(axis=1)]
    assert not (first == 1).any()
    np.testing.assert_allclose(np.mean(strays, axis=1), [0.25, 0.375], atol=0.012)
    assert np.all(strays, axis=0).mean() == pytest.approx(both, abs=0.01)


@pytest.mark.parametrize(("mixer", "earned"), [("qmix", 8), (None, 7)])
@pytest.mark.slow(but=["qmix-8"])
def test_the_two_step_game_needs_a_mixer(mixer, earned):
    options = {"epsilon_end": 1, "final_learning_rate": 0, "huber_delta": 99, "train_every": 2}
    agent = learned("DQN", GAME, 4000, **MIXED | options | {"mixer": mixer})
    assert tfl.evaluate(agent, GAME, episodes=1).mean_return == earned
    if mixer:
        first_slot, _ = agent.policy.inspect(([0], [0]))["q_values"]
        np.testing.assert_allclose(first_slot, [[6.93, 7.92]], atol=0.1)


class Secret(gym.Env):
    """Pays a number that only `state()` shows."""

    observation_space = action_space = spaces.Tuple([TWO, TWO])
    state_space = TWO

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.secret = int(self.np_random.integers(2))
        return (0, 0), {}

    def step(self, action):
        return (0, 0), 4.0 * vars(self).pop("secret"), True, False, {}  # state() then fails.

    def state(self):
        return self.secret


@pytest.mark.slow
def test_the_mixer_reads_state_through_wrappers_and_acting_needs_none(tmp_path, caplog):
    def env():
        return gym.wrappers.TimeLimit(Secret(), 9)

    config = MIXED | {"warmup_steps": 100, "learning_rate": 5e-3, "collect_steps": 64}
    agent = tfl.DQN(*spaces_of(env), config, state_space=TWO)
    tfl.train(agent, env, steps=1500, progress=False)
    seen = ([0, 0], [0, 0])
    assert agent.policy.inspect(seen, env_state=[0, 1])["value"] == pytest.approx([0, 4], abs=0.2)
    assert agent.policy.inspect(seen).keys() == {"slot_values"}
    tfl.export(agent, tmp_path / "team.tflite", format="litert")
    assert "mixer reads the observations" not in caplog.text
    tfl.train(tfl.DQN(*spaces_of(env), config), env, steps=1, progress=False)
    assert "mixer reads the observations" in caplog.text


def test_a_mixer_needs_slots():
    with pytest.raises(tfl.UserError, match="Set multiagent_networks"):
        tfl.DQN(*spaces_of(GAME), {"mixer": "qmix"})
