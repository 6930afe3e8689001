"""Soft actor-critic (Haarnoja et al. 2018), for continuous, discrete and mixed actions.

Numbers are sampled and differentiated through. Choices are summed over exactly (Christodoulou
2019). Each kind has a temperature of its own. `quantiles` makes it TQC (Kuznetsov et al. 2020), and
`batch_norm` CrossQ (Bhatt et al. 2024) or, with targets, close to XQC (Palenicek et al. 2025).
"""

import math
from typing import Any, NamedTuple

import tensorflow as tf

from tfagents_lite import Algorithm, SACConfig, parts

VALUE_SIZE = 10.0  # An actor climbs small differences of values, which must stand out from noise.


class CriticFit(NamedTuple):
    """For each step, as means over the critics."""

    losses: tf.Tensor
    errors: tf.Tensor
    q: tf.Tensor
    next_entropies: tf.Tensor


class ActorFit(NamedTuple):
    loss: tf.Tensor
    total: tf.Tensor  # With the temperatures' loss.
    entropies: tf.Tensor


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
        self.critics = [
            build.critic(
                torso,
                max_joint_actions=config.max_joint_actions,
                quantiles=config.quantiles,
                batch_norm=config.batch_norm,
                layer_norm=config.layer_norm,
            )
            for torso in critic_torsos
        ]
        self.target_critics = build.target(*self.critics) if config.target_critics else None
        self.actor = build.policy(
            actor_torso, log_std=None, squashed=True, delay=config.actor_delay
        )
        self.reward_scale = build.reward_scale(config.normalize_rewards, size=VALUE_SIZE)
        start = math.log(config.initial_temperature)
        # One for choices, and one for numbers.
        self.log_temperatures = build.variable([start, start], "log_temperature")
        if config.policy_delay == 1:
            self.optimizer = build.optimizer(self.actor, *self.critics, self.log_temperatures)
        else:
            self.optimizer = build.optimizer(*self.critics)
            self.actor_optimizer = build.optimizer(
                self.actor, self.log_temperatures, leaving=self.optimizer
            )
        self.may_normalize_actions = config.batch_norm or critic_torsos[0] is None
        self.choices = build.action_choices
        self.numbers = build.action_numbers

    def feed(self) -> parts.Feed:
        return parts.Replay.of(self.config, draws=2, noise_color=self.config.noise_color)

    def act(self, inputs: parts.Inputs, noise: parts.Noise) -> parts.Decision:
        policy = self.actor(inputs)

        def show() -> dict[str, Any]:
            q = self.combine([critic(inputs, policy.mode()) for critic in self.critics], policy)
            return policy.describe() | q.describe() | {"value": q.expected(policy)}

        return parts.Decision(policy.sample(noise), show)

    def combine(self, q: list[parts.QValues], policy: parts.ActionDistribution) -> parts.QValues:
        """Quantiles have been made cautious in their targets already."""
        return parts.average(q) if self.config.quantiles else parts.smallest(q, policy)

    def entropy_bonus(self, entropies: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(tf.stop_gradient(tf.exp(self.log_temperatures)) * entropies, axis=1)

    def values(
        self, steps: parts.Steps, next_action: Any
    ) -> tuple[list[parts.QValues], list[parts.QValues]]:
        """Returns each critic's Q(s, a), and the Q(s', a') to bootstrap from."""
        targets = self.critics if self.target_critics is None else self.target_critics
        if self.config.batch_norm:  # One batch holds both, so that they share its moments.
            both = steps.with_next(next_action)
            halves = [critic(*both).halves() for critic in self.critics]
            later = halves if targets is self.critics else [q(*both).halves() for q in targets]
            return [q for q, _ in halves], [q for _, q in later]
        next_q = [critic(steps.next_inputs, next_action) for critic in targets]
        return [critic(steps.inputs, steps.action) for critic in self.critics], next_q

    def critic_fit(self, steps: parts.Steps, noise: parts.Noise) -> CriticFit:
        config = self.config
        policy = self.actor(steps.next_inputs)
        action = policy.sample(noise)
        entropies = _entropies(policy, noise)
        q, next_q = self.values(steps, action)
        if config.quantiles:
            pooled = tf.sort(tf.concat([own.quantiles_of(action) for own in next_q], axis=1))
            next_value = pooled[:, : config.critics * (config.quantiles - config.dropped_quantiles)]
        else:
            next_value = parts.smallest(next_q, policy).expected(policy)[:, None]
        next_value += self.entropy_bonus(entropies)[:, None]
        target = parts.td_target(steps.reward[:, None], steps.discount[:, None], next_value)

        means = tf.stack([own.of(steps.action) for own in q])
        errors = means - tf.reduce_mean(target, axis=1)
        if config.quantiles:
            losses = [parts.quantile_huber(own.quantiles_of(steps.action), target) for own in q]
        else:
            losses = tf.square(errors)
        return CriticFit(
            losses=tf.reduce_mean(losses, axis=0),
            errors=tf.reduce_mean(tf.abs(errors), axis=0),
            q=tf.reduce_mean(means, axis=0),
            next_entropies=entropies,
        )

    def actor_fit(self, steps: parts.Steps, noise: parts.Noise) -> ActorFit:
        config = self.config
        policy = self.actor(steps.inputs)
        action = policy.sample(noise)
        inputs = steps.inputs.for_inference() if self.may_normalize_actions else steps.inputs
        q = self.combine([critic(inputs, action) for critic in self.critics], policy)
        entropies = _entropies(policy, noise)
        actor_loss = -steps.mean(q.expected(policy) + self.entropy_bonus(entropies))

        # A temperature falls while its entropy is above the target, and rises while it is below.
        choice_target = config.choice_entropy * policy.largest_choice_entropy()
        number_target = tf.fill(choice_target.shape, config.target_entropy * self.numbers)
        surplus = tf.stop_gradient(entropies - tf.stack([choice_target, number_target], axis=1))
        temperature_loss = steps.mean(tf.reduce_sum(self.log_temperatures * surplus, axis=1))
        return ActorFit(actor_loss, actor_loss + temperature_loss, entropies)

    def update(self, steps: parts.Steps, context: parts.Context) -> parts.Update:
        config = self.config
        steps = self.reward_scale.normalize(steps)
        noise, next_noise = context.noise(), context.noise()

        fit = self.critic_fit(steps, next_noise)
        critic_loss = steps.mean(fit.losses * steps.importance)
        mean_q = self.reward_scale.unit() * steps.mean(fit.q)
        metrics = {"loss": critic_loss, "critic_loss": critic_loss, "q": mean_q}
        if config.policy_delay == 1:
            actor_loss, total, entropies = self.actor_fit(steps, noise)
            objectives: Any = [
                (critic_loss, self.critics),  # A shared torso learns from this one alone.
                (total, [self.actor, self.log_temperatures]),
            ]
            self.optimizer.minimize(objectives, context)
            metrics |= {"loss": critic_loss + actor_loss, "actor_loss": actor_loss}
        else:
            entropies = fit.next_entropies
            self.optimizer.minimize(critic_loss, context)
            is_due = self.optimizer.steps % config.policy_delay == 0
            self.actor_optimizer.minimize(
                lambda: self.actor_fit(steps, noise).total, context, when=is_due
            )
        if self.target_critics is not None:
            self.target_critics.update(config.tau)

        metrics["entropy"] = steps.mean(tf.reduce_sum(entropies, axis=1))
        choice_temperature, temperature = tf.unstack(tf.exp(self.log_temperatures))
        if self.choices:
            metrics["choice_temperature"] = choice_temperature
        if self.numbers:
            metrics["temperature"] = temperature
        return parts.Update(metrics, fit.errors)


def _entropies(policy: parts.ActionDistribution, noise: parts.Noise) -> tf.Tensor:
    """[N, 2]: of the choices, and of the numbers."""
    return tf.stack([policy.choice_entropy(), policy.number_entropy(noise)], axis=1)
