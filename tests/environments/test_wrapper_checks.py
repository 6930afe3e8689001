"""Wrappers and options with which training would go wrong without an error."""

import contextlib
import sys
import types

import gymnasium as gym
import pytest
from gymnasium import wrappers
from pettingzoo.utils import parallel_to_aec

import tfagents_lite as tfl
from tests.environments.test_action_masks import Pair
from tfagents_lite.environments.adapter_factory import make_adapter
from tfagents_lite.storage.migrations import FORMAT_3


def cartpole():
    return gym.make("CartPole-v1")


class Holder(gym.Env):
    """Wraps by hand, without `gym.Wrapper`."""

    def __init__(self, env):
        self.env = env
        self.observation_space = env.observation_space
        self.action_space = env.action_space


@pytest.mark.parametrize(
    ("make", "wrap"),
    [
        (cartpole, lambda env: env),
        (cartpole, lambda env: wrappers.TimeLimit(env, 9)),
        (cartpole, Holder),
        (lambda: Pair("info"), parallel_to_aec),
    ],
)
def test_environments_that_are_one_object_underneath_are_refused(make, wrap):
    shared = make()
    with pytest.raises(tfl.UserError, match=r"2 environments are the same .* underneath"):
        tfl.Collector(lambda: wrap(shared), "random", num_envs=2)
    tfl.Collector(lambda: wrap(make()), "random", num_envs=2).close()


def test_a_vector_of_one_object_is_refused():
    shared = cartpole()
    with pytest.raises(tfl.UserError, match="3 environments are the same CartPoleEnv"):
        tfl.Collector(gym.vector.SyncVectorEnv([lambda: shared] * 3), "random")


def normalised():
    return wrappers.TimeLimit(wrappers.NormalizeObservation(cartpole()), 9)


@pytest.mark.parametrize(
    ("make", "setting"),
    [
        (normalised, "normalize_observations"),
        (lambda: wrappers.NormalizeReward(cartpole()), "normalize_rewards"),
        (lambda: gym.vector.SyncVectorEnv([normalised] * 2), "normalize_observations"),
        (
            lambda: wrappers.vector.NormalizeObservation(gym.make_vec("CartPole-v1", 2)),
            "normalize_observations",
        ),
    ],
)
def test_running_statistics_are_refused_but_an_older_run_gets_one_warning(make, setting, caplog):
    with pytest.raises(tfl.UserError, match=f"{setting}=True"):
        tfl.evaluate("random", make, episodes=1)
    make_adapter(make, legacy=FORMAT_3)
    make_adapter(make, legacy=FORMAT_3)
    assert caplog.text.count(f"{setting}=True") == 1


def frozen():
    env = wrappers.NormalizeObservation(cartpole())
    env.update_running_mean = False
    return env


def test_frozen_statistics_pass(caplog):
    tfl.evaluate("random", frozen, episodes=1)
    assert not caplog.text


def test_statistics_are_found_in_other_processes_too():
    with contextlib.closing(gym.vector.AsyncVectorEnv([frozen])) as env:
        tfl.evaluate("random", env, episodes=1)
        env.set_attr("update_running_mean", True)
        with pytest.raises(tfl.UserError, match="normalize_observations=True"):
            tfl.evaluate("random", env, episodes=1)


def test_shimmys_open_spiel_is_refused(monkeypatch):
    kind = type("OpenSpielCompatibilityV0", (gym.Wrapper,), {"game_name": "kuhn_poker"})
    module = types.SimpleNamespace(OpenSpielCompatibilityV0=kind)
    monkeypatch.setitem(sys.modules, "shimmy.openspiel_compatibility", module)
    with pytest.raises(tfl.UserError, match="open_spiel:kuhn_poker"):
        tfl.evaluate("random", kind(cartpole()), episodes=1)


def test_ales_vector_environment_gives_the_games_score_or_is_refused(caplog):
    def make(**options):
        return gym.make_vec("ale_py:ALE/SpaceInvaders-v5", 1, **options)

    with pytest.raises(tfl.UserError, match="reward_clipping=False"):
        tfl.Collector(make, "random")
    for clips, least in [(False, 5), (True, 1)]:
        rewards = tfl.Collector(make(reward_clipping=clips), "random").collect(200).rewards
        assert rewards[rewards > 0].min() == least
    make_adapter(make, legacy=FORMAT_3)
    assert "reward_clipping=False" in caplog.text
