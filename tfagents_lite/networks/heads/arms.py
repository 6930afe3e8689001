"""A contextual bandit's features for each arm, on which a linear model can be fitted."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tfagents_lite.errors import UserError
from tfagents_lite.networks import actions
from tfagents_lite.networks.dependent_masks import best_legal, illegal_given
from tfagents_lite.networks.encoders.default import ELEMENT_WIDTH
from tfagents_lite.networks.encoders.plain import PlainEncoder
from tfagents_lite.networks.heads.conditioner import encode_parents
from tfagents_lite.networks.heads.discrete import Categoricals
from tfagents_lite.networks.heads.mlp import LayerOptions
from tfagents_lite.networks.network_spec import NetworkSpec
from tfagents_lite.networks.ops import join, reshape_rows
from tfagents_lite.networks.torso import Features, Torso
from tfagents_lite.networks.tracking import Part
from tfagents_lite.specs.actions import ActionLayout


@dataclasses.dataclass(frozen=True)
class Arms:
    """The arms of a contextual bandit, for a batch of N observations.

    `Builder.arms` makes the network that returns it. Lists have an entry for each discrete action.

    Args:
        features: [N, options, F] for an action that points at elements, and otherwise [N, 1, F].
            The first feature is always 1.
        legal: [N, options], true for each option that exists and is not masked.
        context_sizes: C, where the features are all products [F / C, C] of an option's features
            with the context's, each after a 1. Otherwise 1.
    """

    features: list[tf.Tensor]
    legal: list[tf.Tensor]
    context_sizes: list[int]
    _layout: ActionLayout
    _mask: tf.Tensor | None

    @property
    def stages(self) -> int:
        """The length of the longest chain in `depends_on`, or 1.

        A dependent leaf's arms follow the earlier leaves of `action` in `arms(inputs, action)`. So
        to act, choose this many times, and each time pass the action chosen the time before.
        """
        return self._layout.dependencies.stages if self._layout.dependencies else 1

    def best(self, scores: tf.Tensor) -> Any:
        """Returns the action in which each discrete leaf has its highest legal score.

        Args:
            scores: [N, options], for all discrete actions end to end, as `noise.gumbel` is.
        """
        return actions.to_nest(self._layout, best_legal(self._layout, scores, self._mask), None)

    def taken(self, action: Any) -> list[tf.Tensor]:
        """Returns the option that was taken, one-hot, for each discrete action.

        Args:
            action: A nest of actions, such as `steps.action`.
        """
        discrete, _ = actions.from_nest(self._layout, action)
        return tf.split(
            Categoricals(self._layout.sizes).one_hot(discrete), self._layout.sizes, axis=1
        )

    def nest(self, values: Sequence[tf.Tensor]) -> Any:
        """Returns a nest like the action, for `inspect` to show.

        Args:
            values: [N, options] for each discrete action.
        """
        return actions.nest_options(self._layout, join(list(values)))


def _is_learned(network_spec: NetworkSpec) -> bool:
    return bool(network_spec.hidden or network_spec.encoder)


def torso_spec(network_spec: NetworkSpec, algorithm: str) -> NetworkSpec:
    """Without hidden layers or a user's network, the torso has no weights either."""
    if network_spec.core or network_spec.slots[0].position is not None:
        raise UserError(f"{algorithm} has no memory and no multiagent_networks.")
    if _is_learned(network_spec):
        return network_spec
    return dataclasses.replace(network_spec, default_encoder=PlainEncoder)


class ArmsHead(Part):
    """An element's features meet the rest of the observation in a layer, or else in products."""

    def __init__(self, torso: Torso, interactions: bool) -> None:
        self.network_spec = network_spec = torso.network_spec
        self.layout = network_spec.interface.action
        self.interactions = interactions
        options = LayerOptions(network_spec.hidden, network_spec.activation)
        self.hidden = options.layers()
        pointers = torso.example.elements[0] if _is_learned(network_spec) else {}
        self.joiners = {i: [options.dense(ELEMENT_WIDTH, 1.0) for _ in range(2)] for i in pointers}
        self(torso.example)

    def __call__(self, features: Features, action: Any = None) -> Arms:
        layout, vector, elements = self.layout, features.vector, features.elements[0]
        for layer in self.hidden:
            vector = layer(vector)
        vectors, illegal = [vector] * layout.num_discrete, features.illegal
        if layout.dependencies:
            discrete = tf.zeros((vector.shape[0] or tf.shape(vector)[0], layout.num_discrete))
            discrete = discrete if action is None else actions.from_nest(layout, action)[0]
            illegal = illegal_given(layout, illegal, discrete)
            for leaf in layout.dependencies.parents:
                parents = encode_parents(self.network_spec, features, leaf, discrete)
                span = layout.spans[leaf]
                vectors[span] = [join([vector, *parents])] * (span.stop - span.start)
        each = [self._of_action(i, context, elements) for i, context in enumerate(vectors)]
        if illegal is None:
            illegal = tf.zeros((tf.shape(vector)[0], layout.num_options))
        legal = [part < 1 for part in tf.split(illegal, layout.sizes, axis=1)]
        has_products = elements.keys() - self.joiners if self.interactions else ()
        sizes = [1 + v.shape[1] if i in has_products else 1 for i, v in enumerate(vectors)]
        return Arms(each, legal, sizes, layout, features.illegal)

    def _of_action(self, i: int, vector: tf.Tensor, elements: dict[int, tf.Tensor]) -> tf.Tensor:
        if i not in elements:
            return _after_one(vector[:, None])
        if i in self.joiners:
            element, context = self.joiners[i]
            return _after_one(tf.nn.relu(element(elements[i]) + context(vector)[:, None]))
        arms = _after_one(elements[i])
        if not vector.shape[1]:
            return arms
        if not self.interactions:
            return join([arms, arms[..., :1] * vector[:, None]])
        products = arms[..., None] * _after_one(vector[:, None])[:, :, None]
        return reshape_rows(products, 2, [products.shape[2] * products.shape[3]])


def _after_one(values: tf.Tensor) -> tf.Tensor:
    return tf.pad(values, [[0, 0], [0, 0], [1, 0]], constant_values=1.0)
