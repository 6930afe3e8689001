"""A cell with `takes_sequences`, and the transformer in the example networks."""

import functools
import runpy
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

import tfagents_lite as tfl
from tests.tasks import UNIT, Counter, Sampled, spaces_of

EXAMPLE = Path(__file__).parents[2] / "networks" / "transformer_memory.py"
TransformerMemory = runpy.run_path(str(EXAMPLE))["TransformerMemory"]


class Total(tf.Module):
    """The sum of the features so far."""

    takes_sequences = True
    state_size = 1

    def __call__(self, features, state, real):
        totals = state + tf.cumsum(tf.where(real[..., None], features, 0.0))
        return totals, totals[-1]


class Sums(tfl.Algorithm):
    """Reports how far the memory is from 0 + 1 + ... + t, where `Counter` shows t."""

    config_type = tfl.OffPolicyConfig

    def __init__(self, build, config):
        super().__init__(build, config)
        self.torso = build.torso()
        self.actor = build.policy(self.torso)

    def feed(self):
        return tfl.parts.Replay.of(self.config)

    def act(self, inputs, noise):
        return tfl.parts.Decision(self.actor(inputs).sample(noise))

    def update(self, steps, context):
        def error(inputs):
            time = inputs.observation[:, 0]
            return steps.mean(tf.abs(self.torso(inputs).vector[:, 0] - time * (time + 1) / 2))

        total = steps.mean(self.torso(steps.inputs).vector[:, 0])
        errors = {"now": error(steps.inputs), "next": error(steps.next_inputs)}
        return tfl.parts.Update(errors | {"total": total})


@pytest.mark.parametrize("stored_states", [True, False])
def test_burn_in_and_padding_leave_each_step_its_own_history(stored_states):
    env = functools.partial(Counter, lengths=(1, 5, 9) if stored_states else (1, 2, 4))
    config = {"burn_in": 3, "sequence_length": 3, "n_step": 2, "normalize_observations": False}
    agent = tfl.Agent(Sums, *spaces_of(env), config, cell=Total)
    replay = tfl.ReplayBuffer(99)
    policy = agent.policy if stored_states else tfl.RandomPolicy(*spaces_of(env))
    replay.add(tfl.Collector(env, policy).collect(30))
    metrics = agent.train(replay.sample(64)).metrics
    assert metrics["now"] == metrics["next"] == 0
    assert metrics["total"] > 1


@pytest.mark.slow
def test_a_transformer_trains_on_what_it_acted_on_and_exports(tmp_path, caplog):
    env = functools.partial(Sampled, UNIT, spaces.Discrete(3), lengths=(1, 12))
    config = {"epochs": 1, "batch_size": 999, "sequence_length": 5, "clip": 1e-4, "hidden": ()}
    config |= {"share_network": True, "normalize_observations": False}
    agent = tfl.PPO(*spaces_of(env), config, cell=lambda: TransformerMemory(4, 2, 2, window=3))
    rng = np.random.default_rng(0)  # Large weights make the memory matter.
    for variable in agent.trainable_variables:
        variable.assign_add(rng.normal(0, 0.3, variable.shape).astype(np.float32))
    collector = tfl.Collector(env, agent.policy, num_envs=3)
    collector.collect(21)
    batch = collector.collect(33)
    assert batch.initial_state.any()
    assert "Acting through TensorFlow" not in caplog.text
    assert agent.train(batch).metrics["clip_fraction"] == 0

    tfl.export(agent, tmp_path / "policy")
    exported = tf.saved_model.load(tmp_path / "policy").signatures["serving_default"]
    state, exported_state = None, tf.zeros((1, batch.initial_state.shape[1]))
    for observation in rng.random((5, 2), np.float32):
        action, state = agent.policy.act(observation, state, greedy=True)
        outputs = exported(observation=tf.constant(observation[None]), state=exported_state)
        exported_state = outputs["next_state"]
        assert outputs["action"][0] == action
        np.testing.assert_allclose(exported_state[0], state, atol=1e-5)


def test_a_transformer_recalls_a_cue():
    env = functools.partial(gym.make, "tfagents_lite/Cue-v0", delay=3)
    config = {"sequence_length": 4, "discount": 0.9, "share_network": True, "hidden": ()}
    config |= {"rollout_steps": 256, "learning_rate": 3e-3}
    agent = tfl.PPO(*spaces_of(env), config, cell=lambda: TransformerMemory(8, window=4))
    tfl.train(agent, env, steps=4000, progress=False)
    assert tfl.evaluate(agent.policy, env, episodes=100).mean_return > 0.95  # Guessing gets 0.5.


def test_a_cell_that_returns_only_its_last_output_is_refused():
    class Last(Total):
        def __call__(self, features, state, real):
            return features[-1], state

    with pytest.raises(tfl.UserError, match=r"outputs of \[time, batch"):
        tfl.PPO(UNIT, UNIT, cell=Last)
