"""The spaces that a policy reads and writes. They say nothing of its networks or memory."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np

from tfagents_lite.errors import UserError
from tfagents_lite.specs.actions import ActionLayout
from tfagents_lite.specs.frames import Array, Frame, stack
from tfagents_lite.specs.information_states import InformationStateSpace, needs_observation_tensor
from tfagents_lite.specs.layout import Layout, difference
from tfagents_lite.specs.leaves import Column, SpecNest
from tfagents_lite.specs.masks import illegal_options, illegal_rows, implied_dependencies
from tfagents_lite.specs.observed_masks import ObservedMasks
from tfagents_lite.specs.spaces import from_space


class Interface:
    """Turns what an environment gives into frames. Steps fit any agent with an equal one."""

    def __init__(
        self,
        observation_space: Any,
        action_space: Any,
        state_space: Any = None,
        depends_on: Sequence[str] = (),
    ) -> None:
        """Without `depends_on`, it is read off the masks that the observation space declares."""
        self.observation_spec = from_space(observation_space, "observation")
        self.action = ActionLayout(from_space(action_space, "action"), depends_on)
        self.masks = ObservedMasks(self.observation_spec, self.action.spec)
        if not depends_on and self.masks.declared:
            declared = self.masks.find(self.observation_spec)
            self.action = ActionLayout(
                self.action.spec, implied_dependencies(self.action, declared)
            )
        self.observation = Layout(self.masks.rest, "observation")
        if not self.observation.width:
            raise UserError("The observation space holds nothing for a network to read.")
        self.central = None
        if state_space is not None:
            self.central = Layout(from_space(state_space, "state"), "state")
        self.variable = any(column.variable for column in self.observation.columns)
        self._all_legal = np.zeros(self.action.mask_size, np.uint8)
        is_marked = isinstance(observation_space, InformationStateSpace)
        self._information_states = observation_space if is_marked else None

    def with_dependencies(self, depends_on: Sequence[str]) -> "Interface":
        """The same spaces, with exactly this `depends_on`."""
        action = ActionLayout(self.action.spec, depends_on)
        if action.depends_on == self.action.depends_on:
            return self
        other = copy.copy(self)
        other.action, other._all_legal = action, np.zeros(action.mask_size, np.uint8)
        return other

    def for_mask(self, mask: Any, is_batch: bool = False) -> "Interface":
        """Itself, with the `depends_on` that the tables in a mask imply if it has none."""
        if self.action.dependencies:
            return self
        implied = implied_dependencies(self.action, mask, is_batch)
        return self.with_dependencies(implied) if implied else self

    def as_in_run(self, stored_observation: SpecNest) -> "Interface":
        """Itself, unless a run of the same OpenSpiel game read the observation tensor."""
        if needs_observation_tensor(stored_observation, self._information_states):
            return Interface(stored_observation, self.action.spec)
        return self

    def columns(self, memory_size: int = 0) -> Frame:
        """A frame that holds the description of each array in its place."""
        return Frame(
            self.observation.columns,
            Column("illegal", (self.action.mask_size,), np.uint8),
            Column("state", (memory_size,), np.float32),
            self.central.columns if self.central else (),
        )

    def name_columns(self, columns: Sequence[Array]) -> Frame:
        """Undoes `Frame.columns`."""
        count = len(self.observation.columns)
        illegal, memory, *central = columns[count:]
        return Frame(columns[:count], illegal, memory, central)

    def frame(self, observation: Any, mask: Any, memory: np.ndarray, final: bool = False) -> Frame:
        """Checks and copies one observation. Without a `mask`, the observation's own is used."""
        columns = self.observation.store(observation)
        if mask is None:
            mask = self.masks.find(observation, final)
        if mask is None or not self.action.num_options:
            return Frame(columns, self._all_legal, memory)
        return Frame(columns, illegal_options(self.action, mask, final=final), memory)

    def frames(self, observations: Any, masks: Any, final: np.ndarray | bool = False) -> Frame:
        """`frame` for a nest of batched values, with a memory of width 0.

        `final` marks the rows that follow an episode's last step.
        """
        columns = self.observation.store_rows(observations)
        rows = len(columns[0])
        if masks is None:
            masks = self.masks.find(observations, final)
        if masks is None or not self.action.num_options:
            illegal = np.zeros((rows, self.action.mask_size), np.uint8)
        else:
            illegal = illegal_rows(self.action, masks, rows, final=final)
        return Frame(columns, illegal, np.zeros((rows, 0), np.float32))

    def stack(self, frames: Sequence[Frame]) -> Frame:
        """Joins single frames into a batch of them."""
        observations, illegal, memories, centrals = zip(*frames)
        return Frame(
            _stack_columns(observations, self.observation),
            stack(illegal, False),
            stack(memories, False),
            _stack_columns(centrals, self.central) if self.central else (),
        )

    def difference(self, other: "Interface") -> str | None:
        """Says why a policy for one could not act in the other. Observations' bounds may differ."""
        for one, another in [(self, other), (other, self)]:
            if needs_observation_tensor(one.observation_spec, another._information_states):
                return (
                    "one has the game's observation tensor, and the other its information state. "
                    'For the first, give the game the parameter "information_state": false'
                )
        found = difference(self.observation, other.observation, ("low", "high", "dtype"))
        return found or difference(self.action, other.action, ("dtype",))

    def mask_difference(self, other: "Interface") -> str | None:
        """Says why masks that were stored for the other cannot be read here."""
        if _tables(other.action) in ({}, _tables(self.action)):
            return None
        theirs, ours = other.action.depends_on, self.action.depends_on
        return f"their masks need depends_on={theirs}, but it is {ours}"

    def check_accepts(self, other: "Interface") -> None:
        """Refuses steps that were gathered in other spaces."""
        if other is self:
            return
        found = self.difference(other)
        if self.central and not found:
            missing = "the agent reads state(), which they lack"
            found = difference(self.central, other.central) if other.central else missing
        found = found or self.mask_difference(other)
        if found:
            raise UserError(f"These steps do not fit: {found}.")


def _tables(action: ActionLayout) -> dict[int, list[int]]:
    return action.dependencies.axes if action.dependencies else {}


def _stack_columns(rows: Sequence[Sequence[np.ndarray]], layout: Layout) -> list[np.ndarray]:
    return [stack(arrays, column.variable) for arrays, column in zip(zip(*rows), layout.columns)]
