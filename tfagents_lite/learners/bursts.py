"""The graphs that learn from a replay buffer: a burst of updates in one loop, and validation."""

from typing import Any

import tensorflow as tf

from tfagents_lite.data.replay.windows import WindowShape
from tfagents_lite.errors import UserError
from tfagents_lite.learners.agent_core import AgentCore
from tfagents_lite.learners.batch_norm import update_batch_norm
from tfagents_lite.learners.learner import (
    run_update,
    seeds_of,
)
from tfagents_lite.losses.returns import n_step_return
from tfagents_lite.networks import actions
from tfagents_lite.networks.inputs import Inputs
from tfagents_lite.parts.algorithm import Replay
from tfagents_lite.parts.steps import Steps, discount_of, extras_of, shift_back
from tfagents_lite.runtime.loops import merge_axes, repeat
from tfagents_lite.runtime.seeding import SeedStream
from tfagents_lite.specs.frames import Frame

MAX_ERROR_WEIGHT = 0.9


def run_burst(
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
        minibatch = {name: values[i] for name, values in arrays.items()}
        seeds = seeds_of(seed, i)
        steps = read_steps(
            agent_core, shape, frames.map(lambda column: column[i]), minibatch, seeds
        )
        agent_core.preprocessor.update(steps.inputs.frames, steps.real)
        if agent_core.unroll_length:
            update_batch_norm(agent_core, steps)
        normals = tf.split(minibatch["normal"], feed.draws, axis=1) if "normal" in minibatch else []
        update = run_update(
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


def validate(
    agent_core: AgentCore, shape: WindowShape, frames: Frame, seed: tf.Tensor, **arrays: tf.Tensor
) -> dict[str, tf.Tensor]:
    """The means of the update's metrics. Optimizers stand still, and all else is put back."""

    def measure(i: tf.Tensor) -> dict[str, tf.Tensor]:
        minibatch = {name: values[i] for name, values in arrays.items()}
        minibatch_frames = frames.map(lambda column: column[i])
        seeds = seeds_of(seed, i)
        steps = read_steps(agent_core, shape, minibatch_frames, minibatch, seeds, training=False)
        before = [variable.read_value() for variable in agent_core.variables]
        update = run_update(agent_core, steps, tf.zeros(2), training=False)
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
    seeds: SeedStream,
    training: bool = True,
) -> Steps:
    """Turns one update's share of a `Windows` into a minibatch."""

    def inputs_between(start: int, stop: int | None, **options: Any) -> Inputs:
        part = frames.map(lambda column: merge_axes(column[start:stop]))
        return Inputs(part, agent_core.preprocessor, seeds, **options)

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
    continues = None
    if agent_core.unroll_length:
        # Training mode would let padding into BatchNorm, so it applies only to single steps.
        split = shape.burn_in
        restart = arrays["restart"]
        burn_in = inputs_between(0, split, restart=restart[:split]) if split else None
        has_frame = tf.pad(arrays["exists"], [[1, 0], [0, 0]], constant_values=1)
        unrolled = inputs_between(
            split, None, restart=restart[split:], real=has_frame, burn_in=burn_in
        )
        count = shape.length * restart.shape[1]
        ahead = tf.range(count) + restart.shape[1] * tf.cast(merge_axes(summed), tf.int32)
        inputs = unrolled.select(lambda values: values[:count])
        next_inputs = unrolled.select(lambda values: tf.gather(values, ahead))
        continues = shift_back(arrays["real"])
    else:
        inputs = inputs_between(0, 1, training=training)
        next_inputs = inputs_between(1, None)
    return Steps(
        inputs=inputs,
        action=actions.from_vectors(agent_core.interface.action, learned["action"]),
        reward=merge_axes(reward),
        discount=merge_axes(discount),
        real=learned.get("real", learned["exists"]),
        importance=each_step(arrays["importance"]) if "importance" in arrays else 1.0,
        extras=extras_of(learned),
        _next_inputs=next_inputs,
        _continues=continues,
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
    return MAX_ERROR_WEIGHT * largest + (1 - MAX_ERROR_WEIGHT) * mean
