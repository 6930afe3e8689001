"""Learning from sufficient statistics, as a linear bandit does: each step counts exactly once."""

import dataclasses
import functools
from typing import Any

import numpy as np
import tensorflow as tf

from tfagents_lite.data.batch import SequenceBatch
from tfagents_lite.data.dataset import Dataset
from tfagents_lite.data.experience import Experience, to_batch
from tfagents_lite.data.extras import EXTRA, PROPENSITY
from tfagents_lite.data.replay.buffer import ReplayBuffer
from tfagents_lite.data.sequences import TERMINATED
from tfagents_lite.errors import UserError
from tfagents_lite.learners.agent_core import AgentCore
from tfagents_lite.learners.learner import METRIC, NO_UPDATE, TrainResult
from tfagents_lite.learners.off_policy import OffPolicyLearner
from tfagents_lite.learners.offline import OfflineLearner
from tfagents_lite.networks import actions
from tfagents_lite.networks.inputs import Inputs
from tfagents_lite.parts.algorithm import Replay
from tfagents_lite.parts.schedule import Schedule
from tfagents_lite.parts.steps import Steps, discount_of, extras_of
from tfagents_lite.runtime.seeding import SeedStream
from tfagents_lite.specs.frames import Frame, previous_power_of_two
from tfagents_lite.transforms.transform import apply_transforms

# Steps go in parts of two sizes, so that batches of any length need two programs.
FEW_STEPS = 32
MANY_STEPS = 1024
OPTIONS_AT_A_TIME = 2**16


class ClosedFormLearner(OffPolicyLearner):
    """Gives every new step to `Algorithm.tally`, and all of them again after gradient steps.

    Those change the features that the sums are of. Without an optimizer there are none, and the
    replay buffer stays empty.
    """

    def __init__(self, agent_core: AgentCore, feed: Replay) -> None:
        super().__init__(agent_core, feed)
        if agent_core.policy_spec.memory_size:
            raise UserError(
                f"{agent_core.name} tallies each step alone, so it cannot have a memory."
            )
        self.has_optimizer = bool(agent_core.built.optimizers)
        self._program = agent_core.compile(functools.partial(_tally, agent_core))
        interface = agent_core.interface
        size = max(interface.action.num_options, interface.observation.width // 64, 1)
        fitting = previous_power_of_two(max(OPTIONS_AT_A_TIME // size, FEW_STEPS))
        self._many_steps = min(fitting, MANY_STEPS)

    def learn(self, batch: SequenceBatch, steps: int, num_envs: int) -> list[TrainResult]:
        agent_core = self.agent_core
        self.check_bytes(batch)
        batch = apply_transforms(agent_core.transforms, batch.adapted_to(agent_core.interface, 0))
        # Logged steps have propensities and live ones have none, yet both go into one buffer.
        extras = {name: values for name, values in batch.extras.items() if name != PROPENSITY}
        batch = dataclasses.replace(batch, extras=extras)
        results = []
        if batch.steps:
            results.append(self.tally(Dataset(batch), np.arange(batch.steps), restart=False))
        if self.has_optimizer:
            self.replay.add(batch)
            if updates := self.run_due_updates(steps):
                if batch.steps > len(self.replay):  # The buffer holds only the dataset's end.
                    self.tally(Dataset(batch), np.arange(batch.steps), restart=True)
                else:
                    held = self.replay.steps.start + np.arange(len(self.replay))
                    self.tally(self.replay, held, restart=True)
                results += updates
        return results

    def train(self, experience: Any) -> TrainResult:
        agent_core = self.agent_core
        if isinstance(experience, Experience):
            experience = to_batch(experience, agent_core.interface)
        if not isinstance(experience, SequenceBatch):
            raise UserError(
                f"{agent_core.name} counts each step once, so it trains on a SequenceBatch or an "
                f"Experience, not a {type(experience).__name__}."
            )
        results = self.learn(experience, experience.steps, 1)
        taken = sum(result.gradient_steps for result in results)
        return results[0]._replace(gradient_steps=taken) if results else NO_UPDATE

    def demonstrate(self, dataset: Dataset | None, share: float) -> None:
        if dataset:
            raise UserError(
                f"{self.agent_core.name} counts each step once. In place of demonstrations, pass "
                "the dataset to agent.train before the run."
            )

    def tally(self, source: ReplayBuffer | Dataset, ids: np.ndarray, restart: bool) -> TrainResult:
        """Tallies the steps in the order given. All of them count as one update."""
        size = FEW_STEPS if len(ids) <= 4 * FEW_STEPS else self._many_steps
        sums: dict[str, np.ndarray] = {}
        for first in range(0, len(ids), size):
            part = ids[first : first + size]
            steps = source.read(np.resize(part, size))
            frames = source.read_frames(steps.frame)
            outputs = self._program(
                frames._replace(memory=frames.memory[:, :0]),
                restart=np.array(restart and not first, np.int32),
                real=(np.arange(size) < len(part)).astype(np.float32),
                action=steps.action,
                reward=steps.reward,
                terminated=(steps.end == TERMINATED).astype(np.float32),
                **{EXTRA + name: values for name, values in steps.extras.items()},
            )
            for name in outputs.keys() - {"weights"}:
                sums[name] = sums.get(name, 0) + outputs[name] * len(part) / len(ids)
        return self.finish(frames, outputs | dict(sorted(sums.items())), 1)


class ClosedFormOfflineLearner(OfflineLearner):
    """Tallies the whole dataset at the start, and again whenever the features have changed."""

    _learner: ClosedFormLearner

    def learn(self, schedule: Schedule, rate_steps: int, max_updates: int) -> TrainResult:
        with self._agent_core.graph.weights.lock:
            if not schedule.steps:
                self._learner.tally(self._dataset, self._dataset.all_ids(), restart=False)
            result = super().learn(schedule, rate_steps, max_updates)
            if self._learner.has_optimizer:
                self._learner.tally(self._dataset, self._dataset.all_ids(), restart=True)
        return result


def _tally(
    agent_core: AgentCore, frames: Frame, restart: tf.Tensor, **arrays: tf.Tensor
) -> dict[str, tf.Tensor]:
    steps = Steps(
        inputs=Inputs(frames, agent_core.preprocessor, SeedStream()),
        action=actions.from_vectors(agent_core.interface.action, arrays["action"]),
        reward=arrays["reward"],
        discount=discount_of(arrays, agent_core.settings.discount),
        real=arrays["real"],
        extras=extras_of(arrays),
    )
    metrics = {"loss": 0.0, **agent_core.algorithm.tally(steps, restart > 0)}
    named = {METRIC + name: tf.cast(value, tf.float32) for name, value in metrics.items()}
    return named | {"weights": agent_core.graph.weights.tensor()}
