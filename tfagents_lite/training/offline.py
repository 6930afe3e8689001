"""Offline training: learns from a fixed dataset. The run's steps are updates."""

import dataclasses
from typing import Any, NoReturn

from tfagents_lite.agents.agent import Agent
from tfagents_lite.collectors.policy_mapping import DEFAULT_POLICY
from tfagents_lite.errors import UserError
from tfagents_lite.evaluation.episodes import Evaluation
from tfagents_lite.learners.factory import make_offline_learner
from tfagents_lite.learners.offline import OfflineLearner
from tfagents_lite.learners.offline_data import OfflineData
from tfagents_lite.parts.schedule import Schedule
from tfagents_lite.storage.migrations import Tree, legacy_behavior
from tfagents_lite.training import run_evaluation, stored_agents
from tfagents_lite.training.diagnostics import Diagnostics
from tfagents_lite.training.metrics import Means, Row
from tfagents_lite.training.settings import VALIDATION, RunSettings
from tfagents_lite.training.training import Progress, Training

_ADVICE_ON_VALUES = (
    "Nothing corrects the values of actions that the dataset lacks. IQL asks for none."
)


class OfflineTraining(Training):
    _offline_learner: OfflineLearner

    def __init__(
        self,
        settings: RunSettings,
        agent: Agent,
        data: OfflineData,
        eval_env: Any,
        identity: dict[str, Any],
    ) -> None:
        super().__init__()
        self._settings = settings
        self._agent = agent
        self._data = data
        self._eval_env = eval_env
        self._identity = identity
        self._schedule_length = agent.agent_core.settings.schedule_steps or settings.steps
        self._rate_steps = self._schedule_length  # It grows when the run is extended.
        self._diagnostics = Diagnostics(DEFAULT_POLICY, 0, agent.counters.gradient_steps)

    @property
    def agents(self) -> dict[str, Agent]:
        return {DEFAULT_POLICY: self._agent}

    def add_policy(self, *_: Any) -> NoReturn:
        raise UserError("An offline run plays no game that a policy could join.")

    def call_envs(self, *_: Any) -> NoReturn:
        raise UserError("An offline run has no training environments to call.")

    def _open(self, stored: Tree | None) -> None:
        identity, data = self._identity, self._data
        data.open(stored, identity["validation_share"], identity["seed"])
        self._offline_learner = make_offline_learner(
            self._agent.replay_learner, data, identity["stream_seed"]
        )

    def begin(self) -> None:
        self._open(None)
        self._diagnostics.record_rewards(self._data.given.rewards)
        self._diagnostics.observations.record(self._data.given)
        self._diagnostics.check_bounds()

    def has_stopped_learning(self, steps: int) -> bool:
        return self._agent.agent_core.has_stopped_learning(Schedule(steps, self._rate_steps))

    def advance(self, progress: Progress, means: Means) -> None:
        """Stops wherever the loop has something to do, which changes no result."""
        settings, done = self._settings, progress.steps
        intervals = (settings.log_every, settings.eval_every, settings.checkpoint_every)
        max_updates = min(
            settings.steps - done, *(every - done % every for every in intervals if every)
        )
        result = self._offline_learner.learn(
            Schedule(done, self._schedule_length), self._rate_steps, max_updates
        )
        progress.steps += result.gradient_steps
        means.add(result.metrics, result.gradient_steps, "train/")

    def evaluate(self, seed: int) -> Evaluation:
        players, legacy = {"policy": self._agent}, legacy_behavior(self._identity)
        return run_evaluation.play(players, self._eval_env, self._settings, seed, legacy)

    def validate(self) -> Row:
        scores = {
            VALIDATION + name: value for name, value in self._offline_learner.validate().items()
        }
        metric = self._settings.best_metric
        if metric.startswith(VALIDATION) and metric not in scores:
            raise UserError(f"best_metric is {metric!r}, not one of {', '.join(scores)}.")
        return scores

    def check(self, row: Row) -> None:
        self._diagnostics.check_values(self._agent, row, _ADVICE_ON_VALUES)

    def policies(self) -> Tree:
        agents = {DEFAULT_POLICY: self._agent.state()}
        return {
            "agents": agents,
            "frozen": {},
            "names": [DEFAULT_POLICY],
            "lineup": [DEFAULT_POLICY],
            "pool": None,
        }

    def state(self) -> Tree:
        offline = {
            "logs": self._data.state(),
            "schedule_length": self._schedule_length,
            "owed_errors": self._offline_learner.owed_errors,
        }
        return {"study": offline, "diagnoses": [dataclasses.asdict(self._diagnostics)]}

    def differences(self, tree: Tree) -> list[str]:
        if DEFAULT_POLICY not in tree["agents"]:
            return ["it has several policies"]
        return stored_agents.agent_differences(
            tree["agents"][DEFAULT_POLICY]["description"], self._agent.agent_core
        )

    def restore(self, tree: Tree) -> bool:
        offline = tree["study"]
        self._open(offline["logs"])
        self._agent.restore(tree["agents"][DEFAULT_POLICY])
        self._schedule_length = offline["schedule_length"]
        self._rate_steps = max(self._rate_steps, self._schedule_length)
        self._offline_learner.owed_errors = offline["owed_errors"]
        self._diagnostics = Diagnostics(**tree["diagnoses"][0])
        return True
