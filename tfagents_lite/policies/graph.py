"""An agent's acting function, and the two ways to run it: LiteRT and TensorFlow."""

import functools
import itertools
import logging
from collections.abc import Callable, Sequence
from typing import Any

import cloudpickle
import numpy as np
import tensorflow as tf

from tfagents_lite.networks.tracking import shared_variable
from tfagents_lite.policies.actors import Actor, LiteActor, LiteModel, Parameters
from tfagents_lite.policies.compiled import Compiled
from tfagents_lite.policies.convert import to_litert
from tfagents_lite.policies.noise import draw_noise, noise_size
from tfagents_lite.specs.frames import Frame, Traits
from tfagents_lite.specs.interface import Interface

MOST_LITERT_WEIGHTS = 1_000_000  # Beyond this, TensorFlow's kernels make up for its slow calls.


class ActingGraph:
    """`decide(frames, noise, exploration)` returns decisions, and reads only `variables`.

    `rebuild` makes an agent like this one, for a worker that has to act through TensorFlow.
    """

    def __init__(
        self,
        interface: Interface,
        traits: Traits,
        decide: Callable[[list[tf.Tensor], tf.Tensor, tf.Tensor], tf.Tensor],
        variables: list[tf.Variable],
        backend: str,
        rebuild: Callable[[], Any],
    ) -> None:
        self.interface, self.decide, self.variables = interface, decide, variables
        self.rebuild = rebuild
        self.columns = interface.columns(traits.memory_size)._replace(central=()).columns()
        self.offsets = [0, *itertools.accumulate(v.shape.num_elements() for v in variables)]
        self.backend = backend
        self.compiled = Compiled(self._decide_with)
        self._models: dict[int, LiteModel] = {}
        self._weights: np.ndarray | None = None
        self.is_exposed = False  # Once a user holds the variables, they may change at any time.

    def flat_weights(self) -> tf.Tensor:
        return tf.concat([tf.reshape(tf.cast(v, tf.float32), [-1]) for v in self.variables], axis=0)

    @functools.cached_property
    def _read_weights(self) -> Callable[[], tf.Tensor]:
        return tf.function(self.flat_weights, autograph=False).get_concrete_function()

    def weights(self) -> np.ndarray:
        if self._weights is None or self.is_exposed:
            self._weights = self._read_weights().numpy()
        return self._weights

    def forget_weights(self, replacement: np.ndarray | None = None) -> None:
        """Call when the variables have changed, with their flat values if those are at hand."""
        self._weights = replacement

    def specs(self, rows: int | None) -> dict[int, tf.TensorSpec]:
        """The columns that are not empty, by position."""
        return {
            i: tf.TensorSpec((rows, *column.shape), column.dtype, f"c{i}")
            for i, column in enumerate(self.columns)
            if 0 not in column.shape
        }

    def complete(self, given: dict[int, tf.Tensor]) -> list[tf.Tensor]:
        """Adds the empty columns, which LiteRT cannot take as inputs."""
        rows = tf.shape(next(iter(given.values())))[0]
        return [
            given[i] if i in given else tf.zeros((rows, *column.shape), column.dtype)
            for i, column in enumerate(self.columns)
        ]

    def check_self_contained(self) -> None:
        """Refuses a network that reads variables from elsewhere, such as a closure."""
        function, specs = self._traceable(1)
        traced = tf.function(function, autograph=False).get_concrete_function(*specs)
        own = set(map(id, self.variables))
        for variable in traced.graph.variables:
            if id(variable) not in own:
                raise shared_variable(variable)

    def actor(self, rows: int) -> Actor:
        log = logging.getLogger("tfagents_lite")
        if self.backend == "auto" and self.offsets[-1] > MOST_LITERT_WEIGHTS:
            log.warning(
                f"Acting through TensorFlow, which is faster for {self.offsets[-1]:,} weights."
            )
            self.backend = "tensorflow"
        if self.backend != "tensorflow" and rows not in self._models:
            try:
                self._models[rows] = self._convert(rows)
            except Exception as error:  # Networks fail to convert in many ways; all mean the same.
                log.warning("Acting through TensorFlow: this network does not convert to LiteRT.")
                log.debug("The conversion failed.", exc_info=error)
                self.backend = "tensorflow"
        return LiteActor(self._models[rows]) if rows in self._models else TensorFlowActor(self)

    def _traceable(self, rows: int) -> tuple[Callable[..., tf.Tensor], list[tf.TensorSpec]]:
        specs = self.specs(rows)

        def function(noise: tf.Tensor, exploration: tf.Tensor, *columns: tf.Tensor) -> tf.Tensor:
            return self.decide(self.complete(dict(zip(specs, columns))), noise, exploration)

        noise = tf.TensorSpec((rows, noise_size(self.interface.action)), name="noise")
        return function, [noise, tf.TensorSpec([1], name="exploration"), *specs.values()]

    def _convert(self, rows: int) -> LiteModel:
        names = {id(v): f"w{offset}" for v, offset in zip(self.variables, self.offsets)}
        columns = [(i, self.columns[i].variable) for i in self.specs(rows)]
        model = LiteModel(to_litert(*self._traceable(rows), names), columns)
        # Some operations convert and then fail when they run.
        actor, frame = (
            LiteActor(model),
            self.interface.name_columns([np.stack([c.zeros(8)] * rows) for c in self.columns]),
        )
        actor.load(Parameters(self.weights(), 0.0))
        noise = draw_noise(np.random.default_rng(0), self.interface.action, (rows,))
        actor.decide(frame, noise, ())
        return model

    def _decide_with(
        self, tensors: list[tf.Tensor], noise: tf.Tensor, exploration: tf.Tensor
    ) -> dict[str, tf.Tensor]:
        """Acts with any weights, so that snapshots need neither networks nor compilations."""
        *frames, weights = tensors
        before = [variable.read_value() for variable in self.variables]
        for variable, first, last in zip(self.variables, self.offsets, self.offsets[1:]):
            variable.assign(
                tf.cast(tf.reshape(weights[first:last], variable.shape), variable.dtype)
            )
        decisions = self.decide(frames, noise, exploration)
        for variable, value in zip(self.variables, before):
            variable.assign(value)
        return {"decisions": decisions}


@functools.lru_cache(maxsize=16)
def _rebuilt_graph(recipe: bytes) -> ActingGraph:
    return cloudpickle.loads(recipe)().graph


def _rebuilt_actor(recipe: bytes) -> Actor:
    return TensorFlowActor(_rebuilt_graph(recipe))


class TensorFlowActor(Actor):
    def __init__(self, graph: ActingGraph) -> None:
        self.graph = graph
        self._parameters = Parameters(np.zeros(0), 0.0)

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuilt_actor, (cloudpickle.dumps(self.graph.rebuild),)

    def load(self, parameters: Parameters) -> None:
        if parameters.weights is not self._parameters.weights:
            self._weights = tf.constant(parameters.weights)
        self._parameters = parameters

    def decide(self, frames: Frame, noise: np.ndarray, seen: Sequence[Any]) -> np.ndarray:
        columns = frames._replace(central=()).columns()
        return self.graph.compiled(
            [*columns, self._weights],
            noise=noise * 0 if self._parameters.greedy else noise,
            exploration=np.array([self._parameters.exploration], np.float32),
        )["decisions"]
