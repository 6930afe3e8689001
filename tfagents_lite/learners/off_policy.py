"""Learning from a replay buffer, in bursts of updates that each take one compiled call."""

import functools
from typing import Any

import numpy as np

from tfagents_lite.data.batch import SequenceBatch
from tfagents_lite.data.dataset import Dataset, DatasetSample
from tfagents_lite.data.experience import Experience, to_batch
from tfagents_lite.data.replay import windows
from tfagents_lite.data.replay.buffer import ReplayBuffer, Sample
from tfagents_lite.data.replay.windows import Windows, WindowShape
from tfagents_lite.data.sized_frames import SMALL_SET
from tfagents_lite.errors import UserError
from tfagents_lite.learners.agent_core import AgentCore
from tfagents_lite.learners.bursts import run_burst, validate
from tfagents_lite.learners.learner import (
    NO_UPDATE,
    Learner,
    TrainResult,
)
from tfagents_lite.parts.algorithm import Replay
from tfagents_lite.parts.schedule import Schedule
from tfagents_lite.parts.steps import extras_of
from tfagents_lite.specs.frames import previous_power_of_two
from tfagents_lite.transforms.transform import apply_transforms
from tfagents_lite.user_warnings import warn_once

BURST_BYTES = 2**26
MAX_BURST = 256
MIN_PRIORITY = 1e-6  # Keeps every step in reach of the sampling.


class OffPolicyLearner(Learner):
    """Stores collected steps, and samples minibatches from them at the configured rate."""

    def __init__(self, agent_core: AgentCore, feed: Replay) -> None:
        super().__init__(agent_core)
        self.settings = settings = feed.settings
        self._shape = WindowShape(0, 1, settings.n_step)
        if length := agent_core.unroll_length:
            burn_in = settings.burn_in if agent_core.policy_spec.memory_size else 0
            self._shape = WindowShape(burn_in, length, settings.n_step)
        self._normals_per_step = feed.draws * agent_core.interface.action.num_continuous
        self.samples_per_update = max(settings.batch_size // self._shape.length, 1)
        self.update = agent_core.compile(
            functools.partial(run_burst, agent_core, feed, self._shape)
        )
        self.validation = agent_core.compile(functools.partial(validate, agent_core, self._shape))
        self._demonstrations: Dataset | None = None
        self._demonstration_samples = 0  # Of the samples of one update.

    @functools.cached_property
    def replay(self) -> ReplayBuffer:
        agent_core = self.agent_core
        replay = ReplayBuffer(self.settings.replay_size, seed=agent_core.seed + 1)
        replay.prepare(agent_core.interface, agent_core.policy_spec.memory_size, has_owner=True)
        return replay

    @property
    def holds_steps(self) -> bool:
        return "replay" in vars(self) and len(self.replay) > 0

    def begin(self) -> None:
        if not len(self.replay):  # Reading it also refuses a buffer that cannot fit.
            self.agent_core.counters.unlearned_steps = -self.settings.warmup_steps
            if scale := self.agent_core.built.reward_scale:  # This task may pay in other units.
                scale.restart()

    def collection_length(self, num_envs: int) -> int:
        return -(-(self.settings.collect_steps or self.settings.train_every) // num_envs)

    def learn(self, batch: SequenceBatch, steps: int, num_envs: int) -> list[TrainResult]:
        self.check_bytes(batch)
        self.replay.add(apply_transforms(self.agent_core.transforms, batch))
        return self.run_due_updates(steps)

    def run_due_updates(self, steps: int) -> list[TrainResult]:
        """Runs the updates that are due after so many new environment steps."""
        due = self._count_due_updates(steps)
        results = []
        while due and len(self.replay):
            largest_set = self.replay.frames.largest_set
            if self._demonstrations:
                largest_set = max(largest_set, self._demonstrations.largest_set)
            updates = min(due, self.max_burst(largest_set))
            count = updates * (self.samples_per_update - self._demonstration_samples)
            results.append(self._train(self.replay.sample(count), updates, self._demonstrations))
            due -= updates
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
        self._demonstration_samples = min(max(round(share * count), 1), count - 1) if dataset else 0

    def max_burst(self, largest_set: int) -> int:
        # One large set would pad the frames of all the updates in its burst.
        return 1 if largest_set > SMALL_SET else self._burst_within_memory

    def _count_due_updates(self, steps: int) -> int:
        counters, settings = self.agent_core.counters, self.settings
        was_warming_up = counters.unlearned_steps < 0
        counters.unlearned_steps += steps
        if was_warming_up:  # A short first burst would be compiled apart.
            counters.unlearned_steps = min(counters.unlearned_steps, 0)
            return 0
        rounds, counters.unlearned_steps = divmod(counters.unlearned_steps, settings.train_every)
        return rounds * settings.gradient_steps

    @functools.cached_property
    def _burst_within_memory(self) -> int:
        columns = self.agent_core.interface.columns(
            self.agent_core.policy_spec.memory_size
        ).columns()
        frame_bytes = sum(column.zeros(SMALL_SET).nbytes for column in columns)
        fitting = max(BURST_BYTES // (2 * self.settings.batch_size * frame_bytes), 1)
        return min(previous_power_of_two(fitting), MAX_BURST)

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

    def _train(
        self, sample: Sample, updates: int, demonstrations: Dataset | None = None
    ) -> TrainResult:
        agent_core = self.agent_core
        agent_core.follow_layers()
        rng = agent_core.rng
        schedule = agent_core.counters.schedule if self.settings.prioritized else None
        read = self.read(sample, updates, rng, schedule)
        if demonstrations:
            logged = demonstrations.sample(updates * self._demonstration_samples, rng)
            also = self.read(logged, updates, rng, schedule)
            read = windows.join_windows(read, also, agent_core.interface)
        frames, arrays, ids = read
        self.add_normals(read, rng)
        outputs = self.update(frames, **self.context_arrays(), **arrays)
        result = self.finish(frames, outputs, updates)
        if self.settings.prioritized:
            errors = outputs["errors"]
            split = len(sample) // updates
            self.set_priorities(sample.replay, ids[..., :split], errors[:, :split])
            if demonstrations:
                self.set_priorities(demonstrations, ids[..., split:], errors[:, split:])
        return result

    def read(
        self,
        sample: Sample | DatasetSample,
        updates: int,
        rng: np.random.Generator,
        schedule: Schedule | None = None,
    ) -> Windows:
        """Without a schedule, there are no importance weights."""
        agent_core, settings = self.agent_core, self.settings
        if agent_core.unroll_length:
            read = windows.sequences(sample, updates, self._shape, agent_core.policy_spec, rng)
        else:
            read = windows.single_steps(sample, updates, settings.n_step)
        if read.frames.central and not agent_core.interface.central:
            read = read._replace(frames=read.frames._replace(central=()))
        if penalty := agent_core.cost_penalty:
            read.arrays["reward"] = penalty.penalized(read.arrays["reward"], extras_of(read.arrays))
        if settings.prioritized and schedule:
            exponent = schedule.linear(settings.importance_exponent, 1.0)
            read.arrays["importance"] = _importance(sample, updates, exponent)
        return read

    def add_normals(self, read: Windows, rng: np.random.Generator) -> None:
        if self._normals_per_step:
            shape = (len(read.ids), read.ids[0].size, self._normals_per_step)
            read.arrays["normal"] = rng.standard_normal(shape, np.float32)

    def set_priorities(
        self, source: ReplayBuffer | Dataset, ids: np.ndarray, errors: np.ndarray
    ) -> None:
        priorities = (errors.astype(np.float64) + MIN_PRIORITY) ** self.settings.priority_exponent
        source.set_priorities(ids.ravel(), priorities.repeat(ids.shape[1], axis=0).ravel())

    def held_steps(self) -> Any:
        return self.replay.state()

    def restore_held_steps(self, state: Any) -> None:
        self.replay.restore(state)


def _importance(sample: Sample | DatasetSample, updates: int, exponent: float) -> np.ndarray:
    """Schaul et al. 2016, with each minibatch's largest weight as 1."""
    probabilities = np.ones(len(sample)) if sample.probabilities is None else sample.probabilities
    probabilities = probabilities.reshape(updates, -1)
    return ((probabilities.min(axis=1, keepdims=True) / probabilities) ** exponent).astype(
        np.float32
    )
