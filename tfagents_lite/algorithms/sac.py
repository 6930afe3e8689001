"""Soft actor-critic (Haarnoja et al. 2018), for continuous, discrete and mixed actions.

Numbers are sampled and differentiated through. Choices are summed over exactly (Christodoulou
2019). Each kind has a temperature of its own.
"""

import math
from collections.abc import Iterable
from typing import Any

import tensorflow as tf

from tfagents_lite import Algorithm, SACConfig, parts

Critics = Iterable[parts.Network[parts.QValues]]


class SAC(Algorithm):
    config_type = SACConfig

    def __init__(self, build: parts.Builder, config: SACConfig) -> None:
        super().__init__(build, config)
        if config.share_network:
            actor_torso = build.torso("critic")
            critic_torsos = [actor_torso] * 2
        else:
            actor_torso = build.torso("actor")
            critic_torsos = [build.torso("critic") for _ in range(2)]
        limit = config.max_joint_actions
        self.critics = [build.critic(torso, max_joint_actions=limit) for torso in critic_torsos]
        self.target_critics = build.target(*self.critics)
        self.actor = build.policy(actor_torso, log_std=None, squashed=True)
        start = math.log(config.initial_temperature)
        # One for choices, and one for numbers.
        self.log_temperatures = build.variable([start, start], "log_temperature")
        self.optimizer = build.optimizer(self.actor, *self.critics, self.log_temperatures)
        self.choices = build.action_choices
        self.numbers = build.action_numbers

    def feed(self) -> parts.Feed:
        return parts.Replay.of(self.config, draws=2)

    def act(self, inputs: parts.Inputs, noise: parts.Noise) -> parts.Decision:
        policy = self.actor(inputs)

        def show() -> dict[str, Any]:
            q = parts.smallest([critic(inputs, policy.mode()) for critic in self.critics], policy)
            return policy.describe() | q.describe() | {"value": q.expected(policy)}

        return parts.Decision(policy.sample(noise), show)

    def soft_value(
        self,
        critics: Critics,
        inputs: parts.Inputs,
        policy: parts.ActionDistribution,
        noise: parts.Noise,
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns E min Q(s, a) + temperature * entropy, and the two entropies, [N, 2]."""
        action = policy.sample(noise)
        q = parts.smallest([critic(inputs, action) for critic in critics], policy)
        entropies = tf.stack([policy.choice_entropy(), policy.number_entropy(noise)], axis=1)
        temperatures = tf.stop_gradient(tf.exp(self.log_temperatures))
        return q.expected(policy) + tf.reduce_sum(temperatures * entropies, axis=1), entropies

    def update(self, steps: parts.Steps, context: parts.Context) -> parts.Update:
        config = self.config
        noise, next_noise = context.noise(), context.noise()

        next_policy = self.actor(steps.next_inputs)
        next_value, _ = self.soft_value(
            self.target_critics, steps.next_inputs, next_policy, next_noise
        )
        target = parts.td_target(steps.reward, steps.discount, next_value)
        q = tf.stack(
            [critic(steps.inputs, steps.action).of(steps.action) for critic in self.critics]
        )
        critic_loss = steps.mean(tf.reduce_mean(tf.square(q - target), axis=0) * steps.importance)

        policy = self.actor(steps.inputs)
        value, entropies = self.soft_value(self.critics, steps.inputs, policy, noise)
        actor_loss = -steps.mean(value)

        # A temperature falls while its entropy is above the target, and rises while it is below.
        choice_target = config.choice_entropy * policy.largest_choice_entropy()
        number_target = tf.fill(choice_target.shape, config.target_entropy * self.numbers)
        surplus = tf.stop_gradient(entropies - tf.stack([choice_target, number_target], axis=1))
        temperature_loss = steps.mean(tf.reduce_sum(self.log_temperatures * surplus, axis=1))

        objectives: Any = [
            (critic_loss, self.critics),  # A shared torso learns from this one alone.
            (actor_loss + temperature_loss, [self.actor, self.log_temperatures]),
        ]
        self.optimizer.minimize(objectives, context)
        self.target_critics.update(config.tau)

        metrics = {
            "loss": critic_loss + actor_loss,
            "critic_loss": critic_loss,
            "actor_loss": actor_loss,
            "q": steps.mean(tf.reduce_mean(q, axis=0)),
            "entropy": steps.mean(tf.reduce_sum(entropies, axis=1)),
        }
        choice_temperature, temperature = tf.unstack(tf.exp(self.log_temperatures))
        if self.choices:
            metrics["choice_temperature"] = choice_temperature
        if self.numbers:
            metrics["temperature"] = temperature
        return parts.Update(metrics, errors=tf.reduce_mean(tf.abs(q - target), axis=0))
