"""The graphs that learn from a rollout: one minibatch, or all epochs in a loop."""

import tensorflow as tf

from tfagents_lite.learners.agent_core import AgentCore
from tfagents_lite.learners.batch_norm import update_batch_norm
from tfagents_lite.learners.learner import run_update
from tfagents_lite.networks import actions
from tfagents_lite.networks.inputs import Inputs
from tfagents_lite.parts.steps import Steps, discount_of, extras_of, shift_back
from tfagents_lite.runtime.loops import merge_axes, repeat
from tfagents_lite.runtime.seeding import SeedStream
from tfagents_lite.specs.frames import Frame

Tensors = dict[str, tf.Tensor]


def _read_steps(
    agent_core: AgentCore, frames: Frame, arrays: Tensors, seeds: SeedStream, unrolls: bool = False
) -> Steps:
    """Data has two leading axes. To be unrolled, they are [time, rows]."""
    flat = tf.nest.map_structure(merge_axes, arrays)
    restart = arrays.get("restart") if unrolls else None
    return Steps(
        inputs=Inputs(
            frames.map(merge_axes),
            agent_core.preprocessor,
            seeds,
            restart=restart,
            real=arrays["real"],
        ),
        action=actions.from_vectors(agent_core.interface.action, flat["action"]),
        reward=flat["reward"],
        discount=discount_of(flat, agent_core.settings.discount),
        real=flat["real"],
        extras=extras_of(flat),
        _continues=None if restart is None else shift_back(arrays["real"] * (1 - restart)),
    )


def run_minibatch(
    agent_core: AgentCore, frames: Frame, progress: tf.Tensor, seed: tf.Tensor, **arrays: tf.Tensor
) -> Tensors:
    """Data is [time, rows, ...]."""
    steps = _read_steps(agent_core, frames, arrays, SeedStream(seed), unrolls=True)
    update = run_update(agent_core, steps, progress)
    stop = {} if update.stop is None else {"stop": tf.cast(update.stop, tf.float32)}
    return {**update.metrics, "taken": tf.constant(1.0), **stop}


def update_batch_statistics(
    agent_core: AgentCore, frames: Frame, seed: tf.Tensor, **arrays: tf.Tensor
) -> Tensors:
    update_batch_norm(agent_core, _read_steps(agent_core, frames, arrays, SeedStream(seed)))
    return {"done": tf.constant(1.0)}


def update_normalizer(
    agent_core: AgentCore, frames: Frame, real: tf.Tensor, **_: tf.Tensor
) -> Tensors:
    agent_core.preprocessor.update(frames.map(merge_axes), merge_axes(real))
    return {"done": tf.constant(1.0)}


def run_epochs(
    agent_core: AgentCore,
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
        step_seed = seed + tf.stack([i, 0])
        return run_minibatch(agent_core, frames.map(take), progress, step_seed, **chosen)

    results = repeat(gradient_step, order.shape[0], count)
    # Statistics move only now: while they hold still, a ratio of probabilities starts at exactly 1.
    update_batch_statistics(agent_core, frames, -seed, **arrays)
    update_normalizer(agent_core, frames, **arrays)
    totals = {name: tf.reduce_sum(values) for name, values in results.items()}
    return totals | {"weights": agent_core.graph.weights.tensor()}
