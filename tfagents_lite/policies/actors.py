"""Actors map a fixed number of frames to decisions: rows of an action, extras and the next memory.

They can be sent to workers, and these need no TensorFlow.
"""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tfagents_lite.policies.noise import split_noise
from tfagents_lite.runtime import quiet
from tfagents_lite.specs.frames import Frame
from tfagents_lite.specs.interface import Interface


class Parameters(NamedTuple):
    """All that changes in a policy while it learns."""

    weights: np.ndarray  # One flat vector.
    exploration: float  # The probability of a random legal action.
    greedy: bool = False


class Actor:
    """The part of a policy that a runner holds."""

    def load(self, parameters: Parameters) -> None:
        """Takes new weights, if it has any."""

    def decide(self, frames: Frame, noise: np.ndarray, observations: Sequence[Any]) -> np.ndarray:
        """`observations` are the frames as the environment gave them, with None in idle rows."""
        raise NotImplementedError

    def decide_at(
        self, frames: Frame, rows: slice | np.ndarray, noise: np.ndarray, has_masks: bool
    ) -> np.ndarray:
        """`decide` for some rows of arrays that are passed again and again, and hold no sets.

        `has_masks` is false for as long as `frames.illegal` has only ever held zeros.
        """
        return self.decide(frames.map(lambda column: column[rows]), noise, ())


class RandomActor(Actor):
    def __init__(self, interface: Interface) -> None:
        self.interface = interface

    def decide(self, frames: Frame, noise: np.ndarray, observations: Sequence[Any]) -> np.ndarray:
        action = self.interface.action
        parts = split_noise(noise, action)
        discrete = action.best_legal(parts.gumbel, frames.illegal)
        return np.column_stack([discrete, parts.uniform]).astype(np.float32)


class ScriptedActor(Actor):
    def __init__(self, interface: Interface, script: Callable[..., Any]) -> None:
        self.interface = interface
        self.script = script
        self._takes_mask = "mask" in inspect.signature(script).parameters

    def decide(self, frames: Frame, noise: np.ndarray, observations: Sequence[Any]) -> np.ndarray:
        decisions = np.zeros((len(observations), self.interface.action.size), np.float32)
        for row, (illegal, observation) in enumerate(zip(frames.illegal, observations)):
            if observation is not None:
                legal = illegal == 0
                options = {"mask": legal.astype(np.int8)} if self._takes_mask else {}
                decisions[row] = self.interface.action.encode(self.script(observation, **options))
        return decisions


class LiteModel(NamedTuple):
    """A converted policy. Its inputs are `noise`, `exploration`, `c<column>` and `w<offset>`."""

    content: bytes
    columns: list[tuple[int, bool]]  # The columns that it reads, and whether each varies in size.


class _Runtime:
    """An interpreter for one set of shapes. New weights pass through `weights`, cut up once."""

    def __init__(
        self, model: LiteModel, shapes: dict[int, tuple[int, ...]], weights: np.ndarray
    ) -> None:
        with quiet.silenced():
            from ai_edge_litert.interpreter import Interpreter

            self.interpreter = Interpreter(model_content=model.content, num_threads=1)
            inputs = {d["name"]: d for d in self.interpreter.get_input_details()}
            for column, shape in shapes.items():
                self.interpreter.resize_tensor_input(inputs[f"c{column}"]["index"], shape)
            self.interpreter.allocate_tensors()
        self.columns = [inputs[f"c{column}"]["index"] for column, _ in model.columns]
        self.noise = inputs["noise"]["index"]
        self.exploration = inputs["exploration"]["index"]
        self.weights = [
            (d["index"], weights[int(name[1:]) :][: d["shape"].prod()].reshape(d["shape"]))
            for name, d in inputs.items()
            if name.startswith("w")
        ]
        self._flat_weights = weights
        self.output = self.interpreter.get_output_details()[0]["index"]
        self.loaded: Parameters | None = None

    def load(self, parameters: Parameters) -> None:
        set_tensor = self.interpreter.set_tensor
        if self.loaded is None or self.loaded.weights is not parameters.weights:
            self._flat_weights[...] = parameters.weights
            for index, values in self.weights:
                set_tensor(index, values)
        if self.loaded is None or self.loaded.exploration != parameters.exploration:
            set_tensor(self.exploration, np.array([parameters.exploration], np.float32))
        self.loaded = parameters


class LiteActor(Actor):
    """Acts through LiteRT. The weights are inputs, so one conversion serves a whole run."""

    def __init__(self, model: LiteModel) -> None:
        self.use(model)

    def use(self, model: LiteModel) -> None:
        self.model = model
        self._varying = [i for i, (_, variable) in enumerate(model.columns) if variable]
        self._runtimes: dict[tuple[Any, ...], _Runtime] = {}
        self._bound_frames: Frame | None = None
        self._binds_masks = False

    def __reduce__(self) -> tuple[Any, ...]:
        return LiteActor, (self.model,)

    def load(self, parameters: Parameters) -> None:
        self._parameters = parameters

    def _runtime_for(self, shapes: tuple[tuple[int, ...], ...]) -> _Runtime:
        """Takes the shapes of the columns that vary."""
        runtime = self._runtimes.get(shapes)
        if runtime is None:
            resized = {self.model.columns[i][0]: shape for i, shape in zip(self._varying, shapes)}
            if not self._runtimes:
                self._passing_weights = np.empty_like(self._parameters.weights)
            runtime = self._runtimes[shapes] = _Runtime(self.model, resized, self._passing_weights)
        if runtime.loaded is not self._parameters:
            runtime.load(self._parameters)
        return runtime

    def _read(self, frames: Frame) -> list[np.ndarray]:
        given = frames.columns()
        return [given[column] for column, _ in self.model.columns]

    def decide(self, frames: Frame, noise: np.ndarray, observations: Sequence[Any]) -> np.ndarray:
        self._bound_frames = None
        arrays = self._read(frames)
        shapes = tuple([arrays[i].shape for i in self._varying]) if self._varying else ()
        runtime = self._runtime_for(shapes)
        interpreter = runtime.interpreter
        for index, array in zip(runtime.columns, arrays):
            interpreter.set_tensor(index, array)
        interpreter.set_tensor(runtime.noise, noise * 0 if self._parameters.greedy else noise)
        interpreter.invoke()
        return interpreter.get_tensor(runtime.output)

    def decide_at(
        self, frames: Frame, rows: slice | np.ndarray, noise: np.ndarray, has_masks: bool
    ) -> np.ndarray:
        if frames is not self._bound_frames or has_masks != self._binds_masks:
            self._bind(frames, rows, has_masks)
        runtime, parameters = self._bound_runtime, self._parameters
        if runtime.loaded is not parameters:
            runtime.load(parameters)
        interpreter = runtime.interpreter
        for index, column in self._bound_inputs:
            interpreter.set_tensor(index, column[rows])
        interpreter.set_tensor(runtime.noise, noise * 0 if parameters.greedy else noise)
        interpreter.invoke()
        return interpreter.get_tensor(runtime.output)

    def _bind(self, frames: Frame, rows: slice | np.ndarray, has_masks: bool) -> None:
        """Pairs the model's inputs with the columns. Unused masks are set once, as weights are."""
        runtime = self._bound_runtime = self._runtime_for(())
        self._bound_inputs = []
        for index, column in zip(runtime.columns, self._read(frames)):
            if has_masks or column is not frames.illegal:
                self._bound_inputs.append((index, column))
            else:
                runtime.interpreter.set_tensor(index, column[rows])
        self._bound_frames = frames
        self._binds_masks = has_masks
