"""Checks that a custom network reads a new observation as the trained one read the old."""

from typing import Any

import numpy as np
import tensorflow as tf

from tfagents_lite import specs
from tfagents_lite.agents.serialization import custom_features, read
from tfagents_lite.errors import UserError
from tfagents_lite.learners.agent_core import AgentCore
from tfagents_lite.networks.heads.custom import CustomSlot
from tfagents_lite.networks.inputs import Inputs
from tfagents_lite.networks.tracking import Network
from tfagents_lite.networks.user_modules import Mode
from tfagents_lite.runtime.seeding import SeedStream
from tfagents_lite.runtime.variable_watcher import unwatched
from tfagents_lite.training.warm_start.input_map import InputMap

Columns = dict[str, list[np.ndarray]]  # Two observations, as the arrays of each leaf.


def check_same_features(
    source: AgentCore, old: Network[Any], target: AgentCore, new: Network[Any], inputs: InputMap
) -> None:
    """Equal shapes do not show that: a network may flatten its leaves in the order of the keys."""
    first = new.module.slots[0]
    if not (isinstance(first, CustomSlot) or first.custom) or source.policy_spec.draws:
        return
    old_columns, new_columns = _random_observations(source), _random_observations(target)
    for name, new_name in inputs.leaves.items():
        new_columns[new_name] = old_columns[name]
    for (name, number), (new_name, new_number) in inputs.entries.items():
        values = old_columns[name][0].reshape(2, -1)[:, number]
        new_columns[new_name][0].reshape(2, -1)[:, new_number] = values
    with unwatched():
        before, now = _features(source, old, old_columns), _features(target, new, new_columns)
    if not all(np.allclose(*pair, rtol=1e-3, atol=1e-4) for pair in zip(before, now)):
        raise UserError(
            "With the trained weights, the custom network gives other features for the same "
            "observation. It must be the same code, and read each old input where that now is."
        )


def _random_observations(agent_core: AgentCore) -> Columns:
    """Values lie around the normalizer's means, where it does not clip them."""
    rng = np.random.default_rng(0)
    layout, preprocessor = agent_core.interface.observation, agent_core.preprocessor
    example = [np.array(column) for column in preprocessor.example().observation]
    columns = {name: arrays for name, (_, arrays) in zip(layout.names, layout.by_leaf(example))}
    floats = set()
    for name, leaf in zip(layout.names, layout.leaves):
        values = columns[name][0]
        if isinstance(leaf, specs.DiscreteSpec):
            values[...] = rng.integers(np.minimum(leaf.n, 2), size=values.shape)
        elif isinstance(leaf, specs.BoxSpec) and leaf.dtype.kind != "f":
            values[...] = np.clip(rng.integers(256, size=values.shape), leaf.low, leaf.high)
        elif isinstance(leaf, specs.BoxSpec):
            values[...] = rng.normal(size=values.shape)
            floats.add(name)
    for variable, places in preprocessor.variable_inputs():
        if variable.shape.rank == 2:
            for (root, name, number), (count, mean, variance) in zip(places, read([variable])[0].T):
                if root == "observation" and name in floats and count:
                    entry = columns[name][0].reshape(2, -1)[:, number]
                    entry[...] = mean + np.sqrt(variance) * entry
    return columns


def _features(agent_core: AgentCore, torso: Network[Any], columns: Columns) -> list[tf.Tensor]:
    frames = agent_core.preprocessor.example()._replace(
        observation=[tf.constant(array) for arrays in columns.values() for array in arrays],
        memory=tf.zeros((2, agent_core.policy_spec.memory_size)),
    )
    inputs = Inputs(frames, agent_core.preprocessor, SeedStream())
    if isinstance(torso.module.slots[0], CustomSlot):
        return [custom_features(agent_core, torso, inputs)]
    slots = zip(torso.module.network_spec.slots, torso.module.slots)
    return [each.encode(slot, inputs, Mode(False, inputs.seeds))[0] for slot, each in slots]
