"""Networks that give a distribution for each leaf of the action."""

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any

import tensorflow as tf

from tfagents_lite.compat._src import tensor_specs
from tfagents_lite.compat._src.arguments import refuse
from tfagents_lite.compat._src.networks.encoding import EncodingNetwork, Sizes
from tfagents_lite.compat._src.networks.network import Network
from tfagents_lite.compat._src.networks.projections import (
    CategoricalProjectionNetwork,
    NormalProjectionNetwork,
)
from tfagents_lite.compat._src.networks.recurrent import LSTMEncodingNetwork
from tfagents_lite.environments.tf_agents import array_spec, nests

Projection = Callable[[Any], Network]

# Its standard deviation starts at 0.35, after the softplus.
_NORMAL = functools.partial(
    NormalProjectionNetwork, std_bias_initializer_value=math.log(math.expm1(0.35))
)


class _Actor(Network):
    def __init__(
        self, encoder: Network, spec: Any, discrete: Projection, continuous: Projection, name: str
    ) -> None:
        super().__init__(encoder.input_tensor_spec, encoder.state_spec, name)
        self._encoder = encoder
        self.output_tensor_spec = tensor_specs.from_spec(spec)
        self._projections = [
            (discrete if array_spec.is_discrete(leaf) else continuous)(leaf)
            for leaf in nests.flatten(self.output_tensor_spec)
        ]

    def call(
        self,
        observations: Any,
        step_type: Any = None,
        network_state: Any = (),
        training: bool = False,
        mask: Any = None,
    ) -> tuple[Any, Any]:
        features, state = self._encoder(observations, step_type, network_state, training=training)
        options = {"training": training} | ({} if mask is None else {"mask": mask})
        rank = features.shape.rank - 1
        outputs = [project(features, rank, **options)[0] for project in self._projections]
        return nests.pack(self.output_tensor_spec, outputs), state


class ActorDistributionNetwork(_Actor):
    """An `EncodingNetwork`, and a projection network for each leaf of `output_tensor_spec`.

    Args:
        seed: Seeds the first weights of the default continuous projection.
        discrete_projection_net: Makes the projection for an integer leaf, from its spec.
        continuous_projection_net: The same for any other leaf.
    """

    def __init__(
        self,
        input_tensor_spec: Any,
        output_tensor_spec: Any,
        preprocessing_layers: Any = None,
        preprocessing_combiner: Any = None,
        conv_layer_params: Sizes = None,
        fc_layer_params: Sizes = (200, 100),
        dropout_layer_params: Sizes = None,
        activation_fn: Any = "relu",
        kernel_initializer: Any = None,
        seed_stream_class: None = None,
        seed: int | None = None,
        batch_squash: bool = True,
        dtype: Any = tf.float32,
        discrete_projection_net: Projection = CategoricalProjectionNetwork,
        continuous_projection_net: Projection = _NORMAL,
        name: str = "ActorDistributionNetwork",
    ) -> None:
        refuse(self, "seed_stream_class", seed_stream_class, "Pass seed alone.")
        if continuous_projection_net is _NORMAL:
            continuous_projection_net = functools.partial(_NORMAL, seed=seed)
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
        super().__init__(
            encoder, output_tensor_spec, discrete_projection_net, continuous_projection_net, name
        )


class ActorDistributionRnnNetwork(_Actor):
    """An `LSTMEncodingNetwork`, and a projection network for each leaf of the action."""

    def __init__(
        self,
        input_tensor_spec: Any,
        output_tensor_spec: Any,
        preprocessing_layers: Any = None,
        preprocessing_combiner: Any = None,
        conv_layer_params: Sizes = None,
        input_fc_layer_params: Sizes = (200, 100),
        input_dropout_layer_params: None = None,
        lstm_size: Sizes = None,
        output_fc_layer_params: Sizes = (200, 100),
        activation_fn: Any = "relu",
        dtype: Any = tf.float32,
        discrete_projection_net: Projection = CategoricalProjectionNetwork,
        continuous_projection_net: Projection = _NORMAL,
        rnn_construction_fn: Callable[..., Any] | None = None,
        rnn_construction_kwargs: Mapping[str, Any] | None = None,
        name: str = "ActorDistributionRnnNetwork",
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
            rnn_construction_fn,
            rnn_construction_kwargs,
            dtype,
        )
        super().__init__(
            encoder, output_tensor_spec, discrete_projection_net, continuous_projection_net, name
        )
