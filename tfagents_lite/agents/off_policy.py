"""What DQN and SAC share: a replay, targets, and updates in bursts."""

import abc
import functools
from typing import Any

import numpy as np
import tensorflow as tf

from tfagents_lite.agents.agent import Agent, TrainResult
from tfagents_lite.agents.burst import repeat
from tfagents_lite.agents.transitions import Transitions
from tfagents_lite.data.batch import SequenceBatch
from tfagents_lite.data.experience import Experience, to_batch
from tfagents_lite.data.padding import WindowShape, windows
from tfagents_lite.data.replay import ReplayBuffer, Sample
from tfagents_lite.errors import UserError
from tfagents_lite.networks.tracking import Target

BURST_BYTES = 2**26
LONGEST_BURST = 256


class OffPolicyAgent(Agent):
    explores_at_random = True
    _target: Target

    @abc.abstractmethod
    def _gradient_step(
        self, batch: Transitions, learning_rate: tf.Tensor
    ) -> tuple[dict[str, tf.Tensor], tf.Tensor]:
        """Updates the networks and their targets. Returns metrics, and each step's error."""

    def _noise_per_step(self) -> int:
        return 0

    @functools.cached_property
    def replay(self) -> ReplayBuffer:
        """The replay that `tfagents_lite.train` fills."""
        replay = ReplayBuffer(self.config.replay_size, seed=self.seed + 1)
        replay.prepare(self.interface)
        return replay

    @functools.cached_property
    def _shape(self) -> WindowShape:
        config = self.config
        if self.recurrent:
            return WindowShape(config.burn_in, config.sequence_length, config.n_step, True)
        return WindowShape(0, 1, config.n_step, False)

    @functools.cached_property
    def _update(self) -> Any:
        return self._compile(self._run_burst)

    def _run_burst(
        self, frames: list[tf.Tensor], learning_rate: tf.Tensor, **arrays: tf.Tensor
    ) -> dict[str, tf.Tensor]:
        def gradient_step(i: tf.Tensor) -> dict[str, tf.Tensor]:
            own = {name: values[i] for name, values in arrays.items()}
            columns = [column[i] for column in frames]
            batch = Transitions(columns, own, self._shape, self.config.discount, self._read)
            self._read.update(batch.frames, batch.real)
            if self.recurrent:
                self._update_batch_norm(batch.frames, batch.real)
            metrics, errors = self._gradient_step(batch, learning_rate)
            return metrics | (
                {"errors": batch.priorities(errors)} if self.config.prioritized else {}
            )

        results = repeat(gradient_step, arrays["reward"].shape[0])
        totals = {k: v if k == "errors" else tf.reduce_sum(v) for k, v in results.items()}
        return totals | {"weights": self.graph.flat_weights()}

    def _train(self, sample: Sample, updates: int) -> TrainResult:
        config = self.config
        frames, arrays, ids = windows(sample, updates, self._shape, self._rng)
        if config.prioritized:
            chances = np.ones(len(sample)) if sample.probabilities is None else sample.probabilities
            chances = chances.reshape(updates, -1)
            exponent = self._scheduled(config.importance_exponent, 1.0)
            weights = (chances.min(axis=1, keepdims=True) / chances) ** exponent
            arrays["importance"] = weights.astype(np.float32)
        if size := self._noise_per_step():
            arrays["noise"] = self._rng.standard_normal((updates, ids[0].size, size), np.float32)
        outputs = self._update(frames, learning_rate=self._learning_rate(), **arrays)
        errors = outputs.pop("errors", None)
        result = self._finish(frames, outputs, updates)
        if errors is not None:
            priorities = (errors.astype(np.float64) + 1e-6) ** config.priority_exponent
            sample.replay.set_priorities(ids.ravel(), priorities.repeat(ids.shape[1], 0).ravel())
        return result

    def train(self, experience: Sample | SequenceBatch | Experience) -> TrainResult:
        """Takes one gradient step. With memory, it trains on a sequence around each step."""
        if isinstance(experience, Experience):
            experience = to_batch(experience, self.interface, self.traits.memory_size)
        if isinstance(experience, SequenceBatch):
            if not experience.steps:
                return TrainResult(0.0, {}, 0)
            replay = ReplayBuffer(experience.steps)
            replay.add(experience)
            experience = Sample(replay, np.arange(experience.steps))
        if not isinstance(experience, Sample):
            raise UserError(
                f"{type(self).__name__} trains on what ReplayBuffer.sample returns or an "
                f"Experience, not a {type(experience).__name__}."
            )
        experience.check_present()
        self.interface.check_accepts(experience.replay.interface)
        return self._train(experience, 1)

    def begin(self, steps: int) -> None:
        super().begin(steps)
        if not len(self.replay):  # Reading it also refuses a replay that cannot fit.
            self.counters.unlearned_steps = -self.config.warmup_steps

    def collection_length(self, num_envs: int) -> int:
        return -(-(self.config.collect_steps or self.config.train_every) // num_envs)

    def learn(self, batch: SequenceBatch, steps: int, num_envs: int) -> list[TrainResult]:
        config, counters, results = self.config, self.counters, []
        self.replay.add(batch)
        before = counters.unlearned_steps
        counters.unlearned_steps += steps
        if before < 0 <= counters.unlearned_steps:  # A short first burst would be compiled apart.
            counters.unlearned_steps = 0
        if counters.unlearned_steps < 0:
            return []
        rounds, counters.unlearned_steps = divmod(counters.unlearned_steps, config.train_every)
        owed = rounds * config.gradient_steps if len(self.replay) else 0
        while owed:
            updates = min(owed, self._longest_burst)
            sample = self.replay.sample(updates * max(config.batch_size // self._shape.length, 1))
            results.append(self._train(sample, updates))
            owed -= updates
        return results

    @functools.cached_property
    def _longest_burst(self) -> int:
        frame_bytes = sum(
            column.zeros(64).nbytes
            for column in self.interface.columns(self.traits.memory_size).columns()
        )
        fitting = max(BURST_BYTES // (2 * self.config.batch_size * frame_bytes), 1)
        return min(1 << fitting.bit_length() - 1, LONGEST_BURST)

    def exploration(self) -> float:
        counters = self.counters
        return float(counters.steps < self.config.warmup_steps and not counters.gradient_steps)

    def sync_targets(self) -> None:
        """Copies the online networks into their targets now."""
        self._target.update()
        self.graph.forget_weights()

    def held_steps(self) -> Any:
        return self.replay.state()

    def restore_held_steps(self, state: Any) -> None:
        self.replay.restore(state, self.interface)
