"""A failing run names its cause, and following the advice cures it."""

import functools

import gymnasium as gym
import keras
import numpy as np
import pytest
from gymnasium import spaces

import tfagents_lite as tfl
from tests.tasks import Counter, spaces_of
from tests.transforms.test_novelty import Lock
from tfagents_lite import user_warnings
from tfagents_lite.environments.examples.bit_flipping import BitFlipping

train = functools.partial(tfl.train, progress=False)
IDLE = {"hidden": (), "warmup_steps": 10**6, "collect_steps": 500}


class Doubling(gym.Env):
    """Tsitsiklis and Van Roy's example: the next state is twice this one, and is never visited."""

    observation_space, action_space = spaces.Box(0, 8, (2,)), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return np.float32([3, 1]), {}

    def step(self, action):
        return np.float32([6, 2]), 1.0, False, True, {}


def q_network(*norm):
    dense = keras.layers.Dense
    return lambda: keras.Sequential([dense(8, "relu"), *(kind() for kind in norm), dense(2)])


RAW = {"hidden": (8,), "normalize_observations": False, "layer_norm": False}
CURES = {
    "Set layer_norm=True": ((RAW, None), (RAW | {"layer_norm": True}, None)),
    "Add LayerNormalization": (({}, q_network()), ({}, q_network(keras.layers.LayerNormalization))),
    "Lower discount": ((RAW | {"hidden": ()}, None), (RAW | {"hidden": (), "discount": 0.1}, None)),
}


@pytest.mark.parametrize("cure", CURES)
@pytest.mark.slow(but=["Set layer_norm=True"])
def test_runaway_values(cure, caplog):
    for (settings, network), is_cured in zip(CURES[cure], (False, True)):
        caplog.clear()
        config = {"discount": 0.9, "learning_rate": 0.03, "target_update_interval": 5}
        config |= {"warmup_steps": 32, "train_every": 1, "batch_size": 8} | settings
        agent = tfl.DQN(*spaces_of(Doubling), config, q_network=network)
        train(agent, Doubling, steps=1_200, log_every=300)
        assert ("run away" not in caplog.text) if is_cured else (cure in caplog.text)


def warnings_of(env, caplog, steps=2_000):
    caplog.clear()
    train(tfl.DQN(env.observation_space, env.action_space, IDLE), env, steps=steps)
    return caplog.text


def observing(function, space=Counter.observation_space):
    return gym.wrappers.TransformObservation(Counter((9,)), function, space)


def test_observations_that_never_change(caplog):
    assert "observation has not changed in 2,000 steps" in warnings_of(
        observing(np.zeros_like), caplog
    )
    assert "not changed" not in warnings_of(observing(np.copy), caplog)


def test_observations_far_outside_their_space(caplog):
    found = warnings_of(observing(np.copy, spaces.Box(0, 1, (1,))), caplog, 500)
    assert "observation[0] is 9, far outside its space, which runs from 0 to 1" in found
    assert "outside" not in warnings_of(observing(np.copy, spaces.Box(0, 8, (1,))), caplog, 500)


def test_an_episode_that_never_ends(caplog):
    endless = Counter((10**9,))
    assert "add gymnasium.wrappers.TimeLimit" in warnings_of(endless, caplog)
    assert "No episode" not in warnings_of(gym.wrappers.TimeLimit(endless, 100), caplog)


def test_a_run_within_its_warm_up(caplog):
    for warmup, is_cured in ((1_000, False), (100, True)):
        caplog.clear()
        train(
            tfl.DQN(*spaces_of(Counter), {"hidden": (), "warmup_steps": warmup}), Counter, steps=500
        )
        assert ("Lower that" not in caplog.text) == is_cured


def test_a_return_that_never_changes(caplog):
    config = {"hidden": (32,), "learning_rate": 5e-3, "discount": 0.9}
    config |= {"rollout_steps": 32, "entropy_cost": 0.01}
    for transforms, is_cured in (([], False), ([tfl.NoveltyBonus()], True)):
        caplog.clear()
        agent = tfl.PPO(*spaces_of(Lock), config, transforms=transforms)
        train(agent, Lock, steps=8_000, num_envs=8)
        assert ("explore more with NoveltyBonus" not in caplog.text) == is_cured
        assert tfl.evaluate(agent, Lock, episodes=1).mean_return == is_cured


@pytest.mark.slow
def test_a_goal_that_is_never_reached(caplog):
    env = functools.partial(BitFlipping, 20)
    for config, is_cured in (({}, False), ({"hindsight": 4}, True)):
        caplog.clear()
        agent = tfl.DQN(*spaces_of(env), config)
        train(agent, env, steps=60_000)
        assert ("NoveltyBonus or hindsight" not in caplog.text) == is_cured
        assert (tfl.evaluate(agent, env, episodes=20).mean_return > -15) == is_cured


def test_logs_far_outside_their_space_and_a_second_run_with_the_same_fault(caplog):
    env = observing(np.copy, spaces.Box(0, 1, (1,)))
    agent = tfl.BC(env.observation_space, env.action_space, {"hidden": ()})
    user_warnings.warn_once("Said by an earlier run.")
    tfl.train_offline(agent, tfl.record("random", env, episodes=1), updates=1, progress=False)
    user_warnings.warn_once("Said by an earlier run.")
    assert "is 9, far outside" in caplog.text and caplog.text.count("earlier run") == 2
