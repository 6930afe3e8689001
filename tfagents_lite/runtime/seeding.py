"""Randomness in networks: initial weights follow from a seed, and later draws from an input."""

import contextlib
import functools
import random
import threading
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import numpy as np
import tensorflow as tf
import tf_keras
from tensorflow.python.eager import context
from tf_keras.src import backend

from tfagents_lite.runtime.keras_versions import keras3, versions

_KERAS_DRAWS = (
    *("beta", "binomial", "categorical", "dropout", "gamma"),
    *("normal", "randint", "shuffle", "truncated_normal", "uniform"),
)
_patching = threading.RLock()


@contextlib.contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Makes initial weights and Dropout repeat, and leaves the user's own seeds as they were."""
    with contextlib.ExitStack() as undo:
        undo.callback(random.setstate, random.getstate())
        undo.callback(np.random.set_state, np.random.get_state())
        _keep_library_seeds(undo)
        switch = tf_keras.backend.experimental
        if not switch.is_tf_random_generator_enabled():
            switch.enable_tf_random_generator()
            undo.callback(switch.disable_tf_random_generator)
        for version in versions():
            version.utils.set_random_seed(seed % 2**32)
        yield


def _keep_library_seeds(undo: contextlib.ExitStack) -> None:
    """Each library has a public way to set its seed, and none to put one back."""
    eager, generator = context.context(), backend._SEED_GENERATOR
    for owner, name in ((eager, "_seed"), (eager, "_rng"), (generator, "generator")):
        undo.callback(setattr, owner, name, getattr(owner, name, None))
    if keras := keras3():
        state = keras.src.backend.common.global_state
        for name in ("global_random_seed", "global_seed_generator"):
            undo.callback(state.set_global_attribute, name, state.get_global_attribute(name))


class SeedStream:
    """Hands out seeds for stateless operations, all derived from one that is an input."""

    def __init__(self, seed: Any = (0, 0)) -> None:
        self._seed = seed
        self.count = 0

    def next(self) -> tf.Tensor:
        self.count += 1
        return tf.convert_to_tensor(self._seed, tf.int32) + [0, self.count * 7919]

    @contextlib.contextmanager
    def replacing_keras_global(self) -> Iterator[None]:
        """Within, `keras.random` draws from these seeds where it is given none."""
        with self._replacing(self._keras_global()):
            yield

    @contextlib.contextmanager
    def replacing_generators(self, training: bool) -> Iterator[None]:
        """Within, the user's random operations draw from these seeds.

        Under XLA, TensorFlow's global generator would give the same numbers in every call. A
        layer's own generator works in training, but acting must not change any variable.
        """
        of_layers = [] if training else self._layers_generators()
        with self._replacing([*self._tensorflow_global(), *self._keras_global(), *of_layers]):
            yield

    @contextlib.contextmanager
    def _replacing(self, patches: list[tuple[Any, str, Callable[..., Any]]]) -> Iterator[None]:
        def place() -> tuple[int, Any]:
            return threading.get_ident(), tf.compat.v1.get_default_graph()

        def only_here(replacement: Callable[..., Any], original: Callable[..., Any]) -> Any:
            @tf.autograph.experimental.do_not_convert
            def choose(*arguments: Any, **options: Any) -> Any:
                # A nested graph may be a loop or be reused, and so would repeat a seed.
                return (replacement if place() == here else original)(*arguments, **options)

            return choose

        here = place()
        with _patching, contextlib.ExitStack() as undo:
            for owner, name, replacement in patches:
                patched = only_here(replacement, getattr(owner, name))
                undo.enter_context(mock.patch.object(owner, name, patched))
            yield

    def _normal(
        self,
        draw: Callable[..., tf.Tensor],
        shape: Any,
        mean: Any = 0.0,
        stddev: Any = 1.0,
        dtype: Any = tf.float32,
        *_: Any,
        **__: Any,
    ) -> tf.Tensor:
        return draw(shape, self.next(), mean, stddev, dtype)

    def _uniform(
        self,
        shape: Any,
        minval: Any = 0,
        maxval: Any = None,
        dtype: Any = tf.float32,
        *_: Any,
        **__: Any,
    ) -> tf.Tensor:
        return tf.random.stateless_uniform(shape, self.next(), minval, maxval, dtype)

    def _categorical(self, logits: Any, num_samples: int, dtype: Any = None, **_: Any) -> tf.Tensor:
        return tf.random.stateless_categorical(logits, num_samples, self.next(), dtype or tf.int64)

    def _dropout(self, x: Any, rate: Any, noise_shape: Any = None, **_: Any) -> tf.Tensor:
        return tf.nn.experimental.stateless_dropout(x, rate, self.next(), noise_shape=noise_shape)

    def _samplers(self) -> dict[str, Callable[..., tf.Tensor]]:
        truncated = tf.random.stateless_truncated_normal
        return {
            "normal": functools.partial(self._normal, tf.random.stateless_normal),
            "truncated_normal": functools.partial(self._normal, truncated),
            "uniform": self._uniform,
        }

    def _tensorflow_global(self) -> list[tuple[Any, str, Callable[..., Any]]]:
        samplers = self._samplers() | {"categorical": self._categorical}
        modules = (tf.random, tf.compat.v2.random)  # tf_keras' backend uses the second.
        patches = [(module, name, draw) for module in modules for name, draw in samplers.items()]
        return [*patches, (tf.nn, "dropout", self._dropout)]

    def _keras_seed(self, *_: Any, **__: Any) -> tf.Tensor:
        return self.next()

    def _keras_global(self) -> list[tuple[Any, str, Callable[..., Any]]]:
        keras = keras3()
        if not keras:
            return []
        generator = object.__new__(keras.random.SeedGenerator)  # Without its variable.
        generator.next = self._keras_seed

        def with_seed(draw: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
            if options.get("seed") is None and not any(
                isinstance(argument, keras.random.SeedGenerator) for argument in arguments
            ):
                options["seed"] = generator
            return draw(*arguments, **options)

        return [
            (keras.random, name, functools.partial(with_seed, getattr(keras.random, name)))
            for name in _KERAS_DRAWS
        ]

    def _layers_generators(self) -> list[tuple[Any, str, Callable[..., Any]]]:
        def as_method(draw: Callable[..., tf.Tensor]) -> Callable[..., tf.Tensor]:
            return lambda _, *arguments, **options: draw(*arguments, **options)

        samplers = self._samplers().items()
        patches = [(tf.random.Generator, name, as_method(draw)) for name, draw in samplers]
        if keras := keras3():
            patches.append((keras.random.SeedGenerator, "next", self._keras_seed))
        return patches
