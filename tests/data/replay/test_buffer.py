import functools

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

import tfagents_lite as tfl
from tests.tasks import UNIT, Counter, Sampled, spaces_of
from tfagents_lite.data.replay.buffer import Sample
from tfagents_lite.data.replay.sum_tree import SumTree
from tfagents_lite.data.replay.windows import single_steps
from tfagents_lite.specs.frames import widen


def filled(env, capacity, collections, num_envs=1):
    collector = tfl.Collector(env, tfl.RandomPolicy(*spaces_of(env)), num_envs=num_envs)
    replay, batches = tfl.ReplayBuffer(capacity), [collector.collect(n) for n in collections]
    for batch in batches:
        replay.add(batch)
    return replay, tfl.SequenceBatch.concatenate(batches)


def everything(replay):
    return Sample(replay, np.arange(replay.steps.start, replay.steps.end))


def assert_holds_the_latest(replay, batch):
    held = everything(replay).to_batch()
    assert len(replay) == min(replay.capacity, batch.steps)
    for ours, theirs in zip(held.frames.columns(), batch.frames.columns()):
        for shift in (0, 1):
            expected = theirs[batch.frame_of_step + shift][-len(replay) :]
            found = widen(ours[held.frame_of_step + shift], expected.shape[1:])
            np.testing.assert_array_equal(found, expected)


collections = st.lists(st.integers(1, 40), min_size=1, max_size=20)


@given(st.integers(1, 90), collections, st.integers(1, 3), st.booleans())
def test_holds_exactly_the_latest_steps(capacity, collections, num_envs, varies):
    space = spaces.Sequence(UNIT) if varies else UNIT
    env = functools.partial(Sampled, space, spaces.Discrete(3), "info", lengths=(1, 4))
    assert_holds_the_latest(*filled(env, capacity, collections, num_envs))


@given(st.integers(1, 50), collections, st.integers(1, 4))
def test_n_steps_follow_an_episode_across_collections_and_never_leave_it(capacity, collections, n):
    replay, batch = filled(functools.partial(Counter, (5,)), capacity, collections, num_envs=2)
    frames, arrays, _ = single_steps(everything(replay), 1, n)
    first, last = frames.observation[0][0, :, :, 0]
    np.testing.assert_array_equal(last - first, arrays["exists"][0].sum(axis=0))
    unfinished = batch.steps // 2 % 5
    assert ((last == np.minimum(first + n, 5)) | (last == unfinished)).all()
    assert (last[arrays["terminated"][0, -1] == 1] == 5).all()


@pytest.mark.parametrize("channels_last", [False, True])
def test_a_stack_of_frames_does_not_multiply_the_memory(channels_last):
    def env():
        image = Sampled(
            spaces.Box(0, 255, (32, 32), np.uint8), spaces.Discrete(2), lengths=(30, 60)
        )
        stacked = gym.wrappers.FrameStackObservation(image, 4)
        if not channels_last:
            return stacked
        space = spaces.Box(0, 255, (32, 32, 4), np.uint8)
        return gym.wrappers.TransformObservation(stacked, lambda x: np.moveaxis(x, 0, 2), space)

    replay, batch = filled(env, 1000, [6] * 500, num_envs=2)
    assert_holds_the_latest(replay, batch)
    assert replay.nbytes < 1.5 * 1000 * 32 * 32


def test_channels_that_are_no_stack_come_back_whole():
    env = functools.partial(Sampled, spaces.Box(0, 255, (3, 16, 16), np.uint8), UNIT)
    assert_holds_the_latest(*filled(env, 100, [7] * 60))


@given(st.lists(st.integers(0, 5), min_size=1, max_size=2000).filter(any), st.integers(0, 99))
def test_the_sum_tree_equals_a_cumulative_sum(weights, seed):
    tree, fractions = SumTree(len(weights)), np.random.default_rng(seed).random(50)
    tree.set(np.arange(len(weights)), np.array(weights))
    expected = np.searchsorted(np.cumsum(weights), fractions * sum(weights), side="right")
    np.testing.assert_array_equal(tree.find(fractions), expected)
    assert all(weights[i] for i in tree.find(np.array([0.0, 1.0])))


def test_sampling_follows_the_priorities():
    replay, _ = filled(Counter, 4, [6])
    replay.set_priorities(np.arange(2, 6), np.array([1.0, 1, 2, 4]))
    sample = replay.sample(8000)
    np.testing.assert_allclose(np.bincount(sample.ids)[2:] / 1000, [1, 1, 2, 4], atol=0.15)
    assert set(sample.probabilities[sample.ids == 5]) == {0.5}


def test_a_replay_that_cannot_fit_is_refused_before_any_step():
    env = functools.partial(Counter, features=100_000)
    agent = tfl.DQN(*spaces_of(env), tfl.DQNConfig(replay_size=10**7, hidden=()))
    with pytest.raises(tfl.UserError, match=r"10,000,000 steps of 400,0.. bytes needs 4,000\.. GB"):
        tfl.train(agent, env, steps=10)
    assert agent.steps == 0
