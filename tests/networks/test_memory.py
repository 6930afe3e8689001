import functools
from unittest import mock

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st

import tfagents_lite as tfl
from tests.tasks import UNIT, Counter, Sampled, inputs_of, spaces_of
from tfagents_lite.data.packing import pack
from tfagents_lite.data.replay.buffer import Sample
from tfagents_lite.data.replay.windows import WindowShape, sequences
from tfagents_lite.learners.bursts import read_steps
from tfagents_lite.networks.inputs import SequenceInfo
from tfagents_lite.networks.lstm import LSTMCore
from tfagents_lite.networks.memory import Core
from tfagents_lite.networks.user_modules import Mode
from tfagents_lite.parts.context import Context
from tfagents_lite.parts.steps import Steps
from tfagents_lite.runtime.seeding import SeedStream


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
    packed = pack(batch, {}, 4)
    frames, restart = packed.frames.map(lambda column: column[0]), packed.steps["restart"].T
    inputs = inputs_of(agent, frames.observation[0], frames.memory, tf.constant(restart))
    assert agent.algorithm.actor.torso(inputs).vector.numpy().ravel().tolist() == [1, 2, 1, 2]


@pytest.mark.parametrize(
    "options",
    [{"memory": "lstm"}, {"memory": "gru", "feed_previous": True}, {"cell": NestedCell}],
    ids=["lstm", "gru", "nested"],
)
@pytest.mark.slow(but=["lstm"])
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
    mode = Mode(False, SeedStream())
    core.step(inputs[0], stored[0], mode)

    def results(unroll):
        with tf.GradientTape() as tape:
            tape.watch(inputs)
            outputs, last = unroll(
                core, inputs, stored, SequenceInfo(restart, None), stored[1], mode
            )
            loss = tf.reduce_sum(tf.sin(3 * outputs))
        return [outputs, last, *tape.gradient(loss, [inputs, *core.user.model.weights])]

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
        rows = np.float32(np.concatenate([real, padding]))
        count, found = len(rows), []
        agent.algorithm.optimizer = mock.Mock(minimize=lambda loss, _: found.append(loss))
        batch = Steps(
            inputs=inputs_of(agent, rows[:, :2], restart=tf.eye(count, 1)),
            action=tf.zeros(count, tf.int32),
            reward=None,
            discount=None,
            real=tf.cast(tf.range(count) < steps, tf.float32),
            extras=dict(zip(["old_log_prob", "advantage", "value_target"], tf.unstack(rows.T[2:]))),
        )
        with tf.GradientTape() as tape:
            agent.algorithm.update(
                batch, Context(0.0, 0.0, SeedStream(), agent.interface.action, count)
            )
        return [found[0], *tape.gradient(found[0], agent.trainable_variables)]

    padded = loss_and_gradients(rng.normal(0, 1000, (pads, 5)))
    for bare, other in zip(loss_and_gradients(np.zeros((0, 5))), padded):
        np.testing.assert_allclose(other, bare, rtol=1e-4, atol=1e-5)


def test_burn_in_reads_only_its_own_episode_and_passes_no_gradient():
    env = functools.partial(Counter, lengths=(4,))
    agent = tfl.DQN(*spaces_of(env), cell=RunningSum)
    replay = tfl.ReplayBuffer(99)
    replay.add(tfl.Collector(env, agent.policy).collect(12))
    shape = WindowShape(burn_in=2, length=1, n_step=2)
    sample = Sample(replay, np.array([4, 5, 7]))
    read = sequences(sample, 1, shape, agent.policy.policy_spec, np.random.default_rng())
    frames, arrays = tf.nest.map_structure(lambda a: tf.constant(a[0]), (read.frames, read.arrays))
    with tf.GradientTape() as tape:
        tape.watch(frames.observation[0])
        steps = read_steps(agent.agent_core, shape, frames, arrays, SeedStream())
        now, later = map(agent.algorithm.q.torso, (steps.inputs, steps.next_inputs))
    # An episode shows 0, 1, 2, 3 and then 4; the windows start at 0, 1 and 3.
    assert now.vectors[0].numpy().ravel().tolist() == [0, 1, 6]
    assert later.vectors[0].numpy().ravel().tolist() == [3, 6, 10]
    gradient = tape.gradient(now.vectors[0], frames.observation[0]).numpy()
    assert not gradient[:2].any()
    assert gradient[2].all()


def test_a_policy_that_reads_the_reward_asks_for_it():
    agent = tfl.PPO(UNIT, UNIT, tfl.PPOConfig(memory="gru", feed_previous=True))
    _, state = agent.policy.act([0.0, 0.0])
    with pytest.raises(tfl.UserError, match="previous reward"):
        agent.policy.act([0.0, 0.0], state)
    paid, unpaid = (agent.policy.act([0.0, 0.0], state, reward=r)[1] for r in (1.0, 0.0))
    assert not np.allclose(paid, unpaid)
