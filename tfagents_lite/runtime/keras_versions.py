"""tf_keras and Keras 3 side by side. Keras 3 is never imported unless the user's code does."""

import sys
from types import ModuleType
from typing import Any

import tensorflow as tf
import tf_keras

from tfagents_lite.errors import UserError


def keras3() -> ModuleType | None:
    return sys.modules.get("keras")


def versions() -> list[ModuleType]:
    keras = keras3()
    return [tf_keras, keras] if keras else [tf_keras]


def is_layer(item: object) -> bool:
    return any(isinstance(item, version.layers.Layer) for version in versions())


def is_keras3_variable(item: object) -> bool:
    keras = keras3()
    return keras is not None and isinstance(item, keras.Variable)


def identity(variable: Any) -> int:
    """The same for a `tf.Variable` and for whatever either Keras has wrapped around it."""
    return id((variable.value if is_keras3_variable(variable) else variable).handle)


def layers_within(layer: Any) -> list[Any]:
    """A layer and all below it. Neither version has a public way to list those."""
    return list(layer._flatten_layers())


def check_backend(item: object) -> None:
    keras = keras3()
    kinds = (keras.layers.Layer, keras.optimizers.Optimizer) if keras else ()
    if keras and isinstance(item, kinds) and keras.backend.backend() != "tensorflow":
        raise UserError(
            f"Keras 3 runs on {keras.backend.backend()} here. Set KERAS_BACKEND=tensorflow "
            "before Python starts, or use tf_keras."
        )


def is_variable(item: object) -> bool:
    return isinstance(item, tf.Variable) or is_keras3_variable(item)


def is_model_counter(variable: tf.Variable) -> bool:
    """Every tf_keras Model has three batch counters that only `fit` and its kin use."""
    first_replica = variable.aggregation == tf.VariableAggregation.ONLY_FIRST_REPLICA
    return first_replica and variable.dtype == tf.int64 and variable.shape == ()
