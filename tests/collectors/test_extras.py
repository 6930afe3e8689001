"""Values from a step's info stay with that step, in every collector, a replay and a checkpoint."""

import functools

import gymnasium as gym
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import tfagents_lite as tfl
from tests.tasks import same_weights, spaces_of
from tfagents_lite.data import infos
from tfagents_lite.data.replay.buffer import Sample

TIME = spaces.Box(0, 999, (1,))
TWO = spaces.Discrete(2)


class Engine(gym.Env):
    """Its fuel tells the time and the action. From step `late` of an episode on, it discounts."""

    observation_space, action_space = TIME, TWO

    def __init__(self, late=3, length=4):
        self.late, self.length = late, length

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return np.float32([0]), {"fuel": -1.0}

    def step(self, action):
        self.time += 1
        info = {"fuel": 10.0 * self.time + action}
        if self.time >= self.late:
            info["env_discount"] = 1 / self.time
        return np.float32([self.time]), 1.0, False, self.time == self.length, info


class CompiledEngine(tfl.TensorFlowEnv):
    observation_space, action_space = TIME, TWO

    def reset(self, count, seed):
        return tf.zeros(count), tf.zeros((count, 1))

    def step(self, time, action, seed):
        time += 1
        fuel = 10 * time + tf.cast(action, tf.float32)
        info = {"fuel": fuel, "env_discount": tf.where(time >= 3, 1 / time, 1.0)}
        return time, time[:, None], time, time < 0, time == 4, info


def vector(mode):
    return SyncVectorEnv([Engine, functools.partial(Engine, length=5)], autoreset_mode=mode)


WAYS = {
    "unbatched": (Engine, {"num_envs": 2}, 2),
    "workers": (Engine, {"num_envs": 2, "num_workers": 2}, 14),
    "compiled": (CompiledEngine, {"num_envs": 2}, 14),
    **{mode.name: (functools.partial(vector, mode), {}, 14) for mode in AutoresetMode},
}


def check(batch):
    time = batch.next_observation.values.numpy()[:, 0]
    np.testing.assert_array_equal(batch.extras["fuel"], 10 * time + batch.actions[:, 0])
    np.testing.assert_allclose(batch.extras["env_discount"], np.where(time >= 3, 1 / time, 1))


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.slow(but=["unbatched", "compiled", "NEXT_STEP", "SAME_STEP", "DISABLED"])
def test_every_collector_keeps_a_steps_extras_with_it(way):
    env, options, size = WAYS[way]
    with tfl.Collector(env, "random", info_extras=["fuel"], **options) as collector:
        parts = [collector.collect(size) for _ in range(28 // size)]
    check(tfl.SequenceBatch.concatenate(parts).stitch())


def test_steps_carry_nothing_that_was_neither_given_nor_asked_for():
    assert not tfl.Collector(functools.partial(Engine, late=9), "random").collect(9).extras


def test_a_record_keeps_them_in_its_file(tmp_path):
    tfl.record("random", Engine, episodes=2, info_extras="fuel").save(tmp_path / "logs.zip")
    check(tfl.SequenceBatch.load(tmp_path / "logs.zip"))


@pytest.mark.parametrize("way", ["unbatched", "compiled", "SAME_STEP"])
def test_a_key_that_steps_lack_is_refused(way):
    env, options, size = WAYS[way]
    with pytest.raises(tfl.UserError, match=r'"feul".* at step 1 of an episode in environment 0'):
        tfl.Collector(env, "random", info_extras=["feul"], **options).collect(size)


def test_a_nan_names_its_environment_and_step():
    class Leaking(Engine):
        def step(self, action):
            *rest, _ = super().step(action)
            return *rest, {"fuel": np.nan if self.time == 5 else 1.0}

    env = SyncVectorEnv([Leaking, functools.partial(Leaking, length=6)])
    collector = tfl.Collector(env, "random", info_extras=["fuel"])
    collector.collect(6)
    with pytest.raises(tfl.UserError, match="at step 5 of an episode in environment 1, and in 1 "):
        collector.collect(6)


class WantsFuel(tfl.Transform):
    info_extras = ("fuel",)

    def __call__(self, batch):
        return batch


def test_a_replay_takes_a_late_first_discount_through_checkpoints(tmp_path, monkeypatch):
    monkeypatch.setattr("tfagents_lite.data.replay.ring.CHUNK_BYTES", 200)  # Early chunks are kept.
    env = functools.partial(Engine, late=25, length=30)
    config = {"hidden": (), "warmup_steps": 32, "train_every": 4, "schedule_steps": 9}

    def run(folder, steps):
        agent = tfl.DQN(*spaces_of(env), config | {"collect_steps": 4}, transforms=[WantsFuel()])
        options = {"root_dir": tmp_path / folder, "checkpoint_every": 8, "progress": False}
        tfl.train(agent, env, steps=steps, **options)
        return agent

    run("broken", 28)
    resumed = run("broken", 60)
    steps = Sample(resumed.replay, np.arange(60)).to_batch()
    time = np.arange(60) % 30 + 1
    np.testing.assert_array_equal(steps.extras["fuel"], 10 * time + steps.actions[:, 0])
    np.testing.assert_allclose(steps.extras["env_discount"], np.where(time >= 25, 1 / time, 1))
    assert same_weights(resumed, run("unbroken", 60))


def test_an_info_comes_back_as_it_was_or_says_what_it_lost():
    given = {"n": np.int8(3), "in": {"v": np.float32([1, 2])}, "s": "a", "view": np.zeros(2_000)}
    info = infos.decode(infos.encode(given))
    assert (info["n"], info["s"], info.get("other")) == (3, "a", None)
    assert (info["in"]["v"].dtype, info["in"]["v"].tolist()) == (np.float32, [1, 2])
    with pytest.raises(infos.NotRecorded, match="'view'"):
        info.get("view")
