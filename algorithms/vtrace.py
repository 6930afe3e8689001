"""V-trace, the off-policy actor-critic of IMPALA (Espeholt et al. 2018), as a custom algorithm.

    tfagents-train --agent=algorithms/vtrace.py:VTrace --env=CartPole-v1 --root_dir=runs/vtrace

It learns from a small replay buffer, and corrects for the older policies that filled it. That takes
the behaviour policy's log-probability, which travels from `act` to `update` as an extra, and a sum
backwards through time, over the time-major view of a minibatch.
"""

import dataclasses
from typing import Any

import tensorflow as tf

import tfagents_lite as tfl


@dataclasses.dataclass
class VTraceConfig:
    max_importance: float = 1.0  # Both of the paper's limits, on rho and on c.
    entropy_cost: float = 0.01
    value_cost: float = 0.5
    # The replay buffer and every agent have these settings. Naming them changes their defaults.
    replay_size: int = 2_000
    warmup_steps: int = 0
    train_every: int = 16
    collect_steps: int = 64
    batch_size: int = 256
    learning_rate: float = 2e-3
    max_gradient_norm: float = 1.0


def vtrace(
    steps: tfl.parts.Steps, value: tf.Tensor, next_value: tf.Tensor, rho: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the value targets v_s and the policy gradient's advantages, each [N].

    v_s - V(s) = rho (r + discount V(s') - V(s)) + discount rho (v_s' - V(s'))
    """
    delta = steps.to_time_major(rho * (steps.reward + steps.discount * next_value - value))
    decay = steps.to_time_major(rho * steps.discount) * steps.continues
    corrections = [tf.zeros_like(delta[0])]
    for time in reversed(range(delta.shape[0])):
        corrections.insert(0, delta[time] + decay[time] * corrections[0])
    # With one limit for rho and c, the advantage rho (r + discount v_s' - V(s)) is this very sum.
    advantage = tf.stop_gradient(steps.from_time_major(tf.stack(corrections[:-1])))
    return tf.stop_gradient(value) + advantage, advantage


class VTrace(tfl.Algorithm):
    config_type = VTraceConfig

    def __init__(self, build: tfl.parts.Builder, config: Any) -> None:
        super().__init__(build, config)
        self.actor = build.policy()
        self.critic = build.value()
        self.reward_scale = build.reward_scale()
        self.optimizer = build.optimizer(self.actor, self.critic)

    def feed(self) -> tfl.parts.Feed:
        return tfl.parts.Replay.of(self.config, sequences=True)

    def act(self, inputs: tfl.parts.Inputs, noise: tfl.parts.Noise) -> tfl.parts.Decision:
        policy = self.actor(inputs)
        action = policy.sample(noise)
        return tfl.parts.Decision(
            action, policy.describe, extras={"log_prob": policy.log_prob(action)}
        )

    def update(self, steps: tfl.parts.Steps, context: tfl.parts.Context) -> tfl.parts.Update:
        config = self.config
        steps = self.reward_scale.normalize(steps)
        policy = self.actor(steps.inputs)
        log_prob = policy.log_prob(steps.action)
        rho = tf.minimum(tf.exp(log_prob - steps.extras["log_prob"]), config.max_importance)
        value = self.critic(steps.inputs)
        target, advantage = vtrace(steps, value, self.critic(steps.next_inputs), rho)

        policy_loss = -steps.mean(steps.standardize(advantage) * log_prob)
        value_loss = steps.mean(tf.square(target - value))
        entropy = steps.mean(policy.entropy())
        loss = policy_loss + config.value_cost * value_loss - config.entropy_cost * entropy
        self.optimizer.minimize(loss, context)
        metrics = {"value_loss": value_loss, "entropy": entropy, "rho": steps.mean(rho)}
        return tfl.parts.Update(metrics)
