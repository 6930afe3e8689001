import functools

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st
from tfagents_lite.agents.transitions import Transitions

import tfagents_lite as tfl
from tests.tasks import UNIT, Counter, Sampled, spaces_of
from tfagents_lite.data.padding import WindowShape, pack, windows
from tfagents_lite.data.replay import Sample
from tfagents_lite.networks.memory import Core, LSTMCore


class RunningSum(tf_keras.layers.Layer):
    state_size = 1

    def call(self, inputs, states):
        return states[0] + inputs, [states[0] + inputs]


class NestedCell(keras.layers.Layer):
    state_size = {"fast": 3, "slow": (2, tf.TensorShape([2, 2]))}  # noqa: RUF012

    def __init__(self):
        super().__init__()
        self.dense = keras.layers.Dense(3, "tanh")

    def call(self, inputs, states):
        fast = self.dense(tf.concat([inputs, states["fast"], states["slow"][0]], axis=1))
        slow = (states["slow"][0] + fast[:, :2], states["slow"][1] * 0.5 + fast[:, 2:, None])
        return tf.concat([fast, slow[1][:, 0]], axis=1), {"fast": fast, "slow": slow}


class Ones(tf.Module):
    def __call__(self, observation):
        return tf.ones_like(observation)


def test_state_resets_between_episodes_and_survives_a_cut_rollout():
    config = tfl.PPOConfig(share_network=True, sequence_length=4)
    env = functools.partial(Counter, lengths=(2,))
    agent = tfl.PPO(*spaces_of(env), config, network=Ones, cell=RunningSum)
    collector = tfl.Collector(env, agent.policy)
    batch = tfl.SequenceBatch.concatenate([collector.collect(1), collector.collect(3)])
    assert batch.initial_state.ravel().tolist() == [0, 1, 0]
    packed = pack(batch, 4)
    frames = [tf.constant(c[batch.frame_of_step[packed.steps[0]]]) for c in batch.frames.columns()]
    features, _ = agent._torsos[0](agent._read(frames, tf.constant(packed.restart.T, tf.float32)))
    assert features.vectors[0].numpy().ravel().tolist() == [1, 2, 1, 2]


@pytest.mark.parametrize(
    "options",
    [{"memory": "lstm"}, {"memory": "gru", "feed_previous": True}, {"cell": NestedCell}],
    ids=["lstm", "gru", "nested"],
)
def test_unrolling_equals_stepping_so_the_ratio_starts_at_one(options):
    def env():
        return Sampled(UNIT, spaces.Tuple([UNIT, spaces.Discrete(3)]), lengths=(1, 20))

    cell = options.pop("cell", None)
    config = tfl.PPOConfig(epochs=1, batch_size=999, sequence_length=5, clip=1e-5, **options)
    agent = tfl.PPO(*spaces_of(env), config, cell=cell)
    rng = np.random.default_rng(0)  # Large weights make the memory matter.
    for variable in agent.trainable_variables:
        variable.assign_add(rng.normal(0, 0.1, variable.shape).astype(np.float32))
    collector = tfl.Collector(env, agent.policy, num_envs=3)
    collector.collect(21)
    batch = collector.collect(33)
    assert batch.initial_state.any()
    assert agent.train(batch).metrics["clip_fraction"] == 0


def test_the_lstms_own_gradient_equals_tensorflows():
    core, rng = LSTMCore(3), np.random.default_rng(0)
    inputs, stored = (tf.constant(rng.normal(size=(6, 2, n)), tf.float32) for n in (4, 6))
    restart = tf.constant(rng.random((6, 2)) < 0.3)
    core.step(inputs[0], stored[0])

    def results(unroll):
        with tf.GradientTape() as tape:
            tape.watch(inputs)
            outputs, last = unroll(core, inputs, stored, restart, stored[1])
            loss = tf.reduce_sum(tf.sin(3 * outputs))
        return [outputs, last, *tape.gradient(loss, [inputs, *core.cell.weights])]

    for ours, theirs in zip(results(LSTMCore.unroll), results(Core.unroll)):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)


@functools.cache
def small_ppo():
    config = tfl.PPOConfig(memory="lstm", memory_size=3, hidden=(4,), entropy_cost=0.1)
    return tfl.PPO(UNIT, spaces.Discrete(2), config)


@settings(max_examples=10)
@given(st.integers(1, 5), st.integers(1, 4), st.integers(0, 99))
def test_neither_the_amount_of_padding_nor_its_contents_matter(steps, pads, seed):
    agent, rng = small_ppo(), np.random.default_rng(seed)
    real = rng.normal(size=(steps, 5))

    def loss_and_gradients(padding):
        rows = tf.constant(np.concatenate([real, padding]), tf.float32)
        count = len(rows)
        frames = [rows[:, :2], tf.zeros((count, 0)), tf.zeros((count, 12))]
        fields = dict(zip(["log_prob", "advantage", "target"], tf.unstack(rows[:, 2:], axis=1)))
        fields |= {
            "action": tf.zeros((count, 1)),
            "real": tf.cast(tf.range(count) < steps, tf.float32),
        }
        with tf.GradientTape() as tape:
            loss = agent._loss(agent._read(frames, tf.eye(count, 1)), fields, 0.2, 0.1)["loss"]
        return [loss, *tape.gradient(loss, agent.trainable_variables)]

    padded = loss_and_gradients(rng.normal(0, 1000, (pads, 5)))
    for bare, other in zip(loss_and_gradients(np.zeros((0, 5))), padded):
        np.testing.assert_allclose(other, bare, rtol=1e-4, atol=1e-5)


def test_burn_in_reads_only_its_own_episode_and_passes_no_gradient():
    env = functools.partial(Counter, lengths=(4,))
    agent = tfl.DQN(*spaces_of(env), cell=RunningSum)
    replay = tfl.ReplayBuffer(99)
    replay.add(tfl.Collector(env, agent.policy).collect(12))
    shape = WindowShape(burn_in=2, length=1, n_step=2, recurrent=True)
    frames, arrays, _ = windows(
        Sample(replay, np.array([4, 5, 7])), 1, shape, np.random.default_rng()
    )
    frames = [tf.constant(column[0]) for column in frames]
    arrays = {name: tf.constant(values[0]) for name, values in arrays.items()}
    with tf.GradientTape() as tape:
        tape.watch(frames[0])
        now, later = Transitions(frames, arrays, shape, 1.0, agent._read).features(agent._torsos[0])
    # An episode shows 0, 1, 2, 3 and then 4; the windows start at 0, 1 and 3.
    assert now.vectors[0].numpy().ravel().tolist() == [0, 1, 6]
    assert later.vectors[0].numpy().ravel().tolist() == [3, 6, 10]
    gradient = tape.gradient(now.vectors[0], frames[0]).numpy()
    assert not gradient[:2].any()
    assert gradient[2].all()


def test_a_policy_that_reads_the_reward_asks_for_it():
    agent = tfl.PPO(UNIT, UNIT, tfl.PPOConfig(memory="gru", feed_previous=True))
    _, state = agent.policy.act([0.0, 0.0])
    with pytest.raises(tfl.UserError, match="previous reward"):
        agent.policy.act([0.0, 0.0], state)
    paid, unpaid = (agent.policy.act([0.0, 0.0], state, reward=r)[1] for r in (1.0, 0.0))
    assert not np.allclose(paid, unpaid)
