"""`tune`: checks the call, runs the trials, and compares the winner with the baseline."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import tqdm

from tfagents_lite.errors import UserError, check_count
from tfagents_lite.experiments.comparison import ENOUGH_SEEDS
from tfagents_lite.experiments.jobs import job_runner, runs_elsewhere
from tfagents_lite.experiments.seeded_run import (
    check_make_agent,
    check_root,
    shared_options,
)
from tfagents_lite.experiments.tuning.identity import (
    search_identity,
    search_inputs,
    with_stored_defaults,
)
from tfagents_lite.experiments.tuning.result import SearchResult, compare_checks
from tfagents_lite.experiments.tuning.scheduler import (
    CHECK_SEEDS_FROM,
    TrialScheduler,
    quiet_optuna,
)
from tfagents_lite.experiments.tuning.search_space import (
    Dimension,
    SearchSpace,
    default_space,
    stored_space,
)
from tfagents_lite.experiments.tuning.trial_store import (
    TrialStore,
    read_search,
)
from tfagents_lite.experiments.tuning.winner_spec import winner_spec
from tfagents_lite.settings.unset import given_values
from tfagents_lite.storage import files
from tfagents_lite.storage.paths import PathLike, local_path
from tfagents_lite.training.settings import (
    OfflineSettings,
    RunSettings,
    offline_run_settings,
    run_settings,
)

DEFAULT_TRIALS = 20
SPEC_FILE = "best.flags"

_EVALUATIONS = 5  # Of each trial, unless eval_every is given.
_ARGUMENTS_OF_TRAIN = (
    *("env", "data", "eval_env", "callbacks", "policy_for", "self_play"),
    *("demonstrations", "demonstration_share"),
)


def tune(
    make_agent: Callable[..., Any],
    env: Any,
    *,
    config: Any,
    root_dir: PathLike,
    steps: int | None = None,
    trials: int = DEFAULT_TRIALS,
    space: Mapping[str, Dimension] | None = None,
    check_seeds: int = ENOUGH_SEEDS,
    parallel: int | None = None,
    cluster: str | None = None,
    spec_flags: list[str] | None = None,
    **options: Any,
) -> SearchResult:
    """Searches for the settings whose final evaluation is best, and checks them on fresh seeds.

    The same call resumes a search, and a larger `trials` extends it. It needs the extra `tune`.

    Args:
        make_agent: Takes `(config, seed=)` and returns a new agent, or a dict of them, as
            `functools.partial(tfl.PPO, observation_space, action_space)` does.
        env: An id, or a function or class that makes an environment. Or a `SequenceBatch`, for
            trials of `train_offline`.
        config: The baseline config, such as `tfl.PPOConfig()`. Trials are copies with other values.
        root_dir: Where the trials, the checks and the winner's run spec go.
        steps: The environment steps of each trial. With a dataset, give `updates=` instead.
        trials: How many trials the whole search has.
        space: Maps a setting to a list of choices, `(low, high)` or `(low, high, "log")`. Unset:
            the usual space for this agent, less the settings that `config` has changed.
        check_seeds: On how many fresh seeds the winner and the baseline are then compared.
        parallel: How many runs train at once, each in a process of its own. Unset: 1, with which
            they take turns in this process and the search repeats exactly; on a cluster, one for
            each of its CPUs.
        cluster: A Ray address, such as "auto". The runs then train on its nodes, which must all
            see `root_dir` at the same path.
        spec_flags: Lines for the run spec that name your code, such as `--env=shop.py:make`.
        **options: The other arguments of `train`. `best_metric` and `lower_is_better` say what
            is best, and `eval_every` defaults to a fifth of `steps`. With a dataset, those of
            `train_offline`: trials are scored in `eval_env`, or by a `validation/` metric.
    """
    root = local_path(root_dir, "root_dir")
    check_make_agent(make_agent, "config", "seed=")
    if not dataclasses.is_dataclass(config) or isinstance(config, type):
        raise UserError(f"config takes settings such as tfl.PPOConfig(), but is {config!r:.60}.")
    if check_count("trials", trials) > CHECK_SEEDS_FROM:
        raise UserError(f"trials takes at most {CHECK_SEEDS_FROM:,}, but is {trials:,}.")
    if check_count("check_seeds", check_seeds, 0) > CHECK_SEEDS_FROM:
        raise UserError(f"check_seeds takes at most {CHECK_SEEDS_FROM:,}, but is {check_seeds:,}.")
    check_root(root, "the search")
    shows_bar = options.get("progress", True)
    options = shared_options(env, runs_elsewhere(parallel, cluster), **options)
    if steps is not None:
        options["steps"] = steps
    settings = _offline_settings(options) if "data" in options else _online_settings(options)
    settings.check_best_metric(options["callbacks"])
    stored = read_search(root)
    older = stored["identity"] if stored and stored["stored_defaults"] else None
    if stored and older:  # It keeps the defaults and the space that it began with.
        space = stored_space(older["space"]) if space is None else space
        if older["agent"] == type(config).__name__:
            config = with_stored_defaults(config, stored["stored_defaults"])
        if older["self_play"] and (pool := options.get("self_play")):
            options["self_play"] = dataclasses.replace(
                pool, **older["self_play"] | given_values(pool)
            )
    search_space = SearchSpace(config, default_space(config) if space is None else space)
    identity = search_identity(config, search_space, settings, options, spec_flags or [])
    if older:
        identity["config"] = older["config"] | given_values(config)

    with files.locked_folder(root, settings.lock), quiet_optuna():
        store = TrialStore(root, identity, search_inputs(make_agent, options, spec_flags or []))
        if not store.trials and (root / SPEC_FILE).exists():
            raise UserError(f"{root / SPEC_FILE} would be overwritten. Use another root_dir.")
        scheduler = TrialScheduler(make_agent, config, search_space, settings, options, root, store)
        runs = trials + 2 * check_seeds
        with (
            job_runner(root, parallel, cluster) as run_jobs,
            tqdm.tqdm(total=runs, unit="run", disable=not shows_bar) as bar,
        ):
            run_jobs(scheduler.trial_jobs(trials, bar))
            best = scheduler.best()
            winner = search_space.config(best.settings)
            spec = winner_spec(winner, best, settings, options, spec_flags)
            files.write_text(root / SPEC_FILE, spec)
            checks = scheduler.checks(best, check_seeds)
            run_jobs(scheduler.check_jobs(checks, bar))
    check = compare_checks(checks, settings) if check_seeds else None
    return SearchResult(winner, best, store.trials, check, root / SPEC_FILE, scheduler.study)


def _online_settings(options: dict[str, Any]) -> RunSettings:
    """Returns the trials' run settings, and adds the search's default to `options`."""
    if "steps" not in options:
        raise UserError("tune needs steps=, the length of each trial.")
    if options.get("eval_every") is None:
        options["eval_every"] = max(check_count("steps", options["steps"]) // _EVALUATIONS, 1)
    return run_settings(
        **{n: value for n, value in options.items() if n not in _ARGUMENTS_OF_TRAIN}
    )


def _offline_settings(options: dict[str, Any]) -> RunSettings:
    """`_online_settings`, for trials on a dataset."""
    if "updates" not in options:
        raise UserError(
            "With a dataset, tune needs updates=, the length of each trial. To search online, give "
            "an environment, and the dataset as demonstrations=."
        )
    has_env = options["eval_env"] is not None
    interval = "eval_every" if has_env else "log_every"  # Each row has the validation metrics.
    if options.get(interval) is None:
        options[interval] = max(check_count("updates", options["updates"]) // _EVALUATIONS, 1)
    plain = {name: value for name, value in options.items() if name not in _ARGUMENTS_OF_TRAIN}
    offline = OfflineSettings(
        updates=plain.pop("updates"), validation_share=plain.pop("validation_share", 0.0)
    )
    settings = offline_run_settings(offline, has_env, **plain)
    if not has_env and settings.best_source == "evaluation":
        raise UserError(
            "Nothing would score the trials. Give an eval_env, or validation_share and "
            'best_metric="validation/loss".'
        )
    return settings
