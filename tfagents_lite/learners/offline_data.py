"""An offline dataset, checked and transformed for one agent."""

import copy
import dataclasses
from typing import Any

import numpy as np

from tfagents_lite.data.batch import SequenceBatch
from tfagents_lite.data.dataset import Dataset
from tfagents_lite.data.extras import ENV_DISCOUNT
from tfagents_lite.data.rewards import require_rewards
from tfagents_lite.errors import UserError
from tfagents_lite.learners.agent_core import AgentCore
from tfagents_lite.transforms.transform import apply_transforms


def check_rewards(agent_core: AgentCore, rewards: np.ndarray) -> None:
    if agent_core.algorithm.needs_rewards:
        require_rewards(rewards, agent_core.name)
    elif agent_core.policy_spec.feeds_reward:
        require_rewards(rewards, "feed_previous")


class OfflineData:
    """The training and validation parts of a dataset.

    `open` applies the agent's transforms, which gives the same steps again after a resume.
    """

    dataset: Dataset
    held_out: Dataset | None = None

    def __init__(self, agent_core: AgentCore, batch: Any, name: str) -> None:
        """`name` is the argument that the batch was given as."""
        if not agent_core.replays:
            raise UserError(
                f"{agent_core.name} is on-policy, so it cannot take {name}. "
                "Train BC or IQL on the dataset, and go on from that with warm_start."
            )
        if not isinstance(batch, SequenceBatch):
            raise UserError(
                f"{name} must be a SequenceBatch, not {batch!r:.60}. SequenceBatch.load reads a "
                "file, and SequenceBatch.from_table a table."
            )
        if not batch.steps:
            raise UserError(f"There are no steps in {name}.")
        check_rewards(agent_core, batch.rewards)
        self._agent_core = agent_core
        self._name = name
        # A logged memory is another network's, even where its size fits.
        self.given = batch.adapted_to(agent_core.interface, 0)

    def open(self, stored: dict[str, Any] | None, held_share: float = 0, seed: int = 0) -> None:
        transforms = self._agent_core.transforms
        for transform, state in zip(transforms, stored["transforms"] if stored else ()):
            transform.restore(state)
        self._first_states = copy.deepcopy([transform.state() for transform in transforms])
        self._takes_discounts = stored["takes_discounts"] if stored else True
        if not self._takes_discounts:
            extras = {k: v for k, v in self.given.extras.items() if k != ENV_DISCOUNT}
            self.given = dataclasses.replace(self.given, extras=extras)
        batch = apply_transforms(transforms, self.given)
        if not batch.steps:
            raise UserError(f"The transforms leave no steps of {self._name}.")
        are_same_steps = batch.actions is self.given.actions
        self.dataset = Dataset(batch, self.given.rewards if are_same_steps else None)
        if held_share:
            self.dataset, self.held_out = self.dataset.hold_out(held_share, seed)
        if stored:
            self.dataset.restore(stored)

    def state(self) -> dict[str, Any]:
        state = {"transforms": self._first_states, "takes_discounts": self._takes_discounts}
        return self.dataset.state() | state
