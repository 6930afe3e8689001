"""A whole rollout, from which an on-policy algorithm computes returns and advantages."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tfagents_lite.data.batch import SequenceBatch
from tfagents_lite.data.extras import ENV_DISCOUNT, step_discounts
from tfagents_lite.data.sized_frames import SizedFrames
from tfagents_lite.networks.inputs import Inputs
from tfagents_lite.runtime.compiled_function import CompiledFunction
from tfagents_lite.specs.frames import next_power_of_two, previous_power_of_two

CHUNK_FRAMES = 512  # The layers' outputs then stay in the CPU's cache.
CALL_BYTES = 2**18  # Several chunks of small frames go in one call.
MIN_CHUNKS = 8

RolloutFunction = Callable[[Inputs, Any], Mapping[str, tf.Tensor]]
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
        compile: Callable[[RolloutFunction], CompiledFunction],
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
    def ignores_env_discounts(self) -> bool:
        has_any = ENV_DISCOUNT in self.batch.extras
        return has_any and self._was_reward_read and not self._was_discount_read

    def evaluate(self, function: RolloutFunction) -> tuple[Arrays, Arrays]:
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


def _call_shape(frames: SizedFrames, steps: int) -> tuple[int, int]:
    """The most chunks in one call, and their size. Few shapes occur, since each is compiled."""
    max_frames = min(next_power_of_two(2 * steps), frames.max_frames)
    if max_frames <= CHUNK_FRAMES:
        return 1, max_frames
    fitting = previous_power_of_two(max(CALL_BYTES // (CHUNK_FRAMES * frames.frame_bytes), 1))
    return min(fitting, max(MIN_CHUNKS, max_frames // CHUNK_FRAMES // 8)), CHUNK_FRAMES
