"""A user's Q-network, actor or critic. No layer is added, so its outputs are only checked and read.

Such a network takes the place of a slot's encoder and memory, and gives its outputs as one vector.
"""

import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tfagents_lite.errors import UserError
from tfagents_lite.networks import actions
from tfagents_lite.networks.heads.branches import Branches
from tfagents_lite.networks.heads.default import LOG_STD_RANGE, GaussianOptions
from tfagents_lite.networks.heads.distributions import ActionDistribution
from tfagents_lite.networks.heads.q_values import QValues
from tfagents_lite.networks.inputs import Inputs
from tfagents_lite.networks.memory import Core
from tfagents_lite.networks.network_spec import NetworkSpec, Slot
from tfagents_lite.networks.ops import flatten, join, join_present, one_hot, pad_or_crop
from tfagents_lite.networks.torso import Features, Pointer, SlotTorso, Torso, set_of_size
from tfagents_lite.networks.tracking import Part
from tfagents_lite.networks.user_modules import Factory, Mode, UserModule


class _StatefulCore(Core):
    """A custom network with a `state_size`, run like a cell."""

    def __init__(self, user: UserModule, step: Callable[..., tuple[tf.Tensor, tf.Tensor]]) -> None:
        super().__init__(user)
        self.step = step  # type: ignore[method-assign]


class CustomSlot(SlotTorso):
    """Calls the network on one slot's observation. A subclass says what its outputs mean."""

    def __init__(self, name: str, factory: Factory, network_spec: NetworkSpec, slot: Slot) -> None:
        self.user = UserModule(factory, name)
        self.input_kind = self.user.input_kind(is_complete=True)
        self.layout = slot.action
        self.feeds_previous = False
        self.pointers = {}
        if getattr(self.user.model, "takes_sequences", False):
            raise UserError(f"A {name} sees single steps. Pass a memory of sequences as cell=.")
        if hasattr(self.user.model, "state_size"):
            self.core = _StatefulCore(self.user, self._step)
        example = network_spec.example(0)
        self._find_set: Callable[[int], int | None] | None = lambda count: set_of_size(
            slot, slot.select(example.observation), count
        )
        memory = tf.zeros((2, self.core.size if self.core else 0))
        self._step(self._arguments(slot, example), memory, Mode(False, example.seeds))
        self._find_set = None  # Only in the example does a size tell which set is meant.

    def encode(self, slot: Slot, inputs: Inputs, mode: Mode) -> tuple[Any, dict[str, tf.Tensor]]:
        arguments = self._arguments(slot, inputs)
        return arguments if self.core else self._step(arguments, None, mode)[0], {}

    def _arguments(self, slot: Slot, inputs: Inputs) -> tuple[Any, ...]:
        return (slot.select(inputs.read(self.input_kind)[0]),)

    def _step(self, arguments: tuple[Any, ...], memory: Any, mode: Mode) -> tuple[Any, Any]:
        outputs, memory = self.call(arguments, memory, mode)
        return self._as_vector(outputs), memory

    def call(self, arguments: tuple[Any, ...], memory: Any, mode: Mode) -> tuple[Any, Any]:
        """Returns the network's outputs and its next memory."""
        count = self.user.positional_parameters
        inputs = arguments[0] if len(arguments) == 1 else arguments
        if not self.core:
            return self.user(arguments if count >= len(arguments) else (inputs,), mode), None
        state = self.core.unpack(memory)
        if not tf.nest.is_nested(self.user.model.state_size):
            (state,) = state
        given = (*arguments, state)
        if count < len(given):
            given = (inputs, state) if count == 2 else (given,)
        result = self.user(given, mode)
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise UserError(f"The {self.user.name} has a state_size, so return (outputs, state).")
        return result[0], self.core.pack(result[1])

    def _as_vector(self, outputs: Any) -> tf.Tensor:
        raise NotImplementedError

    def _scores(self, position: int, values: Any) -> tf.Tensor:
        """Checks the outputs for a discrete leaf. They may be one for each element of a set."""
        layout = self.layout
        name, leaf = layout.names[position], layout.leaves[position]
        scores = flatten(tf.cast(values, tf.float32)) if name not in self.pointers else values
        if self._find_set and not leaf.shape and scores.shape[1] != leaf.width:
            target = self._find_set(scores.shape[1])
            if target is not None:
                self.pointers[name] = Pointer(layout.spans[position].start, target)
        if name in self.pointers:
            return flatten(pad_or_crop(tf.cast(values, tf.float32), leaf.width))
        self._check_width(position, values, leaf.width)
        return scores

    def _check_width(self, position: int, values: tf.Tensor, width: int) -> None:
        if values.shape[1:].num_elements() != width:
            raise UserError(
                f"The {self.user.name} must give [batch, {width}] for "
                f"{self.layout.labels[position]}, which is {self.layout.leaves[position]}, but "
                f"gave {['batch', *values.shape[1:]]}.".replace("'", "")
            )

    def _one_value(self, outputs: Any) -> tf.Tensor:
        if not tf.is_tensor(outputs) or outputs.shape[1:].num_elements() != 1:
            found = tf.nest.map_structure(lambda leaf: str(getattr(leaf, "shape", leaf)), outputs)
            raise UserError(f"The {self.user.name} must give [batch] or [batch, 1], not {found}.")
        return flatten(tf.cast(outputs, tf.float32))


class QSlot(CustomSlot):
    def _as_vector(self, outputs: Any) -> tf.Tensor:
        leaves = actions.leaves_of(self.layout, outputs, f"The outputs of the {self.user.name}")
        return join([self._scores(i, values) for i, values in enumerate(leaves)])


class ActorSlot(CustomSlot):
    """Its vector holds the logits, the means, and the log stds, with zeros where none came."""

    def _as_vector(self, outputs: Any) -> tf.Tensor:
        layout = self.layout
        outputs = _with_gaussians(layout.spec, outputs)
        leaves = actions.leaves_of(layout, outputs, f"The outputs of the {self.user.name}")
        logits, means, log_stds, gives = [], [], [], []
        for i, (values, leaf, box) in enumerate(zip(leaves, layout.leaves, layout.scales)):
            if not box:
                logits.append(self._scores(i, values))
                continue
            pair = values.pair if isinstance(values, _Gaussian) else [values]
            self._check_width(i, pair[0], leaf.width)
            means.append(flatten(tf.cast(pair[0], tf.float32)))
            log_stds.append(tf.zeros_like(means[-1]))
            if len(pair) == 2:  # It may have no batch axis.
                log_stds[-1] += tf.reshape(tf.cast(pair[1], tf.float32), (-1, leaf.width))
            gives += [len(pair) == 2] * leaf.width
        self.gives_log_std = np.array(gives, bool)
        return join([*logits, *means, *log_stds])


class _Gaussian:
    """A mean and a log standard deviation, as one leaf."""

    def __init__(self, pair: list[tf.Tensor]) -> None:
        self.pair = pair


def _with_gaussians(spec: Any, nest: Any) -> Any:
    if isinstance(spec, dict) and isinstance(nest, dict):
        return {key: _with_gaussians(spec.get(key), child) for key, child in nest.items()}
    if isinstance(spec, tuple) and isinstance(nest, tuple | list) and len(spec) == len(nest):
        return tuple(map(_with_gaussians, spec, nest))
    if not hasattr(spec, "low"):
        return nest
    if isinstance(nest, tuple | list) and len(nest) == 2:
        return _Gaussian(list(nest))
    if tf.is_tensor(nest) and nest.shape[1:] == [2 * spec.width]:
        return _Gaussian(tf.split(nest, 2, axis=1))
    return nest


class ValueSlot(CustomSlot):
    def _arguments(self, slot: Slot, inputs: Inputs) -> tuple[Any, ...]:
        observation, central = inputs.read(self.input_kind)
        if central is not None and self.core:
            raise UserError("A critic that reads state() cannot have a memory of its own.")
        return (observation,) if central is None else (observation, central)

    def _as_vector(self, outputs: Any) -> tf.Tensor:
        return self._one_value(outputs)


class CriticSlot(CustomSlot):
    """Its vector is only its memory before each frame. The head calls it with the action."""

    def _arguments(self, slot: Slot, inputs: Inputs) -> tuple[Any, ...]:
        zeros = tf.zeros((tf.shape(inputs.frames.memory)[0], self.layout.size))
        zeros = tf.ensure_shape(zeros, (inputs.frames.memory.shape[0], self.layout.size))
        action = actions.from_vectors(self.layout, zeros)
        return inputs.read(self.input_kind)[0], self.as_given(action, inputs)

    def encode(self, slot: Slot, inputs: Inputs, mode: Mode) -> tuple[Any, dict[str, tf.Tensor]]:
        return (
            super().encode(slot, inputs, mode) if self.core else (inputs.frames.memory[:, :0], {})
        )

    def _step(self, arguments: tuple[Any, ...], memory: Any, mode: Mode) -> tuple[Any, Any]:
        return memory, self.call(arguments, memory, mode)[1]

    def as_given(self, action: Any, inputs: Inputs) -> Any:
        """Box leaves on the environment's scale, and discrete ones encoded as in an observation."""
        layout = self.layout
        leaves = []
        for values, leaf, box in zip(tf.nest.flatten(action), layout.leaves, layout.scales):
            if box:
                values = tf.reshape(actions.unscale(flatten(values), box), (-1, *leaf.shape))
            elif inputs.preprocessor.is_raw(self.input_kind):
                values = tf.cast(tf.cast(values, tf.int64) + leaf.start, leaf.dtype)
            elif leaf.binary:
                values = tf.cast(values, tf.float32)
            else:
                values = one_hot(flatten(values), leaf.n.ravel().tolist())
            leaves.append(values)
        return tf.nest.pack_sequence_as(layout.spec, leaves)

    def value(self, observation: Any, action: Any, memory: tf.Tensor, mode: Mode) -> tf.Tensor:
        return self._one_value(self.call((observation, action), memory, mode)[0])


class CustomQHead(Part):
    """Q is the sum over the leaves."""

    def __init__(self, torso: Torso) -> None:
        slots = torso.network_spec.slots
        self.layout = torso.network_spec.interface.action
        self.branches = Branches(slots, [True] * len(slots), limit=1)

    def __call__(self, features: Features) -> QValues:
        return QValues(self.layout, self.branches, features.vector[..., None], features.illegal)


class CustomPolicyHead(Part):
    """A log std that the network doesn't give is a variable, which starts at `log_std`.

    Without a tanh, means and standard deviations come in the environment's units.
    """

    def __init__(self, torso: Torso, form: GaussianOptions) -> None:
        self.layout = layout = torso.network_spec.interface.action
        self.form = form
        self.slots = [slot.action for slot in torso.network_spec.slots]
        self.is_given = np.concatenate([slot.gives_log_std for slot in torso.slots])  # type: ignore[attr-defined]
        if not self.is_given.all():
            start = tf.fill([layout.num_continuous], float(form.log_std or 0.0))
            self.log_std = tf.Variable(start, name="log_std")

    def __call__(self, features: Features) -> ActionDistribution:
        outputs = [
            tf.split(
                vector, [layout.num_options, layout.num_continuous, layout.num_continuous], axis=1
            )
            for vector, layout in zip(features.vectors, self.slots)
        ]
        logits, mean, log_std = (join_present(parts) for parts in zip(*outputs))
        if mean is not None:
            if not self.form.has_tanh:
                boxes = [box for box in self.layout.scales if box]
                parts = tf.split(mean, [len(box.low) for box in boxes], axis=1)
                mean = join(list(map(actions.rescale, parts, boxes)))
                log_std -= np.log(np.abs(np.concatenate([actions.unit(box) for box in boxes])))
            log_std = tf.clip_by_value(log_std, *LOG_STD_RANGE)
            if not self.is_given.all():
                log_std = tf.where(self.is_given, log_std, self.log_std)
        return self.form.distribution(self.layout, logits, features.illegal, mean, log_std)


class CustomValueHead(Part):
    def __init__(self, torso: Torso) -> None:
        pass

    def __call__(self, features: Features) -> tf.Tensor:
        return features.vector[:, 0]


class CustomCriticHead(Part):
    """Calls the critic on every combination of the discrete leaves, in one batch."""

    def __init__(self, torso: Torso, max_joint_actions: int) -> None:
        self.layout = layout = torso.network_spec.interface.action
        if math.prod(layout.sizes) > max_joint_actions:
            raise UserError(
                f"A critic_network is called on all {math.prod(layout.sizes):,} combinations of "
                f"discrete leaves, but max_joint_actions is {max_joint_actions}. Raise that."
            )
        self.branches = Branches(torso.network_spec.slots, [False], max_joint_actions)
        self.combinations = np.array(list(itertools.product(*map(range, layout.sizes))), np.int32)
        self._critic: Callable[[], Any] = lambda: torso.slots[0]  # The torso owns its variables.
        self(torso.example, actions.from_vectors(layout, tf.zeros((2, layout.size))))

    def __call__(self, features: Features, action: Any) -> QValues:
        critic, layout, inputs = self._critic(), self.layout, features.inputs
        count = len(self.combinations)
        _, continuous = actions.from_nest(layout, action)
        observation = inputs.read(critic.input_kind)[0]
        memory = features.vector
        discrete = None
        if layout.sizes:
            discrete = tf.tile(self.combinations, [memory.shape[0] or tf.shape(memory)[0], 1])
            observation, memory, continuous = tf.nest.map_structure(
                lambda rows: None if rows is None else tf.repeat(rows, count, axis=0),
                (observation, memory, continuous),
            )
        given = critic.as_given(actions.to_nest(layout, discrete, continuous), inputs)
        values = critic.value(observation, given, memory, features.mode)
        if not layout.sizes:
            return QValues(layout, self.branches, None, None, values)
        illegal = self.branches.combine(features.illegal)
        return QValues(layout, self.branches, tf.reshape(values, (-1, count, 1)), illegal)
