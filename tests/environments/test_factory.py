import sys
import textwrap

import gymnasium as gym
import pytest

import tfagents_lite as tfl
from tfagents_lite.environments.adapter_factory import make_adapter
from tfagents_lite.environments.factory import EnvFactory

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
    factory = EnvFactory(f"{place}:{name}")
    monkeypatch.chdir("/")
    assert make_adapter(factory).spec.name == known_as
    assert tfl.evaluate("random", factory, episodes=1).lengths == [7]


@pytest.mark.parametrize("place", ["my_envs", "my_envs.py"])
def test_a_class_is_not_taken_for_a_registered_namesake(my_envs, place):
    assert EnvFactory(f"{place}:CartPole")().observation_space == gym.spaces.Discrete(2)
    with pytest.raises(tfl.UserError, match="has no function named 'Nothing'"):
        EnvFactory(f"{place}:Nothing")()
    with pytest.raises(tfl.UserError, match="has no function named 'Pendulum'"):
        EnvFactory(f"{place}:Pendulum")()


def test_an_unknown_id_names_the_way_to_import_it():
    with pytest.raises(tfl.UserError, match="write module:Nowhere-v0"):
        EnvFactory("Nowhere-v0")()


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
    factory = EnvFactory(env, wrappers=[wrapper])
    assert factory().reset(seed=0)[0].shape[:2] == shape
    tfl.Collector(factory, "random").collect(2)


def test_a_wrapper_that_objects_is_named():
    with pytest.raises(tfl.UserError, match="Cannot apply the wrapper RescaleAction"):
        EnvFactory("CartPole-v1", wrappers=['RescaleAction {"min_action": 0, "max_action": 1}'])()
