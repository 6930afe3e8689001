"""Proximal policy optimisation (Schulman et al. 2017)."""

from typing import Any

import numpy as np
import tensorflow as tf

from tfagents_lite.agents.agent import Agent, TrainResult
from tfagents_lite.agents.burst import merge_axes, repeat
from tfagents_lite.agents.configs import PPOConfig
from tfagents_lite.agents.reward_scaler import RewardScaler
from tfagents_lite.data.batch import SequenceBatch
from tfagents_lite.data.experience import Experience, to_batch
from tfagents_lite.data.padding import Packed, pack
from tfagents_lite.errors import UserError
from tfagents_lite.losses.objectives import (
    approximate_kl,
    clipped_surrogate,
    masked_mean,
    standardize,
)
from tfagents_lite.losses.returns import generalized_advantages
from tfagents_lite.networks.distributions import ActionDistribution
from tfagents_lite.networks.heads import PolicyHead, ValueHead
from tfagents_lite.networks.inputs import Inputs
from tfagents_lite.networks.torso import Features, Torso
from tfagents_lite.networks.tracking import Tracked
from tfagents_lite.policies.noise import Noise
from tfagents_lite.specs.frames import next_power_of_two

CHUNK_FRAMES = 512


class PPO(Agent):
    """Takes any nest of actions. With `state_space`, the critic also reads the environment's
    `state()`, as in MAPPO (Yu et al. 2022)."""

    config: PPOConfig
    config_type = PPOConfig
    orthogonal = True
    has_central_critic = True
    adam_epsilon = 1e-5

    def _build(self) -> tuple[list[Tracked], Tracked, list[Tracked]]:
        config = self.config
        torsos = [self._track(Torso, self._blueprint, i) for i in range(2 - config.share_network)]
        actor = self._track(PolicyHead, torsos[0].network, config.initial_log_std)
        critic = self._track(ValueHead, torsos[-1].network)
        self._actor, self._critic = actor.network, critic.network
        self._scale_rewards = RewardScaler(config.discount)
        self._rollout: list[SequenceBatch] = []
        self._assess = self._compile(self._assess_frames)
        self._update = self._compile(self._run_epochs)
        return torsos, actor, [critic]

    def _choose(self, features: Features, noise: Noise) -> tf.Tensor:
        return self._actor(features).sample(noise.gumbel, noise.normal)

    def _forward(self, inputs: Inputs) -> tuple[ActionDistribution, tf.Tensor]:
        features = [torso(inputs)[0] for torso in self._torsos]
        return self._actor(features[0]), self._critic(features[-1], inputs.central)

    def _loss(
        self, inputs: Inputs, steps: dict[str, tf.Tensor], clip: tf.Tensor, entropy_cost: tf.Tensor
    ) -> dict[str, tf.Tensor]:
        distribution, value = self._forward(inputs)
        real, advantage = steps["real"], steps["advantage"]
        if self.config.normalize_advantages:
            advantage = standardize(advantage, real)
        log_ratio = (distribution.log_prob(steps["action"]) - steps["log_prob"]) * real
        ratio = tf.exp(log_ratio)
        policy_loss = masked_mean(clipped_surrogate(ratio, advantage, clip), real)
        value_loss = masked_mean(tf.square(value - steps["target"]), real)
        entropy = masked_mean(distribution.entropy(), real)
        loss = policy_loss + self.config.value_cost * value_loss - entropy_cost * entropy
        return {
            "loss": loss + self._penalty(),
            "policy_loss": policy_loss,
            "value_loss": value_loss,
            "entropy": entropy,
            "kl": masked_mean(approximate_kl(log_ratio), real),
            "clip_fraction": masked_mean(tf.cast(tf.abs(ratio - 1) > clip, tf.float32), real),
        }

    def _run_epochs(
        self,
        frames: list[tf.Tensor],
        order: tf.Tensor,
        count: tf.Tensor,
        schedules: tf.Tensor,
        **steps: tf.Tensor,
    ) -> dict[str, tf.Tensor]:
        """Data is [rows, time, ...]. `order` holds each minibatch's rows, and -1 for none."""
        learning_rate, clip, entropy_cost = tf.unstack(schedules)

        def gradient_step(i: tf.Tensor) -> dict[str, tf.Tensor]:
            def take(values: tf.Tensor) -> tf.Tensor:
                rows = tf.gather(values, tf.maximum(order[i], 0))
                return tf.experimental.numpy.swapaxes(rows, 0, 1)

            chosen = {name: take(values) for name, values in steps.items()}
            chosen["real"] *= tf.cast(order[i] >= 0, tf.float32)
            restart = chosen.pop("restart")
            inputs = self._read([merge_axes(take(column)) for column in frames], restart)
            with tf.GradientTape() as tape:
                flat = {name: merge_axes(values) for name, values in chosen.items()}
                metrics = self._loss(inputs, flat, clip, entropy_cost)
            gradients = tape.gradient(metrics["loss"], self._optimizer.learned)
            norm = self._optimizer.apply(gradients, learning_rate)
            return metrics | {"gradient_norm": norm, "taken": tf.constant(1.0)}

        limit = self.config.target_kl
        stop = None if limit is None else lambda metrics: metrics["kl"] > 1.5 * limit
        results = repeat(gradient_step, order.shape[0], count, stop)
        # Statistics move only now: while they hold still, the ratio starts at exactly 1.
        everything, real = [merge_axes(column) for column in frames], merge_axes(steps["real"])
        self._update_batch_norm(everything, real)
        self._read.update(everything, real)
        totals = {name: tf.reduce_sum(values) for name, values in results.items()}
        return totals | {"weights": self.graph.flat_weights()}

    def _assess_frames(self, frames: list[tf.Tensor], action: tf.Tensor) -> dict[str, tf.Tensor]:
        distribution, value = self._forward(self._read(frames))
        return {"value": value, "log_prob": distribution.log_prob(action)}

    def _targets(self, batch: SequenceBatch) -> dict[str, np.ndarray]:
        """Per step: the action's log-probability, its advantage and the value to learn.

        Every frame has its state, so this needs no unrolling.
        """
        config, here, count = self.config, batch.frame_of_step, batch.steps + len(batch)
        actions = np.zeros((count, batch.actions.shape[1]), np.float32)
        actions[here] = batch.actions
        size = min(CHUNK_FRAMES, next_power_of_two(2 * batch.steps))
        chunks = (np.arange(-(-count // size) * size) % count).reshape(-1, size)
        parts = [
            self._assess(
                [c.take(rows, axis=0) for c in batch.frames.columns()], action=actions[rows]
            )
            for rows in chunks
        ]
        value, log_prob = (np.concatenate([p[key] for p in parts]) for key in ("value", "log_prob"))
        next_value, last = value[here + 1], np.zeros(batch.steps, bool)
        last[batch.row_splits[1:] - 1] = True
        next_value[batch.row_splits[1:][batch.terminated] - 1] = 0
        reward = self._scale_rewards(batch) if config.normalize_rewards else batch.rewards
        advantage = generalized_advantages(
            reward, value[here], next_value, last, config.discount, config.gae_lambda
        )
        return {
            "log_prob": log_prob[here],
            "advantage": advantage,
            "target": advantage + value[here],
        }

    def _minibatches(self, packed: Packed) -> tuple[np.ndarray, int]:
        """Deals the rows out evenly for each epoch, in a shape that only the padding decides."""
        rows, length = packed.steps.shape
        size, epochs = min(max(self.config.batch_size // length, 1), rows), self.config.epochs
        per_epoch = -(-packed.used_rows // size)
        order = np.full((epochs * -(-rows // size), size), -1, np.int32)
        for epoch in range(epochs):
            dealt = np.full(per_epoch * size, -1)
            dealt[: packed.used_rows] = self._rng.permutation(packed.used_rows)
            order[epoch * per_epoch : (epoch + 1) * per_epoch] = dealt.reshape(size, per_epoch).T
        return order, epochs * per_epoch

    def train(self, experience: SequenceBatch | Experience) -> TrainResult:
        """Runs all epochs on steps that the present weights collected."""
        config, batch = self.config, experience
        if isinstance(batch, Experience):
            batch = to_batch(batch, self.interface, self.traits.memory_size)
        if not isinstance(batch, SequenceBatch):
            kind = type(batch).__name__
            raise UserError(f"PPO trains on what collect returns or an Experience, not a {kind}.")
        self.interface.check_accepts(batch.interface)
        if not batch.steps:
            return TrainResult(0.0, {}, 0)
        packed = pack(batch, config.sequence_length if self.recurrent else 1)
        steps = self._targets(batch) | {"action": batch.actions}
        order, count = self._minibatches(packed)
        schedules = [
            self._learning_rate(),
            self._scheduled(config.clip, config.final_clip),
            self._scheduled(config.entropy_cost, config.final_entropy_cost),
        ]
        rows = batch.frame_of_step[packed.steps]
        outputs = self._update(
            [column.take(rows, axis=0) for column in batch.frames.columns()],
            order=order,
            count=np.array(count, np.int32),
            schedules=np.array(schedules),
            real=packed.mask.astype(np.float32),
            restart=packed.restart.astype(np.float32),
            **{name: values[packed.steps] for name, values in steps.items()},
        )
        return self._finish(batch.frames.columns(), outputs, int(outputs.pop("taken")))

    def collection_length(self, num_envs: int) -> int:
        return self.config.rollout_steps

    def learn(self, batch: SequenceBatch, steps: int, num_envs: int) -> list[TrainResult]:
        # Beside a policy that learns more often, a rollout arrives in several parts.
        self._rollout.append(batch)
        self.counters.unlearned_steps += steps
        if self.counters.unlearned_steps < self.config.rollout_steps * num_envs:
            return []
        parts, self._rollout, self.counters.unlearned_steps = self._rollout, [], 0
        return [self.train(SequenceBatch.concatenate(parts).stitch() if parts[1:] else batch)]

    def state(self) -> dict[str, Any]:
        return super().state() | {"rewards": self._scale_rewards.state()}

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        self._scale_rewards.restore(state["rewards"])

    def held_steps(self) -> Any:
        return [SequenceBatch.concatenate(self._rollout).state()] if self._rollout else []

    def restore_held_steps(self, state: Any) -> None:
        self._rollout = [SequenceBatch.from_state(self.interface, fields) for fields in state]
