"""Logged steps come in as ragged tensors, and recurrent training pads them in one place."""

import functools

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st

import tfagents_lite as tfl
from algorithms.reinforce import Reinforce
from tests.tasks import UNIT, Counter, Sampled, spaces_of
from tfagents_lite.data.replay.buffer import Sample
from tfagents_lite.data.replay.windows import WindowShape, sequences
from tfagents_lite.networks.lstm import LSTMCore

TWO = spaces.Discrete(2)
SEEN = spaces.Dict(at=spaces.Discrete(99, start=-1), x=UNIT)
ACTION = spaces.Tuple([spaces.Discrete(99, start=3), spaces.Box(0, 100, (1,))])


def logged(lengths, **changes):
    def count(more, entry):
        return tf.ragged.constant([[entry(t) for t in range(n + more)] for n in lengths])

    fields = {
        "observation": {"at": count(1, lambda t: t - 1), "x": count(1, lambda t: [t, 0.5])},
        "action": (count(0, lambda t: t + 3), count(0, lambda t: [10.0 * t])),
        "reward": count(0, lambda t: t + 1.0),
        "terminated": [n % 2 == 0 for n in lengths],
    }
    return tfl.SequenceBatch.from_ragged(SEEN, ACTION, **fields | changes)


@settings(max_examples=15)
@given(st.lists(st.integers(1, 6), min_size=1, max_size=4))
def test_ragged_episodes_come_out_padded_on_the_environments_scale(lengths):
    batch = logged(lengths)
    padded, time = batch.to_padded(), np.arange(max(lengths))
    mask = time < np.array(lengths)[:, None]
    np.testing.assert_array_equal(padded.mask, mask)
    np.testing.assert_array_equal(padded.observation["at"], mask * (time - 1))
    np.testing.assert_array_equal(padded.next_observation["x"][..., 0], mask * (time + 1))
    np.testing.assert_array_equal(padded.action[0], mask * (time + 3))
    np.testing.assert_allclose(padded.action[1][..., 0], mask * 10 * time, atol=1e-4)
    np.testing.assert_array_equal(padded.reward, mask * (time + 1))
    assert batch.terminated.tolist() == (~batch.truncated).tolist() == [n % 2 == 0 for n in lengths]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (
            {"reward": tf.ragged.constant([[1.0, 2], [1.0, 2]])},
            r'\["at"\] has 2 steps in episode 1, not 3',
        ),
        ({"reward": tf.ragged.constant([[1.0, np.nan], [1.0]])}, "NaN or infinite reward"),
        ({"terminated": [True]}, "one True or False for each of 2 episodes"),
        ({"action": ([[3, 2], [3]], [[[0.0]] * 2, [[0.0]]])}, r"action\[0\] .*outside Discrete"),
        ({"observation": {"at": [[0] * 3, [0] * 2]}}, r'observation\["x"\] is missing'),
    ],
)
def test_bad_episodes_are_named(changes, message):
    with pytest.raises(tfl.UserError, match=message):
        logged([2, 1], **changes)


def given_to_the_lstm(feed, monkeypatch):
    """Trains on episodes of 2, 4 and 1 steps. Returns inputs, restarts and real, [rows, time]."""
    traced = []
    unroll = LSTMCore.unroll

    def spy(core, inputs, stored, sequences, *rest):
        traced[:] = inputs[..., 0], sequences.restart
        return unroll(core, inputs, stored, sequences, *rest)

    class Reporting(Reinforce):
        def feed(self):
            return feed

        def update(self, steps, context):
            self.optimizer.minimize(steps.mean(self.baseline(steps.inputs)), context)
            arrays = [*traced, tf.reshape(steps.real, (3, -1))]
            numbers = tf.stack([tf.transpose(tf.cast(own[:3], tf.float32)) for own in arrays])
            flat = tf.unstack(tf.reshape(numbers, [-1]))
            return tfl.parts.Update({f"{i:03}": number for i, number in enumerate(flat)})

    monkeypatch.setattr(LSTMCore, "unroll", spy)
    episodes = [[10, 11], [20, 21, 22, 23], [30]]
    batch = tfl.SequenceBatch.from_ragged(
        *spaces_of(Counter),
        observation=[[[float(seen)] for seen in [*own, own[-1] + 1]] for own in episodes],
        action=[[0] * len(own) for own in episodes],
        reward=episodes,
        terminated=[True] * 3,
    )
    config = {"memory": "lstm", "memory_size": 2, "sequence_length": 3, "hidden": ()}
    agent = tfl.Agent(Reporting, *spaces_of(Counter), config | {"normalize_observations": False})
    metrics = agent.train(batch).metrics
    return np.reshape([metrics[name] for name in sorted(metrics) if name.isdigit()], (3, -1, 3))


def test_a_rollouts_lstm_gets_the_episodes_end_to_end_and_restarts_between_them(monkeypatch):
    seen, restart, real = given_to_the_lstm(tfl.parts.Rollouts(steps=7), monkeypatch)
    rows = [np.c_[s, r][is_real > 0].tolist() for s, r, is_real in zip(seen, restart, real)]
    assert sorted(filter(None, rows)) == [
        [[10, 1], [11, 0], [20, 1]],
        [[21, 1], [22, 0], [23, 0]],
        [[30, 1]],
    ]


def test_a_replays_lstm_gets_windows_that_stay_within_an_episode(monkeypatch):
    feed = tfl.parts.Replay.of(tfl.DQNConfig(burn_in=0, n_step=1))
    seen, restart, real = given_to_the_lstm(feed, monkeypatch)
    assert restart.tolist() == [[1, 0, 0]] * 7
    for step, window, is_real in zip([10, 11, 20, 21, 22, 23, 30], seen, real):
        learned = window[is_real > 0].tolist()
        assert step in learned
        assert learned == list(learned[0] + np.arange(len(learned)))
        assert learned[-1] in (10, 11, 20, 21, 22, 23, 30)


def test_another_policys_steps_get_the_memory_that_ppo_would_have_had():
    env = functools.partial(Sampled, UNIT, UNIT)
    config = {"memory": "lstm", "feed_previous": True, "hidden": (), "epochs": 1, "batch_size": 99}
    agent = tfl.PPO(UNIT, UNIT, config | {"sequence_length": 3})
    own, before = tfl.Collector(env, agent.policy).collect(20), agent.state()
    expected = agent.train(own).metrics
    agent.restore(before)
    assert agent.train(own.adapted_to(own.interface, 0)).metrics == pytest.approx(
        expected, abs=1e-5
    )


def test_a_replay_takes_any_policys_steps_and_fills_in_the_previous_action():
    config = {"memory": "gru", "memory_size": 2, "feed_previous": True, "hidden": ()}
    agent = tfl.DQN(*spaces_of(Counter), config | {"sequence_length": 2, "burn_in": 1})
    other = tfl.PPO(*spaces_of(Counter), {"memory": "lstm", "hidden": ()})
    replay = tfl.ReplayBuffer(99)
    for policy in (lambda _: 1, other.policy, agent.policy):
        replay.add(tfl.Collector(Counter, policy).collect(3))
    replay.add(tfl.Experience([[7.0]], [0], [1.0], [[8.0]], [False], [False]))
    assert np.isfinite(agent.train(replay.sample(8)).loss)
    shape, rng = WindowShape(0, 1, 1), np.random.default_rng()
    read = sequences(Sample(replay, np.array([0, 1, 8])), 1, shape, agent.policy.policy_spec, rng)
    start, scripted, own = read.frames.memory[0, 0]
    assert (start.tolist(), scripted.tolist()) == ([0] * 5, [0, 0, 0, 1, 1])
    assert own[:2].all()


def test_an_experience_enters_a_replay_once_the_spaces_are_known():
    replay, seen = tfl.ReplayBuffer(9), np.zeros((2, 2))
    experience = tfl.Experience(seen, [0, 1], [3, 5], seen, [True] * 2, [False] * 2)
    with pytest.raises(tfl.UserError, match=r"agent.transform\(experience\)"):
        replay.add(experience)
    replay.add(tfl.DQN(tf.TensorSpec([2]), TWO, {"hidden": ()}).transform(experience))
    replay.add(experience)
    assert Sample(replay, np.arange(len(replay))).to_batch().rewards.tolist() == [3, 5, 3, 5]
