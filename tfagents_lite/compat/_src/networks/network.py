"""The base class of networks."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
import tensorflow as tf
import tf_keras

from tfagents_lite import UserError, parts
from tfagents_lite.compat._src import tensor_specs
from tfagents_lite.compat._src.distributions import as_distribution
from tfagents_lite.compat._src.module import Module
from tfagents_lite.compat._src.networks import layers
from tfagents_lite.environments.tf_agents import StepType, nests

_OPTIONAL = {"step_type": (), "network_state": (), "training": False}


def _remembered(constructor: Callable[..., None]) -> Callable[..., None]:
    """Has a constructor note its arguments, for `copy`, and the variables that it creates."""

    @functools.wraps(constructor)
    def construct(self: "Network", *args: Any, **kwargs: Any) -> None:
        if "_arguments" in vars(self):  # A subclass is calling its base.
            constructor(self, *args, **kwargs)
            return
        self._arguments = inspect.signature(constructor).bind(None, *args, **kwargs)
        with parts.record_variables() as created:
            constructor(self, *args, **kwargs)
        self._created = _Untracked(created)

    return construct


class _Untracked:
    """Variables in a form that no search for a module's variables looks into."""

    def __init__(self, variables: Sequence[tf.Variable] = ()) -> None:
        self.variables = list(variables)


class Network(Module):
    """Define `call(inputs, step_type, network_state, training)`, to return (outputs, state).

    `call` may leave out any argument but the first. The network may hold layers of either Keras.
    Its variables are listed in the order of their creation, which pairs them with a target's.

    Args:
        input_tensor_spec: The specs of one row of inputs.
        state_spec: The specs of one row of its memory.
    """

    def __setattr__(self, name: str, value: Any) -> None:
        object.__setattr__(self, name, value)  # Checkpoints hold `variables` alone, as a flat list.

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "__init__" in vars(cls):
            cls.__init__ = _remembered(cls.__init__)  # type: ignore[method-assign]

    @_remembered
    def __init__(
        self, input_tensor_spec: Any = None, state_spec: Any = (), name: str | None = None
    ) -> None:
        super().__init__(name)
        self._input_tensor_spec = tensor_specs.from_spec(input_tensor_spec)
        self._state_spec = tensor_specs.from_spec(state_spec)
        self._arguments: inspect.BoundArguments
        self._created = _Untracked()
        self.built = False
        tf.Module.__setattr__(self, "_variables", [])

    @property
    def input_tensor_spec(self) -> Any:
        return self._input_tensor_spec

    @property
    def state_spec(self) -> Any:
        return self._state_spec

    def get_initial_state(self, batch_size: Any = None) -> Any:
        """Zeros for each row."""
        return self._get_initial_state(batch_size)

    def _get_initial_state(self, batch_size: Any) -> Any:
        outer = None if batch_size is None else [batch_size]
        return tensor_specs.zero_spec_nest(self.state_spec, outer)

    def build(self, input_shape: Any) -> None:
        """Define this to create variables that depend on the shape of the inputs."""

    def call(self, inputs: Any, *args: Any, **kwargs: Any) -> tuple[Any, Any]:
        raise NotImplementedError(f"{type(self).__name__} must define call.")

    def __call__(self, inputs: Any, *args: Any, **kwargs: Any) -> tuple[Any, Any]:
        inputs = tf.nest.map_structure(_as_tensor, inputs)
        if self.built:
            return self._call(inputs, args, kwargs)
        with parts.record_variables() as created:
            self.build(tf.nest.map_structure(lambda leaf: leaf.shape, inputs))
            result = self._call(inputs, args, kwargs)
        self._created.variables += created
        self.built = True
        self._list_new_variables()
        return result

    def _call(self, inputs: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, Any]:
        parameters = inspect.signature(self.call).parameters
        by_keyword = list(parameters.values())[1 + len(args) :]
        required = [p.name for p in by_keyword if p.default is p.empty]
        takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
        is_training = kwargs.get("training") is True
        for name, default in _OPTIONAL.items():
            if name not in parameters and not takes_any:
                kwargs.pop(name, None)
            elif name in required:
                kwargs.setdefault(name, default)
        call = functools.partial(self.call, inputs, *args, **kwargs)
        if is_training and not self._is_built_in():
            for keras in filter(None, set(map(layers.keras_of, self._held()))):
                call = functools.partial(layers.in_training, keras, call)
        result = call()
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise UserError(f"{type(self).__name__}.call must return (outputs, network_state).")
        return result[0], result[1]

    def example_output(self, input_tensor_spec: Any = None, **kwargs: Any) -> Any:
        """The outputs for a batch of one made-up row. It creates the variables."""
        if self._input_tensor_spec is None:
            self._input_tensor_spec = tensor_specs.from_spec(input_tensor_spec)
        if self._input_tensor_spec is None:
            raise UserError(f"{self.name} has no input_tensor_spec. Pass one to create_variables.")
        with tf.init_scope():
            return self(
                tensor_specs.example(self._input_tensor_spec),
                step_type=tf.fill([1], StepType.FIRST),
                network_state=self.get_initial_state(1),
                **kwargs,
            )[0]

    def create_variables(self, input_tensor_spec: Any = None, **kwargs: Any) -> Any:
        """Calls the network once. Returns the specs of its outputs, or of their samples."""
        outputs = self.example_output(input_tensor_spec, **kwargs)
        modes = tf.nest.map_structure(lambda leaf: as_distribution(leaf).mode(), outputs)
        return tensor_specs.of_rows(modes)

    def copy(self, **kwargs: Any) -> Self:
        """A network with fresh weights, from this one's arguments but for those given.

        Layers and networks among the arguments are copied too.
        """
        copies: dict[int, Any] = {}

        def copied(item: Any) -> Any:
            if id(item) not in copies and (_is_network(item) or layers.keras_of(item)):
                copies[id(item)] = item.copy() if _is_network(item) else layers.copy_layer(item)
            return copies.get(id(item), item)

        def argument(value: Any) -> Any:
            has_layers = any(not layers.is_variable(i) for i in layers.held_by(value, _is_network))
            return nests.map_leaves(copied, value) if has_layers else value

        signature = self._arguments.signature
        given = {name: argument(value) for name, value in self._arguments.arguments.items()}
        given |= {name: kwargs.pop(name) for name in list(kwargs) if name in signature.parameters}
        bound = inspect.BoundArguments(signature, given)  # type: ignore[arg-type]
        return type(self)(*bound.args[1:], **bound.kwargs | kwargs)

    def add_weight(
        self,
        name: str | None = None,
        shape: Sequence[int] = (),
        dtype: Any = tf.float32,
        initializer: Any = "glorot_uniform",
        trainable: bool = True,
    ) -> tf.Variable:
        """Creates a variable, as a layer does."""
        value = tf_keras.initializers.get(initializer)(tuple(shape), dtype=dtype)
        return tf.Variable(value, trainable, name=name)

    @property
    def layers(self) -> list[Any]:
        """The layers and networks that it holds directly."""
        return [i for i in layers.held_by(vars(self), _is_network) if not layers.is_variable(i)]

    def get_layer(self, name: str | None = None, index: int | None = None) -> Any:
        """One of `layers`, by its name or its position."""
        if index is not None:
            return self.layers[index]
        return {layer.name: layer for layer in self.layers}[name]

    def _held(self) -> list[Any]:
        return list(layers.held_by(self))

    def _list_new_variables(self) -> None:
        held = layers.unique(weights_of(self._held()))
        is_held = set(map(id, held))
        # Layers from outside may have been built before, at a time that a copy cannot repeat.
        given = weights_of(layers.held_by(self._arguments.arguments, _is_network))
        in_order = [v for v in layers.unique(given) if id(v) in is_held]
        in_order += [v for v in self._created.variables if id(v) in is_held or v.trainable]
        known = set(map(id, self._variables))
        self._variables.extend([v for v in layers.unique(in_order + held) if id(v) not in known])

    @property
    def variables(self) -> list[tf.Variable]:
        if not self.built and self._input_tensor_spec is not None:
            self.example_output()
        self._list_new_variables()
        return list(self._variables)

    @property
    def trainable_variables(self) -> list[tf.Variable]:
        variables = self.variables
        frozen = {
            id(layers.unwrap(weight))
            for layer in filter(layers.keras_of, self._held())
            for weight in layer.non_trainable_weights
        }
        return [v for v in variables if v.trainable and v.dtype.is_floating and id(v) not in frozen]

    @property
    def non_trainable_variables(self) -> list[tf.Variable]:
        trainable = set(map(id, self.trainable_variables))
        return [variable for variable in self.variables if id(variable) not in trainable]

    weights = variables
    trainable_weights = trainable_variables
    non_trainable_weights = non_trainable_variables

    @property
    def trainable(self) -> bool:
        return any(layer.trainable for layer in self.layers)

    @trainable.setter
    def trainable(self, value: bool) -> None:
        for layer in self.layers:
            layer.trainable = value

    @property
    def losses(self) -> list[tf.Tensor]:
        """What the layers' regularizers add to a loss."""
        return [loss for layer in filter(layers.keras_of, self._held()) for loss in layer.losses]

    def apply_constraints(self) -> None:
        """Applies the constraints of Keras 3, which an optimizer cannot see on `variables`."""
        for weight in weights_of(self._held()):
            if not isinstance(weight, tf.Variable) and weight.trainable and weight.constraint:
                weight.assign(weight.constraint(weight))

    def get_weights(self) -> list[np.ndarray]:
        return [variable.numpy() for variable in self.variables]

    def set_weights(self, weights: Sequence[np.ndarray]) -> None:
        variables = self.variables
        found, wanted = [np.shape(w) for w in weights], [tuple(v.shape) for v in variables]
        if found != wanted:
            raise UserError(f"{self.name} has weights of the shapes {wanted}, but got {found}.")
        for variable, value in zip(variables, weights):
            variable.assign(value)

    def count_params(self) -> int:
        return sum(variable.shape.num_elements() for variable in self.variables)

    def summary(self, *, print_fn: Callable[[str], Any] = print) -> None:
        """Prints each variable's name and shape."""
        print_fn(f"{self.name}: {self.count_params():,} parameters")
        for variable in self.variables:
            print_fn(f"  {variable.name:<50} {variable.shape}")


class DistributionNetwork(Network):
    """A network that returns distributions, which `output_spec` describes."""

    def __init__(
        self, input_tensor_spec: Any, state_spec: Any, output_spec: Any, name: str | None
    ) -> None:
        super().__init__(input_tensor_spec, state_spec, name)
        self.output_spec = output_spec


def _is_network(item: object) -> bool:
    return isinstance(item, Network)


def _as_tensor(leaf: Any) -> Any:
    return tf.convert_to_tensor(leaf) if isinstance(leaf, np.ndarray | np.generic) else leaf


def weights_of(items: Any) -> list[Any]:
    """Of layers, networks and loose variables. A network that is not built has none yet."""
    groups = (
        [item]
        if layers.is_variable(item)
        else item._variables
        if _is_network(item)
        else item.weights
        for item in items
    )
    return [weight for group in groups for weight in group]


def variables_within(module: tf.Module) -> list[tf.Variable]:
    """All the variables of a policy or an agent, with those of each network in its own order."""
    return layers.unique(weights_of(layers.held_by(module, _is_network)))


def check_network(name: str, network: object) -> None:
    if not _is_network(network):
        advice = " Wrap a Keras model as sequential.Sequential([model])."
        raise UserError(
            f"{name} must be a Network, but is {network!r:.60}."
            + (advice if layers.keras_of(network) else "")
        )
