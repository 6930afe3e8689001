"""Finding and copying the layers of either Keras."""

import sys
from collections.abc import Callable, Iterator, Mapping
from types import ModuleType
from typing import Any

import tensorflow as tf
import tf_keras

from tfagents_lite import UserError

_SETTINGS = ("activation", "initializer", "regularizer", "constraint")


def keras_of(item: object) -> ModuleType | None:
    """The Keras that a layer belongs to, or None if it is no layer."""
    versions = filter(None, (tf_keras, sys.modules.get("keras")))
    return next((keras for keras in versions if isinstance(item, keras.layers.Layer)), None)


def is_variable(item: object) -> bool:
    keras = sys.modules.get("keras")
    return isinstance(item, (tf.Variable, keras.Variable) if keras else tf.Variable)


def unwrap(weight: Any) -> tf.Variable:
    """The `tf.Variable` within one of Keras 3."""
    return weight if isinstance(weight, tf.Variable) else weight.value


def unique(variables: list[Any]) -> list[tf.Variable]:
    return list({id(variable): variable for variable in map(unwrap, variables)}.values())


def held_by(root: Any, stop: Callable[[Any], bool] = lambda _: False) -> Iterator[Any]:
    """The outermost layers, the loose variables and the items to `stop` at, in order of assignment.

    `tf.Module` would sort them by name, and would miss those of Keras 3.
    """
    seen = set()
    waiting = [root]
    while waiting:
        item = waiting.pop()
        if id(item) in seen:
            continue
        seen.add(id(item))
        if keras_of(item) or is_variable(item) or stop(item):
            yield item
        elif isinstance(item, Mapping):
            waiting += reversed(list(item.values()))
        elif isinstance(item, list | tuple):
            waiting += reversed(list(item))
        elif isinstance(item, tf.Module):
            held = [value for name, value in vars(item).items() if not name.startswith("_self_")]
            waiting += reversed(held)


def fresh_initializer(initializer: Any) -> Any:
    """An initializer of Keras draws the same values each time, even without a seed."""
    is_keras = type(initializer).__module__.partition(".")[0] in ("keras", "tf_keras")
    return initializer.from_config(initializer.get_config()) if is_keras else initializer


def copy_layer(layer: Any) -> Any:
    """A layer with the same configuration and weights of its own.

    A layer that has nothing to learn is shared, which needs no configuration.
    """
    keras = keras_of(layer)
    if keras is None:
        raise UserError(f"Expected a Keras layer, but got {layer!r:.80}.")
    is_fixed = isinstance(layer, keras.layers.Lambda | keras.layers.Normalization)
    if is_fixed or (layer.built and not layer.weights):
        return layer
    if isinstance(layer, keras.Sequential) or "Functional" in type(layer).__name__:
        copy = keras.models.clone_model(layer, clone_function=copy_layer)
    elif isinstance(layer, keras.layers.StackedRNNCells):
        copy = type(layer)([copy_layer(cell) for cell in layer.cells])
    else:
        copy = _from_config(layer, keras)
    if not layer.trainable:
        copy.trainable = False
    return copy


def _from_config(layer: Any, keras: ModuleType) -> Any:
    try:
        config = layer.get_config()
        for key in config:  # Functions and TensorFlow's own initializers do not survive a config.
            if key.endswith(_SETTINGS) and callable(value := getattr(layer, key, None)):
                config[key] = fresh_initializer(value) if key.endswith("initializer") else value
        inner = {type(item).__name__: type(item) for item in held_by(vars(layer))}
        with keras.utils.custom_object_scope(inner):
            return type(layer).from_config(config)
    except (NotImplementedError, TypeError, ValueError) as error:
        raise UserError(
            f"The layer {layer.name!r} cannot be copied from its config. Define get_config, or "
            "create the layer in the constructor of a subclass of Network."
        ) from error


def in_training(keras: ModuleType, function: Callable[[], Any]) -> Any:
    """Calls `function` as a layer in training would, so that inner layers inherit that mode."""
    results = []

    class Training(keras.layers.Layer):  # type: ignore[name-defined]
        @tf.autograph.experimental.do_not_convert
        def call(self, inputs: tf.Tensor, training: bool = False) -> tf.Tensor:
            results.append(function())
            return inputs

    layer = Training()
    layer.built = True  # Or Keras 3 would call it once more, to build it.
    layer(tf.zeros(()), training=True)
    return results[0]
