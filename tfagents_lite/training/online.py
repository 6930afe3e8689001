"""Online training: collects steps from environments, and runs the updates that are then due."""

import contextlib
import dataclasses
import functools
import logging
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from tfagents_lite.agents.agent import Agent
from tfagents_lite.collectors.extras import ExtrasRequest
from tfagents_lite.collectors.policy_mapping import DEFAULT_POLICY, PolicyFor
from tfagents_lite.collectors.pool import CollectResult, RunnerPool
from tfagents_lite.collectors.results import EpisodeResult
from tfagents_lite.data.batch import SequenceBatch
from tfagents_lite.errors import UserError
from tfagents_lite.evaluation.episodes import Evaluation, cost_limits_of
from tfagents_lite.settings.defaults import RunFacts
from tfagents_lite.storage.migrations import Tree
from tfagents_lite.training import run_evaluation
from tfagents_lite.training.cost_limits import CostControl
from tfagents_lite.training.demonstrations import Demonstrations
from tfagents_lite.training.diagnostics import Diagnostics
from tfagents_lite.training.metrics import Means, Row
from tfagents_lite.training.policy_set import PolicySet
from tfagents_lite.training.settings import RunSettings
from tfagents_lite.training.trainee import Trainee, info_extras_of
from tfagents_lite.training.training import Progress, Training
from tfagents_lite.transforms.goal_functions import GoalPair

_EPISODES_TO_SHOW_A_KEY = 50
_CHECK_SEED_BITS = 128  # Beyond the seeds of training and of evaluations.

_log = logging.getLogger("tfagents_lite")


class OnlineTraining(Training):
    def __init__(
        self,
        settings: RunSettings,
        runners: RunnerPool,
        policy_set: PolicySet,
        eval_env: Any,
        demonstrations: Demonstrations,
    ) -> None:
        super().__init__()
        self._settings = settings
        self._runners = runners
        self._policy_set = policy_set
        self._eval_env = eval_env
        self._demonstrations = demonstrations
        self._trainees: dict[str, Trainee] = {}
        self._cost_controls: dict[str, CostControl] = {}
        # With overlap: collected, and not yet learned from.
        self._ahead: CollectResult | None = None
        self._collecting = False
        self._episodes_seen = 0  # Since this process took up the run.
        self._check_overlap(self.agents)
        self._goal_reward_scopes = contextlib.ExitStack()
        self._serve_agents()

    @property
    def agents(self) -> dict[str, Agent]:
        return self._policy_set.agents

    @property
    def opponents(self) -> list[Any]:
        return list(self._policy_set.pool.snapshots) if self._policy_set.pool else []

    def add_policy(self, name: str, policy: Any, policy_for: PolicyFor, steps: int) -> None:
        self._finish_collection()
        self._check_overlap({name: policy})
        remaining = max(self._settings.steps - steps, 1)
        with contextlib.ExitStack() as stack:
            if isinstance(policy, Agent):
                stack.enter_context(
                    policy.resolving_settings(None, RunFacts(remaining, self._runners.num_envs))
                )
            self._policy_set.add(name, policy, policy_for)
        if name in self.agents:
            self.agents[name].begin(remaining)
            self._serve_agents()
            self._start_trainees(steps, [each.diagnostics for each in self._trainees.values()])

    def call_envs(self, name: str, *arguments: object) -> list[Any]:
        self._finish_collection()
        return self._runners.call_envs(name, *arguments)

    def close(self) -> None:
        self._goal_reward_scopes.close()

    def _serve_agents(self) -> None:
        """Decides what the agents need of each collection. Call it when agents are added."""
        envs = self._runners.num_envs
        self._collection_length = min(a.collection_length(envs) for a in self.agents.values())
        self._ask_for_extras()
        self._provide_goal_rewards()
        self._start_cost_controls()

    def _ask_for_extras(self) -> None:
        keys = {key for agent in self.agents.values() for key in info_extras_of(agent)}
        has_hindsight = any(agent.agent_core.hindsight for agent in self.agents.values())
        self._runners.extras = ExtrasRequest(tuple(sorted(keys)), whole_info=has_hindsight)

    def _provide_goal_rewards(self) -> None:
        for agent in self.agents.values():
            if agent.agent_core.hindsight:
                self._goal_rewards([])  # Refuses at once an environment without `compute_reward`.
                self._goal_reward_scopes.enter_context(
                    agent.agent_core.using_goal_rewards(self._goal_rewards)
                )

    def _goal_rewards(self, pairs: Sequence[GoalPair]) -> np.ndarray:
        self._finish_collection()
        return self._runners.goal_rewards(pairs)

    def _check_overlap(self, given: Mapping[str, Any]) -> None:
        on_policy = [a for a in given.values() if isinstance(a, Agent) and a.is_on_policy]
        if self._settings.overlap and on_policy:
            name = on_policy[0].name
            raise UserError(f"overlap needs a replay. {name} needs steps from its present weights.")

    def _start_trainees(self, steps: int, known: Iterable[Diagnostics] = ()) -> None:
        """The agents whose diagnostics are not `known` join the run at this step."""
        by_name = {diagnostics.name: diagnostics for diagnostics in known}
        self._trainees = {
            name: Trainee(
                agent,
                by_name.get(name) or Diagnostics(name, steps, agent.counters.gradient_steps),
                self._runners.num_envs,
                self._runners.extras.keys,
            )
            for name, agent in self.agents.items()
        }

    def begin(self) -> None:
        for agent in self.agents.values():
            agent.begin(self._settings.steps)
        self._start_trainees(0)
        for name, rewards in self._demonstrations.attach().items():
            self._trainees[name].diagnostics.record_rewards(rewards)

    def has_stopped_learning(self, steps: int) -> bool:
        return any(agent.has_stopped_learning for agent in self.agents.values())

    def _finish_collection(self) -> None:
        if self._collecting:
            self._ahead = self._runners.finish()
            self._collecting = False

    def advance(self, progress: Progress, means: Means) -> None:
        """Collects once, and runs the updates that are then due."""
        if not self._ahead and not self._collecting:
            self._runners.start(self._collection_length)
        collected = self._ahead or self._runners.finish()
        self._ahead, self._collecting = None, False
        progress.steps += collected.steps
        for trainee in self._trainees.values():
            trainee.agent.count(collected.steps)
        if self._settings.overlap:
            self._runners.start(self._collection_length)
            self._collecting = True
        for name, batch in collected.batches.items():
            self._trainees[name].learn(batch, collected.steps, means)
        progress.episodes = []
        if collected.episodes:
            self._record_episodes(collected.episodes, progress, means)
        if self._policy_set.pool:
            self._policy_set.pool.record(collected.episodes, progress.steps, means)
        for name, control in self._cost_controls.items():
            metrics = control.after_learning(progress.steps - collected.steps, progress.steps)
            means.add(metrics, 1, self._trainees[name].prefix)

    def _start_cost_controls(self) -> None:
        for name, agent in self.agents.items():
            if name not in self._cost_controls and (penalty := agent.agent_core.cost_penalty):
                play = functools.partial(self._play_greedily, name)
                self._cost_controls[name] = CostControl(agent, penalty, play, self._settings.steps)

    def _play_greedily(self, name: str, episodes: int, number: int) -> Evaluation:
        """Plays in `env`, since `eval_env` must have no part in choosing the weights."""
        runners = self._runners
        settings = dataclasses.replace(self._settings, eval_episodes=episodes)
        seed = runners.seed + (number << _CHECK_SEED_BITS)
        with self.warning_filter.without_repeats():
            return run_evaluation.evaluate_policy_set(
                self._policy_set,
                runners.env_spec,
                runners.source,
                settings,
                seed,
                runners.legacy,
                name,
            )

    def _record_episodes(
        self, episodes: list[list[EpisodeResult]], progress: Progress, means: Means
    ) -> None:
        self._episodes_seen += len(episodes)
        results = [result for episode in episodes for result in episode]
        agents = self.agents
        progress.episodes = [result for result in results if result.policy in agents]
        means.add_episodes(progress.episodes, "episode/")
        for name in self._policy_set.given:
            of_policy = [result for result in results if result.policy == name]
            if name != DEFAULT_POLICY:
                means.add_episodes(of_policy, f"{name}/episode/")
            if name in agents:
                self._trainees[name].diagnostics.record_returns(
                    [result.total for result in of_policy], progress.steps
                )

    def evaluate(self, seed: int) -> Evaluation:
        return run_evaluation.evaluate_policy_set(
            self._policy_set,
            self._runners.env_spec,
            self._eval_env,
            self._settings,
            seed,
            self._runners.legacy,
        )

    def counts(self) -> Row:
        return (
            {"self_play/opponents_added": self._policy_set.pool.added}
            if self._policy_set.pool
            else {}
        )

    def check(self, row: Row) -> None:
        is_finished = row["step"] >= self._settings.steps
        for trainee in self._trainees.values():
            trainee.diagnostics.check(trainee.agent, row, self._runners.num_envs, is_finished)
        if is_finished or self._episodes_seen >= _EPISODES_TO_SHOW_A_KEY:
            with self.warning_filter.without_repeats():
                self._runners.warn_of_missing_info_keys(but=cost_limits_of(self.agents.values()))

    def policies(self) -> Tree:
        return self._policy_set.state()

    def state(self) -> Tree:
        self._finish_collection()
        ahead = None
        if self._ahead:
            batches = {name: batch.state() for name, batch in self._ahead.batches.items()}
            ahead = [batches, self._ahead.episodes, self._ahead.steps]
        return self._demonstrations.state() | {
            "held": {name: agent.held_steps() for name, agent in self.agents.items()},
            "fleet": self._runners.state(),
            "ahead": ahead,
            "cost_controls": {name: each.state() for name, each in self._cost_controls.items()},
            "diagnoses": [dataclasses.asdict(each.diagnostics) for each in self._trainees.values()],
        }

    def differences(self, tree: Tree) -> list[str]:
        return self._policy_set.differences(tree)

    def restore(self, tree: Tree) -> bool:
        self._demonstrations.attach(tree)  # The agents' states then replace what this moved.
        self._policy_set.restore(tree)
        self._serve_agents()
        for name, agent in self.agents.items():
            if tree["replay_is_whole"]:
                agent.restore_held_steps(tree["held"][name])
                agent.plan(self._settings.steps - tree["steps"])
            else:
                agent.begin(self._settings.steps - tree["steps"])
        for name, state in tree["cost_controls"].items():
            self._cost_controls[name].restore(state)
        self._start_trainees(tree["steps"], [Diagnostics(**each) for each in tree["diagnoses"]])
        if tree["ahead"]:
            fields, episodes, steps = tree["ahead"]
            batches = {
                n: SequenceBatch.from_state(self.agents[n].interface, f) for n, f in fields.items()
            }
            results = [[EpisodeResult(*result) for result in episode] for episode in episodes]
            self._ahead = CollectResult(batches, results, steps)
        if problem := self._runners.restore(tree["fleet"]):
            _log.warning(f"The resume is not exact: {problem}. New episodes start instead.")
        return tree["replay_is_whole"] and not problem
