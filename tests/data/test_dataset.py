"""Logs are read exactly as a replay that holds them would be."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

import tfagents_lite as tfl
from tests.tasks import Counter, spaces_of
from tfagents_lite.data.dataset import Dataset, DatasetSample
from tfagents_lite.data.replay import windows
from tfagents_lite.data.replay.buffer import Sample
from tfagents_lite.specs.frames import PolicySpec

LENGTHS = st.lists(st.integers(1, 6), min_size=1, max_size=3)


def collected(lengths, ticks, truncates=False):
    """Parts of episodes, from two collectors that give out the same ids."""
    parts = []
    for seed in range(2):
        policy = tfl.RandomPolicy(*spaces_of(Counter))
        with tfl.Collector(
            lambda: Counter(lengths, truncates), policy, num_envs=2, seed=seed
        ) as collector:
            parts += [collector.collect(2 * ticks) for _ in range(3)]
    return parts


@given(LENGTHS, st.integers(1, 4), st.booleans())
def test_it_gives_the_windows_of_a_replay(lengths, ticks, truncates):
    parts = collected(lengths, ticks, truncates)
    dataset = Dataset(tfl.SequenceBatch.concatenate(parts))
    replay = tfl.ReplayBuffer(len(dataset))
    for part in parts:
        replay.add(part)
    ids, shape, policy_spec = (
        np.arange(len(dataset)),
        windows.WindowShape(2, 3, 2),
        PolicySpec(5, True),
    )
    ours, theirs = (
        windows.sequences(sample, 1, shape, policy_spec, np.random.default_rng(0))
        for sample in (DatasetSample(dataset, ids), Sample(replay, ids))
    )
    np.testing.assert_equal(ours.arrays, theirs.arrays)
    np.testing.assert_equal(ours.frames.columns(), theirs.frames.columns())


@given(LENGTHS, st.floats(0.01, 0.9))
def test_whole_episodes_are_held_out_and_never_drawn(lengths, share):
    dataset = Dataset(tfl.SequenceBatch.concatenate(collected(lengths, 2)))
    rest, held = dataset.hold_out(share, seed=0)
    rng = np.random.default_rng(0)
    kept, out = (part.sample_evenly(len(part), rng).ids for part in (rest, held))
    assert len(kept) and len(out) and sorted([*kept, *out]) == list(range(len(dataset)))
    assert {*dataset.following(out), *dataset.preceding(out)} <= set(out)
    assert set(rest.sample(50, rng).ids) <= set(kept)
    rest.set_priorities(kept[:1], np.array([3.0]))
    assert set(rest.sample(50, rng).ids) <= set(kept)


def test_an_action_beyond_its_bounds_is_read_as_the_environment_got_it():
    logs = tfl.record("random", "Pendulum-v1", steps=3)
    logs.actions[:, 0] = -4, 0.5, 2
    assert Dataset(logs).read(np.arange(3)).action.ravel().tolist() == [-1, 0.5, 1]


def test_a_memory_is_fed_the_rewards_that_were_paid_and_not_the_transformed_ones():
    logs = tfl.record("random", Counter, episodes=1)
    sample = DatasetSample(Dataset(logs.with_rewards([7, 8, 9]), logs.rewards), np.array([2]))
    shape, rng = windows.WindowShape(0, 1, 1), np.random.default_rng(0)
    read = windows.sequences(sample, 1, shape, PolicySpec(5, True), rng)
    assert read.frames.memory[0, :, 0, -1].tolist() == [2, 3]
    assert read.arrays["reward"].item() == 9
