"""What on-policy and off-policy learners share: running one update, and reporting it."""

import abc
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfagents_lite.data.batch import SequenceBatch
from tfagents_lite.errors import DivergedError, UserError
from tfagents_lite.learners.actor_delay import delaying_actor
from tfagents_lite.learners.agent_core import AgentCore
from tfagents_lite.learners.byte_check import ByteCheck
from tfagents_lite.parts.algorithm import Update
from tfagents_lite.parts.context import Context, interpolate
from tfagents_lite.parts.schedule import share_done
from tfagents_lite.parts.steps import Steps
from tfagents_lite.runtime.seeding import SeedStream
from tfagents_lite.specs.frames import Frame

METRIC = "metric/"  # Keeps an algorithm's names apart from the other results of an update.


class TrainResult(NamedTuple):
    """What an update reports.

    Args:
        loss: The mean over its gradient steps.
        metrics: The means of all that the algorithm reports, by name.
        gradient_steps: How many it took.
    """

    loss: float
    metrics: dict[str, float]
    gradient_steps: int


NO_UPDATE = TrainResult(0.0, {}, 0)


class Learner(abc.ABC):
    """Holds collected steps, and runs an algorithm's updates as its feed says."""

    def __init__(self, agent_core: AgentCore) -> None:
        self.agent_core = agent_core
        self.check_bytes = ByteCheck(agent_core)

    def begin(self) -> None:  # noqa: B027
        """Called when a run starts."""

    @abc.abstractmethod
    def collection_length(self, num_envs: int) -> int:
        """The steps that each environment should take between calls of `learn`."""

    @abc.abstractmethod
    def learn(self, batch: SequenceBatch, steps: int, num_envs: int) -> list[TrainResult]:
        """Takes a run's new batch of `steps` environment steps, and runs the updates now due."""

    @abc.abstractmethod
    def train(self, experience: Any) -> TrainResult:
        """Runs one update for a user's own loop."""

    @abc.abstractmethod
    def held_steps(self) -> Any:
        """The replay buffer or the unfinished rollout, for a checkpoint."""

    @abc.abstractmethod
    def restore_held_steps(self, state: Any) -> None: ...

    def context_arrays(self) -> dict[str, np.ndarray]:
        """The arguments from which a compiled update makes its contexts."""
        agent_core = self.agent_core
        counters = agent_core.counters
        seed = (counters.gradient_steps % 2**31, agent_core.seed % 2**31)
        progress = (
            share_done(counters.steps, counters.schedule_steps),
            share_done(counters.steps, counters.rate_length),
        )
        return {"progress": np.array(progress, np.float32), "seed": np.array(seed, np.int32)}

    def finish(self, frames: Frame, outputs: dict[str, Any], count: int) -> TrainResult:
        """Takes the new weights and the metrics' sums from `count` gradient steps on `frames`."""
        agent_core = self.agent_core
        agent_core.counters.saw_masks |= bool(frames.illegal.size)
        agent_core.counters.gradient_steps += count
        agent_core.graph.weights.forget(outputs["weights"])
        metrics = {
            name.removeprefix(METRIC): total / max(count, 1)
            for name, total in outputs.items()
            if name.startswith(METRIC)
        }
        if not math.isfinite(sum(metrics.values())):
            wrong = [
                f"{name} is {value}" for name, value in metrics.items() if not math.isfinite(value)
            ]
            step = agent_core.counters.steps or agent_core.counters.gradient_steps
            raise DivergedError(
                f"The update at step {step:,} diverged: {', '.join(wrong)}. "
                "Lower learning_rate, or scale the inputs."
            )
        return TrainResult(metrics["loss"], metrics, count)


def seeds_of(seed: tf.Tensor, step: tf.Tensor | int) -> SeedStream:
    """The same for a gradient step whether it is taken alone or in a burst."""
    return SeedStream(seed + tf.stack([step, 0]))


def run_update(
    agent_core: AgentCore,
    steps: Steps,
    progress: tf.Tensor,
    normals: Sequence[tf.Tensor] = (),
    training: bool = True,
) -> Update:
    """Runs the algorithm's update, and completes its metrics.

    `progress` is that of the schedules, and that of the learning rate.
    """
    rows = steps.real.shape[0]
    settings = agent_core.settings
    rate = interpolate(settings.learning_rate, settings.final_learning_rate, progress[1])
    context = Context(
        progress[0], rate, steps.inputs.seeds, agent_core.interface.action, rows, normals, training
    )
    with delaying_actor(agent_core):
        update = agent_core.algorithm.update(steps, context)
    if not isinstance(update, Update):
        raise UserError(f"update must return an Update(metrics), not {update!r:.60}.")
    metrics = {name: tf.cast(value, tf.float32) for name, value in update.metrics.items()}
    metrics["loss"] = sum(context.penalties, metrics.get("loss", sum(context.losses, tf.zeros(()))))
    if context.gradient_norms:
        metrics["gradient_norm"] = tf.norm(tf.stack(context.gradient_norms))
    for name, value in metrics.items():
        if value.shape.rank != 0:
            raise UserError(f"The metric {name!r} has shape {value.shape}. Use steps.mean(...).")
    return update._replace(metrics={METRIC + name: value for name, value in metrics.items()})
