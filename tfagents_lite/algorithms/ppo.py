"""Proximal policy optimization (Schulman et al. 2017)."""

from typing import Any

import numpy as np
import tensorflow as tf

from tfagents_lite import Algorithm, PPOConfig, parts


class PPO(Algorithm):
    config_type = PPOConfig

    def __init__(self, build: parts.Builder, config: PPOConfig) -> None:
        super().__init__(build, config)
        actor_torso = build.torso("actor")
        critic_torso = actor_torso if config.share_network else build.torso("critic")
        self.actor = build.policy(
            actor_torso,
            log_std=config.initial_log_std,
            squash_mean=config.squash_mean,
            orthogonal=True,
            delay=config.actor_delay,
        )
        self.critic = build.value(critic_torso, orthogonal=True)
        self.optimizer = build.optimizer(self.actor, self.critic, epsilon=1e-5)

    def feed(self) -> parts.Feed:
        config = self.config
        return parts.Rollouts(
            steps=config.rollout_steps,
            epochs=config.epochs,
            batch_size=config.batch_size,
            transforms=[parts.RewardScaler(config.discount)] if config.normalize_rewards else [],
        )

    def act(self, inputs: parts.Inputs, noise: parts.Noise) -> parts.Decision:
        policy = self.actor(inputs)
        return parts.Decision(
            policy.sample(noise), lambda: policy.describe() | {"value": self.critic(inputs)}
        )

    def value_and_log_prob(self, inputs: parts.Inputs, action: Any) -> dict[str, tf.Tensor]:
        return {"value": self.critic(inputs), "log_prob": self.actor(inputs).log_prob(action)}

    def prepare(self, rollout: parts.Rollout) -> dict[str, np.ndarray]:
        config = self.config
        now, later = rollout.evaluate(self.value_and_log_prob)
        next_value = np.where(rollout.terminated, 0, later["value"])  # Truncation still bootstraps.
        advantage = parts.generalized_advantages(
            rollout.reward,
            now["value"],
            next_value,
            rollout.last,
            rollout.discount,
            config.gae_lambda,
        )
        return {
            "old_log_prob": now["log_prob"],
            "advantage": advantage,
            "value_target": advantage + now["value"],
        }

    def update(self, steps: parts.Steps, context: parts.Context) -> parts.Update:
        config = self.config
        clip = context.scheduled(config.clip, config.final_clip)
        entropy_cost = context.scheduled(config.entropy_cost, config.final_entropy_cost)
        advantage = steps.extras["advantage"]
        if config.normalize_advantages:
            advantage = steps.standardize(advantage)

        policy = self.actor(steps.inputs)
        log_ratio = policy.log_prob(steps.action) - steps.extras["old_log_prob"]
        log_ratio *= steps.real  # In padding, the ratio could overflow.
        ratio = tf.exp(log_ratio)
        policy_loss = steps.mean(parts.clipped_surrogate(ratio, advantage, clip))
        value_loss = steps.mean(tf.square(self.critic(steps.inputs) - steps.extras["value_target"]))
        entropy = steps.mean(policy.entropy())
        loss = policy_loss + config.value_cost * value_loss - entropy_cost * entropy
        self.optimizer.minimize(loss, context)

        kl = steps.mean(parts.approximate_kl(log_ratio))
        metrics = {
            "policy_loss": policy_loss,
            "value_loss": value_loss,
            "entropy": entropy,
            "kl": kl,
            "clip_fraction": steps.mean(tf.cast(tf.abs(ratio - 1) > clip, tf.float32)),
        }
        stop = None if config.target_kl is None else kl > 1.5 * config.target_kl
        return parts.Update(metrics, stop=stop)
