"""The graphs that learn from a rollout: one minibatch, or all epochs in a loop."""

import tensorflow as tf

from tfagents_lite.agents.assembly import Assembly
from tfagents_lite.agents.burst import merge_axes, repeat
from tfagents_lite.agents.steps import Steps, discount_of, extras_of
from tfagents_lite.agents.updating import take_step, update_batch_norm
from tfagents_lite.networks import actions
from tfagents_lite.networks.inputs import Inputs
from tfagents_lite.networks.seeding import Draws
from tfagents_lite.specs.frames import Frame

Tensors = dict[str, tf.Tensor]


def _read_steps(
    assembly: Assembly, frames: Frame, arrays: Tensors, draws: Draws, unrolls: bool = False
) -> Steps:
    """Data has two leading axes. To be unrolled, they are [time, rows]."""
    flat = tf.nest.map_structure(merge_axes, arrays)
    restart = arrays.get("restart") if unrolls else None
    return Steps(
        inputs=Inputs(frames.map(merge_axes), assembly.reader, draws, restart=restart),
        action=actions.from_vectors(assembly.interface.action, flat["action"]),
        reward=flat["reward"],
        discount=discount_of(flat, assembly.settings.discount),
        real=flat["real"],
        extras=extras_of(flat),
    )


def run_minibatch(
    assembly: Assembly, frames: Frame, progress: tf.Tensor, seed: tf.Tensor, **arrays: tf.Tensor
) -> Tensors:
    """Data is [time, rows, ...]."""
    steps = _read_steps(assembly, frames, arrays, Draws(seed), unrolls=True)
    update = take_step(assembly, steps, progress)
    stop = {} if update.stop is None else {"stop": tf.cast(update.stop, tf.float32)}
    return {**update.metrics, "taken": tf.constant(1.0), **stop}


def move_batch_norm(
    assembly: Assembly, frames: Frame, seed: tf.Tensor, **arrays: tf.Tensor
) -> Tensors:
    update_batch_norm(assembly, _read_steps(assembly, frames, arrays, Draws(seed)))
    return {"done": tf.constant(1.0)}


def move_moments(assembly: Assembly, frames: Frame, real: tf.Tensor, **_: tf.Tensor) -> Tensors:
    assembly.reader.update(frames.map(merge_axes), merge_axes(real))
    return {"done": tf.constant(1.0)}


def run_epochs(
    assembly: Assembly,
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
        own_seed = seed + tf.stack([i, 0])
        return run_minibatch(assembly, frames.map(take), progress, own_seed, **chosen)

    results = repeat(gradient_step, order.shape[0], count)
    # Statistics move only now: while they hold still, a ratio of probabilities starts at exactly 1.
    move_batch_norm(assembly, frames, -seed, **arrays)
    move_moments(assembly, frames, **arrays)
    totals = {name: tf.reduce_sum(values) for name, values in results.items()}
    return totals | {"weights": assembly.graph.weights.tensor()}
