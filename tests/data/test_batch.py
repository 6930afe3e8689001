import functools

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

import tfagents_lite as tfl
from tests.tasks import Counter, spaces_of
from tfagents_lite.data.dataset import Dataset
from tfagents_lite.data.packing import pack

lengths = st.lists(st.integers(1, 9), min_size=1, max_size=6)


def episodes(lengths):
    env = functools.partial(Counter, lengths)
    return tfl.Collector(env, tfl.RandomPolicy(*spaces_of(env))).collect(sum(lengths))


def test_a_batch_presents_ragged_tensors():
    batch = episodes([2, 1])
    assert isinstance(batch.action, tf.RaggedTensor)
    assert batch.reward.to_list() == [[1, 2], [1]]
    assert batch.observation.to_list() == [[[0], [1]], [[0]]]
    assert batch.next_observation.to_list() == [[[1], [2]], [[1]]]


@given(lengths, st.integers(1, 7))
def test_ragged_to_padded_to_ragged_loses_nothing(lengths, row_length):
    batch = episodes(lengths)
    packed = pack(batch, {"reward": batch.rewards}, row_length).steps
    dense, real, restart = packed["reward"], packed["real"] > 0, packed["restart"] > 0
    again = tf.RaggedTensor.from_row_splits(dense[real], batch.row_splits)
    assert again.to_list() == batch.reward.to_list()
    assert restart[real & (dense == 1)].all()
    assert not restart[:, 1:][(real & (dense > 1))[:, 1:]].any()


@given(lengths, st.integers(1, 4), st.integers(0, 99))
def test_splitting_and_shuffling_can_be_undone(lengths, longest, seed):
    batch = episodes(lengths)
    parts = batch.split(longest).shuffle(seed)
    assert parts.lengths.max() <= longest
    assert parts.terminated.sum() == len(lengths)
    whole = tfl.SequenceBatch.concatenate([parts[:1], parts[1:]]).stitch()
    assert whole.terminated.all()
    for name in ("observation", "next_observation", "reward", "action"):
        assert sorted(getattr(whole, name).to_list()) == sorted(getattr(batch, name).to_list())


def counting(first, rewards):
    """One episode, with the id 0, that observes `first`, the next number and so on."""
    seen = [[[float(first + time)] for time in range(len(rewards) + 1)]]
    given = {"action": [[0] * len(rewards)], "reward": [rewards], "terminated": [True]}
    return tfl.SequenceBatch.from_ragged(*spaces_of(Counter), observation=seen, **given)


@pytest.mark.parametrize("lengths", [(2, 2), (2, 3)])
@pytest.mark.parametrize(("second", "seed"), [(0, None), (50, None), (50, 0), (50, 1)])
def test_joined_batches_keep_their_episodes_apart(lengths, second, seed):
    rewards = [[1, 2, 3, 4, 5, 6, 7], [11, 12, 13, 14, 15, 16, 17]]
    batches = map(counting, (0, second), rewards)
    joined = tfl.SequenceBatch.concatenate(map(tfl.SequenceBatch.split, batches, lengths))
    joined = joined if seed is None else joined.shuffle(seed)
    assert sorted(joined.stitch().reward.to_list()) == rewards


def test_parts_that_only_share_an_id_and_an_offset_are_not_joined():
    parts = [counting(0, [1, 2]).split(1)[0], counting(50, [3, 4]).split(1)[1]]
    joined = tfl.SequenceBatch.concatenate(parts)
    assert joined.stitch().lengths.tolist() == [1, 1]
    assert Dataset(joined).following(np.array([0])).tolist() == [0]


def test_27_wide_batches_with_different_longest_sequences_join_and_train():
    plans = [(99, 20, 20, 10, 1), (38, 38, 30, 20, 10, 10, 4), (63, 40, 40, 7), (150,), (21, 9) * 5]
    envs = [functools.partial(Counter, plans[i % 5], features=1430) for i in range(27)]
    config = tfl.PPOConfig(memory="lstm", memory_size=16, epochs=1, batch_size=512)
    agent = tfl.PPO(*spaces_of(envs[0]), config)
    batches = [tfl.Collector(env, agent.policy, seed=i).collect(150) for i, env in enumerate(envs)]
    assert [batch.observation.bounding_shape().numpy().tolist() for batch in batches[:5]] == [
        [5, 99, 1430], [7, 38, 1430], [4, 63, 1430], [1, 150, 1430], [10, 21, 1430],
    ]  # fmt: skip
    joined = tfl.SequenceBatch.concatenate(batches)
    assert joined.steps == 27 * 150
    assert joined.nbytes < 1.1 * joined.steps * 1430 * 4
    assert np.isfinite(agent.train(joined).loss)


def test_batches_from_other_spaces_do_not_join():
    env = functools.partial(Counter, features=2)
    other = tfl.Collector(env, tfl.RandomPolicy(*spaces_of(env))).collect(1)
    with pytest.raises(tfl.UserError, match="do not fit: observation"):
        tfl.SequenceBatch.concatenate([episodes([1]), other])
