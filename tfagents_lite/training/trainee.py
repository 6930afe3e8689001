"""An agent that learns in an online run, and what it is to do with each batch."""

import dataclasses
from collections.abc import Iterable

import numpy as np

from tfagents_lite.agents.agent import Agent
from tfagents_lite.collectors.policy_mapping import DEFAULT_POLICY
from tfagents_lite.collectors.results import check_info_keys
from tfagents_lite.data.batch import SequenceBatch
from tfagents_lite.training.diagnostics import Diagnostics
from tfagents_lite.training.metrics import Means


def info_extras_of(agent: Agent) -> set[str]:
    """The entries of `info` that its transforms read."""
    transforms = agent.agent_core.transforms
    return {key for each in transforms for key in check_info_keys(each.info_extras, "info_extras")}


class Trainee:
    """Is made anew whenever the run's agents change, so that a step has nothing to look up."""

    def __init__(
        self, agent: Agent, diagnostics: Diagnostics, num_envs: int, collected_extras: Iterable[str]
    ) -> None:
        self.agent = agent
        self.diagnostics = diagnostics
        self.prefix = "" if diagnostics.name == DEFAULT_POLICY else f"{diagnostics.name}/"
        self._train_prefix = f"{self.prefix}train/"
        self._num_envs = num_envs
        # What only another agent wants may come and go.
        self._unwanted = set(collected_extras) - info_extras_of(agent)

    def learn(self, batch: SequenceBatch, steps: int, means: Means) -> None:
        """Takes its share of a collection of `steps` environment steps."""
        self.diagnostics.record_rewards(batch.rewards)
        self.diagnostics.observations.record(batch)
        if self._unwanted:
            extras = {key: each for key, each in batch.extras.items() if key not in self._unwanted}
            batch = dataclasses.replace(batch, extras=extras)
        for result in self.agent.learn(batch, steps, self._num_envs):
            means.add(result.metrics, result.gradient_steps, self._train_prefix)
        for transform in self.agent.agent_core.transforms:
            for metric, values in transform.take_metrics().items():
                if len(values):
                    means.add({metric: float(np.mean(values))}, len(values), self.prefix)
