"""A run in progress: what callbacks see, and what checkpoints hold."""

import copy
import logging
import math
import time
from collections.abc import Mapping
from typing import Any

from tfagents_lite.agents.agent import Agent
from tfagents_lite.collectors.policy_mapping import PolicyFor
from tfagents_lite.collectors.results import EpisodeResult
from tfagents_lite.errors import UserError
from tfagents_lite.evaluation.episodes import (
    OVER_LIMIT,
    Evaluation,
    as_metrics,
    cost_limits_of,
    final_over_limit,
)
from tfagents_lite.runtime.device import CPU, Device, current_device
from tfagents_lite.storage import archive
from tfagents_lite.storage.migrations import Tree, legacy_behavior
from tfagents_lite.storage.run_summary import RunSummary
from tfagents_lite.training import metrics, provenance
from tfagents_lite.training.differences import check_unchanged, setting_differences
from tfagents_lite.training.run_folder import RunFolder
from tfagents_lite.training.settings import RunSettings
from tfagents_lite.training.training import Training

# Runs that have none of these leave them out of their identity.
_WITHOUT_DATASETS = {"data": None, "demonstrations": None}

_log = logging.getLogger("tfagents_lite")


class Run:
    """A training run. Callbacks get it, and `train` and `train_offline` return it.

    Attributes:
        steps: The run's environment steps so far. In `train_offline`, its updates.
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
        training: Training,
        folder: RunFolder | None,
    ) -> None:
        self.steps = 0
        self.history: list[metrics.Row] = []
        self.episodes: list[EpisodeResult] = []
        self.evaluation: Evaluation | None = None
        self.callback_state: dict[str, Any] = {}
        self.exact = True
        self.stopped = False
        self.has_logged = False  # Whether `score_logged` has anything to look at.
        self.last_score: tuple[int, float] | None = None  # The step and value of `best_metric`.
        self.device = current_device()
        self._settings = settings
        self._identity = identity
        self._training = training
        self._folder = folder
        self._means = metrics.Means()
        self._logged = metrics.Means()  # What callbacks have logged after this collection.
        self._seconds = 0.0
        self._last_row_time = time.monotonic()
        self._last_row_step = 0
        self._last_checkpoint_step = 0
        self._has_evaluated = False  # Since this process began or resumed the run.

    @property
    def agents(self) -> dict[str, Agent]:
        """The agents that learn. One that was passed alone has the name ""."""
        return self._training.agents

    @property
    def opponents(self) -> list[Any]:
        """The snapshots in the pool of self-play."""
        return self._training.opponents

    def log(self, values: Mapping[str, float], count: float = 1) -> None:
        """Adds values to the next row of metrics, which holds their weighted means.

        If one of them is the run's `best_metric`, it scores the agent as it is now.

        Args:
            values: Numbers by name.
            count: Their weight in those means.
        """
        row = metrics.checked_values(values)
        self._means.add(row, count)
        self._logged.add(row, count)
        self.has_logged = True

    def add_policy(self, name: str, policy: Any, policy_for: PolicyFor = None) -> None:
        """Adds a player from the next episodes on. In self-play it joins the opponents.

        Args:
            name: A name that no policy of the run has.
            policy: An agent, a policy, "random" or a function of the observation.
            policy_for: Every player's policy from now on, as for `train`. Self-play takes none.
        """
        self._training.add_policy(name, policy, policy_for, self.steps)

    def call_envs(self, name: str, *arguments: object) -> list[Any]:
        """Calls a method of every training environment, wherever it runs, and returns the results.

        A resumed run repeats the calls on its new environments. Evaluations are not affected.

        Args:
            name: The method, of the environment or of one of its wrappers.
            *arguments: Plain data or arrays, so that a checkpoint can hold them.
        """
        return self._training.call_envs(name, *arguments)

    def stop(self) -> None:
        """Ends the run after this collection, with a checkpoint."""
        self.stopped = True

    # The rest is what the loop asks of it.

    def begin(self, summary: RunSummary, stored: Tree | None) -> None:
        if stored:
            self._restore(stored)
        else:
            self._training.begin()
        if self._folder:
            self._folder.begin(summary, stored)
            self.history = self._folder.metrics.rows
        if self._settings.progress or self.device != CPU:
            _log.info(f"Training on {self.device.name}.")
        if self.steps < self._settings.steps and self._training.has_stopped_learning(self.steps):
            _log.warning(
                "The learning rate has reached 0, so more steps teach nothing. It follows the "
                "schedule_steps that you gave. To go on, start a new run from these weights."
            )
        self._last_row_time = time.monotonic()
        self._last_row_step = self._last_checkpoint_step = self.steps

    def advance(self) -> None:
        self.evaluation = None
        self._training.advance(self, self._means)

    def evaluate(self) -> None:
        """Evaluates, and keeps the policies if they are the best so far."""
        with self._training.warning_filter.without_repeats():
            self.evaluation = self._training.evaluate(self._identity["seed"])
            scores = as_metrics(self.evaluation)
            self._means.add(scores)
            if self._settings.best_source == "evaluation":
                if not self._has_evaluated:
                    self._score_best_again()
                self._keep_if_best(scores)
            self._has_evaluated = True

    def _score_best_again(self) -> None:
        """A resumed run may evaluate otherwise, and scores on two scales cannot be compared."""
        best = self._folder.stored_best() if self._folder else None
        if not self._folder or not best or best["lineup"] != self._training.policies()["lineup"]:
            return
        agents = {name: agent for name, agent in self.agents.items() if name in best["agents"]}
        present = {name: agent.get_weights() for name, agent in agents.items()}
        try:
            for name, agent in agents.items():
                agent.set_weights(best["agents"][name]["weights"])
            scores = as_metrics(self._training.evaluate(self._identity["seed"]))
        finally:
            for name, agent in agents.items():
                agent.set_weights(present[name])
        self._folder.rescore_best(best, scores, self._settings.best_metric)

    def score_logged(self) -> None:
        """Keeps the policies if callbacks have just logged the best `best_metric` so far."""
        scores = self._logged.take()
        self.has_logged = False
        if self._settings.best_source == "callback" and self._settings.best_metric in scores:
            with self._training.warning_filter.without_repeats():
                evaluation = self.evaluation
                if not evaluation and self._folder and cost_limits_of(self.agents.values()):
                    evaluation = self._training.evaluate(self._identity["seed"])
                self._keep_if_best((as_metrics(evaluation) if evaluation else {}) | scores)

    def warn_if_never_scored(self) -> None:
        metric = self._settings.best_metric
        if self._settings.best_source == "callback" and not any(metric in r for r in self.history):
            _log.warning(f"No callback has logged best_metric={metric!r}, so no agent is the best.")

    def _keep_if_best(self, scores: dict[str, float]) -> None:
        metric = self._settings.best_metric
        if metric in scores:
            self.last_score = self.steps, scores[metric]
        if not self._folder:
            return
        if math.isnan(scores.get(metric, math.nan)):
            _log.warning(f"An evaluation gave no {metric}, so its agent cannot be the best.")
            return
        # The final check of the costs is longer than an evaluation, so it decides.
        if (excess := final_over_limit(self._means.so_far())) is not None:
            scores = scores | {OVER_LIMIT: excess}
        best = self._folder.best_scores
        if metric not in best or not self._rank(scores) < self._rank(best):
            self._folder.save_best(self._policies(), scores, metric)

    def _rank(self, scores: Mapping[str, float]) -> tuple[float, float]:
        """Higher is better. Keeping the cost limits comes before any score."""
        sign = -1 if self._settings.lower_is_better else 1
        return -scores.get(OVER_LIMIT, 0.0), sign * scores[self._settings.best_metric]

    def write_row(self) -> None:
        scores = self._training.validate()
        self._means.add(scores)
        if self._settings.best_source == "validation":
            with self._training.warning_filter.without_repeats():
                self._keep_if_best(scores)
        now = time.monotonic()
        elapsed = now - self._last_row_time
        self._seconds += elapsed
        row = {"step": self.steps, **self._means.take()}
        row[metrics.SECONDS] = self._seconds
        row[metrics.STEPS_PER_SECOND] = (self.steps - self._last_row_step) / max(elapsed, 1e-9)
        row[metrics.WALL_TIME] = time.time()
        row |= self._training.counts()
        self._last_row_time = now
        self._last_row_step = self.steps
        self.history.append(row)
        if self._folder:
            self._folder.metrics.write(row)
        self._training.check(row)

    def _policies(self) -> Tree:
        return self._training.policies() | {"identity": self._identity}

    def checkpoint(self) -> None:
        if not self._folder:
            return
        archive.check_storable(self.callback_state, "run.callback_state")
        tree = self._policies() | self._training.state()
        tree |= {
            "steps": self.steps,
            "seconds": self._seconds,
            "means": list(self._means.sums.items()),
            "callback_state": self.callback_state,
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
        stored = _WITHOUT_DATASETS | tree["identity"]
        identity = _WITHOUT_DATASETS | self._identity
        del identity["stream_seed"], identity["env_function"]
        if not identity["env"] or not stored["env"]:  # A function is compared below.
            del identity["env"]
        is_offline = identity["data"] or stored["data"]  # Its environment only evaluates.
        if is_offline:
            identity = {key: value for key, value in identity.items() if not key.startswith("env")}
        check_unchanged(
            self._training.differences(tree) + setting_differences(stored, identity), "run"
        )
        if not is_offline:
            found = provenance.env_differences(stored, self._identity)
            check_unchanged(found, "run", legacy_behavior(stored).only_warns)

    def _restore(self, tree: Tree) -> None:
        self._check_is_same_run(tree)
        self.steps = tree["steps"]
        self._seconds = tree["seconds"]
        self._means.sums = dict(tree["means"])
        self.callback_state = copy.deepcopy(tree["callback_state"])  # Writable arrays.
        _log.info(f"Resuming at step {self.steps:,}.")
        self.exact = self._training.restore(tree)
        before = Device(**tree["device"]) if tree["device"] else self.device
        if problem := self.device.why_inexact(before):
            self.exact = False
            _log.warning(f"The resume is not exact: {problem}.")
