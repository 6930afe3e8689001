"""What `act` records stays with its step, in every collector, a replay buffer and a checkpoint."""

import functools

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

import tfagents_lite as tfl
from tests.collectors.test_extras import TIME, TWO, WAYS, Engine
from tests.tasks import ThreeMoves
from tfagents_lite import parts
from tfagents_lite.data.replay.buffer import Sample

SETTINGS = {"normalize_observations": False, "hidden": (), "memory": "gru", "memory_size": 2}


class Recording(tfl.Algorithm):
    """Records its choice and what it saw. Its update reports how far those are from the step's."""

    def __init__(self, build, config):
        self.value = build.value()

    def feed(self):
        return parts.Replay.of(tfl.DQNConfig(warmup_steps=8, train_every=4, batch_size=8))

    def act(self, inputs, noise):
        action = tf.argmax(noise.gumbel, axis=1)
        seen = tf.cast(tf.reshape(inputs.frames.observation[0], [-1, 1, 1]), tf.float32)
        return parts.Decision(action, extras={"chosen": action, "seen": tf.tile(seen, [1, 2, 3])})

    def update(self, steps, context):
        seen = tf.cast(tf.reshape(steps.inputs.frames.observation[0], [-1]), tf.float32)
        gap = steps.mean(tf.abs(steps.extras["seen"][:, 1, 2] - seen))
        return parts.Update({"gap": gap, "seen": steps.mean(seen)})


@pytest.fixture(scope="module")
def agent():
    agent = tfl.Agent(Recording, TIME, TWO, SETTINGS)
    agent.count(8)  # Past the warm-up.
    return agent


def check(batch):
    seen = batch.frames.observation[0][batch.frame_of_step].reshape(-1, 1, 1)
    np.testing.assert_array_equal(batch.extras["seen"], np.tile(seen, [1, 2, 3]))
    np.testing.assert_array_equal(batch.extras["chosen"], batch.actions[:, 0])
    assert batch.actions.shape == (batch.steps, 1)


@pytest.mark.parametrize("way", WAYS)
def test_every_collector_keeps_them_with_their_step(way, agent):
    env, options, size = WAYS[way]
    with tfl.Collector(env, agent, info_extras=["fuel"], **options) as collector:
        batch = tfl.SequenceBatch.concatenate(collector.collect(size) for _ in range(28 // size))
    check(batch)
    assert batch.extras.keys() == {"chosen", "seen", "random_action", "fuel", "env_discount"}
    assert not batch.extras["random_action"].any()


def test_acting_returns_only_the_action_and_the_memory(agent):
    _, state = agent.policy.act(np.float32([7]))
    _, states = agent.policy.act_batch(np.float32([[7]]))
    assert state.shape == (2,)
    np.testing.assert_allclose(states, [state], atol=1e-5)


@pytest.mark.parametrize("env, seen", [(Engine, TIME), (ThreeMoves, spaces.Discrete(4))])
def test_they_reach_the_update_through_a_checkpoint(env, seen, tmp_path):
    train = functools.partial(tfl.train, root_dir=tmp_path, checkpoint_every=4, progress=False)
    for steps in (16, 32):
        agent = tfl.Agent(Recording, seen, TWO, {"normalize_observations": False})
        train(agent, env, steps=steps)
    sample = Sample(agent.replay, np.arange(len(agent.replay)))
    is_random = sample.to_batch().extras["random_action"]
    assert (is_random.sum(), is_random[:6].sum()) == (8, 6)
    check(sample.to_batch())
    metrics = agent.train(sample).metrics
    assert metrics["gap"] == 0 < metrics["seen"]


@pytest.mark.parametrize("extras", [{"mean": 0.5}, {"random_action": 1}, [1]])
def test_extras_without_rows_or_with_a_reserved_name_are_refused(extras):
    class Faulty(Recording):
        def act(self, inputs, noise):
            return parts.Decision(tf.argmax(noise.gumbel, axis=1), extras=extras)

    with pytest.raises(tfl.UserError, match="Decision's extras"):
        tfl.Agent(Faulty, TIME, TWO)
