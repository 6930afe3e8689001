"""Twin delayed DDPG (Fujimoto et al. 2018), for continuous, discrete and mixed actions.

The actor's continuous actions follow the first critic's gradient. Its discrete ones, which have no
gradient, imitate those that this critic values most.
"""

import math
from typing import Any

import tensorflow as tf

from tfagents_lite import Algorithm, TD3Config, parts

DISCRETE_EPSILON = 0.1  # Gaussian noise explores continuous actions only.
MIN_NOISE = 1e-3
VALUE_SIZE = 10.0  # As for SAC.


class TD3(Algorithm):
    config_type = TD3Config

    def __init__(self, build: parts.Builder, config: TD3Config) -> None:
        super().__init__(build, config)
        shared = build.torso("critic") if config.share_network else None
        limit = config.max_joint_actions
        self.critics = [
            build.critic(shared, max_joint_actions=limit, layer_norm=config.layer_norm)
            for _ in range(config.critics)
        ]
        log_std = math.log(max(config.action_noise, MIN_NOISE))  # Only `warm_start` reads it.
        self.actor = build.policy(
            shared, log_std=log_std, squash_mean=config.squash_mean, delay=config.actor_delay
        )
        self.targets = build.target(self.actor, *self.critics)
        self.reward_scale = build.reward_scale(config.normalize_rewards, size=VALUE_SIZE)
        self.critic_optimizer = build.optimizer(*self.critics)
        self.actor_optimizer = build.optimizer(self.actor, leaving=self.critic_optimizer)
        default_epsilon = DISCRETE_EPSILON if build.action_choices else 0.0
        self.epsilon = default_epsilon if config.epsilon is None else config.epsilon

    def feed(self) -> parts.Feed:
        return parts.Replay.of(self.config, draws=1, noise_color=self.config.noise_color)

    def act(self, inputs: parts.Inputs, noise: parts.Noise) -> parts.Decision:
        policy = self.actor(inputs)

        def show() -> dict[str, Any]:
            action = policy.shifted(0.0)
            q = parts.smallest([critic(inputs, action) for critic in self.critics], policy)
            mean = {name: values for name, values in policy.describe().items() if name == "mean"}
            return mean | q.describe() | {"value": q.of(action)}

        return parts.Decision(policy.shifted(self.config.action_noise * noise.normal), show)

    def exploration(self, schedule: parts.Schedule) -> float:
        return self.epsilon

    def actor_loss(self, steps: parts.Steps) -> tf.Tensor:
        policy = self.actor(steps.inputs)
        action = policy.shifted(0.0)
        q = self.critics[0](steps.inputs.for_inference(), action)
        agreement = policy.choice_log_prob(q.best(action))
        return steps.mean(policy.overshoot() - q.of(action) - agreement)

    def update(self, steps: parts.Steps, context: parts.Context) -> parts.Update:
        config = self.config
        steps = self.reward_scale.normalize(steps)
        target_actor, *target_critics = self.targets

        limit = config.target_noise_clip
        smoothing = tf.clip_by_value(config.target_noise * context.noise().normal, -limit, limit)
        next_action = target_actor(steps.next_inputs).shifted(smoothing)
        next_q = [
            critic(steps.next_inputs, next_action).of(next_action) for critic in target_critics
        ]
        target = parts.td_target(steps.reward, steps.discount, tf.reduce_min(next_q, axis=0))

        q = tf.stack(
            [critic(steps.inputs, steps.action).of(steps.action) for critic in self.critics]
        )
        critic_loss = steps.mean(tf.reduce_mean(tf.square(q - target), axis=0) * steps.importance)
        self.critic_optimizer.minimize(critic_loss, context)

        is_due = self.critic_optimizer.steps % config.policy_delay == 0
        self.actor_optimizer.minimize(lambda: self.actor_loss(steps), context, when=is_due)
        self.targets.update(config.tau, when=is_due)

        mean_q = self.reward_scale.unit() * steps.mean(tf.reduce_mean(q, axis=0))
        metrics = {"loss": critic_loss, "q": mean_q}
        return parts.Update(metrics, errors=tf.reduce_mean(tf.abs(q - target), axis=0))
