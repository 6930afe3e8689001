"""What both feeds do around an algorithm's update."""

import abc
import contextlib
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfagents_lite.data.batch import SequenceBatch
from tfagents_lite.errors import DivergedError, UserError
from tfagents_lite.learners.agent_core import AgentCore
from tfagents_lite.networks.heads.custom import CustomCriticHead
from tfagents_lite.networks.heads.default import CriticHead
from tfagents_lite.networks.inputs import Inputs
from tfagents_lite.networks.normalizer import LARGEST_CODE
from tfagents_lite.networks.torso import Torso
from tfagents_lite.networks.tracking import Network, with_torsos
from tfagents_lite.parts.algorithm import Update
from tfagents_lite.parts.context import Context, between
from tfagents_lite.parts.steps import Steps
from tfagents_lite.runtime.seeding import SeedStream
from tfagents_lite.specs.frames import Frame
from tfagents_lite.specs.leaves import BoxSpec
from tfagents_lite.user_warnings import warn_once

METRIC = "metric/"  # Keeps an algorithm's names apart from the other results of an update.
STEPS_TO_JUDGE_BYTES = 500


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
        layout = agent_core.interface.observation
        self._largest_bytes = {
            position: 0
            for position, leaf in enumerate(layout.leaves)
            if isinstance(leaf, BoxSpec) and self._dims_codes(leaf)
        }
        self._steps_seen = 0

    def begin(self) -> None:  # noqa: B027
        """Is called when a run starts."""

    @abc.abstractmethod
    def collection_length(self, num_envs: int) -> int: ...

    @abc.abstractmethod
    def learn(self, batch: SequenceBatch, steps: int, num_envs: int) -> list[TrainResult]: ...

    @abc.abstractmethod
    def train(self, experience: Any) -> TrainResult: ...

    @abc.abstractmethod
    def held_steps(self) -> Any: ...

    @abc.abstractmethod
    def restore_held_steps(self, state: Any) -> None: ...

    def clock(self) -> dict[str, np.ndarray]:
        """The arguments from which a compiled update makes its contexts."""
        agent_core = self.agent_core
        counters = agent_core.counters
        seed = (counters.gradient_steps % 2**31, agent_core.seed % 2**31)
        progress = [own.linear(0.0, 1.0) for own in (counters.schedule, counters.rate_schedule)]
        return {"progress": np.array(progress, np.float32), "seed": np.array(seed, np.int32)}

    def finish(self, frames: Frame, outputs: dict[str, np.ndarray], count: int) -> TrainResult:
        """Takes the new weights and the metrics' sums from `count` gradient steps on `frames`."""
        agent_core = self.agent_core
        agent_core.counters.saw_masks |= bool(frames.illegal.size)
        agent_core.counters.gradient_steps += count
        agent_core.graph.weights.forget(outputs["weights"])
        metrics = {
            name.removeprefix(METRIC): float(total) / max(count, 1)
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

    def look_for_codes(self, batch: SequenceBatch) -> None:
        """Warns of bytes that are small codes, which a division by 255 makes too faint to learn."""
        if not self._largest_bytes or not batch.steps:
            return
        layout = self.agent_core.interface.observation
        leaves = layout.by_leaf(batch.frames.observation)
        self._steps_seen += batch.steps
        for position, largest in list(self._largest_bytes.items()):
            _, (column,) = leaves[position]
            self._largest_bytes[position] = largest = max(largest, int(column.max()))
            is_judged = self._steps_seen >= STEPS_TO_JUDGE_BYTES and largest > 0
            if largest > LARGEST_CODE or is_judged:
                del self._largest_bytes[position]
            if is_judged and largest <= LARGEST_CODE:
                warn_once(
                    f"{layout.labels[position]} holds bytes that are divided by 255, but none so "
                    f"far is above {largest}. If they are codes, set scale_bytes=False."
                )

    def _dims_codes(self, leaf: BoxSpec) -> bool:
        slots = [slot for torso in self.agent_core.built.torsos for slot in torso.module.slots]
        return any(
            self.agent_core.preprocessor.always_divides(leaf, slot.input_kind) for slot in slots
        )


def draws_of(seed: tf.Tensor, step: tf.Tensor | int) -> SeedStream:
    """The same for a gradient step whether it is taken alone or in a burst."""
    return SeedStream(seed + tf.stack([step, 0]))


def take_step(
    agent_core: AgentCore,
    steps: Steps,
    progress: tf.Tensor,
    normals: Sequence[tf.Tensor] = (),
    learns: bool = True,
) -> Update:
    """Runs the algorithm's update, and completes its metrics.

    `progress` is that of the schedules, and that of the learning rate.
    """
    rows = steps.real.shape[0]
    settings = agent_core.settings
    rate = between(settings.learning_rate, settings.final_learning_rate, progress[1])
    context = Context(
        progress[0], rate, steps.inputs.seeds, agent_core.interface.action, rows, normals, learns
    )
    with _actor_waiting(agent_core) if agent_core.built.actor_delay else contextlib.nullcontext():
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


@contextlib.contextmanager
def _actor_waiting(agent_core: AgentCore) -> Iterator[None]:
    """Takes back the actor's step for `actor_delay` steps, and then less and less of it.

    Its optimizer still sees the gradients: Adam would leap if they began late. Loose variables,
    such as a temperature, follow the actor and wait with it.
    """
    built = agent_core.built
    loose = [network for network in built.networks if isinstance(network.module, tf.Variable)]
    loose = [network for network in loose if network.module.trainable]
    variables = [v for n in (*with_torsos(built.actors), *loose) for v in n.variables]
    variables = [variable for variable in variables if variable.dtype.is_floating]
    before = [variable.read_value() for variable in variables]
    taken = tf.cast(built.optimizers[0].steps, tf.float32)
    speed = tf.clip_by_value(taken / built.actor_delay - 1, 0.0, 1.0)
    yield
    for variable, start in zip(variables, before):
        variable.assign(start + tf.cast(speed, start.dtype) * (variable - start))


def update_batch_norm(agent_core: AgentCore, steps: Steps) -> None:
    """Runs the networks that keep statistics in training mode, on real steps only.

    Those are repeated to fill the shape.
    """
    networks = networks_with_statistics(agent_core)
    if not networks:
        return
    real = steps.real
    count = tf.maximum(tf.cast(tf.reduce_sum(real), tf.int32), 1)
    rows = tf.gather(tf.argsort(-real, stable=True), tf.range(real.shape[0]) % count)
    frames = steps.inputs.frames.map(lambda column: tf.gather(column, rows))
    inputs = Inputs(frames, agent_core.preprocessor, steps.inputs.seeds, training=True)
    for network in networks:
        if isinstance(network.module, CustomCriticHead):
            network(inputs, tf.nest.map_structure(lambda leaf: tf.gather(leaf, rows), steps.action))
        elif not getattr(network.module, "examples", ()):  # Other arguments are not known here.
            network(inputs)


def networks_with_statistics(agent_core: AgentCore) -> list[Network[Any]]:
    return [network for network in agent_core.built.networks if _keeps_statistics(network)]


def _keeps_statistics(network: Network[Any]) -> bool:
    torso = network.torso or network
    if not isinstance(torso.module, Torso) or torso.module.is_target:
        return False
    if isinstance(network.module, CriticHead):  # An algorithm moves those itself.
        return False
    owner = torso if isinstance(network.module, CustomCriticHead) else network
    return owner.has_statistics
