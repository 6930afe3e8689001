"""The TensorFlow function that every format is converted from: named inputs to named outputs."""

from typing import Any

import numpy as np
import tensorflow as tf

from tfagents_lite.networks.actions import leaves_of, to_environment
from tfagents_lite.policies.export import names
from tfagents_lite.policies.inspection import in_reward_units
from tfagents_lite.policies.noise import noise_size
from tfagents_lite.policies.policy import PolicySource
from tfagents_lite.specs import previous_step
from tfagents_lite.specs.frames import Frame
from tfagents_lite.specs.interface import Interface


def greedy_module(source: PolicySource, rows: int | None, masked: bool, inspect: bool) -> tf.Module:
    """Returns a module whose function `act` is the greedy policy.

    Args:
        source: The agent's networks.
        rows: The batch size, or None for any.
        masked: Whether `act` takes an action mask.
        inspect: Whether `act` also returns what `policy.inspect` gives.
    """
    graph = source.graph
    layout = source.interface.action
    specs = _input_specs(source, rows, masked)
    inspected = graph.inspector.names(is_frozen=False) if inspect else []

    def act(*arguments: tf.Tensor) -> dict[str, tf.Tensor]:
        frames = _frames(source, {spec.name: value for spec, value in zip(specs, arguments)})
        count = rows or tf.shape(arguments[0])[0]
        # Noise of zero gives the greedy action. The last column seeds a network that draws.
        coin = tf.random.uniform((count, 1)) if source.policy_spec.draws else tf.zeros((count, 1))
        noise = tf.concat([tf.zeros((count, noise_size(layout) - 1)), coin], axis=1)
        result = graph.policy_function(frames, noise, tf.zeros(1))
        outputs = named_leaves("action", to_environment(layout, result.decisions), source.interface)
        if source.policy_spec.memory_size:
            outputs[names.NEXT_STATE] = result.decisions[:, layout.size :]
        values = in_reward_units(result.show(), source.reward_scale) if inspected else {}
        for name in inspected:
            outputs |= named_leaves(name, values[name], source.interface)
        return outputs

    module = tf.Module()
    module.weights = [*graph.weights.variables, *(graph.inspector.variables if inspect else [])]
    module.act = tf.function(act, input_signature=specs, autograph=False)
    return module


def named_leaves(root: str, nest: Any, interface: Interface) -> dict[str, Any]:
    """Returns the outputs for one array, or for a nest like the action whose leaves may be None."""
    if not tf.nest.is_nested(nest):
        return {root: nest}
    leaves = leaves_of(interface.action, nest, f"What is shown as {root!r}")
    pairs = zip(names.action_names(interface, root), leaves)
    return {name: leaf for name, leaf in pairs if leaf is not None}


def _input_specs(source: PolicySource, rows: int | None, masked: bool) -> list[tf.TensorSpec]:
    interface = source.interface
    policy_spec = source.policy_spec
    specs = [
        tf.TensorSpec((rows, *c.shape), c.dtype if c.start is None else tf.int64, name)
        for name, c in zip(names.observation_names(interface), interface.observation.columns)
    ]
    if masked and interface.action.num_options:
        specs.append(tf.TensorSpec((rows, interface.action.mask_size), tf.bool, names.MASK))
    if policy_spec.memory_size:
        specs.append(tf.TensorSpec((rows, policy_spec.memory_size), name=names.STATE))
    if policy_spec.feeds_reward:
        specs.append(tf.TensorSpec((rows,), name=names.REWARD))
    return specs


def _frames(source: PolicySource, inputs: dict[str, tf.Tensor]) -> Frame:
    observation = [
        value if column.start is None else tf.cast(value - np.int64(column.start), tf.int32)
        for column, value in zip(source.interface.observation.columns, inputs.values())
    ]
    frames = source.graph.policy_function.frames_of(range(len(observation)), observation)
    illegal = tf.zeros((tf.shape(observation[0])[0], source.interface.action.mask_size))
    if names.MASK in inputs:
        illegal = 1 - tf.cast(inputs[names.MASK], tf.float32)
    memory: tf.Tensor = inputs.get(names.STATE, frames.memory)
    if names.REWARD in inputs:
        memory = previous_step.with_reward(memory, inputs[names.REWARD])
    return frames._replace(illegal=illegal, memory=memory)
