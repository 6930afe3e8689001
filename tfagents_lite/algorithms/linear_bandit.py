"""Contextual bandits on ridge regression.

LinUCB is from Li et al. 2010, and linear Thompson sampling from Agrawal and Goyal 2013. On the
features of a network that learns too, they are the neural-linear bandit of Riquelme et al. 2018.
"""

import math

import numpy as np
import tensorflow as tf

from tfagents_lite import Algorithm, LinearBanditConfig, parts
from tfagents_lite.algorithms.linear_bandit_exploration import (
    TINY,
    normalized,
    thompson_probabilities,
    ucb_probabilities,
)
from tfagents_lite.algorithms.linear_bandit_ridge import Ridge, variance_or_size


class LinearBandit(Algorithm):
    config_type = LinearBanditConfig

    def __init__(self, build: parts.Builder, config: LinearBanditConfig) -> None:
        super().__init__(build, config)
        self.arms = build.arms(interactions=config.interactions)
        example = self.arms(build.example)
        has_weights = any(net and net.variables for net in (self.arms, self.arms.torso))
        standardizes = config.standardize_prior and not has_weights
        self.ridges = [
            Ridge(build, features, legal.shape[1], config.ridge, size if standardizes else None)
            for features, legal, size in zip(example.features, example.legal, example.context_sizes)
        ]
        # The count of rewards, their sum and the sum of their squares.
        self.totals = build.variable(np.zeros(3), "totals", trainable=False, dtype=np.float64)
        self.optimizer = None
        if has_weights or config.normalize_observations:
            self.optimizer = build.optimizer(self.arms, *(ridge.layer for ridge in self.ridges))

    def feed(self) -> parts.Feed:
        return parts.Replay.of(self.config)

    def act(self, inputs: parts.Inputs, noise: parts.Noise) -> parts.Decision:
        arms = self.arms(inputs)
        decision = self.choose(arms, noise)
        for _ in range(arms.stages - 1):  # Under `depends_on`, arms follow the earlier leaves.
            decision = self.choose(self.arms(inputs, decision.action), noise)
        return decision

    def choose(self, arms: parts.Arms, noise: parts.Noise) -> parts.Decision:
        config = self.config
        rule = thompson_probabilities if config.strategy == "thompson" else ucb_probabilities
        means, stds, probabilities = [], [], []
        for ridge, features, legal in zip(self.ridges, arms.features, arms.legal):
            means.append(ridge.predict(features, ridge.weights))
            stds.append(ridge.std(features))
            by_rule = rule(means[-1], config.exploration_scale * stds[-1], legal)
            probabilities.append(
                (1 - config.epsilon) * by_rule + config.epsilon * normalized(legal)
            )
        drawn = tf.math.log(tf.concat(probabilities, axis=1) + TINY) + noise.gumbel
        explores = tf.reduce_max(tf.abs(noise.gumbel), axis=1, keepdims=True) > 0
        action = arms.best(tf.where(explores, drawn, tf.concat(means, axis=1)))

        def shown() -> dict[str, tf.Tensor]:
            values = [tf.where(legal, mean, -math.inf) for mean, legal in zip(means, arms.legal)]
            return {
                "q_values": arms.nest(values),
                "uncertainty": arms.nest(stds),
                "probabilities": arms.nest(probabilities),
            }

        return parts.Decision(action, shown)

    def reward_statistics(self) -> tuple[tf.Tensor, tf.Tensor]:
        """The mean and std. One pseudo-round keeps a run of equal rewards exploring."""
        count, total, squares = tf.unstack(self.totals)
        mean = total / tf.maximum(count, TINY)
        spread = tf.nn.relu(squares - total * mean)
        variance = variance_or_size(spread / tf.maximum(count, TINY), mean)
        prior_variance = variance if self.config.standardize_prior else 1
        return mean, tf.sqrt((prior_variance + spread) / (1 + count))

    def squared_error(self, steps: parts.Steps, predictions: list[tf.Tensor]) -> tf.Tensor:
        pairs = zip(predictions, self.arms(steps.inputs, steps.action).taken(steps.action))
        errors = [tf.reduce_sum(value * taken, axis=1) - steps.reward for value, taken in pairs]
        return steps.mean(tf.reduce_mean(tf.square(errors), axis=0))

    def ridge_error(self, steps: parts.Steps) -> tf.Tensor:
        pairs = zip(self.ridges, self.arms(steps.inputs, steps.action).features)
        return self.squared_error(steps, [ridge.predict(x, ridge.weights) for ridge, x in pairs])

    def tally(self, steps: parts.Steps, restart: tf.Tensor) -> dict[str, tf.Tensor]:
        error = self.ridge_error(steps)
        real, reward = tf.cast(steps.real, tf.float64), tf.cast(steps.reward, tf.float64)
        fading = math.log(0.5) / (self.config.half_life or math.inf)
        weight = real * tf.exp(fading * tf.cumsum(real, exclusive=True, reverse=True))
        kept = tf.exp(fading * tf.reduce_sum(real)) * tf.cast(~restart, tf.float64)
        powers = tf.stack([weight, weight * reward, weight * reward**2])
        self.totals.assign(kept * self.totals + tf.reduce_sum(powers, axis=1))
        arms = self.arms(steps.inputs, steps.action)
        for ridge, features, taken in zip(self.ridges, arms.features, arms.taken(steps.action)):
            ridge.add(features, taken, reward, weight, kept)
            ridge.solve(*self.reward_statistics())
        return {"loss": error}

    def update(self, steps: parts.Steps, context: parts.Context) -> parts.Update:
        """Only features are learned by gradients."""
        if not self.optimizer:
            return parts.Update({"loss": self.ridge_error(steps)})
        mean, std = (tf.cast(value, tf.float32) for value in self.reward_statistics())
        pairs = zip(self.ridges, self.arms(steps.inputs, steps.action).features)
        predictions = [mean + std * ridge.predict(x, ridge.layer) for ridge, x in pairs]
        error = self.squared_error(steps, predictions)
        self.optimizer.minimize(error / tf.square(std), context)
        return parts.Update({"loss": error})
