"""Datasets that fill a share of every batch that agents draw from their replay buffers."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tfagents_lite.agents.agent import Agent
from tfagents_lite.data.dataset import fingerprint
from tfagents_lite.errors import UserError
from tfagents_lite.learners.offline_data import OfflineData
from tfagents_lite.storage.migrations import Tree
from tfagents_lite.training.settings import DemonstrationSettings


class Demonstrations:
    def __init__(self, batches: Any, share: float, given: Mapping[str, Any]) -> None:
        self._agents = {name: item for name, item in given.items() if isinstance(item, Agent)}
        self._share = DemonstrationSettings(demonstration_share=share).demonstration_share
        if batches is None:
            if share != DemonstrationSettings.demonstration_share:
                raise UserError("demonstration_share needs demonstrations.")
            batches = {}
        if not isinstance(batches, Mapping):
            batches = dict.fromkeys(self._agents, batches)
        if unknown := batches.keys() - self._agents.keys():
            raise UserError(
                f"There are demonstrations for {min(unknown)!r}, but the agents are "
                f"{list(self._agents)}."
            )
        self._datasets = {
            name: OfflineData(self._agents[name].agent_core, batch, "demonstrations")
            for name, batch in batches.items()
        }

    def identity(self) -> dict[str, Any]:
        if not self._datasets:
            return {}
        names = sorted(self._datasets)
        fingerprints = [
            f"{name} {fingerprint(self._datasets[name].given)}".lstrip() for name in names
        ]
        return {"demonstrations": "; ".join(fingerprints), "demonstration_share": self._share}

    def attach(self, resumed: Tree | None = None) -> dict[str, np.ndarray]:
        """Gives each agent's learner its demonstrations, and returns their rewards by agent."""
        for name, data in self._datasets.items():
            data.open(resumed["demonstrations"][name] if resumed else None)
            self._agents[name].replay_learner.demonstrate(data.dataset, self._share)
        return {name: data.given.rewards for name, data in self._datasets.items()}

    def detach(self) -> None:
        for name in self._datasets:
            self._agents[name].replay_learner.demonstrate(None, 0)

    def state(self) -> Tree:
        states = {name: data.state() for name, data in self._datasets.items()}
        return {"demonstrations": states} if states else {}
