"""Encoder and memory: all that comes before a network's hidden layers."""

from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from tfagents_lite import specs
from tfagents_lite.errors import UserError
from tfagents_lite.networks.blueprint import Blueprint, Slot
from tfagents_lite.networks.custom import CustomEncoder
from tfagents_lite.networks.encoders import Encoder, join
from tfagents_lite.networks.inputs import Inputs
from tfagents_lite.networks.tracking import Part


class Features(NamedTuple):
    """What a torso makes of N frames. Lists have one entry per slot."""

    vectors: list[tf.Tensor]
    elements: list[dict[int, tf.Tensor]]  # By the component that points at them.
    illegal: tf.Tensor | None  # [N, choices]: 1 if masked, or pointing at no element.

    def map(self, function: Callable[[tf.Tensor], tf.Tensor]) -> "Features":
        return tf.nest.map_structure(lambda x: x if x is None else function(x), self)


def fit(values: tf.Tensor, size: int) -> tf.Tensor:
    """Pads axis 1 with zeros, or crops it, to `size`."""
    missing = tf.maximum(size - tf.shape(values)[1], 0)
    padded = tf.pad(values, [[0, 0], [0, missing]] + [[0, 0]] * (values.shape.rank - 2))
    return tf.reshape(padded[:, :size], [values.shape[0] or -1, size, *values.shape[2:]])


def _element_masks(slot: Slot, observation: Any) -> dict[int, tf.Tensor]:
    keys = {specs.SequenceSpec: "mask", specs.GraphSpec: "node_mask"}
    return {
        i: slot.observation.pick(observation, i)[keys[type(leaf)]]
        for i, leaf in enumerate(slot.observation.leaves)
        if type(leaf) in keys
    }


class SlotTorso(Part):
    def __init__(self, blueprint: Blueprint, slot: Slot) -> None:
        self.encoder: Any = (
            CustomEncoder(blueprint.encoder)
            if blueprint.encoder
            else Encoder(slot.observation, blueprint.pointers_of(slot))
        )
        observation = slot.select(blueprint.example.observation)
        try:
            _, elements = self.encoder(observation)
        except UserError:
            raise
        except Exception as error:
            shapes = tf.nest.map_structure(lambda x: str(x.shape), observation)
            cause = " ".join(str(error).split())
            raise UserError(f"The network failed on a batch of {shapes}: {cause:.600}") from error
        masks = _element_masks(slot, observation)
        # Action leaf -> its component, and the set that it points into if that varies.
        self.pointers: dict[str, tuple[int, int | None]] = {}
        action = slot.action
        for name, values in elements.items():
            at = action.names.index(name) if name in action.names else None
            if at is None or action.scales[at] or action.leaves[at].shape:
                raise UserError(f"{name!r} is not a Discrete leaf of the actions {action.names}.")
            count = values.shape[1] if values.shape.rank == 3 else None
            target = next((i for i, mask in masks.items() if mask.shape[1] == count), None)
            if target is None and count != action.leaves[at].n:
                raise UserError(
                    f"The features for {action.labels[at]} have shape {values.shape}. They need "
                    "[batch, elements, features], with one row per choice or per element of a set."
                )
            self.pointers[name] = (action.spans[at].start, target)
        self.core = blueprint.core()


class Torso(Part):
    """The `index`-th torso of an agent owns the `index`-th stretch of the policy's state."""

    def __init__(self, blueprint: Blueprint, index: int = 0) -> None:
        self.blueprint = blueprint
        self.parts = blueprint.per_slot(lambda slot: SlotTorso(blueprint, slot))
        self.state_size = sum(part.core.size for part in self.parts if part.core)
        self._offset = index * self.state_size
        room = self._offset + self.state_size + previous_size(blueprint)
        self.example = self(blueprint.example._replace(state=tf.zeros((2, room))))[0]

    def __call__(
        self, inputs: Inputs, carry: list[tf.Tensor] | None = None, training: bool = False
    ) -> tuple[Features, list[tf.Tensor]]:
        """Returns the features and each slot's last state. `carry` continues an earlier call."""
        vectors, states, absent = [], [], []
        elements: list[dict[int, tf.Tensor]] = []
        offset = self._offset
        for i, (slot, part) in enumerate(zip(self.blueprint.slots, self.parts)):
            observation = slot.select(inputs.observation)
            vector, pointed = part.encoder(observation, training)
            if part.core:
                if self.blueprint.feed_previous:
                    vector = join([vector, *self._previous(slot, inputs.state)])
                stored = inputs.state[:, offset : offset + part.core.size]
                offset += part.core.size
                if inputs.restart is None:
                    vector, state = part.core.step(vector, stored)
                else:
                    time, rows = inputs.restart.shape
                    vector, stored = (tf.reshape(x, (time, rows, -1)) for x in (vector, stored))
                    start = carry[i] if carry else stored[0]
                    vector, state = part.core.unroll(vector, stored, inputs.restart > 0, start)
                    vector = tf.reshape(vector, (time * rows, -1))
                states.append(state)
            vectors.append(vector)
            elements.append({})
            for name, (component, target) in part.pointers.items():
                size = slot.action.sizes[component]
                elements[-1][component] = fit(pointed[name], size)
                if target is not None:
                    first = (slot.choices.start or 0) + int(slot.action.offsets[component])
                    rest = self.blueprint.interface.action.choices - first - size
                    present = fit(_element_masks(slot, observation)[target], size)
                    absent.append(tf.pad(1 - present, [[0, 0], [first, rest]]))
        masks = absent if inputs.illegal is None else [inputs.illegal, *absent]
        illegal = tf.minimum(tf.add_n(masks), 1.0) if absent else inputs.illegal
        return Features(vectors, elements, illegal), states

    def _previous(self, slot: Slot, state: tf.Tensor) -> list[tf.Tensor]:
        """A slot's own previous action, and the previous reward."""
        previous = state[:, -previous_size(self.blueprint) :]
        choices = self.blueprint.interface.action.choices
        parts = [previous[:, :choices][:, slot.choices], previous[:, choices:-1][:, slot.numbers]]
        return [part for part in parts if part.shape[1]] + [previous[:, -1:]]

    @property
    def points(self) -> bool:
        return any(part.pointers for part in self.parts)

    def penalties(self) -> list[tf.Tensor]:
        encoders = dict.fromkeys(part.encoder for part in self.parts)
        return [p for e in encoders if isinstance(e, CustomEncoder) for p in e.penalties()]


def previous_size(blueprint: Blueprint) -> int:
    """The end of the state that holds the previous action, one-hot, and the previous reward."""
    action = blueprint.interface.action
    return action.choices + action.numbers + 1 if blueprint.feed_previous else 0
