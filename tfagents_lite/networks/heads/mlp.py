"""Hidden layers, and the output layers that score options."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf
import tf_keras

from tfagents_lite.errors import UserError
from tfagents_lite.networks.dense import Dense
from tfagents_lite.networks.encoders.default import ELEMENT_WIDTH
from tfagents_lite.networks.norm_layers import BatchNorm, LayerNorm
from tfagents_lite.networks.ops import (
    join_present,
)
from tfagents_lite.networks.tracking import Part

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
    """Gives `depth` scores to each option of discrete actions of `sizes`, and `extra` outputs.

    The options of an action in `pointers` are scored from the features of their elements.
    """

    def __init__(
        self,
        options: LayerOptions,
        sizes: list[int],
        pointers: list[int],
        extra: int,
        depth: int = 1,
    ) -> None:
        self.activate = options.activate()
        self.hidden = options.layers()
        self.norms = [options.norm(width) if options.norm else None for width in options.hidden]
        self.sizes = sizes
        self.depth = depth
        self.plain = depth * sum(size for i, size in enumerate(sizes) if i not in pointers)
        self.output = (
            options.dense(self.plain + extra, options.gain) if self.plain + extra else None
        )
        scorer = [(ELEMENT_WIDTH, 1.0), (ELEMENT_WIDTH, 1.0), (depth, options.gain)]
        self.scorers = {i: [options.dense(*layer) for layer in scorer] for i in sorted(pointers)}

    def __call__(
        self, vector: tf.Tensor, elements: dict[int, tf.Tensor]
    ) -> tuple[tf.Tensor | None, tf.Tensor]:
        return self.outputs(self.last_hidden(vector), elements)

    def last_hidden(self, vector: tf.Tensor, batch_norm_mask: tf.Tensor | None = None) -> tf.Tensor:
        for layer, norm in zip(self.hidden, self.norms):
            vector = self.activate(norm(layer(vector), batch_norm_mask)) if norm else layer(vector)
        return vector

    def outputs(self, vector: tf.Tensor, elements: dict[int, tf.Tensor]) -> tuple[Any, tf.Tensor]:
        """Maps the last hidden layer to the scores, [N, options * depth], and the extra outputs."""
        outputs = self.output(vector) if self.output else vector[:, :0]
        scores = []
        used = 0
        for done, (i, (element, context, score)) in enumerate(self.scorers.items()):
            pointed = sum(self.sizes[j] for j in list(self.scorers)[:done])
            before = self.depth * (sum(self.sizes[:i]) - pointed)
            mixed = tf.nn.relu(element(elements[i]) + context(vector)[:, None])
            scores.append(outputs[:, used:before])
            scores.append(tf.reshape(score(mixed), (-1, self.sizes[i] * self.depth)))
            used = before
        scores.append(outputs[:, used : self.plain])
        return join_present(scores), outputs[:, self.plain :]
