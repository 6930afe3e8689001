"""A user's network, from tf_keras, Keras 3 or `tf.Module`, behind one way of calling."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import tensorflow as tf

from tfagents_lite.errors import UserError
from tfagents_lite.networks.ops import flatten
from tfagents_lite.networks.preprocessor import InputKind
from tfagents_lite.networks.tracking import Part, all_layers, held_by
from tfagents_lite.runtime.graphs import current_graph
from tfagents_lite.runtime.keras_versions import check_backend, is_layer
from tfagents_lite.runtime.seeding import SeedStream

Factory = Callable[[], Any]

_READERS_OF_IDS = {"Embedding", "IntegerLookup", "CategoryEncoding", "Hashing", "HashedCrossing"}


class Mode(NamedTuple):
    """How the user's code is to run."""

    training: bool
    seeds: SeedStream


def check_factory(name: str, factory: Any) -> None:
    is_model = is_layer(factory) or isinstance(factory, tf.Module)
    if factory is not None and (is_model or not callable(factory)):
        raise UserError(
            f"{name}= takes a function that returns a new {name} on every call, "
            f"not a {type(factory).__name__}. Try {name}=lambda: ..."
        )


def _call(module: Any, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
    return module(*arguments, **options)


class UserModule(Part):
    """Calls the user's model in the right mode, and keeps what its regularizers say."""

    def __init__(self, factory: Factory, name: str) -> None:
        self.name = name
        self.model = model = factory()
        check_backend(model)
        if not is_layer(model) and not isinstance(model, tf.Module):
            raise UserError(
                f"The {name} factory returned {model!r:.60}, "
                "not a Keras model, a Keras layer or a tf.Module."
            )
        self._parameters = inspect.signature(model.call if is_layer(model) else model).parameters
        self._has_modes = is_layer(model) or "training" in self._parameters
        self._is_built = False
        self.last_penalty: tf.Tensor | None = None
        # Only the user's code goes through AutoGraph, which would slow tracing everywhere else.
        self._traceable = tf.autograph.to_graph(_call)

    @property
    def positional_parameters(self) -> int:
        kinds = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
        named = [name for name, parameter in self._parameters.items() if parameter.kind in kinds]
        return len(set(named) - {"training", "mask"})

    def input_kind(self, is_complete: bool) -> InputKind:
        kinds = {kind.__name__ for layer in all_layers(self.model) for kind in type(layer).__mro__}
        return InputKind(True, is_complete, takes_ids=bool(kinds & _READERS_OF_IDS))

    def __call__(self, arguments: tuple[Any, ...], mode: Mode) -> Any:
        options = {"training": mode.training} if self._has_modes else {}
        if not self._is_built:
            self._build(arguments, options, mode.seeds)
        call = _call if tf.executing_eagerly() else self._traceable
        with mode.seeds.replacing_generators(mode.training):
            result = call(self.model, arguments, options)
        if not tf.executing_eagerly():
            self._keep_penalty()
        return result

    def _build(
        self, arguments: tuple[Any, ...], options: dict[str, Any], seeds: SeedStream
    ) -> None:
        """The first call may make variables, whose first values follow the global seeds."""
        try:
            with seeds.replacing_keras_global():
                self.model(*arguments, **options)
        except UserError:
            raise
        except Exception as error:
            shapes = tf.nest.map_structure(lambda x: f"{x.dtype.name} {x.shape}", arguments)
            cause = " ".join(str(error).split())
            raise UserError(
                f"The {self.name} failed on a batch of {', '.join(map(str, shapes))}: {cause:.600}"
            ) from error
        self._is_built = True

    def _keep_penalty(self) -> None:
        graph = current_graph()
        losses = [loss for item in held_by(self.model) if is_layer(item) for loss in item.losses]
        # A layer that this call skipped may still hold a loss from another graph.
        fresh = [loss for loss in losses if tf.is_symbolic_tensor(loss) and loss.graph is graph]
        sums = [tf.reduce_sum(tf.cast(loss, tf.float32)) for loss in fresh]
        self.last_penalty = tf.add_n(sums) if sums else None

    def penalty(self) -> tf.Tensor | None:
        penalty = self.last_penalty
        is_fresh = penalty is not None and penalty.graph is current_graph()
        return penalty if is_fresh else None


class CustomEncoder(Part):
    def __init__(self, factory: Factory) -> None:
        self.user = UserModule(factory, "network")

    def __call__(self, observation: Any, mode: Mode) -> tuple[tf.Tensor, dict[str, tf.Tensor]]:
        result = self.user((observation,), mode)
        pointing = isinstance(result, tuple | list) and isinstance(result[-1], Mapping)
        features, elements = result if pointing and len(result) == 2 else (result, {})
        if not tf.is_tensor(features):
            raise UserError(
                "A network must return features, or (features, {action leaf: features per "
                f"element}}), but this one returned a {type(result).__name__}."
            )
        elements = {name: tf.cast(values, tf.float32) for name, values in elements.items()}
        return flatten(tf.cast(features, tf.float32)), elements
