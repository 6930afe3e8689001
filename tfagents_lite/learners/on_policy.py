"""Learning from fresh rollouts: all epochs run in one compiled call."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tfagents_lite.data.batch import SequenceBatch
from tfagents_lite.data.experience import Experience, to_batch
from tfagents_lite.data.extras import EXTRA, numeric
from tfagents_lite.data.packing import Packed, pack
from tfagents_lite.data.sequences import RUNNING
from tfagents_lite.data.sized_frames import SizedFrames
from tfagents_lite.errors import DivergedError, UserError
from tfagents_lite.learners.agent_core import AgentCore
from tfagents_lite.learners.batch_norm import networks_with_statistics
from tfagents_lite.learners.epochs import (
    run_epochs,
    run_minibatch,
    update_batch_statistics,
    update_normalizer,
)
from tfagents_lite.learners.learner import (
    NO_UPDATE,
    Learner,
    TrainResult,
)
from tfagents_lite.learners.rollout_functions import RolloutFunctions
from tfagents_lite.networks.inputs import Inputs
from tfagents_lite.networks.ops import join
from tfagents_lite.parts.algorithm import Rollouts
from tfagents_lite.parts.rollout import Arrays, Rollout
from tfagents_lite.runtime.compiled_function import CompiledFunction
from tfagents_lite.runtime.seeding import SeedStream
from tfagents_lite.specs import previous_step
from tfagents_lite.specs.frames import Frame
from tfagents_lite.transforms.transform import apply_transforms

MEMORY_CHUNK = 32


class OnPolicyLearner(Learner):
    """Holds steps until a rollout is complete, learns from it, and drops it."""

    def __init__(self, agent_core: AgentCore, feed: Rollouts) -> None:
        super().__init__(agent_core)
        self._feed = feed
        self._held: list[SequenceBatch] = []
        self._update = agent_core.compile(functools.partial(run_epochs, agent_core))
        self._update_once = agent_core.compile(functools.partial(run_minibatch, agent_core))
        self._update_batch_statistics = agent_core.compile(
            functools.partial(update_batch_statistics, agent_core)
        )
        self._update_normalizer = agent_core.compile(
            functools.partial(update_normalizer, agent_core)
        )
        self._step_memory = agent_core.compile(functools.partial(_step_memory, agent_core))
        self._rollout_functions = RolloutFunctions(agent_core)

    def collection_length(self, num_envs: int) -> int:
        return self._feed.steps

    def learn(self, batch: SequenceBatch, steps: int, num_envs: int) -> list[TrainResult]:
        # Beside a policy that learns more often, a rollout arrives in several parts.
        counters = self.agent_core.counters
        self._held.append(batch)
        counters.unlearned_steps += steps
        if counters.unlearned_steps < self._feed.steps * num_envs:
            return []
        counters.unlearned_steps = 0
        return [self._train(self._take_held())]

    def train(self, experience: Any) -> TrainResult:
        agent_core = self.agent_core
        if isinstance(experience, Experience):
            experience = to_batch(experience, agent_core.interface)
        if not isinstance(experience, SequenceBatch):
            raise UserError(
                f"{agent_core.name} trains on what collect returns or an Experience, "
                f"not a {type(experience).__name__}."
            )
        batch = experience.adapted_to(agent_core.interface, agent_core.policy_spec.memory_size)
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
        agent_core = self.agent_core
        self.check_bytes(batch)
        agent_core.follow_layers()
        # The memory is fed the environment's own rewards, as it is in acting.
        batch = apply_transforms(agent_core.transforms, self._with_memory(batch))
        if not batch.steps:
            return NO_UPDATE
        if not agent_core.counters.gradient_steps and agent_core.preprocessor.needs_first_fit:
            batch = self._fit_normalizer(batch)
        context = self.context_arrays()
        rollout = Rollout(
            batch, agent_core.settings.discount, self._rollout_functions.program, context["seed"]
        )
        batch = batch.with_extras(**_finite(agent_core, agent_core.algorithm.prepare(rollout)))
        if rollout.ignores_env_discounts:
            raise UserError(
                f"The environment gives discounts of its own, but {agent_core.name}.prepare reads "
                "rollout.reward without them. Use rollout.discount in place of config.discount."
            )
        arrays = {EXTRA + name: values for name, values in numeric(batch.extras).items()}
        arrays |= {"action": batch.actions, "reward": batch.rewards}
        arrays["terminated"] = rollout.terminated.astype(np.float32)
        length = agent_core.unroll_length
        apart = agent_core.policy_spec.takes_sequences
        frames = SizedFrames(batch)
        if frames.has_large_sets:
            outputs = self._run_minibatches_singly(
                frames, pack(_numbered(batch), arrays, length, apart), **context
            )
        else:
            packed = pack(batch, arrays, length, apart)
            order, count = self._minibatches(packed)
            outputs = self._update(
                packed.frames,
                order=order,
                count=np.array(count, np.int32),
                **context,
                **packed.steps,
            )
        return self.finish(batch.frames, outputs, int(outputs["taken"]))

    def _fit_normalizer(self, batch: SequenceBatch) -> SequenceBatch:
        """Without this, the first update would read observations in the environment's units."""
        frames = SizedFrames(batch)
        size = min(batch.steps + len(batch), frames.max_frames)
        rows = np.linspace(0, batch.steps + len(batch) - 1, size).astype(int)[None]
        self._update_normalizer(frames.take(rows), real=np.ones(rows.shape, np.float32))
        self.agent_core.preprocessor.reset_statistics()  # The update counts these frames, once.
        if not self.agent_core.policy_spec.memory_size:
            return batch
        # The stored memories are of other inputs, so the ratio would not start at 1.
        return self._with_memory(batch, again=True)

    def _run_minibatches_singly(
        self, frames: SizedFrames, packed: Packed, progress: np.ndarray, seed: np.ndarray
    ) -> Arrays:
        """`run_epochs` with a call for each minibatch, which is padded to its own largest set."""
        order, count = self._minibatches(packed)
        (numbers,) = packed.frames.observation

        def call(program: CompiledFunction, rows: np.ndarray, **more: np.ndarray) -> Arrays:
            present = np.where(rows >= 0, rows, rows.max())
            arrays = {name: values[present].swapaxes(0, 1) for name, values in packed.steps.items()}
            arrays["real"] = arrays["real"] * (rows >= 0)
            return program(frames.take(numbers[present].T), **arrays, **more)

        totals: Arrays = {}
        for i, rows in enumerate(order[:count]):
            step_seed = seed + np.array([i, 0], np.int32)
            outputs = call(self._update_once, rows, progress=progress, seed=step_seed)
            totals = {name: totals.get(name, 0) + value for name, value in outputs.items()}
            if outputs.get("stop"):
                break
        if networks_with_statistics(self.agent_core):
            call(self._update_batch_statistics, order[0], seed=-seed)
        if self.agent_core.preprocessor.variables:
            for rows in order[: count // self._feed.epochs]:
                call(self._update_normalizer, rows)
        weights = self.agent_core.graph.weights
        weights.forget()
        return totals | {"weights": weights.read()}

    def _minibatches(self, packed: Packed) -> tuple[np.ndarray, int]:
        """Shuffles the rows into equal minibatches for each epoch, in a fixed shape."""
        rows, length = packed.steps["real"].shape
        epochs, batch_size = self._feed.epochs, self._feed.batch_size
        size = min(max(batch_size // length, 1), rows) if batch_size else rows
        per_epoch = -(-packed.used_rows // size)
        order = np.full((epochs * -(-rows // size), size), -1, np.int32)
        for epoch in range(epochs):
            dealt = np.full(per_epoch * size, -1)
            dealt[: packed.used_rows] = self.agent_core.rng.permutation(packed.used_rows)
            order[epoch * per_epoch : (epoch + 1) * per_epoch] = dealt.reshape(size, per_epoch).T
        return order, epochs * per_epoch

    def _with_memory(self, batch: SequenceBatch, again: bool = False) -> SequenceBatch:
        """Gives another policy's sequences the memories that this one would have had."""
        policy_spec, memory = self.agent_core.policy_spec, batch.frames.memory
        firsts = batch.row_splits[:-1] + np.arange(len(batch))
        lacking = ~memory[firsts + 1].any(axis=1) if policy_spec.memory_size else np.zeros(0, bool)
        lacking |= again
        if not lacking.any():
            return batch
        shape = (len(memory), policy_spec.memory_size)
        memory = memory.copy() if memory.shape == shape else np.zeros(shape, np.float32)
        frames = batch.frames._replace(memory=memory)
        for time in range(batch.lengths[lacking].max()):
            sequences = np.flatnonzero(lacking & (batch.lengths > time))
            size = -(-len(sequences) // MEMORY_CHUNK) * MEMORY_CHUNK
            for chunk in np.resize(sequences, size).reshape(-1, MEMORY_CHUNK):
                rows, steps = firsts[chunk] + time, batch.row_splits[chunk] + time
                last_frames = frames.map(functools.partial(np.take, indices=rows, axis=0))
                paid = previous_step.get_reward(memory)[rows + 1] if again else batch.rewards[steps]
                memory[rows + 1] = self._step_memory(last_frames, action=batch.actions[steps])[
                    "memory"
                ]
                if policy_spec.feeds_reward:
                    previous_step.set_reward(memory, paid, rows + 1)
        return dataclasses.replace(batch, frames=frames)

    def held_steps(self) -> Any:
        return [SequenceBatch.concatenate(self._held).state()] if self._held else []

    def restore_held_steps(self, state: Any) -> None:
        self._held = [SequenceBatch.from_state(self.agent_core.interface, part) for part in state]


def _numbered(batch: SequenceBatch) -> SequenceBatch:
    """The same steps, with each frame's position in place of the frame."""
    count = batch.steps + len(batch)
    empty = np.zeros((count, 0))
    return dataclasses.replace(batch, frames=Frame([np.arange(count)], empty, empty))


def _finite(agent_core: AgentCore, prepared: Mapping[str, np.ndarray]) -> Mapping[str, np.ndarray]:
    for name, values in prepared.items():
        if not np.isfinite(values).all():
            raise DivergedError(
                f"The update at step {agent_core.counters.steps:,} diverged: {name} is not finite. "
                "Lower learning_rate, or scale the inputs."
            )
    return prepared


def _step_memory(agent_core: AgentCore, frames: Frame, action: tf.Tensor) -> dict[str, tf.Tensor]:
    inputs = Inputs(frames, agent_core.preprocessor, SeedStream())
    return {"memory": join(agent_core.policy_function.next_memory(inputs, action))}
