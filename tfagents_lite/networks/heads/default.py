"""Hidden layers and outputs. Masks are applied here, so agents see only legal actions."""

import itertools
import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import tensorflow as tf
import tf_keras

from tfagents_lite.errors import UserError
from tfagents_lite.networks import actions
from tfagents_lite.networks.dense import Dense
from tfagents_lite.networks.encoders.default import ELEMENT_WIDTH, Encoder, join
from tfagents_lite.networks.heads.branches import Branches
from tfagents_lite.networks.heads.distributions import ActionDistribution, squash
from tfagents_lite.networks.heads.q_values import QValues
from tfagents_lite.networks.inputs import DEFAULT_INPUT
from tfagents_lite.networks.network_spec import NetworkSpec, Slot
from tfagents_lite.networks.norm_layers import BatchNorm, LayerNorm
from tfagents_lite.networks.torso import Features, Torso
from tfagents_lite.networks.tracking import Part
from tfagents_lite.specs.actions import ActionLayout

LOG_STD_RANGE = (-20.0, 2.0)

Norm = type[BatchNorm] | type[LayerNorm] | None


class LayerOptions(NamedTuple):
    hidden: tuple[int, ...]
    activation: str
    orthogonal: bool = False
    gain: float = 1.0  # Of orthogonal outputs.
    norm: Norm = None

    def dense(self, width: int, gain: float, activation: Any = None) -> Dense:
        return Dense(width, activation, gain if self.orthogonal else None)

    def activate(self) -> Callable[[tf.Tensor], tf.Tensor]:
        try:
            return tf_keras.activations.get(self.activation)
        except ValueError:
            raise UserError(f"{self.activation!r} is not a Keras activation.") from None

    def layers(self) -> list[Dense]:
        """With a `norm` they are linear, since the activation follows that."""
        activation = None if self.norm else self.activate()
        return [self.dense(width, math.sqrt(2), activation) for width in self.hidden]


class Head(Part):
    """Gives `depth` scores to every option of choices of `sizes`, and `extra` plain outputs.

    An option of a choice in `pointers` is scored from its element's own features.
    """

    def __init__(
        self, style: LayerOptions, sizes: list[int], pointers: list[int], extra: int, depth: int = 1
    ) -> None:
        self.activate = style.activate()
        self.hidden = style.layers()
        self.norms = [style.norm(width) if style.norm else None for width in style.hidden]
        self.sizes = sizes
        self.depth = depth
        self.plain = depth * sum(size for i, size in enumerate(sizes) if i not in pointers)
        self.output = style.dense(self.plain + extra, style.gain) if self.plain + extra else None
        scorer = [(ELEMENT_WIDTH, 1.0), (ELEMENT_WIDTH, 1.0), (depth, style.gain)]
        self.scorers = {i: [style.dense(*layer) for layer in scorer] for i in sorted(pointers)}

    def __call__(
        self, vector: tf.Tensor, elements: dict[int, tf.Tensor], measured: tf.Tensor | None = None
    ) -> tuple[Any, Any]:
        """Returns the scores, [N, options * depth], and the extra outputs."""
        for layer, norm in zip(self.hidden, self.norms):
            vector = self.activate(norm(layer(vector), measured)) if norm else layer(vector)
        outputs = self.output(vector) if self.output else vector[:, :0]
        scores = []
        used = 0
        for done, (i, (own, context, score)) in enumerate(self.scorers.items()):
            pointed = sum(self.sizes[j] for j in list(self.scorers)[:done])
            before = self.depth * (sum(self.sizes[:i]) - pointed)
            mixed = tf.nn.relu(own(elements[i]) + context(vector)[:, None])
            scores.append(outputs[:, used:before])
            scores.append(tf.reshape(score(mixed), (-1, self.sizes[i] * self.depth)))
            used = before
        scores.append(outputs[:, used : self.plain])
        return join_present(scores), outputs[:, self.plain :]


def join_present(parts: Iterable[Any]) -> Any:
    present = [part for part in parts if part is not None and part.shape[1]]
    return join(present) if present else None


def _critic_widths(network_spec: NetworkSpec, reads_more: bool) -> tuple[int, ...]:
    """What a critic reads beside the features needs a layer that mixes it with them."""
    return (ELEMENT_WIDTH,) if reads_more and not network_spec.hidden else network_spec.hidden


def _pointers(torso: Torso, slot: Slot) -> list[int]:
    return list(torso.example.elements[slot.position or 0])


def make_branches(torso: Torso, limit: int) -> Branches:
    slots = torso.network_spec.slots
    return Branches(slots, [bool(_pointers(torso, slot)) for slot in slots], limit)


class Gaussians(NamedTuple):
    """How an actor's outputs become a distribution of numbers."""

    log_std: float | None  # If set, the deviations start there and ignore the observation.
    squashed: bool
    squash_mean: bool
    least_log_std: float | None

    @property
    def has_tanh(self) -> bool:
        return self.squashed or self.squash_mean

    def distribution(
        self, layout: ActionLayout, logits: Any, illegal: Any, mean: Any, log_std: Any
    ) -> ActionDistribution:
        if mean is not None and self.squash_mean and not self.squashed:
            mean, _ = squash(mean, layout.bounded)
        if mean is not None and self.least_log_std is not None:
            log_std = tf.maximum(log_std, self.least_log_std)
        return ActionDistribution(layout, logits, illegal, mean, log_std, self.squashed)


class PolicyHead(Part):
    def __init__(self, torso: Torso, form: Gaussians, orthogonal: bool) -> None:
        network_spec, log_std = torso.network_spec, form.log_std
        self.layout = network_spec.interface.action
        self.form = form

        def build(slot: Slot) -> tuple[Head, Any]:
            sizes, numbers = slot.action.sizes, slot.action.num_continuous
            extra = 2 * numbers if log_std is None else numbers
            style = LayerOptions(slot.hidden, network_spec.activation, orthogonal, gain=0.01)
            head = Head(style, sizes, _pointers(torso, slot), extra)
            if log_std is None or not numbers:
                return head, None
            return head, tf.Variable(tf.fill([numbers], float(log_std)), name="log_std")

        self.slots = network_spec.per_slot(build)
        self(torso.example)

    def __call__(self, features: Features) -> ActionDistribution:
        outputs = []
        for (head, log_std), vector, elements in zip(
            self.slots, features.vectors, features.elements
        ):
            logits, mean = head(vector, elements)
            if log_std is not None:
                log_std = tf.zeros_like(mean) + log_std
            elif mean.shape[1]:
                mean, log_std = tf.split(mean, 2, axis=1)
                log_std = tf.clip_by_value(log_std, *LOG_STD_RANGE)
            outputs.append((logits, mean, log_std))
        logits, mean, log_std = (join_present(parts) for parts in zip(*outputs))
        return self.form.distribution(self.layout, logits, features.illegal, mean, log_std)


class ValueHead(Part):
    """V(s), from all slots and from the environment's `state()` if the agent has one."""

    def __init__(self, torso: Torso, orthogonal: bool) -> None:
        network_spec = torso.network_spec
        central = network_spec.interface.central
        self.central = Encoder(central, {}) if central else None
        style = LayerOptions(
            _critic_widths(network_spec, bool(central)), network_spec.activation, orthogonal
        )
        self.head = Head(style, [], [], extra=1)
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
            style = LayerOptions(slot.hidden, network_spec.activation, norm=norm)
            return Head(style, sizes, _pointers(torso, slot), extra, depth)

        self.slots = network_spec.per_slot(build)
        self(torso.example)

    def __call__(self, features: Features) -> QValues:
        branches = self.branches
        slots = zip(self.slots, features.vectors, features.elements)
        scores, values = zip(*(head(vector, elements) for head, vector, elements in slots))
        scores = tf.reshape(join(list(scores)), (-1, sum(branches.sizes), self.depth))
        illegal = branches.combine(features.illegal)
        if self.dueling:  # Q = V + A - mean A, over the legal options (Wang et al. 2016).
            values = tf.reshape(join(list(values)), (-1, len(branches.sizes), self.depth))
            means = tf.reduce_mean(scores, axis=2)
            legal = tf.ones_like(means) if illegal is None else tf.cast(illegal == 0, tf.float32)
            centre = branches.total(means * legal) / tf.maximum(branches.total(legal), 1.0)
            scores += branches.spread(values - centre[..., None])
        return QValues(self.layout, branches, scores, illegal)


class CriticHead(Part):
    """Reads all slots and the action's numbers, and scores every discrete option."""

    def __init__(self, torso: Torso, max_joint_actions: int, depth: int, norm: Norm) -> None:
        network_spec = torso.network_spec
        self.layout = layout = network_spec.interface.action
        self.branches = make_branches(torso, max_joint_actions)
        self.starts = [0, *itertools.accumulate(map(len, self.branches.slot_sizes))]
        pointers = list(self._elements(torso.example))
        widths = _critic_widths(network_spec, bool(layout.num_continuous) or norm is BatchNorm)
        style = LayerOptions(widths, network_spec.activation, norm=norm)
        self.head = Head(style, self.branches.sizes, pointers, extra=depth, depth=depth)
        self(torso.example, actions.from_vectors(layout, tf.zeros((2, layout.size))))

    def __call__(self, features: Features, action: Any) -> QValues:
        _, numbers = actions.from_nest(self.layout, action)
        inputs = join_present([*features.vectors, numbers])
        scores, base = self.head(inputs, self._elements(features), features.inputs.measured)
        if scores is None:
            return QValues(self.layout, self.branches, None, None, base)
        scores = tf.reshape(scores, (-1, sum(self.branches.sizes), self.head.depth))
        illegal = self.branches.combine(features.illegal)
        return QValues(self.layout, self.branches, scores, illegal, base)

    def _elements(self, features: Features) -> dict[int, tf.Tensor]:
        pairs = zip(self.starts, features.elements)
        return {start + i: values for start, elements in pairs for i, values in elements.items()}
