"""Networks that give one value: of an observation, or of an observation and an action."""

from collections.abc import Callable, Mapping
from typing import Any

import tensorflow as tf
import tf_keras

from tfagents_lite.compat._src import nest_utils
from tfagents_lite.compat._src.arguments import refuse
from tfagents_lite.compat._src.networks.encoding import (
    BatchSquash,
    EncodingNetwork,
    Sizes,
    dense,
    mlp_layers,
    run_layers,
    uniform,
)
from tfagents_lite.compat._src.networks.network import Network
from tfagents_lite.compat._src.networks.recurrent import LSTMEncodingNetwork, make_memory, remember


class _Value(Network):
    def __init__(self, encoder: Network, name: str) -> None:
        super().__init__(encoder.input_tensor_spec, encoder.state_spec, name)
        self._encoder = encoder
        self._value = dense(1, uniform(0.03))

    def call(
        self,
        observation: Any,
        step_type: Any = None,
        network_state: Any = (),
        training: bool = False,
    ) -> tuple[tf.Tensor, Any]:
        features, state = self._encoder(observation, step_type, network_state, training=training)
        rank = features.shape.rank - 1
        values = self._value(features if rank else features[None])
        return nest_utils.reshape_inner(values, rank, []), state


class ValueNetwork(_Value):
    """An `EncodingNetwork` and one value."""

    def __init__(
        self,
        input_tensor_spec: Any,
        preprocessing_layers: Any = None,
        preprocessing_combiner: Any = None,
        conv_layer_params: Sizes = None,
        fc_layer_params: Sizes = (75, 40),
        dropout_layer_params: Sizes = None,
        activation_fn: Any = "relu",
        kernel_initializer: Any = None,
        batch_squash: bool = True,
        dtype: Any = tf.float32,
        name: str = "ValueNetwork",
    ) -> None:
        encoder = EncodingNetwork(
            input_tensor_spec,
            preprocessing_layers,
            preprocessing_combiner,
            conv_layer_params,
            fc_layer_params,
            dropout_layer_params,
            activation_fn,
            kernel_initializer=kernel_initializer or "glorot_uniform",
            batch_squash=batch_squash,
            dtype=dtype,
        )
        super().__init__(encoder, name)


class ValueRnnNetwork(_Value):
    """An `LSTMEncodingNetwork` and one value."""

    def __init__(
        self,
        input_tensor_spec: Any,
        preprocessing_layers: Any = None,
        preprocessing_combiner: Any = None,
        conv_layer_params: Sizes = None,
        input_fc_layer_params: Sizes = (75, 40),
        input_dropout_layer_params: None = None,
        lstm_size: Sizes = (40,),
        output_fc_layer_params: Sizes = (75, 40),
        activation_fn: Any = "relu",
        dtype: Any = tf.float32,
        name: str = "ValueRnnNetwork",
    ) -> None:
        refuse(self, "input_dropout_layer_params", input_dropout_layer_params)
        encoder = LSTMEncodingNetwork(
            input_tensor_spec,
            preprocessing_layers,
            preprocessing_combiner,
            conv_layer_params,
            input_fc_layer_params,
            lstm_size,
            output_fc_layer_params,
            activation_fn,
            dtype=dtype,
        )
        super().__init__(encoder, name)


class CriticNetwork(Network):
    """The value of `(observation, action)`. Each has layers of its own before they are joined.

    The layers' arguments are those of `mlp_layers`. `last_layer` replaces the final dense layer.
    """

    def __init__(
        self,
        input_tensor_spec: Any,
        observation_conv_layer_params: Sizes = None,
        observation_fc_layer_params: Sizes = None,
        observation_dropout_layer_params: Sizes = None,
        action_fc_layer_params: Sizes = None,
        action_dropout_layer_params: Sizes = None,
        joint_fc_layer_params: Sizes = None,
        joint_dropout_layer_params: Sizes = None,
        activation_fn: Any = "relu",
        output_activation_fn: Any = None,
        kernel_initializer: Any = None,
        last_kernel_initializer: Any = None,
        last_layer: Any = None,
        name: str = "CriticNetwork",
    ) -> None:
        super().__init__(input_tensor_spec, (), name)
        by_fan_in = tf_keras.initializers.VarianceScaling(1 / 3, distribution="uniform")
        shared = (activation_fn, kernel_initializer or by_fan_in)
        self._observation_layers = mlp_layers(
            observation_conv_layer_params,
            observation_fc_layer_params,
            observation_dropout_layer_params,
            *shared,
        )
        self._action_layers = mlp_layers(
            None, action_fc_layer_params, action_dropout_layer_params, *shared
        )
        self._joint_layers = mlp_layers(
            None, joint_fc_layer_params, joint_dropout_layer_params, *shared
        )
        self._last_layer = last_layer or dense(
            1, last_kernel_initializer or uniform(0.003), output_activation_fn
        )

    def call(
        self, inputs: Any, step_type: Any = (), network_state: Any = (), training: bool = False
    ) -> tuple[tf.Tensor, Any]:
        squash = BatchSquash(nest_utils.get_outer_rank(inputs, self.input_tensor_spec))
        observation, action = (_one_tensor(part, squash) for part in inputs)
        both = [
            run_layers(self._observation_layers, observation, training),
            run_layers(self._action_layers, action, training),
        ]
        features = run_layers(self._joint_layers, tf.concat(both, axis=1), training)
        features, state = self._recall(features, squash, step_type, network_state, training)
        return squash.unflatten(tf.reshape(self._last_layer(features), [-1])), state

    def _recall(
        self, features: tf.Tensor, squash: BatchSquash, step_type: Any, state: Any, training: bool
    ) -> tuple[tf.Tensor, Any]:
        return features, state


def _one_tensor(nest: Any, squash: BatchSquash) -> tf.Tensor:
    leaves = [squash.flatten(tf.cast(leaf, tf.float32)) for leaf in tf.nest.flatten(nest)]
    if len(leaves) == 1:
        return leaves[0]
    rows = [nest_utils.reshape_inner(leaf, 1, [leaf.shape[1:].num_elements()]) for leaf in leaves]
    return tf.concat(rows, axis=1)


class CriticRnnNetwork(CriticNetwork):
    """A `CriticNetwork` with LSTM cells and further dense layers before its last layer."""

    def __init__(
        self,
        input_tensor_spec: Any,
        observation_conv_layer_params: Sizes = None,
        observation_fc_layer_params: Sizes = (200,),
        action_fc_layer_params: Sizes = (200,),
        joint_fc_layer_params: Sizes = (100,),
        lstm_size: Sizes = None,
        output_fc_layer_params: Sizes = (200, 100),
        activation_fn: Any = "relu",
        kernel_initializer: Any = None,
        last_kernel_initializer: Any = None,
        rnn_construction_fn: Callable[..., Any] | None = None,
        rnn_construction_kwargs: Mapping[str, Any] | None = None,
        name: str = "CriticRnnNetwork",
    ) -> None:
        super().__init__(
            input_tensor_spec,
            observation_conv_layer_params,
            observation_fc_layer_params,
            action_fc_layer_params=action_fc_layer_params,
            joint_fc_layer_params=joint_fc_layer_params,
            activation_fn=activation_fn,
            kernel_initializer=kernel_initializer,
            last_kernel_initializer=last_kernel_initializer,
            name=name,
        )
        self._memory = make_memory(lstm_size, rnn_construction_fn, rnn_construction_kwargs)
        self._state_spec = self._memory.state_spec
        self._output_layers = mlp_layers(fc_layer_params=output_fc_layer_params)

    def _recall(
        self, features: tf.Tensor, squash: BatchSquash, step_type: Any, state: Any, training: bool
    ) -> tuple[tf.Tensor, Any]:
        features, state = remember(
            self._memory, squash.unflatten(features), step_type, state, training
        )
        return run_layers(self._output_layers, squash.flatten(features), training), state
