"""Updates on logs, which stand in for an agent's replay."""

import functools

import numpy as np

from tfagents_lite.data.dataset import LoggedSample
from tfagents_lite.learners.learner import METRIC, TrainResult
from tfagents_lite.learners.off_policy import OffPolicyLearner
from tfagents_lite.learners.offline_data import OfflineData
from tfagents_lite.parts.schedule import Schedule

BURSTS = (100, 50, 20, 10, 5, 2, 1)  # They divide round numbers of updates.
MOST_VALIDATED_STEPS = 16_384


class OfflineLearner:
    """Each burst's batches follow from its number, so a run may stop anywhere and go on the same.

    With priorities, `owed_errors` wait for the end of their burst, which was drawn without them.
    """

    def __init__(self, learner: OffPolicyLearner, logs: OfflineData, seed: int) -> None:
        self._learner = learner
        self._agent_core = learner.agent_core
        self._dataset = logs.dataset
        self._held_out = logs.held_out
        self._seed = seed
        fitting = learner.fitting_burst(self._dataset.largest_set)
        self._burst = next(burst for burst in BURSTS if burst <= fitting)
        self.owed_errors: list[np.ndarray] = []
        learner.look_for_codes(logs.given)

    def learn(self, schedule: Schedule, rate_steps: int, most: int) -> TrainResult:
        """Takes at most `most` updates. The schedule counts the run's updates so far."""
        learner, burst = self._learner, self._burst
        number, first = divmod(schedule.steps, burst)
        count = min(most, burst - first)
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
        clock = learner.clock() | {"progress": progress.astype(np.float32)}
        with self._agent_core.graph.weights.lock:
            self._agent_core.follow_layers()
            if not schedule.steps:
                learner.before_study(self._dataset)
            outputs = learner.update(frames, count=np.array(count, np.int32), **clock, **arrays)
            result = learner.finish(frames, outputs, count)
            learner.after_study(self._dataset)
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
        wanted = -(-min(len(self._held_out), MOST_VALIDATED_STEPS) // learner.settings.batch_size)
        calls = -(-wanted // self._burst)
        batches = -(-wanted // calls)
        sample = self._held_out.spread(calls * batches * learner.samples_per_update, rng)
        totals = []
        for call, ids in enumerate(np.split(sample.ids, calls)):
            windows = learner.read(LoggedSample(self._held_out, ids), batches, rng)
            with self._agent_core.graph.weights.lock:
                seed = np.array([call * batches, 0], np.int32)
                totals.append(learner.validation(windows.frames, seed=seed, **windows.arrays))
        return {
            name.removeprefix(METRIC): float(np.mean([each[name] for each in totals]))
            for name in totals[0]
        }
