"""Lists a network's variables by what they mean, so that two networks can be matched."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfagents_lite import specs
from tfagents_lite.networks.encoders.default import Encoder
from tfagents_lite.networks.heads.arms import ArmsHead
from tfagents_lite.networks.heads.custom import CustomPolicyHead, CustomSlot
from tfagents_lite.networks.heads.default import CriticHead, PolicyHead, QHead, ValueHead
from tfagents_lite.networks.heads.mixer import MixedHead
from tfagents_lite.networks.heads.mlp import Head
from tfagents_lite.networks.preprocessor import DEFAULT_INPUT
from tfagents_lite.networks.torso import Torso
from tfagents_lite.networks.tracking import Network, all_layers
from tfagents_lite.runtime.keras_versions import identity
from tfagents_lite.training.warm_start.input_map import Entry, is_flat

Features = list[Hashable]  # For each number of a vector: an `Entry`, or a tuple that is no input's.
Key = tuple[Any, ...]

LEAF, MEMORY, OUTPUT, LOG_STD, OTHER = "leaf", "memory", "output", "log_std", "other"


class WeightTable:
    """One network's variables.

    Attributes:
        variables: By a key that starts with one of the constants above. Those of a leaf's default
            encoder are `(LEAF, root, leaf, n)`, and any without a name `(OTHER, n)`, in the order
            of their creation.
        rows: For each kernel that reads the observation's features, what its first rows read. A
            kernel that several slots share has a list for each.
        opaque_inputs: The features that are read in a way that is not known here.
        leaf_encoders: The default encoder of each `(root, leaf)`.
    """

    def __init__(self, network: Network[Any]) -> None:
        self.opaque_inputs: list[Features] = []
        self.leaf_encoders: dict[tuple[str, str], Any] = {}
        self._keys: dict[int, Key] = {}
        self._rows: dict[int, list[Features]] = {}
        if isinstance(network.module, Torso):
            self._add_torso(network.module)
        elif network.torso:
            self._add_head(network.module, network.torso.module)
        self.variables: dict[Key, tf.Variable] = {}
        self.rows: dict[Key, list[Features]] = {}
        others = 0
        for variable in network.variables:
            key = self._keys.get(identity(variable), (OTHER, others))
            others += key[0] == OTHER
            self.variables[key] = variable
            if identity(variable) in self._rows:
                self.rows[key] = self._rows[identity(variable)]

    def _name(self, variables: Sequence[Any], *key: Any) -> None:
        for number, variable in enumerate(variables):
            self._keys.setdefault(identity(variable), (*key, number))

    def _reads(self, kernel: Any, features: Features) -> None:
        self._rows.setdefault(identity(kernel), []).append(features)

    def _add_torso(self, torso: Torso) -> None:
        for position, slot in enumerate(torso.slots):
            if isinstance(slot, CustomSlot):
                continue
            if not slot.custom and isinstance(slot.default, Encoder):
                self._add_encoder(slot.default, "observation", _prefix(torso, position))
            if slot.core:
                self._name(_weights(slot.core), MEMORY, position)
                if slot.core.user.name == "memory":  # One of ours, and not the user's cell.
                    self._reads(slot.core.user.model.kernel, _encoded(torso, position))
                else:
                    self.opaque_inputs.append(_encoded(torso, position))

    def _add_encoder(self, encoder: Encoder, root: str, prefix: Key = ()) -> None:
        for path, leaf in zip(encoder.layout.paths, encoder.leaves):
            name = _leaf_name(root, prefix, path)
            self.leaf_encoders[root, name] = leaf
            self._name(_weights(leaf), LEAF, root, name)

    def _add_head(self, head: Any, torso: Torso) -> None:
        by_slot = [_features(torso, position) for position in range(len(torso.slots))]
        joined = [feature for features in by_slot for feature in features]
        observation, state = torso.example.inputs.read(DEFAULT_INPUT)
        if isinstance(head, PolicyHead):
            for position, (layers, log_std) in enumerate(head.slots):
                self._add_layers(layers, by_slot[position])
                self._name(layers.output.weights if layers.output else (), OUTPUT, position)
                self._name([] if log_std is None else [log_std], LOG_STD, position)
        elif isinstance(head, CustomPolicyHead):
            self._name([] if head.is_given.all() else [head.log_std], LOG_STD, 0)
        elif isinstance(head, QHead):
            for layers, features in zip(head.slots, by_slot):
                self._add_layers(layers, features)
        elif isinstance(head, CriticHead):
            self._add_layers(head.head, joined)
        elif isinstance(head, ValueHead):
            if head.central:
                self._add_encoder(head.central, "state")
                joined += _outputs(head.central, state, "state")
            self._add_layers(head.head, joined)
        elif isinstance(head, MixedHead):
            self._add_head(head.head, torso)
            root, nest = ("observation", observation) if state is None else ("state", state)
            self._add_encoder(head.mixer.encoder, root)
            for layers in head.mixer.hyper:
                self._add_layers(layers, _outputs(head.mixer.encoder, nest, root))
        elif isinstance(head, ArmsHead) and head.hidden:
            self._reads(head.hidden[0].kernel, joined)
        else:
            self.opaque_inputs.append(joined)

    def _add_layers(self, head: Head, features: Features) -> None:
        last = [head.output, *(context for _, context, _ in head.scorers.values())]
        for layer in filter(None, head.hidden[:1] or last):
            self._reads(layer.kernel, features)


def _weights(part: Any) -> list[Any]:
    weights = [weight for layer in all_layers(part) for weight in layer.weights]
    return list({identity(weight): weight for weight in weights}.values())


def _prefix(torso: Torso, position: int) -> Key:
    return () if torso.network_spec.slots[position].position is None else (position,)


def _leaf_name(root: str, prefix: Key, path: Key) -> str:
    return "/".join(map(str, (*prefix, *path))) or root


def _features(torso: Torso, position: int) -> Features:
    """What one slot's head reads."""
    slot = torso.slots[position]
    if isinstance(slot, CustomSlot) or slot.core:
        return [("hidden", position, i) for i in range(torso.example.vectors[position].shape[1])]
    return _encoded(torso, position)


def _encoded(torso: Torso, position: int) -> Features:
    """What one slot's encoder gives."""
    slot_torso, slot, example = (
        torso.slots[position],
        torso.network_spec.slots[position],
        torso.example,
    )
    if slot_torso.custom:
        vector, _ = slot_torso.encode(slot, example.inputs, example.mode)
        return [("custom", position, i) for i in range(vector.shape[1])]
    nest = slot.select(example.inputs.observation)
    return _outputs(slot_torso.default, nest, "observation", _prefix(torso, position))


def _outputs(encoder: Any, nest: Any, root: str, prefix: Key = ()) -> Features:
    """What a default encoder gives, given an example of what it reads."""
    layout = encoder.layout
    features: Features = []
    for position, (path, leaf) in enumerate(zip(layout.paths, layout.leaves)):
        name = _leaf_name(root, prefix, path)
        if isinstance(leaf, specs.DiscreteSpec) and not leaf.binary:
            for i, (start, n) in enumerate(zip(leaf.start.flat, leaf.n.flat)):
                features += [Entry(root, name, i, int(value)) for value in start + np.arange(n)]
            continue
        width = int(np.prod(leaf.shape)) if is_flat(leaf) else leaf.width
        if not is_flat(leaf) and isinstance(encoder, Encoder):
            width = encoder.leaves[position](layout.pick(nest, position))[0].shape[1]
        features += [Entry(root, name, i) for i in range(width)]
    return features
