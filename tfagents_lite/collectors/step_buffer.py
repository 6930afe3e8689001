"""The arrays that every driver writes its steps into, and the one way from there to a batch."""

import math
import zlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tfagents_lite.data.batch import SequenceBatch
from tfagents_lite.data.extras import ENV_DISCOUNT, ENV_INFO, Extras
from tfagents_lite.errors import UserError
from tfagents_lite.specs.frames import Frame, PolicySpec, stack
from tfagents_lite.specs.interface import Interface
from tfagents_lite.specs.leaves import Column

IDLE = 0  # The slot of a frame of zeros, which a policy is shown where no player has to act.
FIRST_CAPACITY = 16
GROWTH = 1.5
FEW_NUMBERS = 32  # Up to here, Python adds them up sooner than NumPy starts to.

# What a step holds until its `info` says otherwise. For any other extra, NaN stands for missing.
_UNREPORTED = {ENV_DISCOUNT: np.array(1, np.float32), ENV_INFO: np.array(b"{}", object)}
_MISSING = np.array(np.nan, np.float32)


class SequenceSlots(NamedTuple):
    """Where some sequences lie in a `StepBuffer`, and what a `SequenceBatch` says of each."""

    frames: np.ndarray  # Each sequence's slots, and that of the frame after its last step.
    steps: np.ndarray  # The same without that last one.
    row_splits: np.ndarray
    episodes: np.ndarray
    offsets: np.ndarray
    ends: np.ndarray
    envs: np.ndarray  # Which environment, or which row of a batched one, each came from.


class StepBuffer:
    """Steps in the order of their arrival. The arrays are used again for each collection.

    A slot is one index into all arrays. It holds a frame, and once a step has been taken from that
    frame, the step's action, reward and extras. Growing replaces the arrays, `frames` included.

    Attributes:
        frames: A column whose size varies, as a set's does, holds an array object in each slot.
        first_column: The first array of `frames.observation`, which for a Box is the only one.
        actions: Each row is an action's vector, followed by the extras that the policy recorded.
        extras: Those that were read from `info`.
        size: The slots in use.
        has_masks: Whether any frame has ruled out an action. Until then, `frames.illegal` is zero.
        has_unchecked_floats: Whether a writer of `first_column` relies on `check_finite`.
    """

    def __init__(self, columns: Frame, action_size: int) -> None:
        self.capacity = FIRST_CAPACITY
        self.frames = columns.map(_new_column)
        self.actions = np.zeros((self.capacity, action_size), np.float32)
        self.rewards = np.zeros(self.capacity, np.float64)
        self.extras: Extras = {}
        self.size = IDLE + 1
        self.has_masks = False
        self.has_unchecked_floats = False
        self._checked = self.size
        self._name_arrays()

    def _name_arrays(self) -> None:
        self.first_column = self.frames.observation[0]
        self._numbers = self.first_column.reshape(-1)
        self._number_cells = self._numbers.data
        self._width = self._numbers.size // self.capacity
        self.reward_cells: Any = self.rewards.data  # A memoryview sets one number sooner.

    def reserve(self, count: int) -> int:
        """Takes `count` consecutive slots, and returns the first."""
        first = self.size
        if first + count > self.capacity:
            self._grow(first + count)
        self.size = first + count
        return first

    def _grow(self, needed: int) -> None:
        self.capacity = int(needed * GROWTH)

        def grown(array: np.ndarray) -> np.ndarray:
            larger = np.zeros((self.capacity, *array.shape[1:]), array.dtype)
            larger[: self.size] = array[: self.size]
            return larger

        self.frames = self.frames.map(grown)
        self.actions = grown(self.actions)
        self.rewards = grown(self.rewards)
        self._name_arrays()
        extras, self.extras = self.extras, {}
        for name, values in extras.items():
            self._extra(name)[: self.size] = values[: self.size]

    def add_frame(self, frame: Frame) -> int:
        """Returns its slot."""
        slot = self.size
        if slot == self.capacity:
            self._grow(slot + 1)
        self.size = slot + 1
        frames = self.frames
        for column, array in zip(frames.observation, frame.observation):
            column[slot] = array
        if self.has_masks or 1 in frame.illegal.tobytes():
            self.has_masks = True
            frames.illegal[slot] = frame.illegal
        if frame.memory.size:
            frames.memory[slot] = frame.memory
        if frame.central:
            for column, array in zip(frames.central, frame.central):
                column[slot] = array
        return slot

    def write_frames(self, first: int, frames: Frame) -> None:
        """Writes a batch of frames into reserved slots, from `first` on."""
        self.has_masks = self.has_masks or bool(np.count_nonzero(frames.illegal))
        for column, arrays in zip(self.frames.columns(), frames.columns()):
            if column.dtype == object:
                for slot, array in enumerate(arrays, first):
                    column[slot] = array
            elif self.has_masks or column is not self.frames.illegal:
                column[first : first + len(arrays)] = arrays

    def write_extras(self, slots: int | slice | np.ndarray, extras: Mapping[str, object]) -> None:
        for name, values in extras.items():
            self._extra(name)[slots] = values

    def _extra(self, name: str) -> np.ndarray:
        if name not in self.extras:
            self.extras[name] = np.full(self.capacity, _UNREPORTED.get(name, _MISSING))
        return self.extras[name]

    def frame_at(self, slot: int) -> Frame:
        """One frame, as views that are valid until the next `clear`."""
        return self.frames.map(lambda c: c[slot] if c.dtype == object else c[slot, ...])

    def check_finite(self) -> bool:
        """Whether the new entries of `first_column` are surely finite. Huge ones may fail too."""
        first, stop = self._checked * self._width, self.size * self._width
        self._checked = self.size
        if stop - first <= FEW_NUMBERS:
            return math.isfinite(sum(self._number_cells[first:stop]))
        new = self._numbers[first:stop]
        return math.isfinite(np.vdot(new, new))

    def checksum(self, slot: int, start: int) -> int:
        """Continues a CRC-32 over a frame's observation and mask."""
        for column in (*self.frames.observation, self.frames.illegal):
            start = zlib.crc32(column[slot] if column.dtype.hasobject else column[slot, ...], start)
        return start

    def frames_at(self, slots: Sequence[int] | np.ndarray) -> Frame:
        """A batch of frames. Sets are padded to the largest among them."""
        return self.frames.map(lambda column: _take(column, slots))

    def clear(self, keep: Sequence[int] = ()) -> range:
        """Frees all slots but those to `keep`, and returns where their frames and actions went."""
        kept = range(IDLE + 1, IDLE + 1 + len(keep))
        if keep:
            for column in (*self.frames.columns(), self.actions):
                column[kept.start : kept.stop] = column.take(keep, axis=0)
        if self.has_masks:  # Whoever writes a frame without a mask may leave that column alone.
            self.frames.illegal[kept.stop : self.size] = 0
        self.extras = {}
        self.size = self._checked = kept.stop
        return kept

    def to_batch(
        self,
        slots: SequenceSlots,
        interface: Interface,
        policy_spec: PolicySpec,
        info_extras: Iterable[str],
    ) -> SequenceBatch:
        """Copies out some sequences of one policy, with the `info_extras` and any discounts."""
        held = self.frames
        count = len(slots.frames)
        illegal = np.empty((count, 0), np.uint8)
        if self.has_masks and (masks := held.illegal.take(slots.frames, axis=0)).any():
            illegal = masks
        frames = Frame(
            [_take(column, slots.frames) for column in held.observation],
            illegal,
            held.memory.take(slots.frames, axis=0)[:, : policy_spec.memory_size],
            [_take(column, slots.frames) for column in held.central] if held.central else [],
        )
        actions = self.actions.take(slots.steps, axis=0)
        extras = self._info_extras(slots, info_extras) if info_extras or self.extras else {}
        if actions.shape[1] > interface.action.size:
            actions = _split_extras(actions, interface.action.size, policy_spec, extras)
        rewards = self.rewards.take(slots.steps).astype(np.float32)
        return SequenceBatch(
            interface,
            frames,
            actions,
            rewards,
            slots.row_splits,
            slots.episodes,
            slots.offsets,
            slots.ends,
            extras,
        )

    def _info_extras(self, slots: SequenceSlots, names: Iterable[str]) -> Extras:
        extras = {}
        for name in names:
            values = self._extra(name)[slots.steps]
            if name == ENV_INFO:
                values = np.array(values.tolist(), bytes)
            elif not np.isfinite(values).all():
                raise _lacking(name, values, slots)
            extras[name] = values
        if ENV_DISCOUNT in self.extras:
            extras[ENV_DISCOUNT] = self.extras[ENV_DISCOUNT][slots.steps]
            if (extras[ENV_DISCOUNT] == 1).all():
                del extras[ENV_DISCOUNT]
        return extras


def _lacking(name: str, values: np.ndarray, slots: SequenceSlots) -> UserError:
    faulty = np.flatnonzero(~np.isfinite(values))
    sequence = slots.row_splits.searchsorted(faulty[0], "right") - 1
    step = slots.offsets[sequence] + faulty[0] - slots.row_splits[sequence] + 1
    return UserError(
        f'info["{name}"] is missing or not finite at step {step} of an episode in environment '
        f"{slots.envs[sequence]}, and in {len(faulty):,} of {len(values):,} steps in all. "
        "info_extras and cost_limits need one finite number in every step. Check the spelling."
    )


def _new_column(column: Column) -> np.ndarray:
    if not column.variable:
        return np.zeros((FIRST_CAPACITY, *column.shape), column.dtype)
    arrays = np.zeros(FIRST_CAPACITY, object)
    arrays[IDLE] = column.zeros()
    return arrays


def _take(column: np.ndarray, slots: Sequence[int] | np.ndarray) -> np.ndarray:
    taken = column.take(slots, axis=0)
    if not column.dtype.hasobject:
        return taken
    return stack(taken.tolist() or [column[IDLE]], variable=True)[: len(taken)]


def _split_extras(
    rows: np.ndarray, action_size: int, policy_spec: PolicySpec, extras: Extras
) -> np.ndarray:
    """Adds to `extras` those that follow the action in each row, and returns the actions."""
    first = action_size
    for name, shape in policy_spec.extras:
        if name in extras:
            raise UserError(
                f"Both the algorithm's act and info_extras record {name!r}. Rename one of them."
            )
        last = first + int(np.prod(shape))
        extras[name] = rows[:, first:last].reshape(-1, *shape).copy()
        first = last
    return rows[:, :action_size].copy()
