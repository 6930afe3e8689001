"""Rollouts with large sets are learned from one minibatch at a time, to the same effect."""

import dataclasses
import functools

import numpy as np
import pytest

import tfagents_lite as tfl
from tests.data.replay.test_large_buffers import SET, TWO, Crowds
from tfagents_lite.data import sized_frames
from tfagents_lite.specs.frames import stack


def rollout_of(counts, steps):
    env = functools.partial(Crowds, counts)
    batch = tfl.Collector(env, tfl.RandomPolicy(SET, TWO)).collect(steps)
    return batch.with_rewards(np.arange(steps) % 3)


@pytest.mark.slow
def test_minibatches_in_calls_of_their_own_learn_what_one_call_learns(monkeypatch):
    batch = rollout_of([5, 1, 8, 3], 11)
    memory = np.random.default_rng(0).random((12, 2), np.float32)
    batch = dataclasses.replace(batch, frames=batch.frames._replace(memory=memory))
    settings = {"hidden": (), "batch_size": 4, "epochs": 2, "sequence_length": 2, "memory_size": 2}
    config = tfl.PPOConfig(memory="gru", share_network=True, **settings)
    together, apart = (tfl.PPO(SET, TWO, config) for _ in range(2))
    expected = together.train(batch)
    monkeypatch.setattr(sized_frames, "SMALL_SET", 0)
    found = apart.train(batch)
    assert found.gradient_steps == expected.gradient_steps == 6
    assert found.metrics == pytest.approx(expected.metrics, abs=1e-4)
    for ours, theirs in zip(apart.get_weights(), together.get_weights(), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)
    flat = (agent.agent_core.graph.weights.read() for agent in (apart, together))
    np.testing.assert_allclose(*flat, atol=1e-5)


def test_frames_are_padded_only_to_the_largest_set_among_them():
    frames = sized_frames.SizedFrames(rollout_of([5, 9, 3_000, 2], 3))
    assert frames.max_frames == 16
    for rows, shape, counts in [([0, 3], 8, [5, 2]), ([1], 16, [9]), ([3, 2], 4_096, [2, 3_000])]:
        values, mask = frames.take(np.array(rows)).observation
        assert values.shape == (len(rows), shape, 2)
        assert mask.sum(axis=1).tolist() == values[:, 0, 0].tolist() == counts


def test_a_collection_that_cannot_fit_is_refused():
    small, large = (np.broadcast_to(np.float32(0), (count, 2**16)) for count in (1, 60_000))
    with pytest.raises(tfl.UserError, match=r"padded to 65,536 elements, .* Collect fewer steps"):
        stack([small] * 999 + [large], variable=True)
