"""Learning from a replay: many updates run in one compiled call."""

import functools
from typing import Any

import numpy as np
import tensorflow as tf

from tfagents_lite.agents import transforms
from tfagents_lite.agents.algorithm import Replay
from tfagents_lite.agents.assembly import Assembly
from tfagents_lite.agents.burst import merge_axes, repeat
from tfagents_lite.agents.steps import Steps, extras_of
from tfagents_lite.agents.updating import (
    NO_UPDATE,
    Learner,
    TrainResult,
    draws_of,
    take_step,
    update_batch_norm,
)
from tfagents_lite.data import windows
from tfagents_lite.data.batch import SequenceBatch
from tfagents_lite.data.experience import Experience, to_batch
from tfagents_lite.data.replay import ReplayBuffer, Sample
from tfagents_lite.data.sizes import SMALL_SET
from tfagents_lite.data.windows import WindowShape
from tfagents_lite.errors import UserError
from tfagents_lite.losses.returns import n_step_return
from tfagents_lite.networks import actions
from tfagents_lite.networks.inputs import Inputs
from tfagents_lite.networks.seeding import Draws
from tfagents_lite.specs.frames import Frame, previous_power_of_two

BURST_BYTES = 2**26
LONGEST_BURST = 256
SMALLEST_ERROR = 1e-6  # Keeps every step in reach of the sampling.
SHARE_OF_LARGEST_ERROR = 0.9


class ReplayLearner(Learner):
    def __init__(self, assembly: Assembly, feed: Replay) -> None:
        super().__init__(assembly)
        self._feed = feed
        self._settings = settings = feed.settings
        self._shape = WindowShape(0, 1, settings.n_step)
        if assembly.traits.memory_size:
            length = assembly.settings.sequence_length
            self._shape = WindowShape(settings.burn_in, length, settings.n_step)
        self._update = assembly.compile(functools.partial(_run_burst, assembly, feed, self._shape))

    @functools.cached_property
    def replay(self) -> ReplayBuffer:
        assembly = self.assembly
        replay = ReplayBuffer(self._settings.replay_size, seed=assembly.seed + 1)
        replay.prepare(assembly.interface, assembly.traits.memory_size, for_good=True)
        return replay

    def begin(self) -> None:
        if not len(self.replay):  # Reading it also refuses a replay that cannot fit.
            self.assembly.counters.unlearned_steps = -self._settings.warmup_steps

    def collection_length(self, num_envs: int) -> int:
        return -(-(self._settings.collect_steps or self._settings.train_every) // num_envs)

    def learn(self, batch: SequenceBatch, steps: int, num_envs: int) -> list[TrainResult]:
        self.look_for_codes(batch)
        self.replay.add(transforms.apply(self.assembly.transforms, batch))
        owed = self._updates_earned(steps)
        samples_per_update = max(self._settings.batch_size // self._shape.length, 1)
        results = []
        while owed and len(self.replay):
            # One large set would pad the frames of all the updates in its burst.
            has_large_sets = self.replay.frames.largest_set > SMALL_SET
            updates = 1 if has_large_sets else min(owed, self._longest_burst)
            results.append(self._train(self.replay.sample(updates * samples_per_update), updates))
            owed -= updates
        return results

    def _updates_earned(self, steps: int) -> int:
        counters, settings = self.assembly.counters, self._settings
        was_warming_up = counters.unlearned_steps < 0
        counters.unlearned_steps += steps
        if was_warming_up:  # A short first burst would be compiled apart.
            counters.unlearned_steps = min(counters.unlearned_steps, 0)
            return 0
        rounds, counters.unlearned_steps = divmod(counters.unlearned_steps, settings.train_every)
        return rounds * settings.gradient_steps

    @functools.cached_property
    def _longest_burst(self) -> int:
        columns = self.assembly.interface.columns(self.assembly.traits.memory_size).columns()
        frame_bytes = sum(column.zeros(SMALL_SET).nbytes for column in columns)
        fitting = max(BURST_BYTES // (2 * self._settings.batch_size * frame_bytes), 1)
        return min(previous_power_of_two(fitting), LONGEST_BURST)

    def train(self, experience: Any) -> TrainResult:
        assembly = self.assembly
        if isinstance(experience, Experience):
            experience = to_batch(experience, assembly.interface)
        if isinstance(experience, SequenceBatch):
            batch = transforms.apply(assembly.transforms, experience)
            if not batch.steps:
                return NO_UPDATE
            replay = ReplayBuffer(batch.steps)
            replay.add(batch)
            experience = Sample(replay, np.arange(batch.steps))
        if not isinstance(experience, Sample):
            raise UserError(
                f"{assembly.name} trains on what ReplayBuffer.sample returns or an "
                f"Experience, not a {type(experience).__name__}."
            )
        experience.replay.read_experience(assembly.interface)
        experience.check_present()
        assembly.interface.check_accepts(experience.replay.interface)
        return self._train(experience, 1)

    def _train(self, sample: Sample, updates: int) -> TrainResult:
        assembly, settings = self.assembly, self._settings
        assembly.follow_layers()
        if assembly.traits.memory_size:
            read = windows.sequences(sample, updates, self._shape, assembly.traits, assembly.rng)
        else:
            read = windows.single_steps(sample, updates, settings.n_step)
        frames, arrays, ids = read
        if frames.central and not assembly.interface.central:
            frames = frames._replace(central=())
        if settings.prioritized:
            arrays["importance"] = self._importance(sample, updates)
        if size := self._feed.draws * assembly.interface.action.numbers:
            arrays["normal"] = assembly.rng.standard_normal(
                (updates, ids[0].size, size), np.float32
            )
        outputs = self._update(frames, **self.clock(), **arrays)
        result = self.finish(frames, outputs, updates)
        if settings.prioritized:
            errors = outputs["errors"].astype(np.float64) + SMALLEST_ERROR
            priorities = (errors**settings.priority_exponent).repeat(ids.shape[1], axis=0)
            sample.replay.set_priorities(ids.ravel(), priorities.ravel())
        return result

    def _importance(self, sample: Sample, updates: int) -> np.ndarray:
        """Schaul et al. 2016, with each minibatch's largest weight as 1."""
        chances = np.ones(len(sample)) if sample.probabilities is None else sample.probabilities
        chances = chances.reshape(updates, -1)
        exponent = self.assembly.counters.schedule.linear(self._settings.importance_exponent, 1.0)
        return ((chances.min(axis=1, keepdims=True) / chances) ** exponent).astype(np.float32)

    def held_steps(self) -> Any:
        return self.replay.state()

    def restore_held_steps(self, state: Any) -> None:
        self.replay.restore(state)


def _run_burst(
    assembly: Assembly,
    feed: Replay,
    shape: WindowShape,
    frames: Frame,
    progress: tf.Tensor,
    seed: tf.Tensor,
    **arrays: tf.Tensor,
) -> dict[str, tf.Tensor]:
    def gradient_step(i: tf.Tensor) -> dict[str, tf.Tensor]:
        own = {name: values[i] for name, values in arrays.items()}
        draws = draws_of(seed, i)
        steps = read_steps(assembly, shape, frames.map(lambda column: column[i]), own, draws)
        assembly.reader.update(steps.inputs.frames, steps.real)
        if assembly.traits.memory_size:
            update_batch_norm(assembly, steps)
        normals = tf.split(own["normal"], feed.draws, axis=1) if "normal" in own else []
        update = take_step(assembly, steps, progress, normals)
        if not feed.settings.prioritized:
            return dict(update.metrics)
        if update.errors is None:
            raise UserError(f"prioritized needs {assembly.name}.update to return errors.")
        errors = window_errors(tf.abs(update.errors), steps.real, shape.length)
        return {**update.metrics, "errors": errors}

    results = repeat(gradient_step, arrays["reward"].shape[0])
    totals = {k: v if k == "errors" else tf.reduce_sum(v) for k, v in results.items()}
    return totals | {"weights": assembly.graph.weights.tensor()}


def read_steps(
    assembly: Assembly,
    shape: WindowShape,
    frames: Frame,
    arrays: dict[str, tf.Tensor],
    draws: Draws,
) -> Steps:
    """Takes one update's share of a `Windows`."""

    def between(start: int, stop: int | None, **options: Any) -> Inputs:
        own = frames.map(lambda column: merge_axes(column[start:stop]))
        return Inputs(own, assembly.reader, draws, **options)

    def each_step(per_window: tf.Tensor) -> tf.Tensor:
        return tf.tile(per_window, [shape.length])

    reward, discount, summed = n_step_return(
        arrays["reward"],
        arrays["terminated"],
        arrays["exists"],
        assembly.settings.discount,
        shape.n_step,
    )
    learned = {
        name: merge_axes(values[: shape.length])
        for name, values in arrays.items()
        if name not in ("importance", "weight", "normal")
    }
    if assembly.traits.memory_size:
        # Training mode would let padding into BatchNorm, so it applies only without memory.
        split, restart = shape.burn_in, arrays["restart"]
        burn_in = between(0, split, restart=restart[:split]) if split else None
        unrolled = between(split, None, restart=restart[split:], burn_in=burn_in)
        count = shape.length * restart.shape[1]
        ahead = tf.range(count) + restart.shape[1] * tf.cast(merge_axes(summed), tf.int32)
        inputs = unrolled.pick(lambda values: values[:count])
        next_inputs = unrolled.pick(lambda values: tf.gather(values, ahead))
    else:
        inputs = between(0, 1, training=True)
        next_inputs = between(1, None)
    return Steps(
        inputs=inputs,
        action=actions.from_vectors(assembly.interface.action, learned["action"]),
        reward=merge_axes(reward),
        discount=merge_axes(discount),
        real=learned.get("real", learned["exists"]),
        importance=each_step(arrays["importance"]) if "importance" in arrays else 1.0,
        extras=extras_of(learned),
        _next_inputs=next_inputs,
        _weight=each_step(arrays["weight"]) if "weight" in arrays else None,
    )


def window_errors(errors: tf.Tensor, real: tf.Tensor, length: int) -> tf.Tensor:
    """Mixes the largest and the mean error of each window (Kapturowski et al. 2019)."""
    if length == 1:
        return errors
    real = tf.reshape(real, (length, -1))
    errors = tf.reshape(errors, (length, -1)) * real
    mean = tf.reduce_sum(errors, axis=0) / tf.reduce_sum(real, axis=0)
    largest = tf.reduce_max(errors, axis=0)
    return SHARE_OF_LARGEST_ERROR * largest + (1 - SHARE_OF_LARGEST_ERROR) * mean
