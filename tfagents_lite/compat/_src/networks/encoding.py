"""The stack of convolutions and dense layers that the other networks start with."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf
import tf_keras

from tfagents_lite import UserError
from tfagents_lite.compat._src import nest_utils
from tfagents_lite.compat._src.networks.layers import copy_layer, fresh_initializer
from tfagents_lite.compat._src.networks.network import Network
from tfagents_lite.environments.tf_agents import nests

Sizes = Sequence[Any] | None


class BatchSquash:
    """Merges the first `batch_dims` axes of a tensor into one, and restores them."""

    def __init__(self, batch_dims: int) -> None:
        self._rank = batch_dims
        self._sizes: list[Any] = []

    def flatten(self, tensor: tf.Tensor) -> tf.Tensor:
        if self._rank == 1:
            return tensor
        sizes = nest_utils.sizes(tensor, tensor.shape.rank)
        self._sizes = sizes[: self._rank]
        return tf.reshape(tensor, [-1, *sizes[self._rank :]])

    def unflatten(self, tensor: tf.Tensor) -> tf.Tensor:
        if self._rank == 1:
            return tensor
        return tf.reshape(tensor, self._sizes + nest_utils.sizes(tensor, tensor.shape.rank)[1:])


class _Dropout(tf_keras.layers.Layer):
    """Dropout whose `rate` may be a function, and which with `permanent` acts outside training."""

    def __init__(self, rate: Any, permanent: bool = False, seed: int | None = None) -> None:
        super().__init__()
        self._settings = (rate, permanent, seed)

    def call(self, inputs: tf.Tensor, training: bool = False) -> tf.Tensor:
        rate, permanent, seed = self._settings
        if not training and not permanent:
            return inputs
        return tf.nn.dropout(inputs, rate() if callable(rate) else rate, seed=seed)


def dense(units: Any, initializer: Any, activation: Any = None, **options: Any) -> Any:
    return tf_keras.layers.Dense(
        int(units), activation, kernel_initializer=fresh_initializer(initializer), **options
    )


def uniform(limit: float) -> Any:
    return tf_keras.initializers.RandomUniform(-limit, limit)


def mlp_layers(
    conv_layer_params: Sizes = None,
    fc_layer_params: Sizes = None,
    dropout_layer_params: Sizes = None,
    activation_fn: Any = "relu",
    kernel_initializer: Any = None,
    weight_decay_params: Sizes = None,
    name: str | None = None,
    *,
    conv_type: str = "2d",
    dtype: Any = tf.float32,
) -> list[Any]:
    """Convolutions, a `Flatten` and dense layers.

    Args:
        conv_layer_params: (filters, kernel size, strides) for each, and optionally a dilation.
        fc_layer_params: The width of each dense layer.
        dropout_layer_params: For each dense layer: None, a rate, or a dict of "rate", "permanent".
        weight_decay_params: For each dense layer: None, or the weight of an L2 penalty.
        name: A prefix for the layers' names.
    """
    initializer = kernel_initializer or "he_normal"
    convolutions = {"1d": tf_keras.layers.Conv1D, "2d": tf_keras.layers.Conv2D}
    if conv_type not in convolutions:
        raise UserError(f'conv_type is "1d" or "2d", not {conv_type!r}.')
    stack: list[Any] = []

    def options() -> dict[str, Any]:
        return {"dtype": dtype, "name": name and f"{name}_{len(stack)}"}

    for filters, size, strides, *dilation in conv_layer_params or ():
        convolution = convolutions[conv_type](
            filters,
            size,
            strides,
            dilation_rate=dilation[0] if dilation else 1,
            activation=activation_fn,
            kernel_initializer=fresh_initializer(initializer),
            **options(),
        )
        stack.append(convolution)
    stack.append(tf_keras.layers.Flatten(dtype=dtype))
    widths = [] if fc_layer_params is None else list(fc_layer_params)
    dropouts = _for_each("dropout_layer_params", dropout_layer_params, widths)
    decays = _for_each("weight_decay_params", weight_decay_params, widths)
    for width, dropout, decay in zip(widths, dropouts, decays):
        penalty = tf_keras.regularizers.L2(decay) if decay else None
        stack.append(
            dense(width, initializer, activation_fn, kernel_regularizer=penalty, **options())
        )
        if dropout:
            stack.append(_Dropout(**dropout) if isinstance(dropout, dict) else _Dropout(dropout))
    return stack


def _for_each(name: str, values: Sizes, widths: list[Any]) -> Sequence[Any]:
    if values is not None and len(values) != len(widths):
        raise UserError(f"{name} is {values}, but there are {len(widths)} dense layers.")
    return values or [None] * len(widths)


def run_layers(stack: Sequence[Any], values: Any, training: bool) -> tf.Tensor:
    for layer in stack:
        values = layer(values, training=training)
    return values


class EncodingNetwork(Network):
    """Turns an observation into a vector. The other arguments are those of `mlp_layers`.

    Args:
        preprocessing_layers: A nest of layers, one for each part of the observation. They are
            copied, so that networks which are given the same layers share no weights.
        preprocessing_combiner: A layer that joins the parts, such as `Concatenate`.
        batch_squash: Lets inputs have any number of outer axes.
    """

    def __init__(
        self,
        input_tensor_spec: Any,
        preprocessing_layers: Any = None,
        preprocessing_combiner: Any = None,
        conv_layer_params: Sizes = None,
        fc_layer_params: Sizes = None,
        dropout_layer_params: Sizes = None,
        activation_fn: Any = "relu",
        weight_decay_params: Sizes = None,
        kernel_initializer: Any = None,
        batch_squash: bool = True,
        dtype: Any = tf.float32,
        name: str = "EncodingNetwork",
        conv_type: str = "2d",
    ) -> None:
        super().__init__(input_tensor_spec, (), name)
        inputs = input_tensor_spec if preprocessing_layers is None else preprocessing_layers
        if preprocessing_combiner is None and len(tf.nest.flatten(inputs)) > 1:
            raise UserError(
                f"The observation of {name} has several parts. Pass a preprocessing_combiner, "
                "such as tf.keras.layers.Concatenate()."
            )
        self._preprocessing, self._combiner = (
            None if given is None else nests.map_leaves(_own_copy, given)
            for given in (preprocessing_layers, preprocessing_combiner)
        )
        self._postprocessing_layers = mlp_layers(
            conv_layer_params,
            fc_layer_params,
            dropout_layer_params,
            activation_fn,
            kernel_initializer,
            weight_decay_params,
            conv_type=conv_type,
            dtype=dtype,
        )
        self._batch_squash = batch_squash
        self._dtype = dtype

    def call(
        self,
        observation: Any,
        step_type: Any = None,
        network_state: Any = (),
        training: bool = False,
    ) -> tuple[tf.Tensor, Any]:
        rank = nest_utils.get_outer_rank(observation, self.input_tensor_spec)
        squash = BatchSquash(rank if self._batch_squash else 1)
        values = tf.nest.map_structure(squash.flatten, observation)
        if self._preprocessing is not None:
            if nests.is_nest(self._preprocessing) and not nests.is_nest(values):
                values = [values]
            values = nests.flatten(
                nests.map_leaves(
                    lambda layer, part: _apply(layer, part, training), self._preprocessing, values
                )
            )
        if self._combiner is None:
            (values,) = tf.nest.flatten(values)
        else:
            is_concatenation = type(self._combiner).__name__ == "Concatenate"
            if is_concatenation:  # It takes only a list of one dtype.
                values = [tf.cast(part, self._dtype) for part in tf.nest.flatten(values)]
            values = _apply(self._combiner, values, training)
        values = run_layers(self._postprocessing_layers, tf.cast(values, self._dtype), training)
        return squash.unflatten(values), network_state


def _own_copy(layer: Any) -> Any:
    if isinstance(layer, Network):
        return layer.copy()
    copy = copy_layer(layer)
    if copy is not layer and layer.built and not layer.trainable_weights:
        return layer  # It is frozen, so its weights are what it is for.
    return copy


def _apply(layer: Any, inputs: Any, training: bool) -> tf.Tensor:
    outputs = layer(inputs, training=training)
    return outputs[0] if isinstance(layer, Network) else outputs
