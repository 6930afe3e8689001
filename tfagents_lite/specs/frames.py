"""A frame is all that is known before one action. A batch of frames has leading axes."""

import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tfagents_lite.machine_memory import check_memory

FEWEST_ELEMENTS = 8

Array = Any  # A NumPy array on the acting side, and a tensor inside a compiled function.


class Frame(NamedTuple):
    observation: Sequence[Array]  # One array for each column of the observation's layout.
    illegal: Array  # 1 for each option that is masked. A batch without masks has width 0.
    memory: Array  # The policy's recurrent state, of width 0 if it has none.
    central: Sequence[Array] = ()  # The environment's `state()`, for a critic or a mixer.

    def columns(self) -> list[Array]:
        """All arrays, in the order in which files hold them."""
        return [*self.observation, self.illegal, self.memory, *self.central]

    def map(self, function: Callable[[Array], Array]) -> "Frame":
        return Frame(
            [function(column) for column in self.observation],
            function(self.illegal),
            function(self.memory),
            [function(column) for column in self.central],
        )

    def without_unused_masks(self) -> "Frame":
        """For a batch of arrays. Tasks without masks then pay nothing for them."""
        if np.count_nonzero(self.illegal):
            return self
        return self._replace(illegal=self.illegal[:, :0])


class PolicySpec(NamedTuple):
    """What whoever runs a policy must know about it, beside its spaces."""

    memory_size: int = 0
    feeds_reward: bool = False  # The state holds the previous reward: see `previous_step`.
    points: bool = False  # An action points at an element of the observation.
    draws: bool = False  # Its network draws random numbers, seeded by the first row's noise.
    noise_color: float = 0.0  # Of its exploration in a collector: 0 is white, and 1 pink.
    extras: tuple[tuple[str, tuple[int, ...]], ...] = ()  # What `act` records: names and shapes.
    takes_sequences: bool = False  # Its memory is trained on rows that hold one sequence each.

    @property
    def extras_size(self) -> int:
        return sum(math.prod(shape) for _, shape in self.extras)

    def initial_memory(self) -> np.ndarray:
        return np.zeros(self.memory_size, np.float32)


def next_power_of_two(count: int) -> int:
    return 1 << max(count - 1, 0).bit_length()


def previous_power_of_two(count: int) -> int:
    return 1 << (count.bit_length() - 1)


def padded_size(elements: int) -> int:
    return max(FEWEST_ELEMENTS, next_power_of_two(elements))


def stack(arrays: Sequence[np.ndarray], variable: bool) -> np.ndarray:
    """Stacks one column of several frames. A size that varies is padded to a power of two."""
    if not variable:
        first = arrays[0]
        # Frames without a mask share one array, and frames without a memory hold an empty one.
        if not first.size or all(map(operator.is_, arrays, itertools.repeat(first))):
            return first[None] if len(arrays) == 1 else first[None].repeat(len(arrays), axis=0)
        return np.array(arrays)
    largest = max(arrays, key=len)
    size = padded_size(len(largest))
    if len(arrays) > 1:
        check_memory(
            len(arrays) * size * largest[:1].nbytes,
            f"A batch of {len(arrays):,} observations, each padded to {size:,} elements,",
            "Collect fewer steps at a time, or keep fewer elements in the largest observations.",
        )
    stacked = np.zeros((len(arrays), size, *arrays[0].shape[1:]), arrays[0].dtype)
    for row, array in zip(stacked, arrays):
        row[: len(array)] = array
    return stacked


def widen(array: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Pads stacked rows with zeros, which mean "no element" and "not illegal", to `shape`."""
    if array.shape[1:] == shape:
        return array
    wider = np.zeros((len(array), *shape), array.dtype)
    wider[:, : array.shape[1]] = array
    return wider


def join_rows(arrays: Sequence[np.ndarray]) -> np.ndarray:
    """Concatenates one column of several batches, each widened to the widest."""
    shape = max(array.shape[1:] for array in arrays)
    return np.concatenate([widen(array, shape) for array in arrays])
