"""Learning from fresh rollouts: all epochs run in one compiled call."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tfagents_lite.agents import transforms
from tfagents_lite.agents.algorithm import Rollouts
from tfagents_lite.agents.assembly import Assembly
from tfagents_lite.agents.assessing import Arrays, Assessments, Rollout
from tfagents_lite.agents.epochs import move_batch_norm, move_moments, run_epochs, run_minibatch
from tfagents_lite.agents.updating import (
    NO_UPDATE,
    Learner,
    TrainResult,
    networks_with_statistics,
)
from tfagents_lite.data.batch import EXTRA, RUNNING, SequenceBatch
from tfagents_lite.data.experience import Experience, to_batch
from tfagents_lite.data.extras import numeric
from tfagents_lite.data.packing import Packed, pack
from tfagents_lite.data.sizes import SizedFrames
from tfagents_lite.errors import DivergedError, UserError
from tfagents_lite.networks.encoders import join
from tfagents_lite.networks.inputs import Inputs
from tfagents_lite.networks.seeding import Draws
from tfagents_lite.policies.compiled import Compiled
from tfagents_lite.specs.frames import Frame

MEMORY_CHUNK = 32


class RolloutLearner(Learner):
    def __init__(self, assembly: Assembly, feed: Rollouts) -> None:
        super().__init__(assembly)
        self._feed = feed
        self._held: list[SequenceBatch] = []
        self._update = assembly.compile(functools.partial(run_epochs, assembly))
        self._update_once = assembly.compile(functools.partial(run_minibatch, assembly))
        self._move_batch_norm = assembly.compile(functools.partial(move_batch_norm, assembly))
        self._move_moments = assembly.compile(functools.partial(move_moments, assembly))
        self._step_memory = assembly.compile(functools.partial(_step_memory, assembly))
        self._assessments = Assessments(assembly)

    def collection_length(self, num_envs: int) -> int:
        return self._feed.steps

    def learn(self, batch: SequenceBatch, steps: int, num_envs: int) -> list[TrainResult]:
        # Beside a policy that learns more often, a rollout arrives in several parts.
        counters = self.assembly.counters
        self._held.append(batch)
        counters.unlearned_steps += steps
        if counters.unlearned_steps < self._feed.steps * num_envs:
            return []
        counters.unlearned_steps = 0
        return [self._train(self._take_held())]

    def train(self, experience: Any) -> TrainResult:
        assembly = self.assembly
        if isinstance(experience, Experience):
            experience = to_batch(experience, assembly.interface)
        if not isinstance(experience, SequenceBatch):
            raise UserError(
                f"{assembly.name} trains on what collect returns or an Experience, "
                f"not a {type(experience).__name__}."
            )
        batch = experience.fitted(assembly.interface, assembly.traits.memory_size)
        if self._feed.whole_episodes:
            self._held.append(batch)
            batch = self._take_held()
        return self._train(batch)

    def _take_held(self) -> SequenceBatch:
        parts, self._held = self._held, []
        batch = SequenceBatch.concatenate(parts).stitch() if len(parts) > 1 else parts[0]
        if self._feed.whole_episodes:
            is_running = batch.ends == RUNNING
            self._held = [batch[is_running]]
            return batch[~is_running]
        return batch

    def _train(self, batch: SequenceBatch) -> TrainResult:
        assembly = self.assembly
        self.look_for_codes(batch)
        assembly.follow_layers()
        # The memory is fed the environment's own rewards, as it is in acting.
        batch = transforms.apply(assembly.transforms, self._with_memory(batch))
        if not batch.steps:
            return NO_UPDATE
        if not assembly.counters.gradient_steps and assembly.reader.needs_first_fit:
            batch = self._fit_normalizer(batch)
        clock = self.clock()
        rollout = Rollout(
            batch, assembly.settings.discount, self._assessments.program, clock["seed"]
        )
        batch = batch.with_extras(**_finite(assembly, assembly.algorithm.prepare(rollout)))
        if rollout._has_dropped_discounts:
            raise UserError(
                f"The environment gives discounts of its own, but {assembly.name}.prepare reads "
                "rollout.reward without them. Use rollout.discount in place of config.discount."
            )
        arrays = {EXTRA + name: values for name, values in numeric(batch.extras).items()}
        arrays |= {"action": batch.actions, "reward": batch.rewards}
        arrays["terminated"] = rollout.terminated.astype(np.float32)
        length = assembly.settings.sequence_length if assembly.traits.memory_size else None
        frames = SizedFrames(batch)
        if frames.has_large_sets:
            outputs = self._run_apart(frames, pack(_numbered(batch), arrays, length), **clock)
        else:
            packed = pack(batch, arrays, length)
            order, count = self._minibatches(packed)
            outputs = self._update(
                packed.frames, order=order, count=np.array(count, np.int32), **clock, **packed.steps
            )
        return self.finish(batch.frames, outputs, int(outputs["taken"]))

    def _fit_normalizer(self, batch: SequenceBatch) -> SequenceBatch:
        """Without this, the first update would read observations in the environment's units."""
        frames = SizedFrames(batch)
        size = min(batch.steps + len(batch), frames.most_at_once)
        rows = np.linspace(0, batch.steps + len(batch) - 1, size).astype(int)[None]
        self._move_moments(frames.take(rows), real=np.ones(rows.shape, np.float32))
        self.assembly.reader.forget_moments()  # The update counts these frames, once.
        if not self.assembly.traits.memory_size:
            return batch
        # The stored memories are of other inputs, so the ratio would not start at 1.
        return self._with_memory(batch, again=True)

    def _run_apart(
        self, frames: SizedFrames, packed: Packed, progress: np.ndarray, seed: np.ndarray
    ) -> Arrays:
        """`run_epochs` with a call for each minibatch, which is padded to its own largest set."""
        order, count = self._minibatches(packed)
        (numbers,) = packed.frames.observation

        def call(program: Compiled, rows: np.ndarray, **more: np.ndarray) -> Arrays:
            present = np.where(rows >= 0, rows, rows.max())
            arrays = {name: values[present].swapaxes(0, 1) for name, values in packed.steps.items()}
            arrays["real"] = arrays["real"] * (rows >= 0)
            return program(frames.take(numbers[present].T), **arrays, **more)

        totals: Arrays = {}
        for i, rows in enumerate(order[:count]):
            own_seed = seed + np.array([i, 0], np.int32)
            outputs = call(self._update_once, rows, progress=progress, seed=own_seed)
            totals = {name: totals.get(name, 0) + value for name, value in outputs.items()}
            if outputs.get("stop"):
                break
        if networks_with_statistics(self.assembly):
            call(self._move_batch_norm, order[0], seed=-seed)
        if self.assembly.reader.variables:
            for rows in order[: count // self._feed.epochs]:
                call(self._move_moments, rows)
        weights = self.assembly.graph.weights
        weights.forget()
        return totals | {"weights": weights.read()}

    def _minibatches(self, packed: Packed) -> tuple[np.ndarray, int]:
        """Deals the rows out evenly for each epoch, in a shape that only the padding decides."""
        rows, length = packed.steps["real"].shape
        epochs, batch_size = self._feed.epochs, self._feed.batch_size
        size = min(max(batch_size // length, 1), rows) if batch_size else rows
        per_epoch = -(-packed.used_rows // size)
        order = np.full((epochs * -(-rows // size), size), -1, np.int32)
        for epoch in range(epochs):
            dealt = np.full(per_epoch * size, -1)
            dealt[: packed.used_rows] = self.assembly.rng.permutation(packed.used_rows)
            order[epoch * per_epoch : (epoch + 1) * per_epoch] = dealt.reshape(size, per_epoch).T
        return order, epochs * per_epoch

    def _with_memory(self, batch: SequenceBatch, again: bool = False) -> SequenceBatch:
        """Gives another policy's sequences the memories that this one would have had."""
        traits, memory = self.assembly.traits, batch.frames.memory
        firsts = batch.row_splits[:-1] + np.arange(len(batch))
        lacking = ~memory[firsts + 1].any(axis=1) if traits.memory_size else np.zeros(0, bool)
        lacking |= again
        if not lacking.any():
            return batch
        shape = (len(memory), traits.memory_size)
        memory = memory.copy() if memory.shape == shape else np.zeros(shape, np.float32)
        frames = batch.frames._replace(memory=memory)
        for time in range(batch.lengths[lacking].max()):
            sequences = np.flatnonzero(lacking & (batch.lengths > time))
            size = -(-len(sequences) // MEMORY_CHUNK) * MEMORY_CHUNK
            for chunk in np.resize(sequences, size).reshape(-1, MEMORY_CHUNK):
                rows, steps = firsts[chunk] + time, batch.row_splits[chunk] + time
                own = frames.map(functools.partial(np.take, indices=rows, axis=0))
                paid = memory[rows + 1, -1] if again else batch.rewards[steps]
                memory[rows + 1] = self._step_memory(own, action=batch.actions[steps])["memory"]
                if traits.feeds_reward:
                    memory[rows + 1, -1] = paid
        return dataclasses.replace(batch, frames=frames)

    def held_steps(self) -> Any:
        return [SequenceBatch.concatenate(self._held).state()] if self._held else []

    def restore_held_steps(self, state: Any) -> None:
        self._held = [SequenceBatch.from_state(self.assembly.interface, own) for own in state]


def _numbered(batch: SequenceBatch) -> SequenceBatch:
    """The same steps, with each frame's position in place of the frame."""
    count = batch.steps + len(batch)
    empty = np.zeros((count, 0))
    return dataclasses.replace(batch, frames=Frame([np.arange(count)], empty, empty))


def _finite(assembly: Assembly, prepared: Mapping[str, np.ndarray]) -> Mapping[str, np.ndarray]:
    for name, values in prepared.items():
        if not np.isfinite(values).all():
            raise DivergedError(
                f"The update at step {assembly.counters.steps:,} diverged: {name} is not finite. "
                "Lower learning_rate, or scale the inputs."
            )
    return prepared


def _step_memory(assembly: Assembly, frames: Frame, action: tf.Tensor) -> dict[str, tf.Tensor]:
    inputs = Inputs(frames, assembly.reader, Draws())
    return {"memory": join(assembly.decider.next_memory(inputs, action))}
