"""Networks that give a value for each discrete action."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf
import tf_keras

from tfagents_lite import UserError
from tfagents_lite.compat._src import nest_utils
from tfagents_lite.compat._src.networks.encoding import EncodingNetwork, Sizes, dense, uniform
from tfagents_lite.compat._src.networks.network import Network
from tfagents_lite.compat._src.networks.recurrent import LSTMEncodingNetwork
from tfagents_lite.environments.tf_agents import array_spec, nests


def count_options(spec: Any) -> int:
    """The options of a discrete action. If its entries differ, the most that any has."""
    if not array_spec.is_bounded(spec) or not array_spec.is_discrete(spec):
        raise UserError(
            f"Expected a bounded integer action, but its spec is {spec}. For continuous actions, "
            "use SacAgent, PPOClipAgent or ActionDiscretizeWrapper."
        )
    return int(np.max(spec.maximum.astype(np.int64) - spec.minimum)) + 1


class _QHead(Network):
    """A dense layer for each leaf of the action, on top of an encoder."""

    def __init__(
        self,
        encoder: Network,
        action_spec: Any,
        name: str,
        activation: Any = None,
        dtype: Any = tf.float32,
        atoms: tuple[int, ...] = (),
    ) -> None:
        super().__init__(encoder.input_tensor_spec, encoder.state_spec, name)
        self._encoder = encoder
        self._action_spec = action_spec
        self._shapes = [
            (*(spec.shape if math.prod(spec.shape) > 1 else ()), count_options(spec), *atoms)
            for spec in nests.flatten(action_spec)
        ]
        bias = tf_keras.initializers.Constant(-0.2)
        self._heads = [
            dense(math.prod(shape), uniform(0.03), activation, bias_initializer=bias, dtype=dtype)
            for shape in self._shapes
        ]

    def call(
        self,
        observation: Any,
        step_type: Any = None,
        network_state: Any = (),
        training: bool = False,
    ) -> tuple[Any, Any]:
        features, state = self._encoder(observation, step_type, network_state, training=training)
        rank = features.shape.rank - 1
        rows = features if rank else features[None]
        values = [
            nest_utils.reshape_inner(head(rows), rank, shape)
            for head, shape in zip(self._heads, self._shapes)
        ]
        return nests.pack(self._action_spec, values), state


class QNetwork(_QHead):
    """An `EncodingNetwork` and a value for each action. A nest of actions gets a nest of values."""

    def __init__(
        self,
        input_tensor_spec: Any,
        action_spec: Any,
        preprocessing_layers: Any = None,
        preprocessing_combiner: Any = None,
        conv_layer_params: Sizes = None,
        fc_layer_params: Sizes = (75, 40),
        dropout_layer_params: Sizes = None,
        activation_fn: Any = "relu",
        kernel_initializer: Any = None,
        batch_squash: bool = True,
        dtype: Any = tf.float32,
        q_layer_activation_fn: Any = None,
        name: str = "QNetwork",
    ) -> None:
        encoder = EncodingNetwork(
            input_tensor_spec,
            preprocessing_layers,
            preprocessing_combiner,
            conv_layer_params,
            fc_layer_params,
            dropout_layer_params,
            activation_fn,
            kernel_initializer=kernel_initializer,
            batch_squash=batch_squash,
            dtype=dtype,
        )
        super().__init__(encoder, action_spec, name, q_layer_activation_fn, dtype)


class QRnnNetwork(_QHead):
    """An `LSTMEncodingNetwork` and a value for each action."""

    def __init__(
        self,
        input_tensor_spec: Any,
        action_spec: Any,
        preprocessing_layers: Any = None,
        preprocessing_combiner: Any = None,
        conv_layer_params: Sizes = None,
        input_fc_layer_params: Sizes = (75, 40),
        lstm_size: Sizes = None,
        output_fc_layer_params: Sizes = (75, 40),
        activation_fn: Any = "relu",
        rnn_construction_fn: Callable[..., Any] | None = None,
        rnn_construction_kwargs: Mapping[str, Any] | None = None,
        dtype: Any = tf.float32,
        name: str = "QRnnNetwork",
    ) -> None:
        encoder = LSTMEncodingNetwork(
            input_tensor_spec,
            preprocessing_layers,
            preprocessing_combiner,
            conv_layer_params,
            input_fc_layer_params,
            lstm_size,
            output_fc_layer_params,
            activation_fn,
            rnn_construction_fn,
            rnn_construction_kwargs,
            dtype,
        )
        super().__init__(encoder, action_spec, name, dtype=dtype)


class CategoricalQNetwork(_QHead):
    """An `EncodingNetwork` and, for each action, logits over `num_atoms` possible returns."""

    def __init__(
        self,
        input_tensor_spec: Any,
        action_spec: Any,
        num_atoms: int = 51,
        preprocessing_layers: Any = None,
        preprocessing_combiner: Any = None,
        conv_layer_params: Sizes = None,
        fc_layer_params: Sizes = None,
        activation_fn: Any = "relu",
        name: str = "CategoricalQNetwork",
    ) -> None:
        encoder = EncodingNetwork(
            input_tensor_spec,
            preprocessing_layers,
            preprocessing_combiner,
            conv_layer_params,
            fc_layer_params,
            activation_fn=activation_fn,
        )
        super().__init__(encoder, action_spec, name, atoms=(num_atoms,))
        self.num_atoms = num_atoms
