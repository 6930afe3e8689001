"""Compiles the functions that an algorithm passes to `Rollout.evaluate`."""

import functools
import types
from collections.abc import Hashable
from typing import Any

import numpy as np
import tensorflow as tf

from tfagents_lite.data.extras import EXTRA
from tfagents_lite.errors import UserError
from tfagents_lite.learners.agent_core import AgentCore
from tfagents_lite.networks import actions
from tfagents_lite.networks.inputs import Inputs
from tfagents_lite.parts.rollout import RolloutFunction
from tfagents_lite.parts.steps import extras_of
from tfagents_lite.runtime.compiled_function import CompiledFunction
from tfagents_lite.runtime.loops import merge_axes, repeat
from tfagents_lite.runtime.seeding import SeedStream
from tfagents_lite.specs.frames import Frame

MAX_FUNCTIONS = 64


class RolloutFunctions:
    """Compiles each function once, though a closure is a new object in every `prepare`."""

    def __init__(self, agent_core: AgentCore) -> None:
        self._agent_core = agent_core
        self._programs: dict[Hashable, CompiledFunction] = {}
        # The latest of each, for a new trace: an older one's variables may have been assigned to.
        self._functions: dict[Hashable, RolloutFunction] = {}

    def program(self, function: RolloutFunction) -> CompiledFunction:
        key = _identity(function)
        functions = self._functions
        functions[key] = function
        if key not in self._programs:
            if len(self._programs) == MAX_FUNCTIONS:
                raise UserError(
                    f"rollout.evaluate has compiled {MAX_FUNCTIONS} functions, so one closes "
                    "over a value that is new in each rollout. Keep that in a build.variable, or "
                    "apply it to the results."
                )
            evaluate = functools.partial(
                _evaluate, self._agent_core, lambda *given: functions[key](*given)
            )
            self._programs[key] = self._agent_core.compile(evaluate)
        return self._programs[key]


class _Same:
    """Compares by identity, and keeps its object alive so that no other gets its id."""

    def __init__(self, value: object) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and other.value is self.value


def _identity(value: object, within: tuple[object, ...] = ()) -> Hashable:
    """Is equal for two functions that have the same code and are bound to the same things."""
    parts: Any
    match value:
        case None | int() | float() | str() | np.generic():
            return repr(value)
        case _ if any(value is outer for outer in within):  # A function that calls itself.
            return None
        case types.FunctionType():
            cells = [cell.cell_contents for cell in value.__closure__ or ()]
            parts = [value.__code__, value.__defaults__, value.__kwdefaults__, *cells]
        case types.MethodType():
            parts = [value.__func__, value.__self__]
        case functools.partial():
            parts = [value.func, value.args, value.keywords]
        case dict():
            parts = value.items()
        case list() | tuple():
            parts = value
        case _:
            return _Same(value)
    return tuple(_identity(part, (*within, value)) for part in parts)


def _evaluate(
    agent_core: AgentCore,
    function: RolloutFunction,
    frames: Frame,
    action: tf.Tensor,
    count: tf.Tensor,
    seed: tf.Tensor,
) -> dict[str, tf.Tensor]:
    """Data is [chunks, frames, ...], of which the first `count` chunks matter."""

    def evaluate_chunk(i: tf.Tensor) -> dict[str, tf.Tensor]:
        chunk = frames.map(lambda column: column[i])
        inputs = Inputs(chunk, agent_core.preprocessor, SeedStream(seed + tf.stack([0, i])))
        results = function(inputs, actions.from_vectors(agent_core.interface.action, action[i]))
        return {EXTRA + name: tf.cast(values, tf.float32) for name, values in results.items()}

    chunks = action.shape[0]
    results = extras_of(repeat(evaluate_chunk, chunks, count if chunks > 1 else None))
    return {name: merge_axes(values) for name, values in results.items()}
