"""Soft actor-critic (Haarnoja et al. 2018), for continuous, discrete and mixed actions.

Continuous actions are sampled and differentiated through. Discrete ones are summed over exactly
(Christodoulou 2019). Each kind has a temperature of its own.
"""

import math
from typing import Any

import tensorflow as tf

from tfagents_lite import Algorithm, SACConfig, parts
from tfagents_lite.algorithms.sac_critics import Critics, QuantileCritics

VALUE_SIZE = 10.0  # An actor climbs small differences of values, which must stand out from noise.


class SAC(Algorithm):
    config_type = SACConfig

    def __init__(self, build: parts.Builder, config: SACConfig) -> None:
        super().__init__(build, config)
        if config.share_network:
            actor_torso = build.torso("critic")
            critic_torsos = [actor_torso] * config.critics
        else:
            actor_torso = build.torso("actor")
            critic_torsos = [build.torso("critic") for _ in range(config.critics)]
        critics = QuantileCritics if config.quantiles else Critics
        self.critics = critics(build, config, critic_torsos)
        self.actor = build.policy(
            actor_torso, log_std=None, squashed=True, delay=config.actor_delay
        )
        self.reward_scale = build.reward_scale(config.normalize_rewards, size=VALUE_SIZE)
        start = math.log(config.initial_temperature)
        self.log_temperatures = build.variable([start, start], "log_temperature")
        if config.policy_delay == 1:
            self.optimizer = build.optimizer(self.actor, *self.critics, self.log_temperatures)
        else:
            self.optimizer = build.optimizer(*self.critics)
            self.actor_optimizer = build.optimizer(
                self.actor, self.log_temperatures, leaving=self.optimizer
            )
        self.is_discrete = bool(build.action_choices)
        self.continuous_size = build.action_numbers

    def feed(self) -> parts.Feed:
        return parts.Replay.of(self.config, draws=2, noise_color=self.config.noise_color)

    def act(self, inputs: parts.Inputs, noise: parts.Noise) -> parts.Decision:
        policy = self.actor(inputs)

        def show() -> dict[str, Any]:
            q = self.critics(inputs, policy.mode(), policy)
            return policy.describe() | q.describe() | {"value": q.expected(policy)}

        return parts.Decision(policy.sample(noise), show)

    def entropy_bonus(self, entropies: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(tf.stop_gradient(tf.exp(self.log_temperatures)) * entropies, axis=1)

    def actor_losses(self, steps: parts.Steps, noise: parts.Noise) -> tuple[tf.Tensor, ...]:
        """Returns the actor's loss, the temperatures' loss, and the entropies."""
        config = self.config
        policy = self.actor(steps.inputs)
        q = self.critics(steps.inputs, policy.sample(noise), policy)
        entropies = _entropies(policy, noise)
        actor_loss = -steps.mean(q.expected(policy) + self.entropy_bonus(entropies))

        # A temperature falls while its entropy is above the target, and rises while it is below.
        discrete = config.choice_entropy * policy.largest_choice_entropy()
        continuous = tf.fill(discrete.shape, config.target_entropy * self.continuous_size)
        surplus = tf.stop_gradient(entropies - tf.stack([discrete, continuous], axis=1))
        temperature_loss = steps.mean(tf.reduce_sum(self.log_temperatures * surplus, axis=1))
        return actor_loss, temperature_loss, entropies

    def update(self, steps: parts.Steps, context: parts.Context) -> parts.Update:
        config, critics = self.config, self.critics
        steps = self.reward_scale.normalize(steps)
        noise, next_noise = context.noise(), context.noise()

        next_policy = self.actor(steps.next_inputs)
        next_action = next_policy.sample(next_noise)
        entropies = _entropies(next_policy, next_noise)
        qs, next_qs = critics.evaluate(steps, next_action)
        next_value = critics.next_value(next_qs, next_action, next_policy)
        next_value += self.entropy_bonus(entropies)[:, None]
        target = parts.td_target(steps.reward[:, None], steps.discount[:, None], next_value)
        losses = tf.reduce_mean([critics.loss(q, steps.action, target) for q in qs], axis=0)
        critic_loss = steps.mean(losses * steps.importance)

        values = tf.stack([q.of(steps.action) for q in qs])
        errors = tf.reduce_mean(tf.abs(values - tf.reduce_mean(target, axis=1)), axis=0)
        mean_q = self.reward_scale.unit() * steps.mean(tf.reduce_mean(values, axis=0))
        metrics = {"loss": critic_loss, "critic_loss": critic_loss, "q": mean_q}

        if config.policy_delay == 1:
            actor_loss, temperature_loss, entropies = self.actor_losses(steps, noise)
            objectives: Any = [
                (critic_loss, list(critics)),  # A shared torso learns from this one alone.
                (actor_loss + temperature_loss, [self.actor, self.log_temperatures]),
            ]
            self.optimizer.minimize(objectives, context)
            metrics |= {"loss": critic_loss + actor_loss, "actor_loss": actor_loss}
        else:
            self.optimizer.minimize(critic_loss, context)
            is_due = self.optimizer.steps % config.policy_delay == 0
            self.actor_optimizer.minimize(
                lambda: tf.add(*self.actor_losses(steps, noise)[:2]), context, when=is_due
            )
        critics.update_targets()

        metrics["entropy"] = steps.mean(tf.reduce_sum(entropies, axis=1))
        discrete_temperature, continuous_temperature = tf.unstack(tf.exp(self.log_temperatures))
        if self.is_discrete:
            metrics["choice_temperature"] = discrete_temperature
        if self.continuous_size:
            metrics["temperature"] = continuous_temperature
        return parts.Update(metrics, errors)


def _entropies(policy: parts.ActionDistribution, noise: parts.Noise) -> tf.Tensor:
    """[N, 2]: of the discrete actions, and of the continuous ones."""
    return tf.stack([policy.choice_entropy(), policy.number_entropy(noise)], axis=1)
