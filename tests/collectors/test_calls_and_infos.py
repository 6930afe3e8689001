import os

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import tfagents_lite as tfl
from tfagents_lite.collectors import calls
from tfagents_lite.collectors.pool import RunnerPool
from tfagents_lite.collectors.results import EpisodeResult
from tfagents_lite.storage import archive


class Walk(gym.Env):
    """Walks `stride` a step for five steps, from a start that depends on the stride."""

    observation_space = spaces.Box(-np.inf, np.inf, (1,))
    action_space = spaces.Discrete(2)
    stride = 1.0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        self.place = self.np_random.random() * self.stride
        return np.float32([self.place]), {"stride": self.stride}

    def step(self, action):
        self.time += 1
        self.place += self.stride * (1 + action)
        info = {"profit": np.float32([10 * self.time]), "name": "walk"}
        if self.time == 2:
            info |= {"early": 7, "is_success": np.True_}
        return np.float32([self.place]), 1.0, self.time == 5, False, info

    def lengthen(self, by):
        self.stride += by
        return self.stride, self.time

    def echo(self, value):
        return value

    def process(self):
        return os.getpid()


def open_pool(env=Walk, **options):
    pool = RunnerPool(env, **options)
    pool.add_policy("", tfl.RandomPolicy(*pool.env_spec.spaces[0]), records=True)
    pool.matchups = [[[""] * len(pool.env_spec.players)]]
    return pool


def places(pool, ticks):
    pool.start(ticks)
    return pool.finish().batches[""].frames.observation[0].ravel().tolist()


def through_a_file(state, folder):
    archive.write(folder / "state.zip", state)
    return archive.read(folder / "state.zip")


def test_evaluation_reports_the_last_value_of_each_key(caplog):
    keys = ("profit", "early", "stride", "proffit")
    result = tfl.evaluate("random", Walk, episodes=2, info_keys=keys)
    assert result.infos == {
        "profit": [50, 50],
        "early": [7, 7],
        "stride": [1, 1],
        "proffit": [],
        "is_success": [1, 1],
    }
    assert "names 'proffit', which" in caplog.text


def test_a_key_that_holds_no_number_is_refused():
    with pytest.raises(tfl.EnvError, match=r"""info\["name"\] is 'walk'"""):
        tfl.evaluate("random", Walk, episodes=1, info_keys="name")


def test_results_stored_without_infos_load():
    assert EpisodeResult(*[0, "", 1.0, 1]).infos == {}


@pytest.mark.parametrize("ticks", [1, 2, 5])
def test_a_run_with_calls_resumes_exactly(ticks, tmp_path, monkeypatch):
    monkeypatch.setattr(calls, "BLOCK_BYTES", 30)
    pool = open_pool(num_envs=2)
    for turn in range(4):
        places(pool, ticks)
        pool.call_envs("lengthen", turn + 1)
    resumed = open_pool(num_envs=2)
    assert resumed.restore(through_a_file(pool.state(), tmp_path)) is None
    assert places(resumed, 1) == places(pool, 1)
    again = open_pool(num_envs=2)
    assert again.restore(through_a_file(resumed.state(), tmp_path)) is None
    assert places(again, 9) == places(pool, 9)
    assert again.call_envs("lengthen", 0)[0][0] == 1 + 1 + 2 + 3 + 4


def test_an_environment_that_outlives_its_run_gets_no_call_twice():
    env = Walk()
    pool = open_pool(env)
    pool.call_envs("lengthen", 1)
    state = pool.state()
    other = Walk()
    for ready_made in (env, other):
        open_pool(ready_made).restore(state)
    assert (env.stride, other.stride) == (2, 2)


def test_arguments_keep_their_types_and_others_are_refused():
    pool = open_pool()
    value = {3: (1, [2.0, None]), "tuple": np.float32(0.1), "text": "a b\n\u2028"}
    assert repr(pool.call_envs("echo", value)) == repr([value])
    array = np.arange(6, dtype=np.int16).reshape(2, 3).T
    np.testing.assert_array_equal(pool.call_envs("echo", array)[0], array, strict=True)
    with pytest.raises(tfl.UserError, match=r"only what a checkpoint can hold.*\(function\)"):
        pool.call_envs("echo", [lambda: 0])


def test_a_call_after_every_collection_stays_small():
    history = calls.CallHistory()
    for level in range(100_000):
        history.append(calls.EnvCall("set_level", f"[{level // 100}]"))
    state = history.state()
    assert sum(map(len, [*state["blocks"], state["open_block"]])) < 50_000 + calls.BLOCK_BYTES
    assert list(history)[-1].arguments() == [999]


def test_workers_survive_a_failed_call_and_replacements_get_the_earlier_ones():
    pool = open_pool(num_envs=2, num_workers=2)
    places(pool, 2)
    assert pool.call_envs("lengthen", 2) == [(3, 2), (3, 2)]
    with pytest.raises(tfl.EnvError, match="in the call of lenghten"):
        pool.call_envs("lenghten", 2)
    os.kill(pool.call_envs("process")[1], 9)
    assert pool.call_envs("lengthen", 1) == [(4, 2), (4, 0)]
    pool.close()
