"""What an algorithm may compute from a whole rollout, before its epochs begin."""

import functools
import types
from collections.abc import Callable, Hashable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tfagents_lite.agents.assembly import Assembly
from tfagents_lite.agents.burst import merge_axes, repeat
from tfagents_lite.agents.steps import extras_of
from tfagents_lite.data.batch import EXTRA, SequenceBatch
from tfagents_lite.data.extras import ENV_DISCOUNT, step_discounts
from tfagents_lite.data.sizes import SizedFrames
from tfagents_lite.errors import UserError
from tfagents_lite.networks import actions
from tfagents_lite.networks.inputs import Inputs
from tfagents_lite.networks.seeding import Draws
from tfagents_lite.policies.compiled import Compiled
from tfagents_lite.specs.frames import Frame, next_power_of_two, previous_power_of_two

CHUNK_FRAMES = 512  # The layers' outputs then stay in the CPU's cache.
CALL_BYTES = 2**18  # Several chunks of small frames go in one call.
FEWEST_CHUNKS = 8
MOST_ASSESSMENTS = 64

Assessment = Callable[[Inputs, Any], Mapping[str, tf.Tensor]]
Arrays = dict[str, np.ndarray]


class Rollout:
    """A rollout in NumPy, for `Algorithm.prepare`. Its arrays are [steps], sequences end to end.

    `last` is true on each sequence's last step, and `terminated` where that ended the episode for
    good. `batch` is the `SequenceBatch`.
    """

    def __init__(
        self,
        batch: SequenceBatch,
        discount: float,
        compile: Callable[[Assessment], Compiled],
        seed: Any,
    ) -> None:
        self.batch = batch
        self._discount = discount
        self._was_reward_read = False
        self._was_discount_read = False
        last_steps = batch.row_splits[1:] - 1
        self.last = np.zeros(batch.steps, bool)
        self.last[last_steps] = True
        self.terminated = np.zeros(batch.steps, bool)
        self.terminated[last_steps[batch.terminated]] = True
        self._compile = compile
        self._seed = seed

    @property
    def reward(self) -> np.ndarray:
        """The rewards after any transforms."""
        self._was_reward_read = True
        return self.batch.rewards

    @property
    def discount(self) -> np.ndarray:
        """The agent's discount times the environment's. Unlike in `Steps`, ends don't zero it."""
        self._was_discount_read = True
        return step_discounts(self.batch.extras, self._discount, self.batch.steps)

    @property
    def _has_dropped_discounts(self) -> bool:
        has_any = ENV_DISCOUNT in self.batch.extras
        return has_any and self._was_reward_read and not self._was_discount_read

    def evaluate(self, function: Assessment) -> tuple[Arrays, Arrays]:
        """Returns a function's results for each step's frame, and for the frame after it.

        Args:
            function: Takes `Inputs` and an action, and returns a dict of tensors, [N, ...]. After a
                sequence's last step the action is zeros. It is compiled once for each set of
                objects and numbers that it closes over.
        """
        batch = self.batch
        program = self._compile(function)
        here = batch.frame_of_step
        count = batch.steps + len(batch)
        vectors = np.zeros((count, batch.actions.shape[1]), np.float32)
        vectors[here] = batch.actions
        frames = SizedFrames(batch)
        chunks, size = _call_shape(frames, batch.steps)
        parts: list[Arrays] = []
        for first in range(0, count, chunks * size):
            rows = np.arange(first, first + chunks * size).reshape(chunks, size) % count
            action = vectors.take(rows, axis=0)
            used = np.array(min(-(-(count - first) // size), chunks), np.int32)
            seed = self._seed + np.array([0, first // size + 1], np.int32)
            parts.append(program(frames.take(rows), action=action, count=used, seed=seed))
        results = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        now = {name: values[here] for name, values in results.items()}
        return now, {name: values[here + 1] for name, values in results.items()}


class Assessments:
    """Compiles each function once, though a closure is a new object in every `prepare`."""

    def __init__(self, assembly: Assembly) -> None:
        self._assembly = assembly
        self._programs: dict[Hashable, Compiled] = {}
        # The latest of each, for a new trace: an older one's variables may have been assigned to.
        self._functions: dict[Hashable, Assessment] = {}

    def program(self, function: Assessment) -> Compiled:
        key = _identity(function)
        functions = self._functions
        functions[key] = function
        if key not in self._programs:
            if len(self._programs) == MOST_ASSESSMENTS:
                raise UserError(
                    f"rollout.evaluate has compiled {MOST_ASSESSMENTS} functions, so one closes "
                    "over a value that is new in each rollout. Keep that in a build.variable, or "
                    "apply it to the results."
                )
            own = functools.partial(assess, self._assembly, lambda *given: functions[key](*given))
            self._programs[key] = self._assembly.compile(own)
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


def _call_shape(frames: SizedFrames, steps: int) -> tuple[int, int]:
    """The most chunks in one call, and their size. Few shapes occur, since each is compiled."""
    most_frames = min(next_power_of_two(2 * steps), frames.most_at_once)
    if most_frames <= CHUNK_FRAMES:
        return 1, most_frames
    fitting = previous_power_of_two(max(CALL_BYTES // (CHUNK_FRAMES * frames.frame_bytes), 1))
    return min(fitting, max(FEWEST_CHUNKS, most_frames // CHUNK_FRAMES // 8)), CHUNK_FRAMES


def assess(
    assembly: Assembly,
    function: Assessment,
    frames: Frame,
    action: tf.Tensor,
    count: tf.Tensor,
    seed: tf.Tensor,
) -> dict[str, tf.Tensor]:
    """Data is [chunks, frames, ...], of which the first `count` chunks matter."""

    def assess_chunk(i: tf.Tensor) -> dict[str, tf.Tensor]:
        own = frames.map(lambda column: column[i])
        inputs = Inputs(own, assembly.reader, Draws(seed + tf.stack([0, i])))
        results = function(inputs, actions.from_vectors(assembly.interface.action, action[i]))
        return {EXTRA + name: tf.cast(values, tf.float32) for name, values in results.items()}

    chunks = action.shape[0]
    results = extras_of(repeat(assess_chunk, chunks, count if chunks > 1 else None))
    return {name: merge_axes(values) for name, values in results.items()}
