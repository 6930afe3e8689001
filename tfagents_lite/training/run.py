"""A run in progress: what callbacks see, and what checkpoints hold."""

import contextlib
import copy
import dataclasses
import logging
import math
import time
from collections.abc import Iterator, Mapping
from typing import Any

from tfagents_lite.agents.agent import Agent
from tfagents_lite.collectors.lineup import SOLE, PolicyFor
from tfagents_lite.collectors.pool import Collected, RunnerPool
from tfagents_lite.collectors.results import EpisodeResult
from tfagents_lite.data.batch import SequenceBatch
from tfagents_lite.errors import UserError
from tfagents_lite.storage import archive
from tfagents_lite.training import loading, metrics, run_evaluation
from tfagents_lite.training.device import CPU, Device, current_device
from tfagents_lite.training.diagnosis import Diagnosis
from tfagents_lite.training.evaluation import Evaluation
from tfagents_lite.training.reading import Tree
from tfagents_lite.training.roster import Roster
from tfagents_lite.training.run_folder import RunFolder
from tfagents_lite.training.settings import RunSettings

_EPISODES_TO_SHOW_A_KEY = 50

_log = logging.getLogger("tfagents_lite")


class Run:
    """What callbacks get, and `train` returns. Methods without `Args:` are the loop's, but `stop`.

    Attributes:
        steps: The run's environment steps so far.
        history: The rows of metrics written so far.
        episodes: The learning players' episodes that ended in the last collection. Each has
            `total`, `length`, `infos`, `policy` and `player`.
        evaluation: What `evaluate` returned, if the last collection was followed by one.
        callback_state: A dict for callbacks, which checkpoints keep. It takes numbers, text,
            arrays, and lists and dicts of them.
        exact: False after a resume that may not go on as an unbroken run would.
    """

    def __init__(
        self,
        settings: RunSettings,
        identity: dict[str, Any],
        runners: RunnerPool,
        roster: Roster,
        folder: RunFolder | None,
        eval_env: Any,
    ) -> None:
        self.steps = 0
        self.history: list[metrics.Row] = []
        self.episodes: list[EpisodeResult] = []
        self.evaluation: Evaluation | None = None
        self.callback_state: dict[str, Any] = {}
        self.exact = True
        self.stopped = False
        self.device = current_device()
        self._settings = settings
        self._identity = identity
        self._runners = runners
        self._roster = roster
        self._folder = folder
        self._eval_env = eval_env
        self._means = metrics.Means()
        self._diagnoses: dict[str, Diagnosis] = {}
        self._ahead: Collected | None = None  # With overlap: collected, and not yet learned from.
        self._collecting = False
        self._seconds = 0.0
        self._last_row_time = time.monotonic()
        self._last_row_step = 0
        self._last_checkpoint_step = 0
        self._episodes_seen = 0  # Since this process took up the run.
        self._warned: set[str] = set()

    @property
    def agents(self) -> dict[str, Agent]:
        """The agents that learn. One that was passed alone has the name ""."""
        return self._roster.agents

    @property
    def opponents(self) -> list[Any]:
        """The snapshots in the pool of self-play."""
        return list(self._roster.pool.snapshots) if self._roster.pool else []

    def log(self, values: Mapping[str, float], count: float = 1) -> None:
        """Adds values to the next row of metrics, which holds their weighted means.

        Args:
            values: Numbers by name.
            count: Their weight in those means.
        """
        self._means.add(metrics.checked(values), count)

    def add_policy(self, name: str, policy: Any, policy_for: PolicyFor = None) -> None:
        """Adds a player from the next episodes on. In self-play it joins the opponents.

        Args:
            name: A name that no policy of the run has.
            policy: An agent, a policy, "random" or a function of the observation.
            policy_for: Every player's policy from now on, as for `train`. Self-play takes none.
        """
        self._settle()
        self._check_overlap({name: policy})
        self._roster.add(name, policy, policy_for)
        if name in self.agents:
            self.agents[name].begin(max(self._settings.steps - self.steps, 1))
            self._watch_new_agents()

    def call_envs(self, name: str, *arguments: object) -> list[Any]:
        """Calls a method of every training environment, wherever it runs, and returns the results.

        A resumed run repeats the calls on its new environments. Evaluations are not affected.

        Args:
            name: The method, of the environment or of one of its wrappers.
            *arguments: Plain data or arrays, so that a checkpoint can hold them.
        """
        self._settle()
        return self._runners.call_envs(name, *arguments)

    def stop(self) -> None:
        """Ends the run after this collection, with a checkpoint."""
        self.stopped = True

    def _check_overlap(self, given: Mapping[str, Any]) -> None:
        on_policy = [a for a in given.values() if isinstance(a, Agent) and a.is_on_policy]
        if self._settings.overlap and on_policy:
            raise UserError("overlap is for DQN and SAC. PPO needs steps from its present weights.")

    def _watch_new_agents(self) -> None:
        for name, agent in self.agents.items():
            if name not in self._diagnoses:
                self._diagnoses[name] = Diagnosis(name, self.steps, agent.counters.gradient_steps)

    @contextlib.contextmanager
    def _without_repeated_warnings(self) -> Iterator[None]:
        def is_new(record: logging.LogRecord) -> bool:
            was_said = record.getMessage() in self._warned
            self._warned.add(record.getMessage())
            return not was_said

        _log.addFilter(is_new)
        try:
            yield
        finally:
            _log.removeFilter(is_new)

    def begin(self, summary: dict[str, Any], stored: Tree | None) -> None:
        self._check_overlap(self.agents)
        if stored:
            self._restore(stored)
        else:
            for agent in self.agents.values():
                agent.begin(self._settings.steps)
        self._watch_new_agents()
        if self._folder:
            self._folder.begin(summary, stored)
            self.history = self._folder.metrics.rows
        if self._settings.progress or self.device != CPU:
            _log.info(f"Training on {self.device.name}.")
        is_over = self.steps >= self._settings.steps
        if not is_over and any(agent.has_stopped_learning for agent in self.agents.values()):
            _log.warning(
                "The learning rate has reached 0, so more steps teach nothing. To go on, start a "
                "new run from these weights."
            )
        self._last_row_time = time.monotonic()
        self._last_row_step = self._last_checkpoint_step = self.steps

    def _start_collection(self) -> None:
        envs = self._runners.num_envs
        self._runners.start(min([agent.collection_length(envs) for agent in self.agents.values()]))
        self._collecting = True

    def _settle(self) -> None:
        if self._collecting:
            self._ahead = self._runners.finish()
            self._collecting = False

    def advance(self) -> None:
        """Collects once, and runs the updates that are then owed."""
        if not self._ahead and not self._collecting:
            self._start_collection()
        self._settle()
        collected = self._ahead
        assert collected
        self._ahead = None
        self.evaluation = None
        self.steps += collected.steps
        for agent in self.agents.values():
            agent.count(collected.steps)
        if self._settings.overlap:
            self._start_collection()
        for name, batch in collected.batches.items():
            self._diagnoses[name].see_rewards(batch.rewards)
            for result in self.agents[name].learn(batch, collected.steps, self._runners.num_envs):
                self._means.add(result.metrics, result.gradient_steps, f"{name}/train/".lstrip("/"))
        self.episodes = []
        if collected.episodes:
            self._count(collected.episodes)
        if self._roster.pool:
            self._roster.pool.record(collected.episodes, self.steps, self._means)

    def _count(self, episodes: list[list[EpisodeResult]]) -> None:
        self._episodes_seen += len(episodes)
        results = [result for episode in episodes for result in episode]
        agents = self.agents
        self.episodes = [result for result in results if result.policy in agents]
        self._means.add_episodes(self.episodes, "episode/")
        for name in self._roster.given:
            own = [result for result in results if result.policy == name]
            if name != SOLE:
                self._means.add_episodes(own, f"{name}/episode/")
            if name in agents:
                self._diagnoses[name].see_returns([result.total for result in own], self.steps)

    def evaluate(self) -> None:
        """Evaluates, and keeps the policies if they are the best so far."""
        info = self._runners.info
        with self._without_repeated_warnings():
            self.evaluation = run_evaluation.evaluate_roster(
                self._roster, info, self._eval_env, self._settings, self._identity["seed"]
            )
            scores = run_evaluation.as_metrics(self.evaluation)
            self._means.add(scores)
            self._keep_if_best(scores)

    def _keep_if_best(self, scores: dict[str, float]) -> None:
        if not self._folder:
            return
        metric = self._settings.best_metric
        if math.isnan(scores.get(metric, math.nan)):
            _log.warning(f"An evaluation gave no {metric}, so its agent cannot be the best.")
            return
        best = self._folder.best_score(metric)
        sign = -1 if self._settings.lower_is_better else 1
        if best is None or not sign * scores[metric] < sign * best:
            self._folder.save_best(self._policies(), scores, metric)

    def write_row(self) -> None:
        now = time.monotonic()
        elapsed = now - self._last_row_time
        self._seconds += elapsed
        row = {"step": self.steps, **self._means.take()}
        row[metrics.SECONDS] = self._seconds
        row[metrics.STEPS_PER_SECOND] = (self.steps - self._last_row_step) / max(elapsed, 1e-9)
        row[metrics.WALL_TIME] = time.time()
        if self._roster.pool:
            row["self_play/opponents_added"] = self._roster.pool.added
        self._last_row_time = now
        self._last_row_step = self.steps
        self.history.append(row)
        if self._folder:
            self._folder.metrics.write(row)
        is_finished = self.steps >= self._settings.steps
        for name, agent in self.agents.items():
            self._diagnoses[name].check(agent, row, self._runners.num_envs, is_finished)
        if is_finished or self._episodes_seen >= _EPISODES_TO_SHOW_A_KEY:
            with self._without_repeated_warnings():
                self._runners.warn_of_missing_info_keys()

    def _policies(self) -> Tree:
        return self._roster.state() | {"identity": self._identity}

    def checkpoint(self) -> None:
        if not self._folder:
            return
        archive.check_storable(self.callback_state, "run.callback_state")
        self._settle()
        ahead = None
        if self._ahead:
            batches = {name: batch.state() for name, batch in self._ahead.batches.items()}
            ahead = [batches, self._ahead.episodes, self._ahead.steps]
        tree = self._policies() | {
            "steps": self.steps,
            "seconds": self._seconds,
            "held": {name: agent.held_steps() for name, agent in self.agents.items()},
            "fleet": self._runners.state(),
            "ahead": ahead,
            "means": list(self._means.sums.items()),
            "callback_state": self.callback_state,
            "diagnoses": [dataclasses.asdict(each) for each in self._diagnoses.values()],
            "device": self.device._asdict(),
        }
        self._folder.save_checkpoint(self.steps, tree, self._settings.keep_checkpoints)
        self._last_checkpoint_step = self.steps

    def rescue(self) -> None:
        """After an error, keeps the policies for `load`. A resume ignores them, to stay exact."""
        if self._folder and self.steps > self._last_checkpoint_step:
            try:
                self._folder.save_rescued(self._policies())
            except UserError as error:  # The first error matters more.
                _log.warning(f"The agent of step {self.steps:,} is not kept. {error}")

    def _check_is_same_run(self, tree: Tree) -> None:
        identity = {k: v for k, v in self._identity.items() if k != "stream_seed"}
        if not identity["env"] or not tree["identity"]["env"]:  # A function has no name to compare.
            del identity["env"]
        found = self._roster.differences(tree) + loading.differences(tree["identity"], identity)
        if found:
            raise UserError(
                f"This is not the run that root_dir holds: {'; '.join(dict.fromkeys(found))}. "
                "Use its settings, or another root_dir."
            )

    def _restore(self, tree: Tree) -> None:
        self._check_is_same_run(tree)
        self._roster.restore(tree)
        for name, agent in self.agents.items():
            if tree["replay_is_whole"]:
                agent.restore_held_steps(tree["held"][name])
            else:
                self.exact = False
                agent.begin(self._settings.steps)
        self.steps = tree["steps"]
        self._seconds = tree["seconds"]
        self._means.sums = dict(tree["means"])
        self.callback_state = copy.deepcopy(tree.get("callback_state", {}))  # Writable arrays.
        self._diagnoses = {each["name"]: Diagnosis(**each) for each in tree.get("diagnoses", [])}
        if tree["ahead"]:
            fields, episodes, steps = tree["ahead"]
            batches = {
                n: SequenceBatch.from_state(self.agents[n].interface, f) for n, f in fields.items()
            }
            results = [[EpisodeResult(*result) for result in episode] for episode in episodes]
            self._ahead = Collected(batches, results, steps)
        _log.info(f"Resuming at step {self.steps:,}.")
        if problem := self._runners.restore(tree["fleet"]):
            self.exact = False
            _log.warning(f"The resume is not exact: {problem}. New episodes start instead.")
        before = Device(**tree["device"]) if "device" in tree else self.device
        if problem := self.device.why_inexact(before):
            self.exact = False
            _log.warning(f"The resume is not exact: {problem}.")
