"""Logged steps, made ready for one agent."""

import copy
from typing import Any

from tfagents_lite.agents import transforms
from tfagents_lite.agents.assembly import Assembly
from tfagents_lite.data.batch import SequenceBatch
from tfagents_lite.data.dataset import Dataset
from tfagents_lite.data.rewards import require_rewards
from tfagents_lite.errors import UserError


class Logs:
    """`open` applies the agent's transforms, which gives the same steps again after a resume."""

    dataset: Dataset
    held_out: Dataset | None = None

    def __init__(self, assembly: Assembly, batch: Any, name: str) -> None:
        """`name` is the argument that the batch was given as."""
        if not assembly.replays:
            raise UserError(
                f"{assembly.name} learns only from its own fresh play, so it cannot take {name}. "
                "Train BC or IQL on the logs, and go on from that with warm_start."
            )
        if not isinstance(batch, SequenceBatch):
            raise UserError(
                f"{name} must be a SequenceBatch, not {batch!r:.60}. SequenceBatch.load reads a "
                "file, and SequenceBatch.from_table a table."
            )
        if not batch.steps:
            raise UserError(f"There are no steps in {name}.")
        require_rewards(batch.rewards, assembly.name)
        self._assembly = assembly
        self._name = name
        # A logged memory is another network's, even where its size fits.
        self.given = batch.fitted(assembly.interface, 0)

    def open(self, stored: dict[str, Any] | None, held_share: float = 0, seed: int = 0) -> None:
        own = self._assembly.transforms
        for transform, state in zip(own, stored["transforms"] if stored else ()):
            transform.restore(state)
        self._first_states = copy.deepcopy([transform.state() for transform in own])
        batch = transforms.apply(own, self.given)
        if not batch.steps:
            raise UserError(f"The transforms leave no steps of {self._name}.")
        are_same_steps = batch.actions is self.given.actions
        self.dataset = Dataset(batch, self.given.rewards if are_same_steps else None)
        if held_share:
            self.dataset, self.held_out = self.dataset.hold_out(held_share, seed)
        if stored:
            self.dataset.restore(stored)

    def state(self) -> dict[str, Any]:
        return self.dataset.state() | {"transforms": self._first_states}
