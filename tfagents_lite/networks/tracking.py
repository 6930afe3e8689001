"""Variables in the order of their creation, and targets paired by that order.

Names play no part: `dense_10` sorts before `dense_2`, and `tf.Module` sees no Keras 3 variable.
"""

import contextlib
import random
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf
import tf_keras

from tfagents_lite.errors import UserError

KERAS_LAYERS = (tf_keras.layers.Layer, keras.layers.Layer)


@contextlib.contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Makes initial weights and Dropout repeat, and restores Python's and NumPy's generators."""
    switch = tf_keras.backend.experimental
    had_generator = switch.is_tf_random_generator_enabled()
    python_state, numpy_state = random.getstate(), np.random.get_state()
    switch.enable_tf_random_generator()
    tf_keras.utils.set_random_seed(seed % 2**32)
    keras.utils.set_random_seed(seed % 2**32)
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
        if not had_generator:
            switch.disable_tf_random_generator()


@contextlib.contextmanager
def recording() -> Iterator[list[tf.Variable]]:
    """Lists the variables that are created inside, in order, whoever makes them."""
    created: list[tf.Variable] = []

    def record(create: Callable[..., tf.Variable], **arguments: Any) -> tf.Variable:
        created.append(create(**arguments))
        return created[-1]

    with tf.variable_creator_scope(record):
        yield created


def raw(variable: Any) -> tf.Variable:
    return variable.value if isinstance(variable, keras.Variable) else variable


def _held_by(root: Any) -> Iterator[Any]:
    """Yields the Keras layers and loose variables that an object holds, at any depth."""
    seen, waiting = set(), [root]
    while waiting:
        item = waiting.pop()
        if id(item) in seen:
            continue
        seen.add(id(item))
        if isinstance(item, (*KERAS_LAYERS, tf.Variable, keras.Variable)):
            yield item
        elif isinstance(item, Mapping):
            waiting += item.values()
        elif isinstance(item, list | tuple):
            waiting += item
        elif isinstance(item, tf.Module | Part):
            waiting += vars(item).values()


class Part:
    """A piece of a network. Unlike `tf.Module`, it leaves its lists and dicts as they are."""


class Tracked(tf.Module):
    """Runs `build`, which makes a network and calls it once, and records what that creates."""

    def __init__(self, build: Callable[[], Any]) -> None:
        super().__init__(name="tracked")
        with recording() as everything:
            self.network = build()
        self.created = created = [v for v in everything if not _is_model_counter(v)]
        ours, frozen = {id(variable) for variable in created}, set()
        constraints = {}
        for item in _held_by(self.network):
            is_layer = isinstance(item, KERAS_LAYERS)
            if is_layer:
                frozen |= {id(raw(weight)) for weight in item.non_trainable_weights}
            for weight in item.weights if is_layer else [item]:
                if id(raw(weight)) not in ours:
                    raise shared_variable(weight)
                constraints[id(raw(weight))] = weight.constraint
        self.learned = [
            v for v in created if v.trainable and v.dtype.is_floating and id(v) not in frozen
        ]
        self.constraints = [constraints.get(id(variable)) for variable in self.learned]

    @property
    def variables(self) -> tuple[tf.Variable, ...]:
        return tuple(self.created)

    @property
    def trainable_variables(self) -> tuple[tf.Variable, ...]:
        return tuple(self.learned)


def _is_model_counter(variable: tf.Variable) -> bool:
    """Every tf_keras Model has three batch counters that only `fit` and its kin use."""
    first_replica = variable.aggregation == tf.VariableAggregation.ONLY_FIRST_REPLICA
    return first_replica and variable.dtype == tf.int64 and variable.shape == ()


def shared_variable(variable: Any) -> UserError:
    return UserError(
        f"The variable {getattr(variable, 'path', variable.name)!r} is shared: it was not made by "
        "the call that returned it. A factory must build all of its layers anew on every call."
    )


class Target(tf.Module):
    """Second copies of networks, paired once with the online ones, variable by variable."""

    def __init__(self, online: list[Tracked], copies: list[Tracked]) -> None:
        super().__init__(name="target")
        self.sources = [variable for part in online for variable in part.variables]
        self.copies = [variable for part in copies for variable in part.variables]
        advice = "A factory must build the same network on every call."
        for position, (source, copy) in enumerate(zip(self.sources, self.copies)):
            if (source.shape, source.dtype) != (copy.shape, copy.dtype):
                raise UserError(
                    f"Variable {position}, {source.name!r}, is {source.dtype.name} {source.shape} "
                    f"online but {copy.dtype.name} {copy.shape} in the target. {advice}"
                )
        if len(self.sources) != len(self.copies):
            shorter, longer = sorted([self.sources, self.copies], key=len)
            name = longer[len(shorter)].name
            raise UserError(f"The variable {name!r} has no partner in the target. {advice}")
        self.update()

    def update(self, tau: float = 1.0) -> None:
        """Moves the copies a share `tau` of the way, BatchNorm statistics included."""
        for source, copy in zip(self.sources, self.copies):
            if tau == 1 or not source.dtype.is_floating:
                copy.assign(source)
            else:
                copy.assign_add(tau * (source - copy))
