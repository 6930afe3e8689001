"""Gymnasium's tasks, wrappers, batches and the view on tensors."""

import os
import sys

import gymnasium
import numpy as np
import pytest
import tensorflow as tf

import tfagents_lite as tfl
from tests.compat.environments import Cards
from tests.compat.tasks import Count
from tfagents_lite.compat import environments, specs
from tfagents_lite.compat.environments import suite_gym, wrappers
from tfagents_lite.compat.trajectories import time_step as ts


def test_a_time_limit_truncates_and_a_fall_terminates():
    for limit, discount in ((3, 0.9), (None, 0)):
        env = suite_gym.load("CartPole-v1", discount=0.9, max_episode_steps=limit)
        env.seed(0)
        step = first = env.reset()
        while not step.is_last():
            step = env.step(1)
        assert step.discount == pytest.approx(discount)
        assert env.step(1).is_first()
    np.testing.assert_array_equal(first.observation, gymnasium.make("CartPole-v1").reset(seed=0)[0])
    assert env.render().shape == (400, 600, 3)
    assert env.action_spec() == specs.BoundedArraySpec((), np.int64, 0, 1)


def test_a_retired_version_gives_way_and_a_masked_cartpole_registers():
    with pytest.warns(UserWarning, match="Pendulum-v1 is loaded"):
        assert suite_gym.load("Pendulum-v0").duration == 200
    from tfagents_lite.compat.environments.examples import masked_cartpole  # noqa: F401

    assert suite_gym.load("MaskedCartPole-v0").reset().observation.shape == (2,)


def test_an_environment_of_the_older_gym_is_wrapped():
    class Old:
        observation_space = gymnasium.spaces.Dict(place=gymnasium.spaces.Discrete(5, start=1))
        action_space = gymnasium.spaces.MultiDiscrete([2, 3])

        def reset(self):
            return {"place": 1}

        def step(self, action):
            return {"place": 2}, 1, True, {"TimeLimit.truncated": action[0] == 1}

    env = suite_gym.wrap_env(Old())
    environments.validate_py_environment(env)
    for action in (0, 1):
        env.reset()
        assert env.step(np.int32([action, 0])).discount == action
    assert env.action_spec().maximum.tolist() == [1, 2]


RANGE = specs.BoundedArraySpec((2,), np.float32, [-2, 0], [2, 1])
SHIFTED = specs.BoundedArraySpec((), np.int32, 3, 5)


@pytest.mark.parametrize(
    ("wrap", "spec", "action", "taken"),
    [
        (lambda env: wrappers.ActionDiscretizeWrapper(env, [5, 3]), RANGE, [1, 1], [-1, 0.5]),
        (wrappers.ActionClipWrapper, RANGE, [-3.0, 0.5], [-2, 0.5]),
        (wrappers.ActionOffsetWrapper, SHIFTED, 1, 4),
        (wrappers.OneHotActionWrapper, SHIFTED, [0, 0, 1], 5),
    ],
)
def test_action_wrappers(wrap, spec, action, taken):
    env = wrap(Count(action=spec))
    env.reset()
    env.step(np.array(action))
    assert env.taken.tolist() == taken
    environments.validate_py_environment(env, episodes=1)


def test_repeated_actions_history_and_statistics():
    stats = wrappers.RunStats(Count())
    repeated = wrappers.ActionRepeat(wrappers.ObservationFilterWrapper(stats, [0]), 2)
    env = wrappers.FlattenObservationsWrapper(wrappers.HistoryWrapper(repeated, 2, True))
    steps = [env.reset(), env.step(2), env.step(1), env.step(1)]
    assert [step.reward for step in steps] == [0, 3, 3, 0]
    seen = [step.observation.tolist() for step in steps]
    assert seen == [[0, 0, 0, 0], [0, 2, 0, 2], [2, 1, 2, 3], [0, 0, 0, 0]]
    assert (stats.episodes, stats.resets, stats.total_steps) == (1, 2, 3)
    environments.validate_py_environment(env, episodes=1)


def test_the_view_on_tensors_copies_converts_and_checks():
    class Careless(Count):
        seen = np.zeros(2)

        def _step(self, action):
            self.seen += 1
            return ts.transition(self.seen[: 2 - action], 1)

    env = environments.TFPyEnvironment(Careless)
    env.reset()
    one, two = env.step([0]), env.step(tf.constant([0]))
    assert (one.observation.dtype, one.observation[0, 0], two.observation[0, 0]) == (
        tf.float32,
        1,
        2,
    )
    assert env.pyenv.envs[0].length == 3
    with pytest.raises(tfl.EnvError, match=r"shape \(1, 1\)"):
        env.step([1])


def test_an_environment_of_tensorflow_runs_in_a_graph():
    class Echo(environments.TFEnvironment):
        def _reset(self):
            return ts.restart(tf.zeros([2]), 2)

        _current_time_step = _reset

        def _step(self, action):
            return ts.termination(action, reward=2 * action)

    step = tf.function(Echo(batch_size=2).step)(tf.ones([2]))
    assert [leaf.numpy().tolist() for leaf in step] == [[2, 2], [2, 2], [0, 0], [1, 1]]


def test_parallel_environments_run_in_processes_and_report_their_errors():
    class Talkative(Cards):
        def where(self):
            import sys

            print("This must not reach the pipe.")
            return os.getpid(), "tensorflow" in sys.modules

        def seed(self, seed):
            return 1 / seed

    with environments.ParallelPyEnvironment([Talkative] * 2, start_serially=False) as env:
        (one, has_tensorflow), (two, _) = (worker.where() for worker in env.envs)
        assert len({one, two, os.getpid()}) == 3
        assert not has_tensorflow
        with pytest.raises(tfl.EnvError, match="ZeroDivisionError"):
            env.seed([0, 1])
        assert env.seed([2, 4]) == [0.5, 0.25]
        environments.validate_py_environment(env, episodes=3)
    with pytest.raises(tfl.EnvError, match="was closed"):
        env.reset()


def test_the_view_on_tensors_takes_a_whole_policy_step():
    env = environments.TFPyEnvironment(Count())
    env.reset()
    step = env.step(tfl.compat.trajectories.PolicyStep(tf.constant([2])))
    assert step.observation.numpy().tolist() == [[1, 2]]


def test_the_pybullet_suite_imports_its_tasks_when_it_loads_one(monkeypatch, tmp_path):
    from tfagents_lite.compat.environments import suite_pybullet

    entry = "gymnasium.envs.classic_control:CartPoleEnv"
    code = f"import gymnasium; gymnasium.register('Bullet-v0', '{entry}')"
    (tmp_path / "pybullet_envs.py").write_text(code)
    monkeypatch.syspath_prepend(tmp_path)
    try:
        assert suite_pybullet.load("Bullet-v0", max_episode_steps=7).duration == 7
    finally:
        gymnasium.registry.pop("Bullet-v0", None)
        sys.modules.pop("pybullet_envs", None)
