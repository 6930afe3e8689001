"""Optuna proposes and prunes. Each trial is an ordinary run, and so is each check of the winner."""

import contextlib
import dataclasses
import functools
import logging
import math
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import tqdm

import tfagents_lite
from tfagents_lite.algorithms.configs import CONFIGS
from tfagents_lite.data.batch import SequenceBatch
from tfagents_lite.data.dataset import fingerprint
from tfagents_lite.environments.factory import EnvFactory
from tfagents_lite.errors import DivergedError, UserError, check_count, require
from tfagents_lite.evaluation.episodes import as_metrics
from tfagents_lite.experiments.comparison import ENOUGH_SEEDS, Comparison, compare
from tfagents_lite.experiments.jobs import Ask, Job, JobLostError, new_agent, own_copy, run_jobs
from tfagents_lite.experiments.seeds import check_maker, options_for_jobs
from tfagents_lite.experiments.tuning.search_space import (
    Dimension,
    SearchSpace,
    default_space,
    stored_space,
)
from tfagents_lite.experiments.tuning.trial_store import (
    Trial,
    TrialStore,
    read_search,
)
from tfagents_lite.settings.base import default_of
from tfagents_lite.settings.configs import FACTORIES
from tfagents_lite.settings.resolution import stored_settings
from tfagents_lite.settings.unset import changed_values, given_values, is_unset
from tfagents_lite.storage import files
from tfagents_lite.storage.paths import PathLike, local_path
from tfagents_lite.storage.run_layout import METRICS_FILE
from tfagents_lite.training import provenance, run_specs
from tfagents_lite.training.prior_run import PriorRun
from tfagents_lite.training.settings import RunSettings, run_settings

if TYPE_CHECKING:
    import optuna

    from tfagents_lite.training.run import Run

DEFAULT_TRIALS = 20
SPEC_FILE = "best.flags"

_EVALUATIONS = 5  # Of each trial, unless eval_every is given.
_UNPRUNED_SHARE = 0.4  # Of a trial's steps: a slow start may still end best.
_CHECK_SEEDS_FROM = 10_000  # Beyond the seed of any trial.
_SEEDS_OF_A_SEARCH = 2 * _CHECK_SEEDS_FROM
_ARGUMENTS_OF_TRAIN = (
    *("env", "eval_env", "callbacks", "policy_for", "self_play"),
    *("demonstrations", "demonstration_share"),
)
# The flags that decide what `make_agent` builds, beside the config.
_AGENT_FLAGS = ("agent", "init_from", "central_critic", "override", *FACTORIES)
# Run settings that leave every score as it is, so a search may resume with others.
_FREE_SETTINGS = (
    *("num_workers", "ray_address", "worker_timeout", "max_restarts", "log_every"),
    *("checkpoint_every", "keep_checkpoints", "progress", "lock"),
)

_log = logging.getLogger("tfagents_lite")


@dataclasses.dataclass(frozen=True, repr=False)
class Search:
    """What `tune` returns. It prints as a report.

    Attributes:
        config: The winner's config.
        best: The winning trial. Its score is flattered by having been picked.
        trials: All trials, in order.
        check: The "winner" against the "baseline" on fresh seeds, unless `check_seeds` was 0.
        spec: The run spec with the winner's settings.
        study: The Optuna study, for its plots and importances.
    """

    config: Any
    best: Trial
    trials: list[Trial]
    check: Comparison | None
    spec: Path
    study: "optuna.Study"

    def __repr__(self) -> str:
        states = [trial.state for trial in self.trials]
        counts = ", ".join(f"{states.count(state)} {state}" for state in sorted(set(states)))
        settings = " ".join(run_specs.as_flags(self.best.settings))
        lines = [
            f"Trials: {counts}.",
            f"The winner is {self.best.name}, with {self.best.score:,.6g}: {settings}",
            f"Its run spec is {self.spec}",
        ]
        if self.check:
            lines += [f"On fresh seeds:\n{self.check}", *_conclusion(self.check)]
        return "\n".join(lines)


def _conclusion(check: Comparison) -> list[str]:
    contest = check.contests.get(("winner", "baseline"))
    if contest and contest.verdict == "better":
        return []
    if contest and contest.verdict.startswith("too few"):
        return ["The check has too few seeds to show that anything beat the baseline."]
    return [
        "Nothing beat the baseline, which is the defaults and any settings that you gave. Keep it."
    ]


def tune(
    make_agent: Callable[..., Any],
    env: Any,
    *,
    config: Any,
    steps: int,
    root_dir: PathLike,
    trials: int = DEFAULT_TRIALS,
    space: Mapping[str, Dimension] | None = None,
    check_seeds: int = ENOUGH_SEEDS,
    parallel: int = 1,
    spec_flags: list[str] | None = None,
    **options: Any,
) -> Search:
    """Searches for the settings whose final evaluation is best, and checks them on fresh seeds.

    The same call resumes a search, and a larger `trials` extends it. It needs the extra `tune`.

    Args:
        make_agent: Takes `(config, seed=)` and returns a new agent, or a dict of them, as
            `functools.partial(tfl.PPO, observation_space, action_space)` does.
        env: An id, or a function or class that makes an environment.
        config: The baseline, such as `tfl.PPOConfig()`. Trials are copies with other values.
        steps: The environment steps of each trial.
        root_dir: Where the trials, the checks and the winner's run spec go.
        trials: How many trials the whole search has.
        space: Maps a setting to a list of choices, `(low, high)` or `(low, high, "log")`. Unset:
            the usual space for this agent, less the settings that `config` has changed.
        check_seeds: On how many fresh seeds the winner and the baseline are then compared.
        parallel: How many runs train at once, each in a process of its own. With 1 they take
            turns in this process, and the search repeats exactly.
        spec_flags: Lines for the run spec that name your code, such as `--env=shop.py:make`.
        **options: The other arguments of `train`. `best_metric` and `lower_is_better` say what
            is best, and `eval_every` defaults to a fifth of `steps`.
    """
    root = local_path(root_dir, "root_dir")
    check_maker(make_agent, "config", "seed=")
    if not dataclasses.is_dataclass(config) or isinstance(config, type):
        raise UserError(f"config takes settings such as tfl.PPOConfig(), but is {config!r:.60}.")
    if check_count("trials", trials) > _CHECK_SEEDS_FROM:
        raise UserError(f"trials takes at most {_CHECK_SEEDS_FROM:,}, but is {trials:,}.")
    if check_count("check_seeds", check_seeds, 0) > _CHECK_SEEDS_FROM:
        raise UserError(f"check_seeds takes at most {_CHECK_SEEDS_FROM:,}, but is {check_seeds:,}.")
    if isinstance(env, SequenceBatch):
        raise UserError("tune needs an environment. Pass logs beside it as demonstrations=.")
    if (root / METRICS_FILE).exists():
        raise UserError(f"{root} holds a single run. Give the search a root_dir of its own.")
    if options.get("eval_every") is None:
        options["eval_every"] = max(check_count("steps", steps) // _EVALUATIONS, 1)
    plain = {name: value for name, value in options.items() if name not in _ARGUMENTS_OF_TRAIN}
    settings = run_settings(steps=steps, **plain)
    options = options_for_jobs(env, check_count("parallel", parallel), steps=steps, **options)
    stored = read_search(root)
    older = stored["identity"] if stored and stored["stored_defaults"] else None
    if stored and older:
        space = stored_space(older["space"]) if space is None else space
        config = _as_stored(config, older | stored["stored_defaults"])
        if older["self_play"] and (pool := options.get("self_play")):
            options["self_play"] = dataclasses.replace(
                pool, **older["self_play"] | given_values(pool)
            )
    search_space = SearchSpace(config, default_space(config) if space is None else space)
    identity = _identity(config, search_space, settings, options, spec_flags or [])
    if older:
        identity["config"] = older["config"] | given_values(config)

    with files.locked_folder(root, settings.lock), _quiet_optuna():
        ledger = TrialStore(root, identity, _inputs(make_agent, options, spec_flags or []))
        tuner = _Tuner(make_agent, config, search_space, settings, options, root, ledger)
        runs = trials + 2 * check_seeds
        with tqdm.tqdm(total=runs, unit="run", disable=not settings.progress) as bar:
            run_jobs(tuner.trial_jobs(trials, bar), parallel)
            best = tuner.best()
            winner = search_space.config(best.settings)
            spec = _spec(winner, best, settings, options, spec_flags)
            files.write_text(root / SPEC_FILE, spec)
            checks = tuner.checks(best, check_seeds)
            run_jobs(tuner.check_jobs(checks, bar), parallel)
    check = _compare_checks(checks, settings) if check_seeds else None
    return Search(winner, best, tuner.ledger.trials, check, root / SPEC_FILE, tuner.study)


class _Tuner:
    """Only the calling process touches the study and the ledger."""

    def __init__(
        self,
        make_agent: Callable[..., Any],
        config: Any,
        space: SearchSpace,
        settings: RunSettings,
        options: dict[str, Any],
        root: Path,
        ledger: TrialStore,
    ) -> None:
        self._optuna = require("optuna", extra="tune")
        self._make_agent = make_agent
        self._space = space
        self._settings = settings
        self._options = options | {"progress": False, "_prior_run": PriorRun(ledger.legacy, {})}
        self._root = root
        self.ledger = ledger
        stride = 1 if ledger.legacy.overlapping_seeds else _SEEDS_OF_A_SEARCH
        self._seed = (settings.seed or 0) * stride
        if not self.ledger.trials and (root / SPEC_FILE).exists():
            raise UserError(f"{root / SPEC_FILE} would be overwritten. Use another root_dir.")
        unpruned = math.ceil(_UNPRUNED_SHARE * settings.steps / options["eval_every"])
        self.study = self._optuna.create_study(
            direction="minimize" if settings.lower_is_better else "maximize",
            pruner=self._optuna.pruners.MedianPruner(n_warmup_steps=unpruned),
        )

    def _ask(self, number: int) -> "optuna.Trial":
        # A sampler for each trial, so that a resumed search draws what an unbroken one would.
        self.study.sampler = self._optuna.samplers.TPESampler(seed=(self._seed + number) % 2**32)
        return self.study.ask(self._space.distributions)

    def _tell(self, trial: Trial, asked: "optuna.Trial") -> None:
        if trial.state == "complete":
            self.study.tell(asked, trial.score)
        else:  # The sampler avoids what was pruned, but learns nothing from a failure.
            self.study.tell(asked, state=self._optuna.trial.TrialState.PRUNED)

    def trial_jobs(self, count: int, bar: tqdm.tqdm) -> Iterator[Job]:
        unfinished = []
        for number, trial in enumerate(self.ledger.trials):
            self.study.enqueue_trial(trial.settings)
            asked = self._ask(number)
            for evaluation, score in trial.evaluations:
                asked.report(score, evaluation)
            if trial.state == "running":
                unfinished.append((trial, asked))
            else:
                self._tell(trial, asked)
                bar.update()
        for trial, asked in unfinished:
            yield self._trial_job(trial, asked, bar)
        for number in range(len(self.ledger.trials), count):
            asked = self._ask(number)
            trial = Trial(f"trials/{number}", self._seed + number, asked.params)
            self.ledger.trials.append(trial)
            yield self._trial_job(trial, asked, bar)

    def _trial_job(self, trial: Trial, asked: "optuna.Trial", bar: tqdm.tqdm) -> Job:
        def should_stop(evaluation: int, score: float) -> bool:
            if evaluation not in dict(trial.evaluations):  # A resumed run repeats some.
                trial.evaluations.append((evaluation, score))
                asked.report(score, evaluation)
                if asked.should_prune():
                    trial.state = "pruned"
                self.ledger.save()
            return trial.state == "pruned"

        def finish(outcome: float | Exception) -> None:
            self._record(trial, outcome, bar)
            self._tell(trial, asked)

        self.ledger.save()
        return Job(trial.name, self._work(trial), finish, should_stop)

    def _work(self, trial: Trial) -> Callable[[Ask], float]:
        make_agent = functools.partial(self._make_agent, self._space.config(trial.settings))
        options = self._options | {"seed": trial.seed, "root_dir": self._root / trial.name}
        return functools.partial(_run_trial, make_agent, self._settings, options)

    def _record(self, trial: Trial, outcome: float | Exception, bar: tqdm.tqdm) -> None:
        if isinstance(outcome, DivergedError | JobLostError):
            trial.state = "failed"
            trial.error = str(outcome)
            _log.warning(f"{trial.name} failed, and the search goes on. {outcome}")
        elif isinstance(outcome, Exception):
            self._forget_if_nothing_ran()
            raise outcome
        elif trial.state == "running":
            trial.state = "complete"
            trial.score = outcome
        self.ledger.save()
        bar.update()

    def _forget_if_nothing_ran(self) -> None:
        """A mistake in the call must not tie root_dir to that call."""
        if all(trial.state == "running" and not trial.evaluations for trial in self.ledger.trials):
            self.ledger.trials.clear()
            self.ledger.save()

    def best(self) -> Trial:
        if not any(trial.state == "complete" for trial in self.ledger.trials):
            raise UserError(f"Every trial failed. The last: {self.ledger.trials[-1].error}")
        return self.ledger.trials[self.study.best_trial.number]

    def checks(self, best: Trial, count: int) -> dict[str, list[Trial]]:
        """Both sides get the same seeds, which no trial had."""
        known = {check.name: check for check in self.ledger.checks}
        first = self._seed + _CHECK_SEEDS_FROM
        sides = {
            "winner": (f"check/trial-{Path(best.name).name}", best.settings),
            "baseline": ("check/baseline", {}),
        }
        checks: dict[str, list[Trial]] = {side: [] for side in sides}
        for side, (folder, settings) in sides.items():
            for seed in range(first, first + count):
                name = f"{folder}/{seed}"
                checks[side].append(known.setdefault(name, Trial(name, seed, settings)))
        self.ledger.checks = list(known.values())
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
    make_agent: Callable[..., Any], settings: RunSettings, options: dict[str, Any], ask: Ask
) -> float:
    metric = settings.best_metric

    def report(run: "Run") -> None:
        is_last = run.steps >= settings.steps
        if is_last and run.evaluation is None:
            run.evaluate()
        if run.evaluation is None:
            return
        score = as_metrics(run.evaluation).get(metric)
        if score is None:
            raise UserError(f"The search needs {metric}, but an evaluation did not give it.")
        if not math.isfinite(score):
            raise DivergedError(f"{metric} is {score} at step {run.steps:,}.")
        if not is_last and ask(run.steps // options["eval_every"], score):
            run.stop()

    options = options | {"callbacks": [*own_copy(options["callbacks"], "the callbacks"), report]}
    with new_agent(make_agent, options["seed"]) as agent:
        history = tfagents_lite.train(agent, **options).history
    scores = [row[metric] for row in history if metric in row]
    if not scores:
        raise UserError(f"A trial ended without {metric}. Did a callback stop it early?")
    if not math.isfinite(scores[-1]):
        raise DivergedError(f"{metric} is {scores[-1]}.")
    return scores[-1]


def _compare_checks(checks: dict[str, list[Trial]], settings: RunSettings) -> Comparison | None:
    scores = {}
    notes = []
    for side, runs in checks.items():
        if finished := [run.score for run in runs if run.score is not None]:
            scores[side] = finished
        if failed := len(runs) - len(finished):
            notes.append(f"The {side} failed on {failed} of {len(runs)} seeds, which are left out.")
    if not scores:
        return None
    comparison = compare(
        scores, metric=settings.best_metric, lower_is_better=settings.lower_is_better
    )
    return dataclasses.replace(comparison, notes=notes + comparison.notes)


def _as_stored(config: Any, identity: dict[str, Any]) -> Any:
    """A search that an older release began keeps that release's defaults as its baseline."""
    if identity["agent"] != type(config).__name__:
        return config
    stored = stored_settings(type(config), identity)
    unset = [f for f in dataclasses.fields(config) if is_unset(getattr(config, f.name))]
    kept = {
        f.name: stored[f.name]
        for f in unset
        if f.name in stored and stored[f.name] != default_of(f)
    }
    return dataclasses.replace(config, **kept)


def _identity(
    config: Any,
    space: SearchSpace,
    settings: RunSettings,
    options: dict[str, Any],
    flags: list[str],
) -> dict[str, Any]:
    """What must stay the same for trials to be comparable."""
    run = dataclasses.asdict(settings)
    identity = {name: value for name, value in run.items() if name not in _FREE_SETTINGS}
    for name in ("env", "eval_env"):
        source = options[name]
        identity[name] = source.description() if isinstance(source, EnvFactory) else None
    return identity | {
        "agent": type(config).__name__,
        "config": {field.name: "unset" for field in dataclasses.fields(config)}
        | given_values(config),
        "self_play": options.get("self_play") and given_values(options["self_play"]),
        "novelty": sorted(flag for flag in flags if flag.startswith("--novelty_")),
        "space": sorted(space.description().items()),
    }


def _inputs(
    make_agent: Callable[..., Any], options: dict[str, Any], flags: list[str]
) -> dict[str, Any]:
    """What else decides the scores, as far as it can be recorded."""
    others = provenance.arguments_of(make_agent)
    for name in ("policy_for", "demonstration_share"):
        if options.get(name) is not None:
            others[name] = provenance.recorded(options[name])
    if (logs := options.get("demonstrations")) is not None:
        by_name = logs if isinstance(logs, Mapping) else {"": logs}
        others["demonstrations"] = {
            name: fingerprint(batch)
            for name, batch in by_name.items()
            if isinstance(batch, SequenceBatch)  # `train` explains any other.
        }
    agent_flags: dict[str, list[str]] = {}
    for flag in flags:
        name, _, value = flag.partition("=")
        if name.removeprefix("--") in _AGENT_FLAGS:
            agent_flags.setdefault(name, []).append(value)
    env = options["env"]
    return {
        "env": provenance.describe_env(env),
        "eval_env": provenance.describe_env(options["eval_env"] or env),
        "others": others,
        "flags": agent_flags,
    }


def _spec(
    winner: Any,
    best: Trial,
    settings: RunSettings,
    options: dict[str, Any],
    spec_flags: list[str] | None,
) -> str:
    lines = [f"# The winner of a search by {settings.best_metric}: {best.name}."]
    lines += [f"--agent={name}" for name, kind in CONFIGS.items() if kind is type(winner)]
    if isinstance(options["env"], EnvFactory):
        lines.append(f"--env={options['env'].name}")
    if spec_flags is None:
        lines.append("# Add flags for whatever you passed as code, such as --env or --network.")
    run = {"steps": settings.steps} | changed_values(settings)
    if options.get("self_play"):
        run |= {"self_play": True} | changed_values(options["self_play"])
    if options.get("demonstrations") is not None and spec_flags is None:
        lines.append("# It had demonstrations. Save them, and add --demonstrations=FILE.")
    if "demonstration_share" in options:
        run["demonstration_share"] = options["demonstration_share"]
    values = {name: value for name, value in run.items() if name not in ("seed", "progress")}
    values |= changed_values(winner) | {name: getattr(winner, name) for name in best.settings}
    lines += [flag for flag in spec_flags or () if flag not in lines]
    lines += [flag for flag in run_specs.as_flags(values) if flag not in lines]
    return "\n".join(lines) + "\n"


@contextlib.contextmanager
def _quiet_optuna() -> Iterator[None]:
    logs = require("optuna", extra="tune").logging
    before = logs.get_verbosity()
    logs.set_verbosity(logs.WARNING)
    try:
        yield
    finally:
        logs.set_verbosity(before)
