"""The default actor, critics and Q-network, on a torso. They apply the action masks."""

import itertools
from typing import Any, NamedTuple

import tensorflow as tf

from tfagents_lite.networks import actions
from tfagents_lite.networks.dependent_masks import illegal_given
from tfagents_lite.networks.encoders.default import ELEMENT_WIDTH, Encoder
from tfagents_lite.networks.heads.branches import Branches
from tfagents_lite.networks.heads.conditioner import Conditioner
from tfagents_lite.networks.heads.dependent import (
    DependentDistribution,
    DependentQValues,
    as_advantages,
)
from tfagents_lite.networks.heads.distributions import ActionDistribution, squash
from tfagents_lite.networks.heads.mlp import Head, LayerOptions, Norm
from tfagents_lite.networks.heads.q_values import QValues
from tfagents_lite.networks.network_spec import NetworkSpec, Slot
from tfagents_lite.networks.norm_layers import BatchNorm
from tfagents_lite.networks.ops import (
    join,
    join_present,
)
from tfagents_lite.networks.preprocessor import DEFAULT_INPUT
from tfagents_lite.networks.torso import Features, Torso
from tfagents_lite.networks.tracking import Part
from tfagents_lite.specs.actions import ActionLayout

LOG_STD_RANGE = (-20.0, 2.0)


def _critic_widths(network_spec: NetworkSpec, reads_more: bool) -> tuple[int, ...]:
    """What a critic reads beside the features needs a layer that mixes it with them."""
    return (ELEMENT_WIDTH,) if reads_more and not network_spec.hidden else network_spec.hidden


def _pointers(torso: Torso, slot: Slot) -> list[int]:
    return list(torso.example.elements[slot.position or 0])


def make_branches(torso: Torso, limit: int) -> Branches:
    slots = torso.network_spec.slots
    if torso.network_spec.interface.action.dependencies:
        limit = 0  # Each leaf is a branch.
    return Branches(slots, [bool(_pointers(torso, slot)) for slot in slots], limit)


class GaussianOptions(NamedTuple):
    """How an actor's outputs become a distribution of continuous actions."""

    log_std: float | None  # If set, it is a variable that starts here, and not an output.
    squashed: bool
    squash_mean: bool
    least_log_std: float | None

    @property
    def has_tanh(self) -> bool:
        return self.squashed or self.squash_mean

    def distribution(
        self, layout: ActionLayout, logits: Any, illegal: Any, mean: Any, log_std: Any
    ) -> ActionDistribution:
        raw = None
        if mean is not None and self.squash_mean and not self.squashed:
            raw, mean = mean, squash(mean, layout.bounded)[0]
        if mean is not None and self.least_log_std is not None:
            log_std = tf.maximum(log_std, self.least_log_std)
        return ActionDistribution(layout, logits, illegal, mean, log_std, self.squashed, raw)


class PolicyHead(Part):
    def __init__(self, torso: Torso, form: GaussianOptions, orthogonal: bool) -> None:
        network_spec, log_std = torso.network_spec, form.log_std
        self.layout = network_spec.interface.action
        self.form = form

        options = LayerOptions(network_spec.hidden, network_spec.activation, orthogonal, gain=0.01)
        per_continuous = 2 if log_std is None else 1

        def build(slot: Slot) -> tuple[Head, Any]:
            sizes, continuous = slot.action.sizes, slot.action.num_continuous
            layers = options._replace(hidden=slot.hidden)
            head = Head(layers, sizes, _pointers(torso, slot), per_continuous * continuous)
            if log_std is None or not continuous:
                return head, None
            return head, tf.Variable(tf.fill([continuous], float(log_std)), name="log_std")

        self.slots = network_spec.per_slot(build)
        self.conditioner = None
        if self.layout.dependencies:
            self.conditioner = Conditioner(torso, options, network_spec.shared, means=True)
            self(torso.example).mode()
        else:
            self(torso.example)

    def __call__(self, features: Features) -> ActionDistribution:
        layout, conditioner = self.layout, self.conditioner
        hidden, outputs = [], []
        for (head, log_std), vector, elements in zip(
            self.slots, features.vectors, features.elements
        ):
            hidden.append(head.last_hidden(vector))
            logits, mean = head.outputs(hidden[-1], elements)
            if log_std is not None:
                log_std = tf.zeros_like(mean) + log_std
            elif mean.shape[1]:
                mean, log_std = tf.split(mean, 2, axis=1)
                log_std = tf.clip_by_value(log_std, *LOG_STD_RANGE)
            outputs.append((logits, mean, log_std))
        logits, mean, log_std = (join_present(parts) for parts in zip(*outputs))
        if not conditioner:
            return self.form.distribution(layout, logits, features.illegal, mean, log_std)

        def given(discrete: tf.Tensor) -> ActionDistribution:
            to_logits, to_mean = conditioner(features, hidden, discrete)
            illegal = illegal_given(layout, features.illegal, discrete)
            moved = None if mean is None else mean + to_mean
            return self.form.distribution(layout, logits + to_logits, illegal, moved, log_std)

        return DependentDistribution(layout, given, features.inputs)


class ValueHead(Part):
    """V(s), from all slots and from the environment's `state()` if the agent has one."""

    def __init__(self, torso: Torso, orthogonal: bool) -> None:
        network_spec = torso.network_spec
        central = network_spec.interface.central
        self.central = Encoder(central, {}) if central else None
        options = LayerOptions(
            _critic_widths(network_spec, bool(central)), network_spec.activation, orthogonal
        )
        self.head = Head(options, [], [], extra=1)
        self(torso.example)

    def __call__(self, features: Features) -> tf.Tensor:
        vectors = features.vectors
        if self.central:
            _, central = features.inputs.read(DEFAULT_INPUT)
            vectors = [*vectors, self.central(central)[0]]
        return self.head(join(vectors), {})[1][:, 0]


class QHead(Part):
    """Each slot scores its options from its own features alone."""

    def __init__(
        self, torso: Torso, max_joint_actions: int, dueling: bool, depth: int, norm: Norm
    ) -> None:
        network_spec = torso.network_spec
        self.layout = network_spec.interface.action
        self.branches = make_branches(torso, max_joint_actions)
        self.dueling = dueling
        self.depth = depth

        def build(slot: Slot) -> Head:
            sizes = self.branches.slot_sizes[slot.position or 0]
            extra = len(sizes) * depth if dueling else 0
            options = LayerOptions(slot.hidden, network_spec.activation, norm=norm)
            return Head(options, sizes, _pointers(torso, slot), extra, depth)

        self.slots = network_spec.per_slot(build)
        self.conditioner = None
        if self.layout.dependencies:
            options = LayerOptions(network_spec.hidden, network_spec.activation, norm=norm)
            self.conditioner = Conditioner(torso, options, network_spec.shared, depth)
            self(torso.example).best()
        else:
            self(torso.example)

    def __call__(self, features: Features) -> QValues:
        layout, branches, conditioner = self.layout, self.branches, self.conditioner
        hidden, outputs = [], []
        for head, vector, elements in zip(self.slots, features.vectors, features.elements):
            hidden.append(head.last_hidden(vector))
            outputs.append(head.outputs(hidden[-1], elements))
        scores, values = (join(list(parts)) for parts in zip(*outputs))
        if not conditioner:
            illegal = branches.combine(features.illegal)
            return QValues(layout, branches, self._q(scores, values, illegal), illegal)

        def given(discrete: tf.Tensor, _: None) -> QValues:
            illegal = illegal_given(layout, features.illegal, discrete)
            q = self._q(scores + conditioner(features, hidden, discrete)[0], values, illegal)
            return QValues(layout, branches, as_advantages(layout, branches, q, illegal), illegal)

        return DependentQValues(layout, given)

    def _q(self, scores: tf.Tensor, values: tf.Tensor, illegal: Any) -> tf.Tensor:
        """[N, options, depth]."""
        branches = self.branches
        scores = tf.reshape(scores, (-1, sum(branches.sizes), self.depth))
        if not self.dueling:
            return scores
        # Q = V + A - mean A, over the legal options (Wang et al. 2016).
        values = tf.reshape(values, (-1, len(branches.sizes), self.depth))
        means = tf.reduce_mean(scores, axis=2)
        legal = tf.ones_like(means) if illegal is None else tf.cast(illegal == 0, tf.float32)
        centre = branches.total(means * legal) / tf.maximum(branches.total(legal), 1.0)
        return scores + branches.spread(values - centre[..., None])


class CriticHead(Part):
    """Reads all slots and the continuous actions, and scores every discrete option."""

    def __init__(self, torso: Torso, max_joint_actions: int, depth: int, norm: Norm) -> None:
        network_spec = torso.network_spec
        self.layout = layout = network_spec.interface.action
        self.branches = make_branches(torso, max_joint_actions)
        self.starts = [0, *itertools.accumulate(map(len, self.branches.slot_sizes))]
        pointers = list(self._elements(torso.example))
        widths = _critic_widths(network_spec, bool(layout.num_continuous) or norm is BatchNorm)
        options = LayerOptions(widths, network_spec.activation, norm=norm)
        self.head = Head(options, self.branches.sizes, pointers, extra=depth, depth=depth)
        self.conditioner = None
        example = actions.from_vectors(layout, tf.zeros((2, layout.size)))
        if layout.dependencies:
            options = options._replace(norm=None if norm is BatchNorm else norm)
            self.conditioner = Conditioner(torso, options, shares=False, depth=depth)
            self(torso.example, example).of(example)
        else:
            self(torso.example, example)

    def __call__(self, features: Features, action: Any) -> QValues:
        layout, branches, conditioner = self.layout, self.branches, self.conditioner
        shape = (-1, sum(branches.sizes), self.head.depth)

        def read(continuous: Any, batch_norm_mask: Any = None) -> tuple[tf.Tensor, Any, tf.Tensor]:
            inputs = join_present([*features.vectors, continuous])
            hidden = self.head.last_hidden(inputs, batch_norm_mask)
            return hidden, *self.head.outputs(hidden, self._elements(features))

        called_with, continuous = actions.from_nest(layout, action)
        outputs = read(continuous, features.inputs.batch_norm_mask)
        if not conditioner:
            _, scores, base = outputs
            if scores is None:
                return QValues(layout, branches, None, None, base)
            illegal = branches.combine(features.illegal)
            return QValues(layout, branches, tf.reshape(scores, shape), illegal, base)

        def given(discrete: tf.Tensor, others: Any) -> QValues:
            hidden, scores, base = outputs if others is None else read(others)
            scores += conditioner(features, [hidden] * len(features.vectors), discrete)[0]
            illegal = illegal_given(layout, features.illegal, discrete)
            scores = as_advantages(layout, branches, tf.reshape(scores, shape), illegal)
            return QValues(layout, branches, scores, illegal, base)

        return DependentQValues(layout, given, called_with)

    def _elements(self, features: Features) -> dict[int, tf.Tensor]:
        pairs = zip(self.starts, features.elements)
        return {start + i: values for start, elements in pairs for i, values in elements.items()}
