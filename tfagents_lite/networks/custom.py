"""A user's network, from tf_keras, Keras 3 or `tf.Module`, behind one way of calling."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import tensorflow as tf

from tfagents_lite.errors import UserError
from tfagents_lite.networks.encoders import flatten
from tfagents_lite.networks.tracking import KERAS_LAYERS, Part


def check_factory(name: str, factory: Any) -> None:
    if factory is not None and (
        not callable(factory) or isinstance(factory, (*KERAS_LAYERS, tf.Module))
    ):
        raise UserError(
            f"{name}= takes a function that returns a new {name} on every call, "
            f"not a {type(factory).__name__}. Try {name}=lambda: ..."
        )


def _call(module: Any, inputs: Any, options: dict[str, Any]) -> Any:
    return module(inputs, **options)


class CustomEncoder(Part):
    def __init__(self, factory: Callable[[], Any]) -> None:
        self.module = factory()
        if not isinstance(self.module, (*KERAS_LAYERS, tf.Module)):
            raise UserError(
                f"The network factory returned {self.module!r:.60}, "
                "not a Keras model, a Keras layer or a tf.Module."
            )
        self.is_keras = isinstance(self.module, KERAS_LAYERS)
        self.has_modes = self.is_keras or "training" in inspect.signature(self.module).parameters
        # Only the user's code goes through AutoGraph, which would slow tracing everywhere else.
        self._traceable = tf.autograph.to_graph(_call)

    def __call__(
        self, observation: Any, training: bool = False
    ) -> tuple[tf.Tensor, dict[str, tf.Tensor]]:
        call = _call if tf.executing_eagerly() else self._traceable
        result = call(self.module, observation, {"training": training} if self.has_modes else {})
        pointing = isinstance(result, tuple | list) and isinstance(result[-1], Mapping)
        features, elements = result if pointing and len(result) == 2 else (result, {})
        if not tf.is_tensor(features):
            raise UserError(
                "A network must return features, or (features, {action leaf: features per "
                f"element}}), but this one returned a {type(result).__name__}."
            )
        elements = {name: tf.cast(values, tf.float32) for name, values in elements.items()}
        return flatten(tf.cast(features, tf.float32)), elements

    def penalties(self) -> list[tf.Tensor]:
        """The losses of Keras' regularisers."""
        return [tf.reduce_sum(loss) for loss in self.module.losses] if self.is_keras else []
