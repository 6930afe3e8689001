"""Networks that are put together from Keras layers and other networks."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tfagents_lite import UserError
from tfagents_lite.compat._src import nest_utils
from tfagents_lite.compat._src.networks.layers import keras_of
from tfagents_lite.compat._src.networks.network import Network
from tfagents_lite.compat._src.networks.recurrent import DynamicUnroll, RNNWrapper
from tfagents_lite.environments.tf_agents import nests


def _member(layer: Any) -> Any:
    keras = keras_of(layer)
    if keras is None and not isinstance(layer, Network):
        raise UserError(f"Expected a Keras layer or a Network, but got {layer!r:.60}.")
    return RNNWrapper(layer) if keras and isinstance(layer, keras.layers.RNN) else layer


def _state_spec(member: Any) -> Any:
    return member.state_spec if isinstance(member, Network) else ()


def _apply(member: Any, inputs: Any, step_type: Any, state: Any, training: bool) -> tuple[Any, Any]:
    if isinstance(member, DynamicUnroll | RNNWrapper):
        return member(inputs, state, training=training)
    if isinstance(member, Network):
        return member(inputs, step_type=step_type, network_state=state, training=training)
    return member(inputs, training=training), ()


class Sequential(Network):
    """Applies `layers` in turn. Its state is a tuple, with an entry for each recurrent layer."""

    def __init__(
        self, layers: Sequence[Any], input_spec: Any = None, name: str | None = None
    ) -> None:
        if not layers:
            raise UserError("Sequential needs at least one layer.")
        self._members = [_member(layer) for layer in layers]
        specs = filter(nest_utils.has_leaves, map(_state_spec, self._members))
        super().__init__(input_spec, tuple(specs), name)

    def call(
        self, inputs: Any, network_state: Any = (), step_type: Any = (), training: bool = False
    ) -> tuple[Any, Any]:
        before = iter(network_state or ())
        after = []
        for member in self._members:
            has_state = nest_utils.has_leaves(_state_spec(member))
            state = next(before, ()) if has_state else ()
            inputs, state = _apply(member, inputs, step_type, state, training)
            after += [state] if has_state else []
        return inputs, tuple(after)


class NestMap(Network):
    """Applies each of `nested_layers` to the part of the inputs that lies in its place."""

    def __init__(self, nested_layers: Any, input_spec: Any = None, name: str | None = None) -> None:
        self._members = nests.map_leaves(_member, nested_layers)
        specs = nests.map_leaves(_state_spec, self._members)
        super().__init__(input_spec, specs if nest_utils.has_leaves(specs) else (), name)

    def call(
        self, inputs: Any, network_state: Any = (), step_type: Any = (), training: bool = False
    ) -> tuple[Any, Any]:
        if not nest_utils.has_leaves(network_state):
            network_state = nests.map_leaves(lambda _: (), self._members)
        results = nests.map_leaves(
            lambda member, part, state: _apply(member, part, step_type, state, training),
            self._members,
            inputs,
            network_state,
        )
        outputs = nests.map_leaves(lambda _, result: result[0], self._members, results)
        state = nests.map_leaves(lambda _, result: result[1], self._members, results)
        return outputs, state if self.state_spec else ()


class NestFlatten(Network):
    """Turns a nest of tensors into a list, as a member of a `Sequential`."""

    def call(self, inputs: Any) -> tuple[list[tf.Tensor], Any]:
        return tf.nest.flatten(inputs), ()
