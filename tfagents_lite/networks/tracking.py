"""Variables in the order of their creation, and targets paired by that order.

Names play no part: `dense_10` sorts before `dense_2`, and `tf.Module` sees no Keras 3 variable.
"""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Generic, TypeVar

import tensorflow as tf

from tfagents_lite.errors import UserError
from tfagents_lite.networks.variable_pairs import VariablePairs
from tfagents_lite.runtime.keras_versions import (
    identity,
    is_layer,
    is_model_counter,
    is_variable,
    layers_within,
)
from tfagents_lite.runtime.modules import PlainModule

Output = TypeVar("Output")


@contextlib.contextmanager
def record_variables() -> Iterator[list[tf.Variable]]:
    """Lists the variables that are created inside, in order, whoever makes them."""
    created: list[tf.Variable] = []

    def record(create: Callable[..., tf.Variable], **arguments: Any) -> tf.Variable:
        created.append(create(**arguments))
        return created[-1]

    with tf.variable_creator_scope(record):
        yield created


class Part:
    """A piece of a network. Unlike `tf.Module`, it leaves its lists and dicts as they are."""

    changes = 0  # How often a step has moved its variables, in the graphs traced so far.

    def penalty(self) -> tf.Tensor | None:
        """What regularizers made of its last call in the present graph."""
        return None


def held_by(root: Any) -> Iterator[Any]:
    """Yields the parts, Keras layers and loose variables that an object holds, in a fixed order."""
    seen = set()
    waiting = [root]
    while waiting:
        item = waiting.pop()
        if id(item) in seen or isinstance(item, Network | Target):
            continue
        seen.add(id(item))
        if is_layer(item) or is_variable(item):
            yield item
        elif isinstance(item, Mapping):
            waiting += item.values()
        elif isinstance(item, list | tuple):
            waiting += item
        elif isinstance(item, tf.Module | Part):
            yield item
            waiting += vars(item).values()


def all_layers(root: Any) -> list[Any]:
    return [inner for item in held_by(root) if is_layer(item) for inner in layers_within(item)]


class Network(PlainModule, Generic[Output]):
    """A network that a `Builder` made, such as an actor, a critic or a torso.

    Call it on `Inputs`, and give it to `Builder.optimizer` or `Builder.target`. Its `variables`
    are listed in the order in which they were created.
    """

    def __init__(self, make: Callable[..., Any], torso: "Network[Any] | None" = None) -> None:
        """`make` builds a module and calls it once. It is given the torso's module, if any."""
        super().__init__(name="network")
        self.make = make
        self.torso = torso
        with record_variables() as everything:
            self.module: Any = make(torso.module) if torso else make()
        self.created = [variable for variable in everything if not is_model_counter(variable)]
        held = list(held_by(self.module))
        self.layers = all_layers(self.module)
        self._outer_layers = [item for item in held if is_layer(item)]
        self._parts = [item for item in held if isinstance(item, Part)]
        self._modules = [item for item in held if isinstance(item, tf.Module)]
        weights = [weight for layer in self._outer_layers for weight in layer.weights]
        weights += [item for item in held if is_variable(item)]
        self._wrappers = {identity(weight): weight for weight in weights}
        created = set(map(identity, self.created))
        for key, weight in self._wrappers.items():
            if key not in created:
                raise shared_variable(weight)

    def __call__(self, inputs: Any, *arguments: Any) -> Output:
        return self.module(self.torso(inputs) if self.torso else inputs, *arguments)

    @property
    def variables(self) -> tuple[tf.Variable, ...]:
        return tuple(self.created)

    @property
    def trainable_variables(self) -> tuple[tf.Variable, ...]:
        """The variables that an optimizer moves. Those of frozen Keras layers are left out."""
        is_trainable: dict[int, bool] = {}
        for layer in self._outer_layers:
            is_trainable |= {identity(weight): True for weight in layer.trainable_weights}
            is_trainable |= {identity(weight): False for weight in layer.non_trainable_weights}
        floats = [variable for variable in self.created if variable.dtype.is_floating]
        return tuple(v for v in floats if is_trainable.get(identity(v), v.trainable))

    @property
    def has_statistics(self) -> bool:
        return any(v.dtype.is_floating and not v.trainable for v in self.created)

    def as_keras_holds_it(self, variable: tf.Variable) -> Any:
        return self._wrappers.get(identity(variable), variable)

    def learning_rate_scales(self) -> dict[int, float]:
        """By variable, from each `learning_rate_scale` attribute. The innermost one counts."""
        scales: dict[int, float] = {}
        for owner in (*self._modules, *self.layers):
            if (scale := getattr(owner, "learning_rate_scale", None)) is not None:
                held = [item.weights if is_layer(item) else [item] for item in held_by(owner)]
                weights = [weight for group in held for weight in group if is_variable(weight)]
                scales |= {identity(weight): float(scale) for weight in weights}
        return scales

    def penalties(self) -> list[tf.Tensor]:
        found = [part.penalty() for part in self._parts]
        return [penalty for penalty in found if penalty is not None]

    def note_change(self) -> None:
        for part in self._parts:
            part.changes += 1


def with_torsos(networks: Iterable[Network[Any]]) -> list[Network[Any]]:
    """The networks, after their torsos. Format 1 lists variables in this order."""
    networks = list(networks)
    torsos = [network.torso for network in networks if network.torso]
    return list(dict.fromkeys([*torsos, *networks]))


def shared_variable(variable: Any) -> UserError:
    return UserError(
        f"The variable {getattr(variable, 'path', variable.name)!r} is shared: it was not made by "
        "the call that returned it. A factory must build all of its layers anew on every call."
    )


class Target(PlainModule):
    """Target networks: copies that follow the online networks when `update` is called.

    Variables are paired by their order of creation. A target of one network is called like that
    network. Iterate over a target of several to call each.
    """

    def __init__(
        self, originals: Sequence[Network[Any]], copies: Mapping[Network[Any], Network[Any]]
    ) -> None:
        super().__init__(name="target")
        self._networks = [copies[original] for original in originals]
        self._all = list(copies.values())
        self.sources = [variable for online in copies for variable in online.variables]
        self.copies = [variable for copy in copies.values() for variable in copy.variables]
        self._pairs = VariablePairs(self.sources, self.copies)
        self.update()

    def __call__(self, inputs: Any, *arguments: Any) -> Any:
        if len(self._networks) > 1:
            raise UserError("This target copies several networks. Iterate over it to call each.")
        return self._networks[0](inputs, *arguments)

    def __iter__(self) -> Iterator[Network[Any]]:
        return iter(self._networks)

    def update(self, tau: float = 1.0, when: tf.Tensor | None = None) -> None:
        """Moves the copies towards the online networks, BatchNorm statistics included.

        Args:
            tau: The rate of Polyak averaging. 1 copies the weights.
            when: A boolean tensor. If it is given and false, nothing moves.
        """
        if when is not None:
            tf.cond(when, lambda: self.update(tau), lambda: None)
            return
        self._pairs.update(tau)
        for network in self._all:
            network.note_change()
