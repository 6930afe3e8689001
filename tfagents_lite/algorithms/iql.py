"""Implicit Q-learning (Kostrikov et al. 2022), for continuous, discrete and mixed actions.

No network is ever asked about an action outside the dataset. V learns an upper expectile of
the logged actions' Q, which stands in for their maximum, and the actor imitates those above V.
"""

import math
from typing import Any

import tensorflow as tf

from tfagents_lite import Algorithm, IQLConfig, parts

MIN_LOG_STD = -5.0  # As in the paper's code.


class IQL(Algorithm):
    config_type = IQLConfig

    def __init__(self, build: parts.Builder, config: IQLConfig) -> None:
        super().__init__(build, config)
        self.actor = build.policy(squash_mean=config.squash_mean, least_log_std=MIN_LOG_STD)
        self.critics = [build.critic(max_joint_actions=config.max_joint_actions) for _ in range(2)]
        self.target_critics = build.target(*self.critics)
        self.value = build.value(is_critic=False)
        self.reward_scale = build.reward_scale(floor=0)  # No larger reward is still to come.
        self.optimizer = build.optimizer(self.actor, *self.critics, self.value)

    def feed(self) -> parts.Feed:
        return parts.Replay.of(self.config)

    def act(self, inputs: parts.Inputs, noise: parts.Noise) -> parts.Decision:
        policy = self.actor(inputs)

        def show() -> dict[str, Any]:
            q = parts.smallest([critic(inputs, policy.mode()) for critic in self.critics], policy)
            return policy.describe() | q.describe() | {"value": self.value(inputs)}

        return parts.Decision(policy.sample(noise), show)

    def update(self, steps: parts.Steps, context: parts.Context) -> parts.Update:
        config, inputs, action = self.config, steps.inputs, steps.action

        target_q = tf.minimum(
            *(critic(inputs, action).of(action) for critic in self.target_critics)
        )
        advantage = target_q - self.value(inputs)
        side = tf.where(advantage > 0, config.expectile, 1 - config.expectile)
        value_loss = steps.mean(side * tf.square(advantage) * steps.importance)

        if config.normalize_rewards:
            steps = self.reward_scale.normalize(steps)
        target = parts.td_target(steps.reward, steps.discount, self.value(steps.next_inputs))
        q = tf.stack([critic(inputs, action).of(action) for critic in self.critics])
        critic_loss = steps.mean(tf.reduce_mean(tf.square(q - target), axis=0) * steps.importance)

        if config.normalize_advantages:
            advantage = steps.standardize(advantage)
        log_weight = tf.minimum(config.inverse_temperature * advantage, math.log(config.max_weight))
        weight = tf.stop_gradient(tf.exp(log_weight)) * steps.importance
        actor_loss = -steps.mean(weight * self.actor(inputs).log_prob(action))

        self.optimizer.minimize(value_loss + critic_loss + actor_loss, context)
        self.target_critics.update(config.tau)

        metrics = {
            "value_loss": value_loss,
            "critic_loss": critic_loss,
            "actor_loss": actor_loss,
            "q": self.reward_scale.unit() * steps.mean(tf.reduce_mean(q, axis=0)),
        }
        return parts.Update(metrics, errors=tf.reduce_mean(tf.abs(q - target), axis=0))
