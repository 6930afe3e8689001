"""The replay with many sequences in a batch, and with sets of very different sizes."""

import functools
import gc
import weakref
from unittest import mock

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st

import tfagents_lite as tfl
from tests.data.replay.test_buffer import assert_holds_the_latest, everything, filled
from tests.tasks import UNIT, Counter, Sampled, spaces_of
from tfagents_lite.data.replay import linker, windows
from tfagents_lite.data.replay.buffer import Sample
from tfagents_lite.specs.frames import PolicySpec

SET = spaces.Sequence(UNIT, stack=True)
TWO = spaces.Discrete(2)


class Crowds(gym.Env):
    """Its sets take `sizes` in turn. Every number in one is its size."""

    observation_space = SET
    action_space = TWO

    def __init__(self, sizes):
        self.sizes = sizes

    def reset(self, *, seed=None, options=None):
        self.time = -1
        return self.step(0)[0], {}

    def step(self, action):
        self.time += 1
        size = self.sizes[self.time % len(self.sizes)]
        return np.full((size, 2), size, np.float32), 0.0, False, False, {}


def copy_of(replay):
    copy = tfl.ReplayBuffer(replay.capacity)
    copy.prepare(replay.interface, 0)
    copy.restore(replay.state())
    return copy


def links_of(replay):
    ids = everything(replay).ids
    return [*replay.steps.take(ids), replay.following(ids), replay.state()["open"]]


@given(
    capacity=st.integers(1, 150),
    collections=st.lists(st.integers(1, 12), min_size=1, max_size=8),
    num_envs=st.integers(1, 5),
    longest=st.integers(1, 12),
    shuffles=st.booleans(),
)
def test_arrays_link_steps_as_the_loop_does(capacity, collections, num_envs, longest, shuffles):
    env = functools.partial(Counter, (3, 9, 1))
    collector = tfl.Collector(env, tfl.RandomPolicy(*spaces_of(env)), num_envs=num_envs)
    batches = [collector.collect(steps).split(longest) for steps in collections]
    looped, at_once = tfl.ReplayBuffer(capacity), tfl.ReplayBuffer(capacity)
    for batch in batches:
        batch = batch.shuffle(0) if shuffles else batch
        for replay, few_steps in ((looped, 10**6), (at_once, 0)):
            with mock.patch.object(linker, "FEW_STEPS", few_steps):
                replay.add(batch)
        np.testing.assert_equal(links_of(at_once), links_of(looped))
        np.testing.assert_equal(links_of(copy_of(at_once)), links_of(looped))


@settings(max_examples=10)
@given(st.integers(1, 60), st.lists(st.integers(1, 30), min_size=1, max_size=8))
def test_sets_and_graphs_come_back_whole_from_a_restored_replay(capacity, collections):
    space = spaces.Dict(
        at=UNIT,
        cards=spaces.Sequence(spaces.Dict(rank=TWO, place=UNIT)),
        either=spaces.OneOf([UNIT, SET]),
        map=spaces.Graph(UNIT, TWO),
        plain=spaces.Graph(TWO, None),
    )
    replay, batch = filled(functools.partial(Sampled, space, TWO), capacity, collections)
    assert_holds_the_latest(copy_of(replay), batch)


def test_one_large_set_takes_only_its_own_room():
    def replay_of(largest):
        return filled(lambda: Crowds([5] * 150 + [largest] + [5] * 150), 100_000, [10] * 30)[0]

    even, uneven = replay_of(5), replay_of(10_005)
    assert uneven.nbytes - even.nbytes == 10_000 * 2 * 4
    small, large = (uneven.read_frames(np.array(ids)).observation for ids in ([0, 1], [0, 150]))
    assert (small[0].shape, large[0].shape) == ((2, 8, 2), (2, 16_384, 2))
    assert large[1].sum(axis=1).tolist() == [5, 10_005]


def test_a_large_set_stops_counting_once_it_is_overwritten():
    def largest_after(collections):
        replay, _ = filled(lambda: Crowds([100] + [0] * 999), 20, [10] * collections)
        assert copy_of(replay).frames.largest_set == replay.frames.largest_set
        return replay.frames.largest_set

    assert (largest_after(2), largest_after(20)) == (128, 8)


def test_a_burn_in_may_hold_a_larger_set_than_its_window():
    replay, _ = filled(lambda: Crowds([1, 20, 2, 3, 4]), 10, [4])
    sample = Sample(replay, np.array([2]))
    shape = windows.WindowShape(burn_in=2, length=1, n_step=1)
    read = windows.sequences(sample, 1, shape, PolicySpec(3), np.random.default_rng(0))
    values, mask = (column[0, :, 0] for column in read.frames.observation)
    assert mask.sum(axis=1).tolist() == [1, 20, 2, 3]
    assert values.sum(axis=(1, 2)).tolist() == [2, 800, 8, 18]


def test_a_sample_that_cannot_fit_is_refused():
    replay, _ = filled(lambda: Crowds([60_000]), 10, [2])
    with pytest.raises(tfl.UserError, match=r"observation padded to 65,536 .* Lower batch_size"):
        replay.sample(2_000_000).to_batch()


def test_a_large_set_pads_only_the_update_that_draws_it():
    config = tfl.DQNConfig(hidden=(), warmup_steps=0, batch_size=2, gradient_steps=4)
    agent = tfl.DQN(SET, TWO, config)
    collector = tfl.Collector(lambda: Crowds([100] + [1] * 999), tfl.RandomPolicy(SET, TWO))
    agent.replay.add(collector.collect(500))
    results = agent.learn(collector.collect(4), agent.config.train_every, 1)
    assert [result.gradient_steps for result in results] == [1] * 4


def test_a_dropped_agent_frees_its_replay_without_a_collection():
    config = tfl.DQNConfig(hidden=(), warmup_steps=4, batch_size=2)
    agent = tfl.DQN(*spaces_of(Counter), config)
    gc.disable()
    try:
        run = tfl.train(agent, Counter, steps=12, progress=False)
        rows = weakref.ref(agent.replay.frames.rows)
        del agent, run
        assert rows() is None
    finally:
        gc.enable()
