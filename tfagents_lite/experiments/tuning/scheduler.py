"""Optuna proposes and prunes. Each trial is an ordinary run, and so is each check of the winner."""

import contextlib
import functools
import logging
import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import tqdm

from tfagents_lite.errors import DivergedError, UserError, require
from tfagents_lite.evaluation.episodes import as_metrics, cost_limits_of, final_over_limit
from tfagents_lite.experiments.job_process import Ask
from tfagents_lite.experiments.jobs import Job
from tfagents_lite.experiments.seeded_run import (
    RUN_FAILURES,
    train_seed,
)
from tfagents_lite.experiments.tuning.search_space import (
    SearchSpace,
)
from tfagents_lite.experiments.tuning.trial_store import (
    Trial,
    TrialStore,
)
from tfagents_lite.training.prior_run import PriorRun
from tfagents_lite.training.settings import RunSettings

if TYPE_CHECKING:
    import optuna

    from tfagents_lite.training.run import Run


CHECK_SEEDS_FROM = 10_000  # Beyond the seed of any trial.

_SEEDS_OF_A_SEARCH = 2 * CHECK_SEEDS_FROM
_UNPRUNED_SHARE = 0.4  # Of a trial's steps: a slow start may still end best.

_log = logging.getLogger("tfagents_lite")


class OverLimitError(RuntimeError):
    """A trial ended beyond its cost limits, so its score does not count."""


def score_interval(settings: RunSettings) -> int:
    """The steps between the points at which trials are compared, for pruning."""
    return settings.eval_every or settings.log_every


class TrialScheduler:
    """Makes the jobs of a search, and records their results. It stays in the calling process."""

    def __init__(
        self,
        make_agent: Callable[..., Any],
        config: Any,
        space: SearchSpace,
        settings: RunSettings,
        options: dict[str, Any],
        root: Path,
        store: TrialStore,
    ) -> None:
        self._optuna = require("optuna", extra="tune")
        self._make_agent = make_agent
        self._space = space
        self._settings = settings
        self._options = options | {"progress": False, "_prior_run": PriorRun(store.legacy, {})}
        self._options.pop("seed", None)  # Each run has its own.
        self._root = root
        self.store = store
        stride = 1 if store.legacy.overlapping_seeds else _SEEDS_OF_A_SEARCH
        self._seed = (settings.seed or 0) * stride
        unpruned = math.ceil(_UNPRUNED_SHARE * settings.steps / score_interval(settings))
        self.study = self._optuna.create_study(
            direction="minimize" if settings.lower_is_better else "maximize",
            pruner=self._optuna.pruners.MedianPruner(n_warmup_steps=unpruned),
        )

    def _ask(self, number: int) -> "optuna.Trial":
        # A sampler for each trial, so that a resumed search draws what an unbroken one would.
        self.study.sampler = self._optuna.samplers.TPESampler(seed=(self._seed + number) % 2**32)
        return self.study.ask(self._space.distributions)

    def _tell(self, trial: Trial, optuna_trial: "optuna.Trial") -> None:
        if trial.state == "complete":
            self.study.tell(optuna_trial, trial.score)
        else:  # The sampler avoids what was pruned, but learns nothing from a failure.
            self.study.tell(optuna_trial, state=self._optuna.trial.TrialState.PRUNED)

    def trial_jobs(self, count: int, bar: tqdm.tqdm) -> Iterator[Job]:
        unfinished = []
        for number, trial in enumerate(self.store.trials):
            self.study.enqueue_trial(trial.settings)
            optuna_trial = self._ask(number)
            for evaluation, score in trial.evaluations:
                optuna_trial.report(score, evaluation)
            if trial.state == "running":
                unfinished.append((trial, optuna_trial))
            else:
                self._tell(trial, optuna_trial)
                bar.update()
        for trial, optuna_trial in unfinished:
            yield self._trial_job(trial, optuna_trial, bar)
        for number in range(len(self.store.trials), count):
            optuna_trial = self._ask(number)
            trial = Trial(f"trials/{number}", self._seed + number, optuna_trial.params)
            self.store.trials.append(trial)
            yield self._trial_job(trial, optuna_trial, bar)

    def _trial_job(self, trial: Trial, optuna_trial: "optuna.Trial", bar: tqdm.tqdm) -> Job:
        def should_stop(evaluation: int, score: float) -> bool:
            if evaluation not in dict(trial.evaluations):  # A resumed run repeats some.
                trial.evaluations.append((evaluation, score))
                optuna_trial.report(score, evaluation)
                if optuna_trial.should_prune():
                    trial.state = "pruned"
                self.store.save()
            return trial.state == "pruned"

        def finish(outcome: float | Exception) -> None:
            self._record(trial, outcome, bar)
            self._tell(trial, optuna_trial)

        self.store.save()
        return Job(trial.name, self._work(trial), finish, should_stop)

    def _work(self, trial: Trial) -> Callable[[Ask], float]:
        make_agent = functools.partial(self._make_agent, self._space.config(trial.settings))
        return functools.partial(
            _run_trial,
            make_agent,
            trial.seed,
            self._root / trial.name,
            self._settings,
            self._options,
        )

    def _record(self, trial: Trial, outcome: float | Exception, bar: tqdm.tqdm) -> None:
        if isinstance(outcome, (*RUN_FAILURES, OverLimitError)):
            trial.state = "failed"
            trial.error = str(outcome)
            _log.warning(f"{trial.name} failed, and the search goes on. {outcome}")
        elif isinstance(outcome, Exception):
            self._forget_if_nothing_ran()
            raise outcome
        elif trial.state == "running":
            trial.state = "complete"
            trial.score = outcome
        self.store.save()
        bar.update()

    def _forget_if_nothing_ran(self) -> None:
        """A mistake in the call must not tie root_dir to that call."""
        if all(trial.state == "running" and not trial.evaluations for trial in self.store.trials):
            self.store.trials.clear()
            self.store.save()

    def best(self) -> Trial:
        if not any(trial.state == "complete" for trial in self.store.trials):
            raise UserError(f"Every trial failed. The last: {self.store.trials[-1].error}")
        return self.store.trials[self.study.best_trial.number]

    def checks(self, best: Trial, count: int) -> dict[str, list[Trial]]:
        """Both sides get the same seeds, which no trial had."""
        known = {check.name: check for check in self.store.checks}
        first = self._seed + CHECK_SEEDS_FROM
        sides = {
            "winner": (f"check/trial-{Path(best.name).name}", best.settings),
            "baseline": ("check/baseline", {}),
        }
        checks: dict[str, list[Trial]] = {side: [] for side in sides}
        for side, (folder, settings) in sides.items():
            for seed in range(first, first + count):
                name = f"{folder}/{seed}"
                checks[side].append(known.setdefault(name, Trial(name, seed, settings)))
        self.store.checks = list(known.values())
        return checks

    def check_jobs(self, checks: dict[str, list[Trial]], bar: tqdm.tqdm) -> Iterator[Job]:
        for side in checks.values():
            for check in side:
                if check.state == "running":
                    finish = functools.partial(self._record, check, bar=bar)
                    yield Job(check.name, self._work(check), finish)
                else:
                    bar.update()


def _run_trial(
    make_agent: Callable[..., Any],
    seed: int,
    folder: Path,
    settings: RunSettings,
    options: dict[str, Any],
    ask: Ask,
) -> float:
    """Returns the run's final score. After each score, `ask` says whether it is pruned."""
    metric = settings.best_metric

    def report(run: "Run") -> None:
        is_last = run.steps >= settings.steps
        if settings.best_source == "evaluation":
            if is_last and run.evaluation is None:
                run.evaluate()
            if run.evaluation and metric not in as_metrics(run.evaluation):
                raise UserError(f"The search needs {metric}, but an evaluation did not give it.")
        if run.last_score is None:
            return
        (step, score), run.last_score = run.last_score, None
        if not math.isfinite(score):
            raise DivergedError(f"{metric} is {score} at step {step:,}.")
        # Midway, a run swings about its cost limits, and scores most while it breaks them.
        can_be_pruned = not is_last and not cost_limits_of(run.agents.values())
        if can_be_pruned and ask(step // score_interval(settings), score):
            run.stop()

    history = train_seed(make_agent, seed, folder, options, report).history
    scores = [row[metric] for row in history if metric in row]
    if not scores:
        raise UserError(f"A trial ended without {metric}. Did a callback stop it, or not log that?")
    if not math.isfinite(scores[-1]):
        raise DivergedError(f"{metric} is {scores[-1]}.")
    if final_over_limit(history[-1]):
        raise OverLimitError("Its policy does not keep the cost_limits.")
    return scores[-1]


@contextlib.contextmanager
def quiet_optuna() -> Iterator[None]:
    logs = require("optuna", extra="tune").logging
    before = logs.get_verbosity()
    logs.set_verbosity(logs.WARNING)
    try:
        yield
    finally:
        logs.set_verbosity(before)
