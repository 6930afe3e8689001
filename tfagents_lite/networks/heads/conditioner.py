"""The layers through which a dependent leaf of the action learns of the earlier leaves."""

from collections.abc import Hashable, Sequence
from typing import Any

import tensorflow as tf

from tfagents_lite.networks.dependent_masks import row_of
from tfagents_lite.networks.encoders.default import ELEMENT_WIDTH
from tfagents_lite.networks.heads.mlp import Head, LayerOptions
from tfagents_lite.networks.network_spec import NetworkSpec
from tfagents_lite.networks.ops import join, one_hot
from tfagents_lite.networks.torso import Features, Torso
from tfagents_lite.networks.tracking import Part


class Conditioner(Part):
    """Gives offsets to the outputs that a head has for the dependent leaves.

    Each such leaf has one hidden layer, on the head's last one and on the leaf's parents. So the
    weights grow with the sum of the leaves' sizes.
    """

    def __init__(
        self, torso: Torso, options: LayerOptions, shares: bool, depth: int = 1, means: bool = False
    ) -> None:
        """Each option gets `depth` offsets, and with `means` each continuous dimension gets one.

        With `shares`, all slots use the same layers.
        """
        self.network_spec = network_spec = torso.network_spec
        self.layout = layout = network_spec.interface.action
        self.depth = depth
        assert layout.dependencies
        options = options._replace(hidden=options.hidden[-1:] or (ELEMENT_WIDTH,))
        self.heads: dict[int, Head] = {}
        shared: dict[Hashable, Head] = {}
        for leaf, parents in layout.dependencies.parents.items():
            spec = layout.leaves[leaf]
            if layout.scales[leaf] and not means:
                continue
            key = tuple(layout.paths[i][1:] for i in (leaf, *parents)) if shares else leaf
            if key not in shared and layout.scales[leaf]:
                shared[key] = Head(options, [], [], spec.width)
            elif key not in shared:
                pointers = [] if _elements(network_spec, torso.example, leaf) is None else [0]
                shared[key] = Head(options, spec.n.ravel().tolist(), pointers, 0, depth)
            self.heads[leaf] = shared[key]

    def __call__(
        self, features: Features, hidden: Sequence[tf.Tensor], discrete: tf.Tensor
    ) -> tuple[Any, Any]:
        """Takes each slot's last hidden layer, and the discrete actions or None.

        Returns the offsets [N, options * depth] and [N, num_continuous], or 0.0 for none.
        """
        layout, network_spec = self.layout, self.network_spec
        assert layout.dependencies
        scores: Any = 0.0
        means: Any = 0.0
        for leaf, head in () if discrete is None else self.heads.items():
            parents = encode_parents(network_spec, features, leaf, discrete)
            vector = join([hidden[network_spec.slot_of(leaf)], *parents])
            leaf_scores, extra = head(vector, {0: _elements(network_spec, features, leaf)})
            if leaf_scores is not None:
                start = layout.dependencies.options[leaf].start * self.depth
                scores += _place(leaf_scores, start, layout.num_options * self.depth)
            else:
                start = layout.spans[leaf].start - layout.num_discrete
                means += _place(extra, start, layout.num_continuous)
        return scores, means


def encode_parents(
    network_spec: NetworkSpec, features: Features, leaf: int, discrete: tf.Tensor
) -> list[tf.Tensor]:
    """Each parent's action, one-hot. If it points at an element, that element's features."""
    layout = network_spec.interface.action
    encoded = []
    for parent in layout.dependencies.parents.get(leaf, ()) if layout.dependencies else ():
        chosen = tf.cast(discrete[:, layout.spans[parent]], tf.float32)
        elements = _elements(network_spec, features, parent)
        sizes = layout.leaves[parent].n.ravel().tolist()
        encoded.append(one_hot(chosen, sizes) if elements is None else row_of(elements, chosen))
    return encoded


def _elements(network_spec: NetworkSpec, features: Features, leaf: int) -> tf.Tensor | None:
    """The features of the elements that a leaf points at, if it does."""
    layout, slot = network_spec.interface.action, network_spec.slot_of(leaf)
    position = layout.spans[leaf].start - (network_spec.slots[slot].discrete.start or 0)
    return None if layout.scales[leaf] else features.elements[slot].get(position)


def _place(values: tf.Tensor, start: int, width: int) -> tf.Tensor:
    return tf.pad(values, [[0, 0], [start, width - start - values.shape[1]]])
