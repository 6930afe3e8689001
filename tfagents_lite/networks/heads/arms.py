"""Features for each option of a discrete choice, on which a linear model can be fitted."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tfagents_lite import specs
from tfagents_lite.networks import actions
from tfagents_lite.networks.encoders.default import ELEMENT_WIDTH, element_vectors, flatten, join
from tfagents_lite.networks.encoders.leaves import reshape_rows
from tfagents_lite.networks.heads.default import LayerOptions
from tfagents_lite.networks.heads.discrete import Categoricals
from tfagents_lite.networks.torso import Features, SlotTorso, Torso
from tfagents_lite.networks.tracking import Part
from tfagents_lite.specs.actions import ActionLayout
from tfagents_lite.specs.layout import Layout


@dataclasses.dataclass(frozen=True)
class Arms:
    """The options of N frames. Lists have an entry for each discrete choice in the action.

    Args:
        features: [N, options, F] for a choice that points at elements, and otherwise [N, 1, F].
            The first feature is always 1.
        legal: [N, options], true for each option that exists and is not masked.
        context_sizes: C, where the features are all products [F / C, C] of an option's numbers
            with the context's, each after a 1. Otherwise 1.
    """

    features: list[tf.Tensor]
    legal: list[tf.Tensor]
    context_sizes: list[int]
    _layout: ActionLayout

    def best(self, scores: tf.Tensor) -> Any:
        """Returns the action that takes each choice's highest legal score.

        Args:
            scores: [N, options], for all choices end to end, as `noise.gumbel` is.
        """
        illegal = join([1 - tf.cast(legal, tf.float32) for legal in self.legal])
        return actions.to_nest(
            self._layout, Categoricals(self._layout.sizes).best(scores, illegal), None
        )

    def taken(self, action: Any) -> list[tf.Tensor]:
        """Returns for each choice the option that an action took, one-hot.

        Args:
            action: A nest of actions, such as `steps.action`.
        """
        choices, _ = actions.from_nest(self._layout, action)
        return tf.split(
            Categoricals(self._layout.sizes).one_hot(choices), self._layout.sizes, axis=1
        )

    def nest(self, values: Sequence[tf.Tensor]) -> Any:
        """Returns a nest like the action, for `inspect` to show.

        Args:
            values: [N, options] for each choice.
        """
        return actions.per_choice(self._layout, join(list(values)))


class PlainEncoder(Part):
    """The observation's own numbers, with no weights. A set or graph gives its elements' mean."""

    def __init__(self, layout: Layout, point_at: dict[str, str]) -> None:
        self.layout = layout
        self.point_at = point_at

    def __call__(self, observation: Any) -> tuple[tf.Tensor, dict[str, tf.Tensor]]:
        layout = self.layout
        parts = []
        elements = {}
        for position, (name, spec) in enumerate(zip(layout.names, layout.leaves)):
            value = layout.pick(observation, position)
            if name in self.point_at.values():
                elements[name], mask = _elements(spec, value)
                parts.append(mask[:, :0])
            else:
                parts.append(_numbers(spec, value))
        vector = join([part for part in parts if part.shape[1]] or parts[:1])
        return vector, {action: elements[name] for action, name in self.point_at.items()}


def _elements(spec: Any, value: dict[str, Any]) -> tuple[tf.Tensor, tf.Tensor]:
    keys = ("nodes", "node_mask") if isinstance(spec, specs.GraphSpec) else ("values", "mask")
    nest, mask = (value[key] for key in keys)
    return element_vectors(nest), mask


def _numbers(spec: Any, value: Any) -> tf.Tensor:
    match spec:
        case specs.SequenceSpec() | specs.GraphSpec():
            elements, mask = _elements(spec, value)
            count = tf.maximum(tf.reduce_sum(mask, axis=1, keepdims=True), 1.0)
            return tf.reduce_sum(elements * mask[..., None], axis=1) / count
        case specs.OneOfSpec():
            options = zip(spec.options, value["options"])
            return join([value["index"], *(PlainEncoder(own, {})(x)[0] for own, x in options)])
        case specs.TextSpec():
            return flatten(value["characters"])
    return flatten(value)


class PlainSlot(SlotTorso):
    encoder_type = PlainEncoder


class ArmsHead(Part):
    """An element's features meet the rest of the observation in a layer, or else in products."""

    def __init__(self, torso: Torso, is_learned: bool, interactions: bool) -> None:
        network_spec = torso.network_spec
        self.layout = network_spec.interface.action
        self.interactions = interactions
        style = LayerOptions(network_spec.hidden, network_spec.activation)
        self.hidden = style.layers()
        pointers = torso.example.elements[0] if is_learned else {}
        self.joiners = {i: [style.dense(ELEMENT_WIDTH, 1.0) for _ in range(2)] for i in pointers}
        self(torso.example)

    def __call__(self, features: Features) -> Arms:
        vector, sizes = features.vector, self.layout.sizes
        for layer in self.hidden:
            vector = layer(vector)
        each = [self._of_choice(i, vector, features.elements[0]) for i in range(len(sizes))]
        illegal = features.illegal
        if illegal is None:
            illegal = tf.zeros((tf.shape(vector)[0], self.layout.num_options))
        legal = [part < 1 for part in tf.split(illegal, sizes, axis=1)]
        has_products = features.elements[0].keys() - self.joiners if self.interactions else ()
        contexts = [1 + vector.shape[1] if i in has_products else 1 for i in range(len(sizes))]
        return Arms(each, legal, contexts, self.layout)

    def _of_choice(self, i: int, vector: tf.Tensor, elements: dict[int, tf.Tensor]) -> tf.Tensor:
        if i not in elements:
            return _after_one(vector[:, None])
        if i in self.joiners:
            own, context = self.joiners[i]
            return _after_one(tf.nn.relu(own(elements[i]) + context(vector)[:, None]))
        arms = _after_one(elements[i])
        if not vector.shape[1]:
            return arms
        if not self.interactions:
            return join([arms, arms[..., :1] * vector[:, None]])
        products = arms[..., None] * _after_one(vector[:, None])[:, :, None]
        return reshape_rows(products, 2, [products.shape[2] * products.shape[3]])


def _after_one(values: tf.Tensor) -> tf.Tensor:
    return tf.pad(values, [[0, 0], [0, 0], [1, 0]], constant_values=1.0)
