"""Learning from a replay: many updates run in one compiled call."""

import functools
from typing import Any

import numpy as np
import tensorflow as tf

from tfagents_lite.data.batch import SequenceBatch
from tfagents_lite.data.dataset import Dataset, LoggedSample
from tfagents_lite.data.experience import Experience, to_batch
from tfagents_lite.data.replay import windows
from tfagents_lite.data.replay.buffer import ReplayBuffer, Sample
from tfagents_lite.data.replay.windows import Windows, WindowShape
from tfagents_lite.data.sized_frames import SMALL_SET
from tfagents_lite.errors import UserError
from tfagents_lite.learners.agent_core import AgentCore
from tfagents_lite.learners.learner import (
    NO_UPDATE,
    Learner,
    TrainResult,
    draws_of,
    take_step,
    update_batch_norm,
)
from tfagents_lite.losses.returns import n_step_return
from tfagents_lite.networks import actions
from tfagents_lite.networks.inputs import Inputs
from tfagents_lite.parts.algorithm import Replay
from tfagents_lite.parts.schedule import Schedule
from tfagents_lite.parts.steps import Steps, discount_of, extras_of
from tfagents_lite.runtime.loops import merge_axes, repeat
from tfagents_lite.runtime.seeding import SeedStream
from tfagents_lite.specs.frames import Frame, previous_power_of_two
from tfagents_lite.transforms.transform import apply_transforms
from tfagents_lite.user_warnings import warn_once

BURST_BYTES = 2**26
LONGEST_BURST = 256
SMALLEST_ERROR = 1e-6  # Keeps every step in reach of the sampling.
SHARE_OF_LARGEST_ERROR = 0.9


class OffPolicyLearner(Learner):
    def __init__(self, agent_core: AgentCore, feed: Replay) -> None:
        super().__init__(agent_core)
        self._feed = feed
        self.settings = settings = feed.settings
        self._shape = WindowShape(0, 1, settings.n_step)
        if agent_core.policy_spec.memory_size:
            length = agent_core.settings.sequence_length
            self._shape = WindowShape(settings.burn_in, length, settings.n_step)
        self.samples_per_update = max(settings.batch_size // self._shape.length, 1)
        self.update = agent_core.compile(
            functools.partial(_run_burst, agent_core, feed, self._shape)
        )
        self.validation = agent_core.compile(functools.partial(_validate, agent_core, self._shape))
        self._demonstrations: Dataset | None = None
        self._demonstrated = 0  # Of the samples of one update.

    @functools.cached_property
    def replay(self) -> ReplayBuffer:
        agent_core = self.agent_core
        replay = ReplayBuffer(self.settings.replay_size, seed=agent_core.seed + 1)
        replay.prepare(agent_core.interface, agent_core.policy_spec.memory_size, for_good=True)
        return replay

    @property
    def holds_steps(self) -> bool:
        return "replay" in vars(self) and len(self.replay) > 0

    def begin(self) -> None:
        if not len(self.replay):  # Reading it also refuses a replay that cannot fit.
            self.agent_core.counters.unlearned_steps = -self.settings.warmup_steps
            if scale := self.agent_core.built.reward_scale:  # This task may pay in other units.
                scale.restart()

    def collection_length(self, num_envs: int) -> int:
        return -(-(self.settings.collect_steps or self.settings.train_every) // num_envs)

    def learn(self, batch: SequenceBatch, steps: int, num_envs: int) -> list[TrainResult]:
        self.look_for_codes(batch)
        self.replay.add(apply_transforms(self.agent_core.transforms, batch))
        return self.earn_updates(steps)

    def earn_updates(self, steps: int) -> list[TrainResult]:
        """Runs the updates that so many new steps pay for."""
        owed = self._updates_earned(steps)
        results = []
        while owed and len(self.replay):
            largest_set = self.replay.frames.largest_set
            if self._demonstrations:
                largest_set = max(largest_set, self._demonstrations.largest_set)
            updates = min(owed, self.fitting_burst(largest_set))
            own = self.replay.sample(updates * (self.samples_per_update - self._demonstrated))
            results.append(self._train(own, updates, self._demonstrations))
            owed -= updates
        return results

    def demonstrate(self, dataset: Dataset | None, share: float) -> None:
        """From now on, `learn` draws this share of each batch from the dataset."""
        count = self.samples_per_update
        if dataset and count < 2:
            raise UserError(
                "A batch holds one step or sequence, so demonstrations cannot have a share of it. "
                "Raise batch_size."
            )
        self._demonstrations = dataset
        self._demonstrated = min(max(round(share * count), 1), count - 1) if dataset else 0

    def before_study(self, dataset: Dataset) -> None:
        """Is called before a run's first update on logs."""

    def after_study(self, dataset: Dataset) -> None:
        """Is called after each burst of updates on logs."""

    def fitting_burst(self, largest_set: int) -> int:
        # One large set would pad the frames of all the updates in its burst.
        return 1 if largest_set > SMALL_SET else self._longest_burst

    def _updates_earned(self, steps: int) -> int:
        counters, settings = self.agent_core.counters, self.settings
        was_warming_up = counters.unlearned_steps < 0
        counters.unlearned_steps += steps
        if was_warming_up:  # A short first burst would be compiled apart.
            counters.unlearned_steps = min(counters.unlearned_steps, 0)
            return 0
        rounds, counters.unlearned_steps = divmod(counters.unlearned_steps, settings.train_every)
        return rounds * settings.gradient_steps

    @functools.cached_property
    def _longest_burst(self) -> int:
        columns = self.agent_core.interface.columns(
            self.agent_core.policy_spec.memory_size
        ).columns()
        frame_bytes = sum(column.zeros(SMALL_SET).nbytes for column in columns)
        fitting = max(BURST_BYTES // (2 * self.settings.batch_size * frame_bytes), 1)
        return min(previous_power_of_two(fitting), LONGEST_BURST)

    def train(self, experience: Any) -> TrainResult:
        agent_core = self.agent_core
        if isinstance(experience, Experience):
            experience = to_batch(experience, agent_core.interface)
        if isinstance(experience, SequenceBatch):
            batch = apply_transforms(agent_core.transforms, experience)
            if not batch.steps:
                return NO_UPDATE
            replay = ReplayBuffer(batch.steps)
            replay.add(batch)
            experience = Sample(replay, np.arange(batch.steps))
        if not isinstance(experience, Sample):
            raise UserError(
                f"{agent_core.name} trains on what ReplayBuffer.sample returns or an "
                f"Experience, not a {type(experience).__name__}."
            )
        experience.check_present()
        if agent_core.hindsight and agent_core.hindsight.is_unused:
            warn_once("hindsight has seen no steps. Add agent.transform(batch, env) to the replay.")
        agent_core.interface.check_accepts(experience.replay.interface)
        return self._train(experience, 1)

    def _train(self, sample: Sample, updates: int, logs: Dataset | None = None) -> TrainResult:
        agent_core = self.agent_core
        agent_core.follow_layers()
        rng, schedule = agent_core.rng, agent_core.counters.schedule
        read = self.read(sample, updates, rng, schedule)
        if logs:
            logged = logs.sample(updates * self._demonstrated, rng)
            also = self.read(logged, updates, rng, schedule)
            read = windows.side_by_side(read, also, agent_core.interface)
        frames, arrays, ids = read
        self.add_normals(read, rng)
        outputs = self.update(frames, **self.clock(), **arrays)
        result = self.finish(frames, outputs, updates)
        if self.settings.prioritized:
            errors = outputs["errors"]
            own = len(sample) // updates
            self.set_priorities(sample.replay, ids[..., :own], errors[:, :own])
            if logs:
                self.set_priorities(logs, ids[..., own:], errors[:, own:])
        return result

    def read(
        self,
        sample: Sample | LoggedSample,
        updates: int,
        rng: np.random.Generator,
        schedule: Schedule | None = None,
    ) -> Windows:
        """Without a schedule, there are no importance weights."""
        agent_core, settings = self.agent_core, self.settings
        if agent_core.policy_spec.memory_size:
            read = windows.sequences(sample, updates, self._shape, agent_core.policy_spec, rng)
        else:
            read = windows.single_steps(sample, updates, settings.n_step)
        if read.frames.central and not agent_core.interface.central:
            read = read._replace(frames=read.frames._replace(central=()))
        if settings.prioritized and schedule:
            exponent = schedule.linear(settings.importance_exponent, 1.0)
            read.arrays["importance"] = _importance(sample, updates, exponent)
        return read

    def add_normals(self, read: Windows, rng: np.random.Generator) -> None:
        if size := self._feed.draws * self.agent_core.interface.action.num_continuous:
            shape = (len(read.ids), read.ids[0].size, size)
            read.arrays["normal"] = rng.standard_normal(shape, np.float32)

    def set_priorities(
        self, source: ReplayBuffer | Dataset, ids: np.ndarray, errors: np.ndarray
    ) -> None:
        priorities = (errors.astype(np.float64) + SMALLEST_ERROR) ** self.settings.priority_exponent
        source.set_priorities(ids.ravel(), priorities.repeat(ids.shape[1], axis=0).ravel())

    def held_steps(self) -> Any:
        return self.replay.state()

    def restore_held_steps(self, state: Any) -> None:
        self.replay.restore(state)


def _importance(sample: Sample | LoggedSample, updates: int, exponent: float) -> np.ndarray:
    """Schaul et al. 2016, with each minibatch's largest weight as 1."""
    chances = np.ones(len(sample)) if sample.probabilities is None else sample.probabilities
    chances = chances.reshape(updates, -1)
    return ((chances.min(axis=1, keepdims=True) / chances) ** exponent).astype(np.float32)


def _run_burst(
    agent_core: AgentCore,
    feed: Replay,
    shape: WindowShape,
    frames: Frame,
    progress: tf.Tensor,
    seed: tf.Tensor,
    count: tf.Tensor | None = None,
    **arrays: tf.Tensor,
) -> dict[str, tf.Tensor]:
    """`progress` is one pair, or one for each update. With a `count`, only so many are taken."""

    def gradient_step(i: tf.Tensor) -> dict[str, tf.Tensor]:
        own = {name: values[i] for name, values in arrays.items()}
        draws = draws_of(seed, i)
        steps = read_steps(agent_core, shape, frames.map(lambda column: column[i]), own, draws)
        agent_core.preprocessor.update(steps.inputs.frames, steps.real)
        if agent_core.policy_spec.memory_size:
            update_batch_norm(agent_core, steps)
        normals = tf.split(own["normal"], feed.draws, axis=1) if "normal" in own else []
        update = take_step(
            agent_core, steps, progress[i] if progress.shape.rank == 2 else progress, normals
        )
        if not feed.settings.prioritized:
            return dict(update.metrics)
        if update.errors is None:
            raise UserError(f"prioritized needs {agent_core.name}.update to return errors.")
        errors = window_errors(tf.abs(update.errors), steps.real, shape.length)
        return {**update.metrics, "errors": errors}

    results = repeat(gradient_step, arrays["reward"].shape[0], count)
    totals = {k: v if k == "errors" else tf.reduce_sum(v) for k, v in results.items()}
    return totals | {"weights": agent_core.graph.weights.tensor()}


def _validate(
    agent_core: AgentCore, shape: WindowShape, frames: Frame, seed: tf.Tensor, **arrays: tf.Tensor
) -> dict[str, tf.Tensor]:
    """The means of the update's metrics. Optimizers stand still, and all else is put back."""

    def measure(i: tf.Tensor) -> dict[str, tf.Tensor]:
        own = {name: values[i] for name, values in arrays.items()}
        own_frames = frames.map(lambda column: column[i])
        steps = read_steps(agent_core, shape, own_frames, own, draws_of(seed, i), training=False)
        before = [variable.read_value() for variable in agent_core.variables]
        update = take_step(agent_core, steps, tf.zeros(2), learns=False)
        for variable, value in zip(agent_core.variables, before):
            variable.assign(value)
        return dict(update.metrics)

    results = repeat(measure, arrays["reward"].shape[0])
    return {name: tf.reduce_mean(values) for name, values in results.items()}


def read_steps(
    agent_core: AgentCore,
    shape: WindowShape,
    frames: Frame,
    arrays: dict[str, tf.Tensor],
    draws: SeedStream,
    training: bool = True,
) -> Steps:
    """Takes one update's share of a `Windows`."""

    def between(start: int, stop: int | None, **options: Any) -> Inputs:
        own = frames.map(lambda column: merge_axes(column[start:stop]))
        return Inputs(own, agent_core.preprocessor, draws, **options)

    def each_step(per_window: tf.Tensor) -> tf.Tensor:
        return tf.tile(per_window, [shape.length])

    reward, discount, summed = n_step_return(
        arrays["reward"],
        discount_of(arrays, agent_core.settings.discount),
        arrays["exists"],
        shape.n_step,
    )
    learned = {
        name: merge_axes(values[: shape.length])
        for name, values in arrays.items()
        if name not in ("importance", "weight", "normal")
    }
    if agent_core.policy_spec.memory_size:
        # Training mode would let padding into BatchNorm, so it applies only without memory.
        split = shape.burn_in
        restart = arrays["restart"]
        burn_in = between(0, split, restart=restart[:split]) if split else None
        unrolled = between(split, None, restart=restart[split:], burn_in=burn_in)
        count = shape.length * restart.shape[1]
        ahead = tf.range(count) + restart.shape[1] * tf.cast(merge_axes(summed), tf.int32)
        inputs = unrolled.select(lambda values: values[:count])
        next_inputs = unrolled.select(lambda values: tf.gather(values, ahead))
    else:
        inputs = between(0, 1, training=training)
        next_inputs = between(1, None)
    return Steps(
        inputs=inputs,
        action=actions.from_vectors(agent_core.interface.action, learned["action"]),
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
