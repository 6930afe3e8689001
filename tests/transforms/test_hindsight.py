"""Hindsight's copies are what the environment would have paid and ended for their goals."""

import contextlib
import dataclasses
import functools

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

import tfagents_lite as tfl
from tests.algorithms.test_learning import learned
from tests.learners.test_updates import target_of
from tests.tasks import RAW, Counter, same_weights, spaces_of
from tfagents_lite.data.replay.buffer import Sample
from tfagents_lite.environments.examples.bit_flipping import BitFlipping
from tfagents_lite.specs.frames import PolicySpec
from tfagents_lite.specs.interface import Interface
from tfagents_lite.storage.migrations import FORMAT_3
from tfagents_lite.transforms.goal_functions import goal_rewards
from tfagents_lite.transforms.hindsight import LONGEST_WAIT, Hindsight

BITS = functools.partial(BitFlipping, 3)
SMALL = {"hindsight": 2, "hidden": (4,), "warmup_steps": 20, "train_every": 10, "batch_size": 8}
SMALL["collect_steps"] = 10
train = functools.partial(tfl.train, progress=False)


class Walk(gym.Env):
    """Goes from 0 to 1, 2 and so on, and never gets to its goal. Being near one pays 1."""

    action_space = spaces.Discrete(2)

    def __init__(self, length=4, falls=False, cost=0.0, reach=0):
        self.length, self.falls, self.cost, self.reach = length, falls, cost, reach
        place = spaces.Box(-9, 1e4, (1,))
        self.observation_space = spaces.Dict(achieved_goal=place, desired_goal=place)

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return self._observe(), {}

    def _observe(self):
        return {"achieved_goal": np.float32([self.time]), "desired_goal": np.float32([-9])}

    def step(self, action):
        self.time += 1
        seen, info, over = self._observe(), {"cost": self.cost * action}, self.time == self.length
        reward = self.compute_reward(seen["achieved_goal"], seen["desired_goal"], info)
        return seen, reward, over and self.falls, over and not self.falls, info

    def compute_reward(self, achieved, desired, info):
        return float(abs(achieved - desired)[0] <= self.reach) - info["cost"]

    def set_reach(self, reach):
        self.reach = reach


def relabelled(env, batches, copies=3, policy_spec=PolicySpec()):  # noqa: B008
    hindsight = Hindsight(copies, Interface(*spaces_of(env)), policy_spec, seed=0)
    hindsight.reward_function = functools.partial(goal_rewards, env())
    batch = tfl.SequenceBatch.concatenate(map(hindsight, batches))
    return batch[batch.episodes >= 0], batch[batch.episodes < 0]


def collected(env, *sizes, policy="random", num_envs=1):
    with tfl.Collector(env, policy, num_envs=num_envs) as collector:
        return [collector.collect(size) for size in sizes]


def places(batch):
    """Each step's place after it, and its goal."""
    return (batch.next_observation[key].values.numpy() for key in ("achieved_goal", "desired_goal"))


@given(st.lists(st.integers(1, 9), min_size=3, max_size=6), st.integers(1, 3))
def test_every_finished_step_is_copied_with_a_goal_that_is_paid_and_ended_rightly(sizes, num_envs):
    batches = collected(BITS, *sizes, num_envs=num_envs)
    real, copies = relabelled(BITS, batches)
    assert real.steps == sum(batch.steps for batch in batches)
    whole = real.stitch()
    assert copies.steps == 3 * whole.lengths[whole.terminated | whole.truncated].sum()
    is_there = np.equal(*places(copies)).all(axis=1)
    # A stretch ends where it first meets its goal, and nowhere else.
    assert np.flatnonzero(is_there).tolist() == (copies.row_splits[1:] - 1).tolist()
    assert copies.terminated.all()
    assert copies.rewards.tolist() == (is_there - 1.0).tolist()
    before, after = copies.observation["desired_goal"], copies.next_observation["desired_goal"]
    assert before.to_list() == after.to_list()


def test_each_steps_goal_is_uniform_over_its_future():
    _, copies = relabelled(Walk, collected(Walk, 400), copies=20)
    place, goal = places(copies)
    counts = np.histogram2d(place[:, 0], goal[:, 0], 4, [[0.5, 4.5]] * 2)[0]
    expected = np.triu(np.ones((4, 4))) / [[4], [3], [2], [1]]
    np.testing.assert_allclose(counts / 2000, expected, atol=0.03)
    assert not copies.terminated.any()


def test_a_fall_and_a_cost_of_acting_stay_whatever_the_goal(caplog):
    env = functools.partial(Walk, falls=True, cost=0.25)
    _, copies = relabelled(env, collected(env, 40))
    place, goal = places(copies)
    assert copies.rewards.tolist() == ((place == goal) - 0.25 * copies.actions)[:, 0].tolist()
    assert copies.terminated.tolist() == (place[copies.row_splits[1:] - 1, 0] == 4).tolist()
    assert not caplog.text


def test_a_cost_that_compute_reward_leaves_out_stays_too(caplog):
    class Tolled(Walk):
        def step(self, action):
            seen, reward, *rest = super().step(action)
            return seen, reward - 0.25 * action, *rest

    _, copies = relabelled(Tolled, collected(Tolled, 40))
    place, goal = places(copies)
    assert copies.rewards.tolist() == ((place == goal) - 0.25 * copies.actions)[:, 0].tolist()
    assert "the same for any goal" in caplog.text


class FreeAtTheGoal(Walk):
    """No sum of a goal's part and a step's part gives its rewards."""

    def __init__(self):
        super().__init__(cost=0.25)

    def compute_reward(self, achieved, desired, info):
        return 1.0 if achieved[0] == desired[0] else -info["cost"]


class OnlyBatches(FreeAtTheGoal):
    def step(self, action):
        self.time += 1
        return self._observe(), -0.25 * action, False, self.time == 4, {"cost": 0.25 * action}

    def compute_reward(self, achieved, desired, info):
        costs = np.array([own["cost"] for own in info])
        return np.where(np.linalg.norm(achieved - desired, axis=1) == 0, 1, -costs)


class Stubbed(FreeAtTheGoal):
    def compute_terminated(self, achieved, desired, info):
        raise NotImplementedError


def vector(member, kind=gym.vector.SyncVectorEnv, **options):
    return lambda: kind([member] * 2, **options)


@pytest.mark.parametrize(
    "env",
    [
        FreeAtTheGoal,
        OnlyBatches,
        Stubbed,
        vector(FreeAtTheGoal),
        vector(FreeAtTheGoal, autoreset_mode="SameStep"),
        vector(Stubbed, gym.vector.AsyncVectorEnv),
    ],
)
def test_compute_reward_gets_each_steps_own_info(env, tmp_path):
    for steps in (30, 60):  # The second run starts amid episodes, whose infos were stored.
        config = SMALL | {"warmup_steps": 999, "collect_steps": 10}
        agent = tfl.DQN(*spaces_of(Walk), config)
        train(agent, env, steps=steps, root_dir=tmp_path)
    held = Sample(agent.replay, np.arange(len(agent.replay))).to_batch()
    place, goal = places(held)
    assert ((place == goal) & (held.actions == 1)).any()
    assert held.rewards.tolist() == np.where(place == goal, 1, -0.25 * held.actions)[:, 0].tolist()
    assert not held.terminated.any()


def test_an_info_that_is_unknown_or_about_the_real_goal_is_refused():
    (batch,) = collected(Walk, 4)
    with pytest.raises(tfl.UserError, match=r"reads info\['cost'\], but these steps came without"):
        relabelled(Walk, [dataclasses.replace(batch, extras={})])

    class Told(Walk):
        def step(self, action):
            return self._observe(), 0.0, False, True, {"is_success": False}

        def compute_reward(self, achieved, desired, info):
            return info["is_success"] - abs(achieved - desired)[0]

    with pytest.raises(tfl.UserError, match="about the real goal"):
        relabelled(Told, collected(Told, 4))


def test_a_run_of_format_3_goes_on_with_zeros_and_without_learned_ends(caplog):
    pairs = [(np.float32([1]), np.float32([1]), b"")]
    assert goal_rewards(Walk(), pairs, legacy=FORMAT_3).tolist() == [[1, 0]]
    assert "read info as zeros" in caplog.text


class Errand(Walk):
    """Its goal is one of the places ahead, or beyond its last step."""

    def __init__(self, ends=True, dense=False):
        super().__init__(reach=1)
        self.ends, self.dense, self.goal = ends, dense, 1

    def reset(self, *, seed=None, options=None):
        self.goal = self.goal % 6 + 2
        return super().reset()

    def _observe(self):
        return super()._observe() | {"desired_goal": np.float32([self.goal])}

    def step(self, action):
        seen, reward, _, is_late, info = super().step(action)
        return seen, reward, self.ends and abs(self.time - self.goal) <= 1, is_late, info

    def compute_reward(self, achieved, desired, info):
        distance = abs(achieved - desired)[0]
        return -distance if self.dense else float(distance <= 1)


@pytest.mark.parametrize("dense", [False, True])
@pytest.mark.parametrize("ends", [False, True])
def test_without_compute_terminated_copies_end_as_real_episodes_do(ends, dense):
    env = functools.partial(Errand, ends, dense)
    _, copies = relabelled(env, collected(env, 60))
    place, goal = places(copies)
    terminated = np.zeros(copies.steps, bool)
    terminated[copies.row_splits[1:] - 1] = copies.terminated
    assert terminated.tolist() == (ends & (abs(place - goal) <= 1))[:, 0].tolist()


class Restless(Walk):
    """Like AntMaze-v3, it draws another goal whenever it is shown one that is reached."""

    def reset(self, *, seed=None, options=None):
        self.np_random = np.random.default_rng(0)
        self.goal, self.reached = -9, []
        return super().reset()

    def compute_terminated(self, achieved, desired, info):
        if achieved == desired:
            self.goal = self.np_random.uniform()
            self.reached.append(desired)
        return False


def test_relabelling_leaves_the_running_episode_alone():
    env = Restless()
    (batch,) = collected(env, 6)
    assert tfl.DQN(*spaces_of(Walk), SMALL).transform(batch, env).rewards.any()
    assert (env.goal, env.reached) == (-9, [])
    assert env.np_random.uniform() == np.random.default_rng(0).uniform()
    with (
        contextlib.closing(gym.vector.AsyncVectorEnv([Restless])) as members,
        pytest.raises(tfl.UserError, match="changes the attribute goal"),
    ):
        tfl.DQN(*spaces_of(Walk), SMALL).transform(batch, members)


def test_a_goal_that_moves_on_success_leaves_no_reward_unexplained(caplog):
    class Relay(Walk):
        def _observe(self):
            return super()._observe() | {"desired_goal": np.float32([self.time + 1])}

        def step(self, action):
            seen, _, *rest = super().step(action)
            return seen, 1.0, *rest

    _, copies = relabelled(Relay, collected(Relay, 40))
    assert copies.rewards.tolist() == np.equal(*places(copies))[:, 0].tolist()
    assert not caplog.text


def test_a_reward_that_no_goal_changes_is_refused():
    env = functools.partial(Walk, reach=-1, cost=0.25)
    with pytest.raises(tfl.UserError, match="for every goal, reached or not"):
        relabelled(env, collected(env, 800))


def test_an_endless_episode_is_relabelled_in_parts():
    env = functools.partial(Walk, length=None)
    _, copies = relabelled(env, collected(env, *[LONGEST_WAIT // 2] * 5), copies=1)
    assert copies.steps == 2 * LONGEST_WAIT


def test_n_steps_keep_one_goal_and_stop_where_it_changes():
    options = RAW | {"hidden": (), "learning_rate": 0, "dueling": False, "huber_delta": 1e6}
    agent = tfl.DQN(*spaces_of(Walk), options | {"hindsight": 9, "n_step": 3, "discount": 0.5})
    agent.set_weights([np.zeros((2, 2)), np.zeros(2), np.zeros((2, 2)), np.full(2, 8)])
    replay = tfl.ReplayBuffer(99)
    replay.add(agent.transform(*collected(Walk, 4), Walk()))
    place, goal = places(Sample(replay, np.arange(40)).to_batch())
    # By the steps that remain to the goal: its reward, and the target's 8 after at most three.
    expected = {1: 1 + 4, 2: 0.5 + 2, 3: 0.25 + 1, 4: 0 + 1}
    remaining = (goal - place + 1)[4:, 0].tolist()
    assert set(remaining) == expected.keys()
    for position, steps in enumerate(remaining, 4):
        assert target_of(agent, Sample(replay, np.array([position]))) == expected[steps]


def test_a_memory_is_fed_the_copys_own_rewards():
    config = {"memory": "gru", "memory_size": 2, "feed_previous": True, "hindsight": 3}
    agent = tfl.DQN(*spaces_of(Walk), config)
    (batch,) = collected(Walk, 4, policy=agent)
    both = agent.transform(batch, Walk())
    assert both.rewards.sum() >= 3
    assert both.frames.memory[both.frame_of_step + 1, -1].tolist() == both.rewards.tolist()


@pytest.mark.slow
def test_the_goals_are_judged_by_a_training_environment_that_has_had_every_call():
    agent = tfl.DQN(*spaces_of(Walk), SMALL | {"warmup_steps": 999})
    widen = [lambda run: run.call_envs("set_reach", 5)]
    train(agent, Walk, steps=100, num_envs=2, num_workers=2, callbacks=widen)
    steps = Sample(agent.replay, np.arange(len(agent.replay))[-50:]).to_batch()
    place, goal = places(steps)
    assert (goal > place).any()
    assert steps.rewards.tolist() == (goal[:, 0] > 0).tolist()


@pytest.mark.slow(but=["sync"])
@pytest.mark.parametrize("mode", ["sync", "async"])
def test_a_vector_environments_members_judge(mode):
    agent = tfl.DQN(*spaces_of(BITS), SMALL | {"warmup_steps": 999})
    env = gym.make_vec("tfagents_lite/BitFlipping-v0", 2, mode, bits=3)
    train(agent, env, steps=100)
    env.close()
    assert len(agent.replay) > 180


def test_workers_and_a_resume_change_nothing(tmp_path):
    def run(folder, steps, **options):
        config = SMALL | {"prioritized": True, "n_step": 2, "replay_size": 200, "schedule_steps": 9}
        agent = tfl.DQN(*spaces_of(env), config, transforms=[tfl.NoveltyBonus()])
        train(
            agent, env, steps=steps, num_envs=2, root_dir=tmp_path / folder, overlap=True, **options
        )
        return agent

    env = functools.partial(BitFlipping, 7)
    assert run("broken", 90).agent_core.hindsight.state()["held"][0]["rewards"].size
    assert same_weights(run("broken", 200, num_workers=2), run("unbroken", 200))


def test_logs_and_demonstrations_are_relabelled_too():
    logs = tfl.record("random", Walk, episodes=3)
    options = {"updates": 1, "progress": False, "eval_episodes": 1}
    agent = tfl.DQN(*spaces_of(Walk), SMALL | {"discount": 0, "batch_size": 64})
    agent.set_weights([0 * weights for weights in agent.get_weights()])
    with pytest.raises(tfl.UserError, match="give train_offline an eval_env"):
        tfl.train_offline(agent, logs, updates=1)
    with pytest.raises(tfl.UserError, match="validation_share holds"):
        tfl.train_offline(agent, logs, eval_env=Walk, validation_share=0.4, **options)
    # No logged step has a reward, so only copies can give a loss.
    assert tfl.train_offline(agent, logs, eval_env=Walk, **options).history[-1]["train/loss"] > 0
    assert train(agent, Walk, steps=40, demonstrations=logs).history[-1]["train/loss"] > 0


def test_what_hindsight_cannot_work_with_is_named(caplog):
    with pytest.raises(tfl.UserError, match="Dict observation with achieved_goal"):
        tfl.DQN(*spaces_of(Counter), SMALL)
    unequal = spaces.Dict(achieved_goal=spaces.Discrete(2), desired_goal=spaces.Discrete(3))
    with pytest.raises(tfl.UserError, match="one space for both goals"):
        tfl.DQN(unequal, spaces.Discrete(2), SMALL)
    agent = tfl.DQN(*spaces_of(Walk), SMALL)
    with pytest.raises(tfl.UserError, match="ClipReward changes rewards"):
        train(agent, lambda: gym.wrappers.ClipReward(Walk(), 0, 0.5), steps=9)
    shrunk = spaces.Dict(dict.fromkeys(Walk().observation_space, spaces.Box(0, 1, (1,))))
    with pytest.raises(tfl.UserError, match="misreads"):
        train(agent, gym.wrappers.TransformObservation(Walk(), dict, shrunk), steps=9)
    with pytest.raises(tfl.UserError, match="with compute_reward"):
        train(agent, type("Mute", (Walk,), {"compute_reward": None}), steps=9)
    replay = tfl.ReplayBuffer(9)
    replay.add(*collected(Walk, 4))
    agent.train(replay.sample(2))
    assert "hindsight has seen no steps" in caplog.text


@pytest.mark.slow(but=["4"])
@pytest.mark.parametrize("hindsight", [4, 0])
def test_ten_bits_are_learned_with_hindsight_only(hindsight):
    env = functools.partial(BitFlipping, 10)
    options = {"hidden": (128,), "discount": 0.8, "train_every": 2, "target_update_interval": 50}
    agent = learned("DQN", env, 10_000, hindsight=hindsight, **options)
    solved = np.mean(tfl.evaluate(agent, env, episodes=100).infos["is_success"])
    assert solved > 0.8 if hindsight else solved < 0.2


def test_a_flag_in_info_that_may_be_about_the_real_goal_is_named(caplog):
    class Flagged(Walk):
        def step(self, action):
            *rest, info = super().step(action)
            return *rest, info | {"reached": False}

        def compute_reward(self, achieved, desired, info):
            return super().compute_reward(achieved, desired, info) + info.get("reached", 0)

    relabelled(Walk, collected(Walk, 4))
    assert "for every goal" not in caplog.text
    relabelled(Flagged, collected(Flagged, 4))
    assert "info['reached'] for every goal" in caplog.text
