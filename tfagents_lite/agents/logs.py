"""Logged steps, made ready for one agent."""

import copy
import dataclasses
from typing import Any

import numpy as np

from tfagents_lite.agents import transforms
from tfagents_lite.agents.assembly import Assembly
from tfagents_lite.data.batch import SequenceBatch
from tfagents_lite.data.dataset import Dataset
from tfagents_lite.data.extras import ENV_DISCOUNT
from tfagents_lite.data.rewards import require_rewards
from tfagents_lite.errors import UserError


def check_rewards(assembly: Assembly, rewards: np.ndarray) -> None:
    if assembly.algorithm.needs_rewards:
        require_rewards(rewards, assembly.name)
    elif assembly.traits.feeds_reward:
        require_rewards(rewards, "feed_previous")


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
        check_rewards(assembly, batch.rewards)
        self._assembly = assembly
        self._name = name
        # A logged memory is another network's, even where its size fits.
        self.given = batch.fitted(assembly.interface, 0)

    def open(self, stored: dict[str, Any] | None, held_share: float = 0, seed: int = 0) -> None:
        own = self._assembly.transforms
        for transform, state in zip(own, stored["transforms"] if stored else ()):
            transform.restore(state)
        self._first_states = copy.deepcopy([transform.state() for transform in own])
        # Format 3 ignored an environment's discounts, which logs that are recorded anew now hold.
        self._takes_discounts = stored.get("takes_discounts", False) if stored else True
        if not self._takes_discounts:
            extras = {k: v for k, v in self.given.extras.items() if k != ENV_DISCOUNT}
            self.given = dataclasses.replace(self.given, extras=extras)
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
        own = {"transforms": self._first_states, "takes_discounts": self._takes_discounts}
        return self.dataset.state() | own
