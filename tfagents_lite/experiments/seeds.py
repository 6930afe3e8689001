"""One experiment, trained once for each of several seeds."""

import functools
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import tqdm

from tfagents_lite.data.batch import SequenceBatch
from tfagents_lite.errors import UserError, check_count
from tfagents_lite.experiments.job_process import Ask
from tfagents_lite.experiments.jobs import Job, job_runner, runs_elsewhere
from tfagents_lite.experiments.seeded_run import (
    RUN_FAILURES,
    check_make_agent,
    check_root,
    shared_options,
    train_seed,
)
from tfagents_lite.storage.paths import PathLike, local_path
from tfagents_lite.training import prior_run


def train_seeds(
    make_agent: Callable[..., Any],
    env: Any,
    *,
    seeds: Iterable[int],
    root_dir: PathLike,
    parallel: int | None = None,
    cluster: str | None = None,
    **options: Any,
) -> list[Path]:
    """Trains one run for each seed, and returns their folders. The same call resumes them all.

    Each run equals `train(make_agent(seed=seed), env, seed=seed, ...)`. If one diverges or its
    process dies, the others finish before the error is raised.

    Args:
        make_agent: Takes `seed=` and returns a new agent, or a dict of them, as
            `functools.partial(tfl.PPO, observation_space, action_space)` does.
        env: An id, or a function or class that makes an environment. Or a `SequenceBatch`, for runs
            of `train_offline`.
        seeds: Whole numbers, such as `range(5)`.
        root_dir: The runs go to `root_dir/0`, `root_dir/1` and so on, named by their seeds.
        parallel: How many runs train at once, each in a process of its own. Unset: 1, with which
            they take turns in this process; on a cluster, one for each of its CPUs.
        cluster: A Ray address, such as "auto". The runs then train on its nodes, which must all
            see `root_dir` at the same path.
        **options: `steps` and the other arguments of `train`, or `updates` and the others of
            `train_offline`. Each run gets its own copy of the callbacks, with the variables that
            they hold.
    """
    root = local_path(root_dir, "root_dir")
    if isinstance(seeds, str) or not isinstance(seeds, Iterable):
        raise UserError(f"seeds takes several numbers, such as range(5), but is {seeds!r}.")
    chosen = [check_count("Each seed", seed, 0) for seed in seeds]
    if not chosen or len(set(chosen)) < len(chosen):
        raise UserError(f"seeds must be one or more different numbers, but are {chosen}.")
    if options.pop("seed", None) is not None:
        raise UserError("Give seed or seeds, not both.")
    check_root(root, "the seeds")
    check_make_agent(make_agent, "seed=")
    is_parallel = runs_elsewhere(parallel, cluster)
    shows_bar = is_parallel and options.get("progress", True)
    length = "updates" if isinstance(env, SequenceBatch) else "steps"
    if length not in options:
        raise UserError(f"train_seeds needs {length}=, the length of each run.")
    options = shared_options(env, is_parallel, **options)
    options["_prior_run"] = prior_run.of_seeds(root)
    failures: dict[int, Exception] = {}

    def finish(seed: int, outcome: Exception | None) -> None:
        bar.update()
        if isinstance(outcome, RUN_FAILURES):
            failures[seed] = outcome
        elif outcome:
            raise outcome

    jobs = []
    for seed in chosen:
        work = functools.partial(_train_seed, make_agent, seed, root / str(seed), options)
        jobs.append(Job(f"seed {seed}", work, functools.partial(finish, seed)))
    with (
        job_runner(root, parallel, cluster) as run_jobs,
        tqdm.tqdm(total=len(jobs), unit="run", disable=not shows_bar) as bar,
    ):
        run_jobs(jobs)
    if failures:
        kind = type(next(iter(failures.values())))
        raise kind(" ".join(f"Seed {seed} failed. {error}" for seed, error in failures.items()))
    return [root / str(seed) for seed in chosen]


def _train_seed(
    make_agent: Callable[..., Any], seed: int, folder: Path, options: dict[str, Any], _: Ask
) -> None:
    train_seed(make_agent, seed, folder, options)  # A `Run` cannot be sent to another process.
