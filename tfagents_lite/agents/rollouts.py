"""Learning from fresh rollouts: all epochs run in one compiled call."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tfagents_lite.agents import transforms
from tfagents_lite.agents.algorithm import Rollouts
from tfagents_lite.agents.assembly import Assembly
from tfagents_lite.agents.burst import merge_axes, repeat
from tfagents_lite.agents.steps import Steps, extras_of
from tfagents_lite.agents.updating import (
    NO_UPDATE,
    Learner,
    TrainResult,
    networks_with_statistics,
    take_step,
    update_batch_norm,
)
from tfagents_lite.data.batch import EXTRA, RUNNING, SequenceBatch
from tfagents_lite.data.experience import Experience, to_batch
from tfagents_lite.data.packing import Packed, pack
from tfagents_lite.data.sizes import SizedFrames
from tfagents_lite.errors import DivergedError, UserError
from tfagents_lite.networks import actions
from tfagents_lite.networks.encoders import join
from tfagents_lite.networks.inputs import Inputs
from tfagents_lite.networks.seeding import Draws
from tfagents_lite.policies.compiled import Compiled
from tfagents_lite.specs.frames import Frame, next_power_of_two, previous_power_of_two

CHUNK_FRAMES = 512  # The layers' outputs then stay in the CPU's cache.
CALL_BYTES = 2**18  # Several chunks of small frames go in one call.
FEWEST_CHUNKS = 8
MEMORY_CHUNK = 32

Assessment = Callable[[Inputs, Any], Mapping[str, tf.Tensor]]
Arrays = dict[str, np.ndarray]
Tensors = dict[str, tf.Tensor]


class Rollout:
    """A rollout in NumPy, for `Algorithm.prepare`. Its arrays are [steps], sequences end to end.

    `reward` holds the rewards after any transforms. `last` is true on each sequence's last step,
    and `terminated` where that ended the episode for good. `batch` is the `SequenceBatch`.
    """

    def __init__(self, batch: SequenceBatch, compile: Callable[[Assessment], Compiled], seed: Any):
        self.batch = batch
        self.reward = batch.rewards
        last_steps = batch.row_splits[1:] - 1
        self.last = np.zeros(batch.steps, bool)
        self.last[last_steps] = True
        self.terminated = np.zeros(batch.steps, bool)
        self.terminated[last_steps[batch.terminated]] = True
        self._compile = compile
        self._seed = seed

    def evaluate(self, function: Assessment) -> tuple[Arrays, Arrays]:
        """Returns a function's results for each step's frame, and for the frame after it.

        Args:
            function: A method of the algorithm that takes `Inputs` and an action, and returns a
                dict of tensors, [N, ...]. After a sequence's last step the action is zeros.
        """
        batch, program = self.batch, self._compile(function)
        here, count = batch.frame_of_step, batch.steps + len(batch)
        vectors = np.zeros((count, batch.actions.shape[1]), np.float32)
        vectors[here] = batch.actions
        frames = SizedFrames(batch)
        chunks, size = _call_shape(frames, batch.steps)
        parts: list[Arrays] = []
        for first in range(0, count, chunks * size):
            rows = np.arange(first, first + chunks * size).reshape(chunks, size) % count
            action = vectors.take(rows, axis=0)
            used = np.array(min(-(-(count - first) // size), chunks), np.int32)
            seed = self._seed + np.array([0, first // size + 1], np.int32)
            parts.append(program(frames.take(rows), action=action, count=used, seed=seed))
        results = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        now = {name: values[here] for name, values in results.items()}
        return now, {name: values[here + 1] for name, values in results.items()}


def _call_shape(frames: SizedFrames, steps: int) -> tuple[int, int]:
    """The most chunks in one call, and their size. Few shapes occur, since each is compiled."""
    most_frames = min(next_power_of_two(2 * steps), frames.most_at_once)
    if most_frames <= CHUNK_FRAMES:
        return 1, most_frames
    fitting = previous_power_of_two(max(CALL_BYTES // (CHUNK_FRAMES * frames.frame_bytes), 1))
    return min(fitting, max(FEWEST_CHUNKS, most_frames // CHUNK_FRAMES // 8)), CHUNK_FRAMES


class RolloutLearner(Learner):
    def __init__(self, assembly: Assembly, feed: Rollouts) -> None:
        super().__init__(assembly)
        self._feed = feed
        self._held: list[SequenceBatch] = []
        self._update = assembly.compile(functools.partial(_run_epochs, assembly))
        self._update_once = assembly.compile(functools.partial(_run_minibatch, assembly))
        self._move_batch_norm = assembly.compile(functools.partial(_move_batch_norm, assembly))
        self._move_moments = assembly.compile(functools.partial(_move_moments, assembly))
        self._step_memory = assembly.compile(functools.partial(_step_memory, assembly))
        self._assessments: dict[Any, Compiled] = {}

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
        batch = SequenceBatch.concatenate(parts).stitch() if parts[1:] else parts[0]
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
        clock = self.clock()
        rollout = Rollout(batch, self._assessment, clock["seed"])
        batch = batch.with_extras(**_finite(assembly, assembly.algorithm.prepare(rollout)))
        arrays = {EXTRA + name: values for name, values in batch.extras.items()}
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

    def _run_apart(
        self, frames: SizedFrames, packed: Packed, progress: np.ndarray, seed: np.ndarray
    ) -> Arrays:
        """`_run_epochs` with a call for each minibatch, which is padded to its own largest set."""
        order, count = self._minibatches(packed)
        (numbers,) = packed.frames.observation

        def call(program: Compiled, rows: np.ndarray, **more: np.ndarray) -> Arrays:
            present = np.where(rows >= 0, rows, rows.max())
            arrays = {name: values[present].swapaxes(0, 1) for name, values in packed.steps.items()}
            arrays["real"] = arrays["real"] * (rows >= 0)
            return program(frames.take(numbers[present].T), **arrays, **more)

        totals: Arrays = {}
        for i, rows in enumerate(order[:count]):
            outputs = call(self._update_once, rows, progress=progress, seed=seed + np.int32([i, 0]))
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

    def _assessment(self, function: Assessment) -> Compiled:
        key = getattr(function, "__code__", function)  # A lambda is a new object in every call.
        if key not in self._assessments:
            assess = functools.partial(_assess, self.assembly, function)
            self._assessments[key] = self.assembly.compile(assess)
        return self._assessments[key]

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

    def _with_memory(self, batch: SequenceBatch) -> SequenceBatch:
        """Gives another policy's sequences the memories that this one would have had."""
        traits, memory = self.assembly.traits, batch.frames.memory
        firsts = batch.row_splits[:-1] + np.arange(len(batch))
        lacking = ~memory[firsts + 1].any(axis=1) if traits.memory_size else np.zeros(0, bool)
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
                memory[rows + 1] = self._step_memory(own, action=batch.actions[steps])["memory"]
                if traits.feeds_reward:
                    memory[rows + 1, -1] = batch.rewards[steps]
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


def _assess(
    assembly: Assembly,
    function: Assessment,
    frames: Frame,
    action: tf.Tensor,
    count: tf.Tensor,
    seed: tf.Tensor,
) -> dict[str, tf.Tensor]:
    """Data is [chunks, frames, ...], of which the first `count` chunks matter."""

    def assess_chunk(i: tf.Tensor) -> dict[str, tf.Tensor]:
        own = frames.map(lambda column: column[i])
        inputs = Inputs(own, assembly.reader, Draws(seed + tf.stack([0, i])))
        results = function(inputs, actions.from_vectors(assembly.interface.action, action[i]))
        return {EXTRA + name: tf.cast(values, tf.float32) for name, values in results.items()}

    chunks = action.shape[0]
    results = extras_of(repeat(assess_chunk, chunks, count if chunks > 1 else None))
    return {name: merge_axes(values) for name, values in results.items()}


def _step_memory(assembly: Assembly, frames: Frame, action: tf.Tensor) -> dict[str, tf.Tensor]:
    inputs = Inputs(frames, assembly.reader, Draws())
    return {"memory": join(assembly.decider.next_memory(inputs, action))}


def _read_steps(
    assembly: Assembly, frames: Frame, arrays: Tensors, draws: Draws, unrolls: bool = False
) -> Steps:
    """Data has two leading axes. To be unrolled, they are [time, rows]."""
    flat = tf.nest.map_structure(merge_axes, arrays)
    restart = arrays.get("restart") if unrolls else None
    return Steps(
        inputs=Inputs(frames.map(merge_axes), assembly.reader, draws, restart=restart),
        action=actions.from_vectors(assembly.interface.action, flat["action"]),
        reward=flat["reward"],
        discount=assembly.settings.discount * (1 - flat["terminated"]),
        real=flat["real"],
        extras=extras_of(flat),
    )


def _run_minibatch(
    assembly: Assembly, frames: Frame, progress: tf.Tensor, seed: tf.Tensor, **arrays: tf.Tensor
) -> Tensors:
    """Data is [time, rows, ...]."""
    steps = _read_steps(assembly, frames, arrays, Draws(seed), unrolls=True)
    update = take_step(assembly, steps, progress)
    stop = {} if update.stop is None else {"stop": tf.cast(update.stop, tf.float32)}
    return {**update.metrics, "taken": tf.constant(1.0), **stop}


def _move_batch_norm(
    assembly: Assembly, frames: Frame, seed: tf.Tensor, **arrays: tf.Tensor
) -> Tensors:
    update_batch_norm(assembly, _read_steps(assembly, frames, arrays, Draws(seed)))
    return {"done": tf.constant(1.0)}


def _move_moments(assembly: Assembly, frames: Frame, real: tf.Tensor, **_: tf.Tensor) -> Tensors:
    assembly.reader.update(frames.map(merge_axes), merge_axes(real))
    return {"done": tf.constant(1.0)}


def _run_epochs(
    assembly: Assembly,
    frames: Frame,
    order: tf.Tensor,
    count: tf.Tensor,
    progress: tf.Tensor,
    seed: tf.Tensor,
    **arrays: tf.Tensor,
) -> Tensors:
    """Data is [rows, time, ...]. `order` holds each minibatch's rows, and -1 for none."""

    def gradient_step(i: tf.Tensor) -> Tensors:
        def take(values: tf.Tensor) -> tf.Tensor:
            return tf.experimental.numpy.swapaxes(tf.gather(values, tf.maximum(order[i], 0)), 0, 1)

        chosen = {name: take(values) for name, values in arrays.items()}
        chosen["real"] *= tf.cast(order[i] >= 0, tf.float32)
        own_seed = seed + tf.stack([i, 0])
        return _run_minibatch(assembly, frames.map(take), progress, own_seed, **chosen)

    results = repeat(gradient_step, order.shape[0], count)
    # Statistics move only now: while they hold still, a ratio of probabilities starts at exactly 1.
    _move_batch_norm(assembly, frames, -seed, **arrays)
    _move_moments(assembly, frames, **arrays)
    totals = {name: tf.reduce_sum(values) for name, values in results.items()}
    return totals | {"weights": assembly.graph.weights.tensor()}
