"""Hidden layers and outputs. Masks are applied here, so agents see only legal actions."""

import math
from typing import Any

import tensorflow as tf
import tf_keras

from tfagents_lite.errors import UserError
from tfagents_lite.networks.blueprint import Blueprint, Slot
from tfagents_lite.networks.dense import Dense
from tfagents_lite.networks.distributions import ActionDistribution, rule_out
from tfagents_lite.networks.encoders import ELEMENT_WIDTH, Encoder, join
from tfagents_lite.networks.joint import Branches
from tfagents_lite.networks.torso import Features, Torso
from tfagents_lite.networks.tracking import Part

LOG_STD_RANGE = (-20.0, 2.0)


def _dense(blueprint: Blueprint, width: int, gain: float, activation: Any = None) -> Dense:
    return Dense(width, activation, gain if blueprint.orthogonal else None)


class Head(Part):
    """Gives `depth` scores to every option of choices of `sizes`, and `extra` plain outputs.

    An option of a choice in `pointers` is scored from its element's own features.
    """

    def __init__(
        self,
        blueprint: Blueprint,
        hidden: tuple[int, ...],
        sizes: list[int],
        pointers: list[int],
        extra: int,
        depth: int = 1,
        gain: float = 1.0,
    ) -> None:
        try:
            activation = tf_keras.activations.get(blueprint.activation)
        except ValueError:
            raise UserError(f"{blueprint.activation!r} is not a Keras activation.") from None
        self.hidden = [_dense(blueprint, width, math.sqrt(2), activation) for width in hidden]
        self.sizes, self.depth = sizes, depth
        self.plain = depth * sum(size for i, size in enumerate(sizes) if i not in pointers)
        self.output = _dense(blueprint, self.plain + extra, gain) if self.plain + extra else None
        widths = (ELEMENT_WIDTH, 1.0), (ELEMENT_WIDTH, 1.0), (depth, gain)
        self.scorers = {
            i: [_dense(blueprint, *layer) for layer in widths] for i in sorted(pointers)
        }

    def __call__(self, vector: tf.Tensor, elements: dict[int, tf.Tensor]) -> tuple[Any, Any]:
        """Returns the scores, [N, options * depth], and the extra outputs."""
        for layer in self.hidden:
            vector = layer(vector)
        outputs = self.output(vector) if self.output else vector[:, :0]
        scores, used = [], 0
        for done, (i, (own, context, score)) in enumerate(self.scorers.items()):
            pointed = sum(self.sizes[j] for j in list(self.scorers)[:done])
            before = self.depth * (sum(self.sizes[:i]) - pointed)
            mixed = tf.nn.relu(own(elements[i]) + context(vector)[:, None])
            scores.append(outputs[:, used:before])
            scores.append(tf.reshape(score(mixed), (-1, self.sizes[i] * self.depth)))
            used = before
        scores.append(outputs[:, used : self.plain])
        return _join_present(scores), outputs[:, self.plain :]


def _join_present(parts: list[Any]) -> Any:
    present = [part for part in parts if part is not None and part.shape[1]]
    return join(present) if present else None


def _critic_widths(blueprint: Blueprint, reads_more: bool) -> tuple[int, ...]:
    """What a critic reads beside the features needs a layer that mixes it with them."""
    return blueprint.hidden or (ELEMENT_WIDTH,) * reads_more


def _pointers(torso: Torso, slot: Slot) -> list[int]:
    return list(torso.example.elements[slot.position or 0])


def make_branches(torso: Torso, limit: int) -> Branches:
    slots = torso.blueprint.slots
    return Branches(slots, [bool(_pointers(torso, slot)) for slot in slots], limit)


class PolicyHead(Part):
    """With `log_std`, the deviations start there and ignore the observation."""

    def __init__(self, torso: Torso, log_std: float | None = None) -> None:
        blueprint, self.log_std = torso.blueprint, log_std
        self.layout = blueprint.interface.action

        def build(slot: Slot) -> tuple[Head, Any]:
            sizes, numbers = slot.action.sizes, slot.action.numbers
            extra = 2 * numbers if log_std is None else numbers
            head = Head(blueprint, slot.hidden, sizes, _pointers(torso, slot), extra, gain=0.01)
            if log_std is None or not numbers:
                return head, None
            return head, tf.Variable(tf.fill([numbers], float(log_std)), name="log_std")

        self.slots = blueprint.per_slot(build)
        self(torso.example)

    def __call__(self, features: Features) -> ActionDistribution:
        outputs = []
        for (head, log_std), vector, elements in zip(self.slots, *features[:2]):
            logits, mean = head(vector, elements)
            if log_std is not None:
                log_std = tf.zeros_like(mean) + log_std
            elif mean.shape[1]:
                mean, log_std = tf.split(mean, 2, axis=1)
                log_std = tf.clip_by_value(log_std, *LOG_STD_RANGE)
            outputs.append((logits, mean, log_std))
        logits, mean, log_std = (_join_present(list(parts)) for parts in zip(*outputs))
        return ActionDistribution(self.layout, logits, features.illegal, mean, log_std)


class ValueHead(Part):
    """V(s), from all slots and from the environment's `state()` if the agent has one."""

    def __init__(self, torso: Torso) -> None:
        blueprint = torso.blueprint
        central = blueprint.interface.central
        self.central = Encoder(central, {}) if central else None
        self.head = Head(blueprint, _critic_widths(blueprint, bool(central)), [], [], extra=1)
        self(torso.example, blueprint.example.central)

    def __call__(self, features: Features, central: Any) -> tf.Tensor:
        extra = [self.central(central)[0]] if self.central else []
        return self.head(join(features.vectors + extra), {})[1][:, 0]


class QValues:
    """Scores, [N, options, depth], whose sum over the branches is Q(s, a)."""

    def __init__(self, branches: Branches, scores: tf.Tensor, illegal: tf.Tensor | None) -> None:
        self.branches, self.scores, self.illegal = branches, scores, illegal

    def best(self) -> tf.Tensor:
        """Returns the best legal option of each branch."""
        means = self.scores[..., 0] if self.scores.shape[2] == 1 else tf.reduce_mean(self.scores, 2)
        return self.branches.best(rule_out(means, self.illegal))

    def of(self, options: tf.Tensor) -> tf.Tensor:
        """Returns Q, [N, depth], for one option of each branch."""
        return tf.reduce_sum(self.scores * self.branches.one_hot(options)[..., None], axis=1)


class QHead(Part):
    """DQN's outputs. Each slot scores its options from its own features alone."""

    def __init__(self, torso: Torso, branches: Branches, dueling: bool, depth: int) -> None:
        blueprint = torso.blueprint
        self.branches, self.dueling, self.depth = branches, dueling, depth

        def build(slot: Slot) -> Head:
            sizes = branches.slot_sizes[slot.position or 0]
            extra = len(sizes) * depth if dueling else 0
            return Head(blueprint, slot.hidden, sizes, _pointers(torso, slot), extra, depth)

        self.slots = blueprint.per_slot(build)
        self(torso.example)

    def __call__(self, features: Features) -> QValues:
        branches = self.branches
        outputs = [head(*inputs) for head, *inputs in zip(self.slots, *features[:2])]
        scores = tf.reshape(join([o[0] for o in outputs]), (-1, sum(branches.sizes), self.depth))
        illegal = branches.combine(features.illegal)
        if self.dueling:  # Q = V + A - mean A, over the legal options (Wang et al. 2016).
            values = tf.reshape(
                join([o[1] for o in outputs]), (-1, len(branches.sizes), self.depth)
            )
            means = tf.reduce_mean(scores, axis=2)
            legal = tf.ones_like(means) if illegal is None else tf.cast(illegal == 0, tf.float32)
            centre = branches.total(means * legal) / tf.maximum(branches.total(legal), 1.0)
            scores += branches.spread(values - centre[..., None])
        return QValues(branches, scores, illegal)


class CriticHead(Part):
    """SAC's Q: reads all slots and the action's numbers, and scores every discrete option."""

    def __init__(self, torso: Torso, branches: Branches) -> None:
        blueprint = torso.blueprint
        self.starts = [0]
        for sizes in branches.slot_sizes:
            self.starts.append(self.starts[-1] + len(sizes))
        pointers = list(self._elements(torso.example))
        hidden = _critic_widths(blueprint, bool(blueprint.interface.action.numbers))
        self.head = Head(blueprint, hidden, branches.sizes, pointers, extra=1)
        self(torso.example, tf.zeros((2, blueprint.interface.action.numbers)), 0.0)

    def __call__(self, features: Features, numbers: Any, weights: Any) -> tf.Tensor:
        """Returns Q, [N], with the options weighted by their probabilities or by a one-hot."""
        inputs = _join_present([*features.vectors, numbers])
        scores, base = self.head(inputs, self._elements(features))
        return base[:, 0] if scores is None else base[:, 0] + tf.reduce_sum(scores * weights, 1)

    def _elements(self, features: Features) -> dict[int, tf.Tensor]:
        pairs = zip(self.starts, features.elements)
        return {start + i: values for start, elements in pairs for i, values in elements.items()}
