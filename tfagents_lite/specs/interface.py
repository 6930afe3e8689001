"""What a policy reads and writes, and the frames that carry it."""

import itertools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from tfagents_lite.errors import UserError
from tfagents_lite.specs.actions import ActionLayout
from tfagents_lite.specs.layout import Layout, difference
from tfagents_lite.specs.leaves import Column
from tfagents_lite.specs.masks import illegal_choices
from tfagents_lite.specs.spaces import from_space

MASK_KEY = "action_mask"
FEWEST_ELEMENTS = 8

Frame = list[np.ndarray]


def next_power_of_two(count: int) -> int:
    return 1 << max(count - 1, 0).bit_length()


def _has_mask(spec: Any) -> bool:
    return isinstance(spec, dict) and MASK_KEY in spec


def _without_mask(spec: Any) -> Any:
    return {k: v for k, v in spec.items() if k != MASK_KEY} if _has_mask(spec) else spec


class Interface:
    """A frame is all that is known before one action, as a list of arrays.

    It holds the observation's columns, the illegal choices, the policy's recurrent state and
    then the columns of the environment's `state()`, if a critic reads that. A batch of frames is
    the same list with leading axes. The agent sets the fields that depend on its networks.
    """

    def __init__(self, observation_space: Any, action_space: Any, state_space: Any = None) -> None:
        self.observation_spec = spec = from_space(observation_space, "observation")
        self.action = ActionLayout(from_space(action_space, "action"))
        self._masked = _has_mask(spec)
        self._masked_slots: list[bool] = []
        actions = self.action.spec
        if isinstance(spec, tuple) and isinstance(actions, tuple) and len(spec) == len(actions):
            self._masked_slots = [_has_mask(slot) for slot in spec]
            spec = tuple(map(_without_mask, spec))
        self.holds_mask = self._masked or any(self._masked_slots)
        self.observation = Layout(_without_mask(spec), "observation")
        if not self.observation.width:
            raise UserError("The observation space holds nothing for a network to read.")
        self.central = None
        if state_space is not None:
            self.central = Layout(from_space(state_space, "state"), "state")
        self.illegal_at = len(self.observation.columns)
        self.state_at = self.illegal_at + 1
        self.state_size = 0
        self.feeds_reward = False  # Whether the state's last entry is the previous reward.
        self.points = False  # Whether an action points at an element of the observation.
        self.variable = any(column.variable for column in self.observation.columns)
        self._all_legal = np.zeros(self.action.choices, np.uint8)

    @property
    def columns(self) -> list[Column]:
        return [
            *self.observation.columns,
            Column("illegal", (self.action.choices,), np.uint8),
            Column("state", (self.state_size,), np.float32),
            *(self.central.columns if self.central else []),
        ]

    def initial_state(self) -> np.ndarray:
        return np.zeros(self.state_size, np.float32)

    def frame(self, observation: Any, mask: Any, state: np.ndarray, final: bool = False) -> Frame:
        """Checks and copies one observation. Without a `mask`, the observation's own is used."""
        frame = self.observation.store(observation)
        if mask is None and self.holds_mask:
            mask = self._own_mask(observation)
        if mask is None or not self.action.choices:
            frame += (self._all_legal, state)
        else:
            frame += (illegal_choices(self.action, mask, final=final), state)
        return frame

    def _own_mask(self, observation: Any) -> Any:
        try:
            if self._masked:
                return observation[MASK_KEY]
            return [o[MASK_KEY] if has else None for o, has in zip(observation, self._masked_slots)]
        except KeyError:
            raise UserError(f'observation["{MASK_KEY}"] is missing.') from None

    def difference(self, other: "Interface") -> str | None:
        """Says why a policy for one could not act in the other. Observations' bounds may differ."""
        found = difference(self.observation, other.observation, ("low", "high", "dtype"))
        return found or difference(self.action, other.action, ("dtype",))

    def check_accepts(self, other: "Interface") -> None:
        """Refuses steps that were gathered through another kind of interface."""
        if other is self:
            return
        found = self.difference(other)
        if not found and self.columns != other.columns:
            found = "they were collected by a policy with another memory or critic"
        if found:
            raise UserError(f"These steps do not fit: {found}.")


def stack(arrays: Sequence[np.ndarray], variable: bool) -> np.ndarray:
    """Stacks one column of several frames. A size that varies is padded to a power of two."""
    if not variable:
        first = arrays[0]
        # Frames without a mask share one array, and frames without a memory hold an empty one.
        if not first.size or all(map(operator.is_, arrays, itertools.repeat(first))):
            return first[None] if len(arrays) == 1 else first[None].repeat(len(arrays), axis=0)
        return np.array(arrays)
    size = max(FEWEST_ELEMENTS, next_power_of_two(max(map(len, arrays))))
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
