import contextlib
import sys
import textwrap
import types

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import wrappers
from pettingzoo.utils import parallel_to_aec

import tfagents_lite as tfl
from tests.environments.test_action_masks import Pair
from tfagents_lite.environments.factory import EnvRecipe, open_environment
from tfagents_lite.storage.migrations import FORMAT_3

GRID = """
    import gymnasium as gym

    class Grid(gym.Env):
        observation_space = action_space = gym.spaces.Discrete(2)

        def reset(self, *, seed=None, options=None):
            return 0, {}

        def step(self, action):
            return 0, 1.0, False, False, {}

    class CartPole(Grid):
        pass

    gym.register("Grid-v0", "my_envs:Grid", max_episode_steps=7)
    gym.register("Maze-v3", Grid, max_episode_steps=7)
"""


@pytest.fixture
def my_envs(tmp_path, monkeypatch):
    (tmp_path / "my_envs.py").write_text(textwrap.dedent(GRID))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry])
    yield
    sys.modules.pop("my_envs", None)
    del gym.registry["Grid-v0"], gym.registry["Maze-v3"]


@pytest.mark.filterwarnings("ignore:.*Overriding environment")
@pytest.mark.parametrize("place", ["my_envs", "my_envs.py", "~/my_envs.py"])
@pytest.mark.parametrize(
    ("name", "known_as"), [("Grid-v0", "Grid-v0"), ("Grid", "Grid"), ("Maze", "Maze-v3")]
)
def test_an_id_from_the_users_code_keeps_its_time_limit(
    my_envs, place, name, known_as, monkeypatch
):
    recipe = EnvRecipe(f"{place}:{name}")
    monkeypatch.chdir("/")
    assert open_environment(recipe).info.name == known_as
    assert tfl.evaluate("random", recipe, episodes=1).lengths == [7]


@pytest.mark.parametrize("place", ["my_envs", "my_envs.py"])
def test_a_class_is_not_taken_for_a_registered_namesake(my_envs, place):
    assert EnvRecipe(f"{place}:CartPole")().observation_space == gym.spaces.Discrete(2)
    with pytest.raises(tfl.UserError, match="has no function named 'Nothing'"):
        EnvRecipe(f"{place}:Nothing")()
    with pytest.raises(tfl.UserError, match="has no function named 'Pendulum'"):
        EnvRecipe(f"{place}:Pendulum")()


def test_an_unknown_id_names_the_way_to_import_it():
    with pytest.raises(tfl.UserError, match="write module:Nowhere-v0"):
        EnvRecipe("Nowhere-v0")()


@pytest.mark.filterwarnings("ignore:.*precision lowered")
@pytest.mark.parametrize(
    ("env", "wrapper", "shape"),
    [
        ("ALE/Pong-v5", 'ResizeObservation {"shape": [64, 64]}', (64, 64)),
        ("CartPole-v1", 'ReshapeObservation {"shape": [2, 2]}', (2, 2)),
        ("Pendulum-v1", 'RescaleAction {"min_action": [0], "max_action": [1]}', (3,)),
        ("Pendulum-v1", 'DtypeObservation {"dtype": "float64"}', (3,)),
    ],
)
def test_wrappers_get_their_arguments_in_the_form_they_ask_for(env, wrapper, shape):
    recipe = EnvRecipe(env, wrappers=[wrapper])
    assert recipe().reset(seed=0)[0].shape[:2] == shape
    tfl.Collector(recipe, "random").collect(2)


def test_a_wrapper_that_objects_is_named():
    with pytest.raises(tfl.UserError, match="Cannot apply the wrapper RescaleAction"):
        EnvRecipe("CartPole-v1", wrappers=['RescaleAction {"min_action": 0, "max_action": 1}'])()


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
    open_environment(make, legacy=FORMAT_3)
    open_environment(make, legacy=FORMAT_3)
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
    open_environment(make, legacy=FORMAT_3)
    assert "reward_clipping=False" in caplog.text


@pytest.mark.parametrize("wrap", [lambda env: env, parallel_to_aec])
def test_each_player_gets_its_own_info(wrap):
    env = open_environment(wrap(Pair("observation")))
    events = env.reset(0)
    seen = list(events)
    while waiting := [event.player for event in events if not event.end]:
        events = env.step(dict.fromkeys(waiting, 0))
        seen += events
    assert all(event.info["who"] == "ab"[event.player] for event in seen)
    assert sum(bool(event.end) for event in seen) == 2


@pytest.mark.parametrize(
    ("make", "wrap"),
    [
        (lambda: cartpole().unwrapped, lambda env: wrappers.TimeLimit(env, 9)),
        (lambda: Pair("info"), lambda env: env),
        (lambda: Pair("info"), parallel_to_aec),
    ],
)
def test_a_call_reaches_through_wrappers(make, wrap):
    inner = make()
    inner.level = 3
    inner.add = lambda a, b: a + b
    env = open_environment(wrap(inner))
    assert env.call("add", 1, 2) == 3
    with pytest.raises(tfl.UserError, match="no method named 'subtract'"):
        env.call("subtract")
    with pytest.raises(tfl.UserError, match=r"level of .* is 3, not a method"):
        env.call("level", 4)


@pytest.mark.parametrize("name", ["ALE/Pong-v5", "BreakoutNoFrameskip-v4"])
def test_atari_loads_its_rom_once_and_plays_the_same_episodes(name, monkeypatch):
    ours = open_environment(EnvRecipe(name, {"repeat_action_probability": 0.5}))
    plain = EnvRecipe(name, {"repeat_action_probability": 0.5})()
    actions = np.random.default_rng(0).integers(4, size=150).tolist()
    plain.reset(seed=7)
    expected = np.array([plain.step(action)[0] for action in actions])

    def frames(seed):
        ours.reset(seed)
        return np.array([ours.step({0: action})[0].observation for action in actions])

    assert (frames(1) != expected).any()
    monkeypatch.setattr(type(plain.unwrapped), "load_game", None)
    assert (frames(7) == expected).all()
