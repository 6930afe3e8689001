"""A `PyEnvironment`'s discount multiplies the agent's."""

import contextlib
import dataclasses
import functools
import math

import numpy as np
import pytest

import tfagents_lite as tfl
from algorithms.reinforce import Reinforce
from tests.compat.environments import Rows
from tfagents_lite.collectors.pool import RunnerPool
from tfagents_lite.compat import array_spec, py_environment
from tfagents_lite.compat import time_step as ts
from tfagents_lite.data.dataset import Dataset
from tfagents_lite.data.replay.buffer import Sample
from tfagents_lite.data.replay.windows import join_windows, single_steps
from tfagents_lite.learners.offline_data import OfflineData
from tfagents_lite.storage.migrations import FORMAT_3


class Chain(py_environment.PyEnvironment):
    """Pays 8 in each step, with the given discounts, and is then cut short."""

    def __init__(self, discounts=(0.5, 1, 0.25)):
        self.discounts = discounts

    def observation_spec(self):
        return array_spec.ArraySpec((1,), np.float32)

    def action_spec(self):
        return array_spec.BoundedArraySpec((), np.int32, 0, 1)

    def _reset(self):
        self.time = 0
        return ts.restart(np.float32([0]))

    def _step(self, action):
        self.time += 1
        make = ts.truncation if self.time == len(self.discounts) else ts.transition
        return make(np.float32([self.time]), 8.0, self.discounts[self.time - 1])


class Wait(Chain):
    """Take 1 now, or 1.5 after a step that halves it."""

    def _step(self, action):
        self.time += 1
        if self.time == 1 and action:
            return ts.transition(np.float32([1]), 0.0, discount=0.5)
        return ts.termination(np.float32([2]), 1.0 if self.time == 1 else 1.5)


SPECS = Chain().observation_spec(), Chain().action_spec()
PLAIN = {"hidden": (), "discount": 0.5, "normalize_observations": False}


def episode(env=Chain):
    return tfl.record("random", env, episodes=1)


def test_n_step_returns_take_each_steps_discount():
    options = {"learning_rate": 0, "dueling": False, "huber_delta": 1e6, "n_step": 3}
    options["normalize_rewards"] = False
    agent = tfl.DQN(*SPECS, PLAIN | options)
    agent.set_weights([np.zeros((1, 2)), np.zeros(2), np.zeros((1, 2)), np.full(2, 64)])
    replay = tfl.ReplayBuffer(3)
    replay.add(episode())
    losses = [agent.train(Sample(replay, np.array([step]))).loss for step in range(3)]
    targets = [math.sqrt(2 * loss) for loss in losses]
    assert targets == pytest.approx([8 + 2 + 1 + 1, 8 + 4 + 4, 8 + 8])


def test_ppos_advantages_take_them():
    agent = tfl.PPO(*SPECS, PLAIN | {"gae_lambda": 1.0, "normalize_rewards": False, "epochs": 1})
    agent.set_weights([0 * weights for weights in agent.get_weights()])
    metrics = agent.train(episode()).metrics
    assert metrics["value_loss"] == pytest.approx(np.mean(np.square([11, 12, 8])))


def test_reinforce_and_steps_discount_take_them():
    class Reporting(Reinforce):
        def update(self, steps, context):
            metrics = super().update(steps, context).metrics
            return tfl.parts.Update({**metrics, "discount": steps.mean(steps.discount)})

    agent = tfl.Agent(Reporting, *SPECS, PLAIN)
    agent.set_weights([0 * weights for weights in agent.get_weights()])
    metrics = agent.train(episode()).metrics
    assert metrics["value_loss"] == pytest.approx(np.mean(np.square([11, 12, 8])))
    assert metrics["discount"] == pytest.approx((0.25 + 0.5 + 0.125) / 3)


def test_an_algorithm_that_would_drop_them_is_refused():
    class Unaware(Reinforce):
        def prepare(self, rollout):
            return {"return": tfl.parts.discounted_returns(rollout.reward, rollout.last, 0.5)}

    with pytest.raises(tfl.UserError, match=r"Use rollout\.discount"):
        tfl.Agent(Unaware, *SPECS, PLAIN).train(episode())


@pytest.mark.parametrize("length", [1, 3])
def test_the_reward_scale_takes_them_across_batches(length):
    scaler, parts = tfl.parts.RewardScaler(0.5), episode().split(length)
    for i in range(len(parts)):
        scaler(parts[i])
    assert scaler.reward_scale == pytest.approx(np.std([8, 10, 13]))


def test_demonstrations_without_them_count_as_undiscounted():
    batch, rng = episode(), np.random.default_rng(0)
    both = [Dataset(batch), Dataset(dataclasses.replace(batch, extras={}))]
    for order in (1, -1):
        windows = [single_steps(dataset.sample_evenly(3, rng), 1, 1) for dataset in both[::order]]
        joined = join_windows(*windows, batch.interface).arrays["extra/env_discount"]
        assert sorted(joined.ravel()) == [0.25, 0.5, 1, 1, 1, 1]


def test_a_batched_environments_rows_have_their_own():
    class Fading(Rows):
        def _step(self, action):
            step = super()._step(action)
            return step._replace(discount=step.discount * np.float32([1, 0.5, 0.25]))

    batch = tfl.Collector(Fading, "random").collect(9)
    assert batch.extras["env_discount"].tolist() == [1, 1, 0.5, 1, 0.25, 0.25, 1]


def test_a_discount_above_one_is_refused():
    with pytest.raises(tfl.UserError, match=r"the discount is 1\.5"):
        episode(functools.partial(Chain, (1.5, 1)))


def test_a_run_of_format_3_goes_on_ignoring_them(caplog):
    with contextlib.closing(RunnerPool(Chain, legacy=FORMAT_3)) as runners:
        runners.matchups = [[["own"]]]
        runners.add_policy("own", tfl.RandomPolicy(*SPECS), records=True)
        runners.start(3)
        assert not runners.finish().batches["own"].extras
    assert "goes on ignoring them" in caplog.text


def test_logs_keep_them_unless_their_run_began_in_format_3():
    def resumed(stored):
        logs = OfflineData(agent_core, episode(), "data")
        logs.open(stored)
        return logs

    agent_core = tfl.DQN(*SPECS, PLAIN).agent_core
    assert "env_discount" in resumed(resumed(None).state()).dataset.batch.extras
    older = resumed({"priorities": None, "transforms": [], "takes_discounts": False})
    assert not older.dataset.batch.extras
    assert not resumed(older.state()).dataset.batch.extras


def test_one_now_beats_one_and_a_half_after_a_step_that_halves_it():
    config = {"hidden": (8,), "discount": 1.0, "learning_rate": 0.02, "rollout_steps": 64}
    agent = tfl.PPO(*SPECS, config)
    tfl.train(agent, Wait, steps=640, progress=False)
    assert agent.policy.inspect(np.float32([[0]]))["probabilities"][0, 0] > 0.8
