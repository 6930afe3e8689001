"""Encoder and memory: all that comes before a network's hidden layers."""

from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from tfagents_lite import specs
from tfagents_lite.errors import UserError
from tfagents_lite.networks.inputs import Inputs, Rows
from tfagents_lite.networks.memory import Core, SequenceCore
from tfagents_lite.networks.network_spec import NetworkSpec, Slot
from tfagents_lite.networks.ops import (
    join,
    pad_or_crop,
)
from tfagents_lite.networks.preprocessor import DEFAULT_INPUT
from tfagents_lite.networks.tracking import Part
from tfagents_lite.networks.user_modules import CustomEncoder, Mode
from tfagents_lite.specs import previous_step


class Features(NamedTuple):
    """The output of a torso, which is an encoder and its memory, for a batch of N observations."""

    vectors: list[tf.Tensor]  # Lists have an entry for each slot.
    elements: list[dict[int, tf.Tensor]]  # By the discrete action that points at them.
    illegal: tf.Tensor | None  # [N, mask_size]: 1 if masked, or pointing at no element.
    memories: list[tf.Tensor]  # After the last frame.
    inputs: Inputs
    mode: Mode

    @property
    def vector(self) -> tf.Tensor:
        """All features, [N, F], for a model of your torso to read."""
        return join(self.vectors)

    def select(self, inputs: Inputs, rows: Rows) -> "Features":
        vectors, elements = tf.nest.map_structure(rows, (self.vectors, self.elements))
        illegal = None if self.illegal is None else rows(self.illegal)
        return self._replace(vectors=vectors, elements=elements, illegal=illegal, inputs=inputs)


class Pointer(NamedTuple):
    """A Discrete action leaf whose options are the elements of a set, or the nodes of a graph."""

    position: int  # Among the slot's discrete actions.
    target: int | None  # The observation leaf that holds them, if their number varies.


def element_masks(slot: Slot, observation: Any) -> dict[int, tf.Tensor]:
    keys = {specs.SequenceSpec: "mask", specs.GraphSpec: "node_mask"}
    return {
        i: slot.observation.pick(observation, i)[keys[type(leaf)]]
        for i, leaf in enumerate(slot.observation.leaves)
        if type(leaf) in keys
    }


def set_of_size(slot: Slot, example: Any, count: int | None) -> int | None:
    """The leaf that has `count` elements in the example, where every set has its torso size."""
    masks = element_masks(slot, example).items()
    return next((i for i, mask in masks if mask.shape[1] == count), None)


class SlotTorso(Part):
    """One slot's encoder and memory."""

    input_kind = DEFAULT_INPUT
    core: Core | None = None

    def __init__(self, network_spec: NetworkSpec, slot: Slot) -> None:
        self.feeds_previous = network_spec.feed_previous
        self.custom = network_spec.encoder and CustomEncoder(network_spec.encoder)
        if self.custom:
            self.input_kind = self.custom.user.input_kind(is_complete=False)
        else:
            self.default = network_spec.default_encoder(
                slot.observation, network_spec.pointers_of(slot)
            )
        example = network_spec.example(0)
        _, elements = self.encode(slot, example, Mode(False, example.seeds))
        observation = slot.select(example.observation)
        self.pointers = {
            name: _pointer(slot, observation, name, values) for name, values in elements.items()
        }
        self.core = network_spec.core() if network_spec.core else None

    def encode(self, slot: Slot, inputs: Inputs, mode: Mode) -> tuple[Any, dict[str, tf.Tensor]]:
        """Returns what the memory or else the head reads, and the features of elements."""
        observation = slot.select(inputs.read(self.input_kind)[0])
        return self.custom(observation, mode) if self.custom else self.default(observation)


def _pointer(slot: Slot, example: Any, name: str, values: tf.Tensor) -> Pointer:
    action = slot.action
    at = action.names.index(name) if name in action.names else None
    if at is None or action.scales[at] or action.leaves[at].shape:
        raise UserError(f"{name!r} is not a Discrete leaf of the actions {action.names}.")
    count = values.shape[1] if values.shape.rank == 3 else None
    target = set_of_size(slot, example, count)
    if target is None and count != action.leaves[at].n:
        raise UserError(
            f"The features for {action.labels[at]} have shape {values.shape}. They need "
            "[batch, elements, features], with one row per option or per element of a set."
        )
    return Pointer(action.spans[at].start, target)


class Torso(Part):
    """The encoders and memories of all slots. Its part of the state starts at `offset`."""

    def __init__(
        self,
        network_spec: NetworkSpec,
        offset: int,
        make_slot: Callable[[NetworkSpec, Slot], SlotTorso] = SlotTorso,
    ) -> None:
        self.network_spec = network_spec
        self.offset = offset
        self.is_target = False
        self.slots = network_spec.per_slot(lambda slot: make_slot(network_spec, slot))
        self.memory_size = sum(core.size for core in self.cores)
        self.example = self(
            network_spec.example(offset + self.memory_size + network_spec.previous_size)
        )

    @property
    def cores(self) -> list[Core]:
        return [slot.core for slot in self.slots if slot.core]

    @property
    def takes_sequences(self) -> bool:
        return any(isinstance(core, SequenceCore) for core in self.cores)

    @property
    def points(self) -> bool:
        return any(slot.pointers for slot in self.slots)

    def __call__(self, inputs: Inputs) -> Features:
        """Heads that share this torso share one pass, until a gradient step changes it."""
        return inputs.cached((self, self.changes), lambda: self._compute(inputs))

    def _compute(self, inputs: Inputs) -> Features:
        if inputs.selection:
            return self(inputs.selection.source).select(inputs, inputs.selection.rows)
        mode = Mode(inputs.training and not self.is_target, inputs.seeds)
        burnt_in = iter(
            self(inputs.burn_in).memories if inputs.burn_in and self.memory_size else ()
        )
        vectors, memories, absent = [], [], []
        elements: list[dict[int, tf.Tensor]] = []
        offset = self.offset
        for slot, torso in zip(self.network_spec.slots, self.slots):
            vector, pointed = torso.encode(slot, inputs, mode)
            if torso.core:
                if torso.feeds_previous:
                    vector = join([vector, *self._previous(slot, inputs.frames.memory)])
                stored = inputs.frames.memory[:, offset : offset + torso.core.size]
                offset += torso.core.size
                vector, memory = _run_memory(
                    torso.core, vector, stored, next(burnt_in, None), inputs, mode
                )
                memories.append(memory)
            vectors.append(vector)
            elements.append({})
            for name, pointer in torso.pointers.items():
                if name in pointed:
                    size = slot.action.sizes[pointer.position]
                    elements[-1][pointer.position] = pad_or_crop(pointed[name], size)
                if pointer.target is not None:
                    absent.append(self._absent(slot, pointer, inputs))
        illegal, width = inputs.mask, self.network_spec.interface.action.mask_size
        if illegal is not None and illegal.shape[1] != width:  # Another policy's have no tables.
            illegal = pad_or_crop(illegal, width)
        if absent:
            illegal = tf.minimum(tf.add_n(absent if illegal is None else [illegal, *absent]), 1.0)
        return Features(vectors, elements, illegal, memories, inputs, mode)

    def _absent(self, slot: Slot, pointer: Pointer, inputs: Inputs) -> tf.Tensor:
        """[N, mask_size]: 1 for each option of this pointer that has no element."""
        size = slot.action.sizes[pointer.position]
        first = (slot.options.start or 0) + int(slot.action.offsets[pointer.position])
        rest = self.network_spec.interface.action.mask_size - first - size
        masks = element_masks(slot, slot.select(inputs.observation))
        assert pointer.target is not None
        return tf.pad(1 - pad_or_crop(masks[pointer.target], size), [[0, 0], [first, rest]])

    def _previous(self, slot: Slot, memory: tf.Tensor) -> list[tf.Tensor]:
        """A slot's previous action, and the previous reward."""
        one_hot, continuous, reward = previous_step.split(
            self.network_spec.interface.action, memory
        )
        parts = [one_hot[:, slot.options], continuous[:, slot.continuous], reward]
        return [part for part in parts if part.shape[1]]


def _run_memory(
    core: Core,
    values: Any,
    stored: tf.Tensor,
    burnt_in: tf.Tensor | None,
    inputs: Inputs,
    mode: Mode,
) -> tuple[tf.Tensor, tf.Tensor]:
    """Takes one step from each stored state, or unrolls sequences from a burn-in or their start."""
    if (sequences := inputs.sequences) is None:
        return core.step(values, stored, mode)
    time, rows = sequences.restart.shape
    values, stored = tf.nest.map_structure(
        lambda flat: tf.reshape(flat, (time, rows, *flat.shape[1:])), (values, stored)
    )
    start = stored[0] if burnt_in is None else tf.stop_gradient(burnt_in)
    outputs, memory = core.unroll(values, stored, sequences, start, mode)
    return tf.reshape(outputs, (time * rows, outputs.shape[2])), memory
