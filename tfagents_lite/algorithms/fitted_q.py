"""Fitted Q evaluation (Le et al. 2019): the value of a given policy, from an offline dataset.

Each step comes with extras: "weights" of its episode, one for each critic, and the policy's
actions at its frame and the next, leaf by leaf as "now/0" and "next/0" and so on.
"""

import dataclasses
import math
from typing import Any

import tensorflow as tf

from tfagents_lite import Algorithm, parts

# An action is out of distribution if the behaviour policy takes it this much less than its mode.
LOG_RARITY = math.log(0.01)
LOG_RARITY_PER_DIMENSION = -1.5  # A Gaussian fitted to uniform actions falls so far at the bounds.


@dataclasses.dataclass(frozen=True, kw_only=True)
class FittedQConfig:
    critics: int = 5
    lowest_value: float = -math.inf
    highest_value: float = math.inf
    tau: float = 0.1
    batch_size: int = 128
    learning_rate: float = 2e-3
    final_learning_rate: float | None = 1e-4
    normalize_observations: bool = True


class FittedQ(Algorithm):
    """Each critic weights the episodes differently, so their spread is a bootstrap interval."""

    config_type = FittedQConfig

    def __init__(self, build: parts.Builder, config: FittedQConfig) -> None:
        super().__init__(build, config)
        self.critics = [build.critic() for _ in range(config.critics)]
        self.targets = build.target(*self.critics)
        self.behaviour = build.policy(least_log_std=-3.0)
        self.optimizer = build.optimizer(*self.critics, self.behaviour)
        self.log_rarity = LOG_RARITY + LOG_RARITY_PER_DIMENSION * build.action_numbers

    def feed(self) -> parts.Feed:
        return parts.Replay.of(self.config)

    def act(self, inputs: parts.Inputs, noise: parts.Noise) -> parts.Decision:
        return parts.Decision(self.behaviour(inputs).sample(noise))

    def values(self, inputs: parts.Inputs, action: Any) -> tf.Tensor:
        """[N, critics]."""
        return tf.stack([critic(inputs, action).of(action) for critic in self.critics], axis=1)

    def is_covered(self, inputs: parts.Inputs, action: Any) -> tf.Tensor:
        behaviour = self.behaviour(inputs)
        log_ratio = behaviour.log_prob(action) - behaviour.log_prob(behaviour.mode())
        return tf.cast(log_ratio > self.log_rarity, tf.float32)

    def update(self, steps: parts.Steps, context: parts.Context) -> parts.Update:
        config = self.config
        now, following = (policy_action(steps, name) for name in ("now", "next"))
        next_values = [q(steps.next_inputs, following).of(following) for q in self.targets]
        target = parts.td_target(
            steps.reward[:, None], steps.discount[:, None], tf.stack(next_values, axis=1)
        )
        target = tf.clip_by_value(target, config.lowest_value, config.highest_value)
        errors = self.values(steps.inputs, steps.action) - target
        loss = steps.mean(tf.reduce_sum(steps.extras["weights"] * tf.square(errors), axis=1))
        covered = steps.mean(self.is_covered(steps.inputs, now))
        likelihood = steps.mean(self.behaviour(steps.inputs).log_prob(steps.action))
        self.optimizer.minimize(loss - likelihood, context)
        self.targets.update(config.tau)
        return parts.Update({"loss": loss / config.critics, "covered": covered})


def policy_action(steps: parts.Steps, name: str) -> Any:
    count = len(tf.nest.flatten(steps.action))
    leaves = [steps.extras[f"{name}/{position}"] for position in range(count)]
    return tf.nest.pack_sequence_as(steps.action, leaves)
