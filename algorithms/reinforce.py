"""REINFORCE with a learned baseline (Williams 1992), as an algorithm of your own.

    tfagents-train --agent=algorithms/reinforce.py:Reinforce --env=CartPole-v1 --root_dir=runs/mine

Nothing here mentions spaces, masks, memory, players, workers, checkpoints or exports. The agent
that is made of it has them all, and each field of the config is a flag.
"""

import dataclasses
from typing import Any

import numpy as np
import tensorflow as tf

import tfagents_lite as tfl


@dataclasses.dataclass
class ReinforceConfig:
    rollout_steps: int = 512
    entropy_cost: float = 0.01
    value_cost: float = 0.5
    # Every agent has these settings. Naming them here changes their defaults.
    learning_rate: float = 5e-3
    activation: str = "tanh"


class Reinforce(tfl.Algorithm):
    config_type = ReinforceConfig

    def __init__(self, build: tfl.parts.Builder, config: Any) -> None:
        super().__init__(build, config)
        self.actor = build.policy()
        self.baseline = build.value()
        self.optimizer = build.optimizer(self.actor, self.baseline)

    def feed(self) -> tfl.parts.Feed:
        # A return is known only once its episode has ended.
        return tfl.parts.Rollouts(steps=self.config.rollout_steps, whole_episodes=True)

    def act(self, inputs: tfl.parts.Inputs, noise: tfl.parts.Noise) -> tfl.parts.Decision:
        policy = self.actor(inputs)
        return tfl.parts.Decision(
            policy.sample(noise), lambda: policy.describe() | {"value": self.baseline(inputs)}
        )

    def prepare(self, rollout: tfl.parts.Rollout) -> dict[str, np.ndarray]:
        returns = tfl.parts.discounted_returns(rollout.reward, rollout.last, rollout.discount)
        return {"return": returns}

    def update(self, steps: tfl.parts.Steps, context: tfl.parts.Context) -> tfl.parts.Update:
        config = self.config
        policy = self.actor(steps.inputs)
        error = steps.extras["return"] - self.baseline(steps.inputs)
        advantage = steps.standardize(tf.stop_gradient(error))

        policy_loss = -steps.mean(advantage * policy.log_prob(steps.action))
        value_loss = steps.mean(tf.square(error))
        entropy = steps.mean(policy.entropy())
        loss = policy_loss + config.value_cost * value_loss - config.entropy_cost * entropy
        self.optimizer.minimize(loss, context)
        return tfl.parts.Update({"value_loss": value_loss, "entropy": entropy})
