"""Learning from an offline dataset, which takes the place of the replay buffer."""

import functools

import numpy as np

from tfagents_lite.data.dataset import DatasetSample
from tfagents_lite.learners.learner import METRIC, TrainResult
from tfagents_lite.learners.off_policy import OffPolicyLearner
from tfagents_lite.learners.offline_data import OfflineData
from tfagents_lite.parts.schedule import Schedule

BURSTS = (100, 50, 20, 10, 5, 2, 1)  # They divide round numbers of updates.
MAX_VALIDATION_STEPS = 16_384


class OfflineLearner:
    """Runs an off-policy algorithm's updates on a fixed dataset.

    Each burst's batches follow from its number, so a run may stop anywhere and resume the same.
    With priorities, `owed_errors` wait for the end of their burst, which was drawn without them.
    """

    def __init__(self, learner: OffPolicyLearner, data: OfflineData, seed: int) -> None:
        self._learner = learner
        self._agent_core = learner.agent_core
        self._dataset = data.dataset
        self._held_out = data.held_out
        self._seed = seed
        fitting = learner.max_burst(self._dataset.largest_set)
        self._burst = next(burst for burst in BURSTS if burst <= fitting)
        self.owed_errors: list[np.ndarray] = []
        learner.check_bytes(data.given)

    def learn(self, schedule: Schedule, rate_steps: int, max_updates: int) -> TrainResult:
        """Takes at most `max_updates` updates. The schedule counts the run's updates so far."""
        learner, burst = self._learner, self._burst
        number, first = divmod(schedule.steps, burst)
        count = min(max_updates, burst - first)
        rng = np.random.default_rng([self._seed, number])
        sample = self._dataset.sample(burst * learner.samples_per_update, rng)
        at_start = schedule._replace(steps=number * burst)
        read = learner.read(sample, burst, rng, at_start)
        learner.add_normals(read, rng)
        frames, arrays, ids = read
        if first:  # One program serves any part of a burst.
            frames = frames.map(functools.partial(np.roll, shift=-first, axis=0))
            arrays = {name: np.roll(values, -first, axis=0) for name, values in arrays.items()}
        lengths = np.array([schedule.length, rate_steps])
        progress = np.minimum((schedule.steps + np.arange(burst))[:, None] / lengths, 1)
        context = learner.context_arrays() | {"progress": progress.astype(np.float32)}
        with self._agent_core.graph.weights.lock:
            self._agent_core.follow_layers()
            outputs = learner.update(frames, count=np.array(count, np.int32), **context, **arrays)
            result = learner.finish(frames, outputs, count)
        if learner.settings.prioritized:
            self.owed_errors.append(outputs["errors"][:count])
            if first + count == burst:
                errors = np.concatenate(self.owed_errors)
                learner.set_priorities(self._dataset, ids, errors)
                self.owed_errors = []
        return result

    def validate(self) -> dict[str, float]:
        """The algorithm's metrics on the same held-out steps each time. It learns nothing."""
        if not self._held_out:
            return {}
        learner = self._learner
        rng = np.random.default_rng(0)
        wanted = -(-min(len(self._held_out), MAX_VALIDATION_STEPS) // learner.settings.batch_size)
        calls = -(-wanted // self._burst)
        batches = -(-wanted // calls)
        sample = self._held_out.sample_evenly(calls * batches * learner.samples_per_update, rng)
        totals = []
        for call, ids in enumerate(np.split(sample.ids, calls)):
            windows = learner.read(DatasetSample(self._held_out, ids), batches, rng)
            with self._agent_core.graph.weights.lock:
                seed = np.array([call * batches, 0], np.int32)
                totals.append(learner.validation(windows.frames, seed=seed, **windows.arrays))
        return {
            name.removeprefix(METRIC): float(np.mean([each[name] for each in totals]))
            for name in totals[0]
        }
