"""Recurrent layers with an explicit state, and the encoder that is built on them."""

from collections.abc import Callable, Mapping
from typing import Any

import tensorflow as tf
import tf_keras

from tfagents_lite import UserError
from tfagents_lite.compat._src import nest_utils
from tfagents_lite.compat._src.arguments import refuse
from tfagents_lite.compat._src.networks.encoding import (
    EncodingNetwork,
    Sizes,
    dense,
    run_layers,
)
from tfagents_lite.compat._src.networks.network import Network
from tfagents_lite.environments.tf_agents import StepType, nests


def _state_specs(size: Any, dtype: Any) -> Any:
    """In plain containers. Keras' tracked lists would keep a policy from being traced."""
    if not isinstance(size, list | tuple):
        return tf.TensorSpec(size, dtype)
    specs = [_state_specs(inner, dtype) for inner in size]
    return specs if isinstance(size, list) else tuple(specs)


class _Recurrent(Network):
    """Takes inputs of [batch, time, width], or a single step of [batch, width]."""

    def __init__(self, cell: Any, dtype: Any, name: str | None) -> None:
        if not hasattr(cell, "state_size"):
            raise UserError(f"{type(self).__name__} needs a recurrent cell, but got {cell!r:.60}.")
        super().__init__(None, _state_specs(cell.state_size, dtype), name)
        self.state_size = cell.state_size

    def call(
        self, inputs: Any, initial_state: Any = None, reset_mask: Any = None, training: bool = False
    ) -> tuple[tf.Tensor, Any]:
        zeros = self.get_initial_state(nest_utils.sizes(inputs, 1)[0])
        state = zeros
        if nest_utils.has_leaves(initial_state):
            state = tf.nest.pack_sequence_as(zeros, tf.nest.flatten(initial_state))
        return self._unroll(inputs, state, zeros, reset_mask, training)

    def _unroll(
        self, inputs: tf.Tensor, state: Any, zeros: Any, resets: Any, training: bool
    ) -> tuple[tf.Tensor, Any]:
        raise NotImplementedError


class DynamicUnroll(_Recurrent):
    """Runs a Keras `cell` over time. Where `reset_mask` is true, the state restarts from zeros.

    `parallel_iterations` and `swap_memory` are those of `tf.while_loop`.
    """

    def __init__(
        self,
        cell: Any,
        parallel_iterations: int = 20,
        swap_memory: bool | None = None,
        dtype: Any = tf.float32,
        name: str | None = None,
    ) -> None:
        super().__init__(cell, dtype, name)
        self.cell = cell
        self._loop = {"parallel_iterations": parallel_iterations, "swap_memory": bool(swap_memory)}

    def _unroll(
        self, inputs: tf.Tensor, state: Any, zeros: Any, resets: Any, training: bool
    ) -> tuple[tf.Tensor, Any]:
        def step(before: Any, values: tf.Tensor, is_reset: Any = None) -> tuple[tf.Tensor, Any]:
            if is_reset is not None:
                before = nest_utils.where(is_reset, zeros, before)
            states = before if nests.is_nest(before) else [before]
            output, after = self.cell(values, states, training=training)
            return output, tf.nest.pack_sequence_as(zeros, tf.nest.flatten(after))

        if inputs.shape.rank == 2:
            return step(state, inputs, resets)
        by_time = [
            tf.transpose(inputs, [1, 0, 2]),
            *([] if resets is None else [tf.transpose(resets)]),
        ]
        first = step(state, *[values[0] for values in by_time])
        if inputs.shape[1] == 1:
            return first[0][:, None], first[1]
        outputs, states = tf.scan(
            lambda carry, now: step(carry[1], *now),
            by_time,
            (tf.zeros_like(first[0]), state),
            **self._loop,
        )
        return tf.transpose(outputs, [1, 0, 2]), tf.nest.map_structure(lambda s: s[-1], states)


class RNNWrapper(_Recurrent):
    """Gives a Keras RNN `layer` an explicit state. It must return its sequences and its state."""

    def __init__(self, layer: Any, name: str | None = None) -> None:
        if not (getattr(layer, "return_state", False) and layer.return_sequences):
            raise UserError(f"{layer.name} needs return_state=True and return_sequences=True.")
        super().__init__(layer.cell, layer.dtype, name)
        self.wrapped_layer = layer

    def _unroll(
        self, inputs: tf.Tensor, state: Any, zeros: Any, resets: Any, training: bool
    ) -> tuple[tf.Tensor, Any]:
        refuse(self, "mask or reset_mask", resets is not None, "DynamicUnroll takes a reset_mask.")
        is_one_step = inputs.shape.rank == 2
        outputs, *after = self.wrapped_layer(
            inputs[:, None] if is_one_step else inputs,
            initial_state=list(state) if nests.is_nest(state) else [state],
            training=training,
        )
        state = tf.nest.pack_sequence_as(zeros, tf.nest.flatten(after))
        return outputs[:, 0] if is_one_step else outputs, state


def make_memory(
    lstm_size: Sizes, construct: Callable[..., Any] | None, options: Any, dtype: Any = tf.float32
) -> _Recurrent:
    """LSTM cells of the given sizes, or else the layer that `construct(**options)` returns."""
    if (lstm_size is None) == (construct is None):
        raise UserError("Pass either lstm_size, such as (40,), or rnn_construction_fn.")
    if construct:
        layer = construct(**options or {})
        return layer if isinstance(layer, _Recurrent) else RNNWrapper(layer)
    cells = [tf_keras.layers.LSTMCell(size, dtype=dtype) for size in lstm_size or ()]
    stacked = cells[0] if len(cells) == 1 else tf_keras.layers.StackedRNNCells(cells)
    return DynamicUnroll(stacked, dtype=dtype)


def remember(
    memory: _Recurrent, inputs: tf.Tensor, step_type: Any, state: Any, training: bool
) -> tuple[tf.Tensor, Any]:
    """Runs the memory. A `DynamicUnroll` restarts with each episode, which a Keras RNN cannot."""
    if inputs.shape.rank not in (2, 3):
        raise UserError("A recurrent network takes inputs with the axes [batch] or [batch, time].")
    can_reset = isinstance(memory, DynamicUnroll) and nest_utils.has_leaves(step_type)
    resets = tf.equal(step_type, StepType.FIRST) if can_reset else None
    return memory(inputs, state, resets, training=training)


class LSTMEncodingNetwork(Network):
    """An `EncodingNetwork`, then LSTM cells of the sizes `lstm_size`, then dense layers.

    Args:
        rnn_construction_fn: In place of `lstm_size`: makes a Keras RNN or a `DynamicUnroll` from
            `rnn_construction_kwargs`.
    """

    def __init__(
        self,
        input_tensor_spec: Any,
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
        name: str = "LSTMEncodingNetwork",
    ) -> None:
        memory = make_memory(lstm_size, rnn_construction_fn, rnn_construction_kwargs, dtype)
        super().__init__(input_tensor_spec, memory.state_spec, name)
        self._encoder = EncodingNetwork(
            input_tensor_spec,
            preprocessing_layers,
            preprocessing_combiner,
            conv_layer_params,
            input_fc_layer_params,
            activation_fn=activation_fn,
            dtype=dtype,
        )
        self._memory = memory
        self._output_layers = [
            dense(width, "he_normal", activation_fn, dtype=dtype)
            for width in output_fc_layer_params or ()
        ]

    def call(
        self,
        observation: Any,
        step_type: Any = None,
        network_state: Any = (),
        training: bool = False,
    ) -> tuple[tf.Tensor, Any]:
        values, _ = self._encoder(observation, training=training)
        values, state = remember(self._memory, values, step_type, network_state, training)
        return run_layers(self._output_layers, values, training), state
