"""The training loop, for every agent, for play and for logs, and any number of players."""

import contextlib
import dataclasses
import logging
import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NoReturn

import tqdm

from tfagents_lite.agents.agent import Agent
from tfagents_lite.algorithms.agents import BC
from tfagents_lite.collectors.lineup import PolicyFor, by_name
from tfagents_lite.collectors.pool import RunnerPool
from tfagents_lite.environments.factory import as_source
from tfagents_lite.errors import DivergedError, UserError
from tfagents_lite.settings.defaults import RunFacts
from tfagents_lite.storage import files
from tfagents_lite.storage.paths import PathLike, local_path
from tfagents_lite.training import precedents, provenance, run_evaluation
from tfagents_lite.training.demonstrations import Demonstrations
from tfagents_lite.training.online import OnlineTraining
from tfagents_lite.training.policy_set import PolicySet
from tfagents_lite.training.reading import Tree
from tfagents_lite.training.run import Run
from tfagents_lite.training.run_folder import RunFolder
from tfagents_lite.training.settings import (
    DEFAULT_BEST_METRIC,
    VALIDATION,
    DemonstrationSettings,
    RunSettings,
    SelfPlay,
    run_settings,
)
from tfagents_lite.training.settling import settled, settled_self_play
from tfagents_lite.training.summary import summarize
from tfagents_lite.user_warnings import warn_once

Callback = Callable[[Run], Any]

_CLONES_ITSELF = (
    "BC copies the steps that it is given, and in train those are its own. Give it logs with "
    "train_offline, or --data."
)

_log = logging.getLogger("tfagents_lite")


def train(
    agent: Any,
    env: Any,
    *,
    steps: int,
    num_envs: int = 1,
    num_workers: int = 0,
    root_dir: PathLike | None = None,
    seed: int | None = None,
    policy_for: PolicyFor = None,
    self_play: SelfPlay | None = None,
    callbacks: Iterable[Callback] = (),
    eval_env: Any = None,
    demonstrations: Any = None,
    demonstration_share: float = DemonstrationSettings.demonstration_share,
    **options: Any,
) -> Run:
    """Trains an agent, or a dict of agents and policies, and returns the `Run`.

    Args:
        agent: An agent, or a dict from names to agents, policies, "random" and functions.
        env: An id, a function or class that makes an environment, or one environment.
        steps: Environment steps, rounded up to a whole collection. With `root_dir` they are the
            run's total; without it, each call trains this many more.
        num_envs: Environments that are stepped together.
        num_workers: Processes that share the environments. With 0 they run in this one.
        root_dir: Where metrics and checkpoints go. If it holds a run, that resumes.
        seed: Seeds the environments and exploration. Unset: the agent's.
        policy_for: A function or dict from each player to the name of its policy.
        self_play: Makes the agent play against a pool of its snapshots.
        callbacks: Functions that get the `Run` after every collection, its updates and any
            evaluation.
        eval_env: The environment to evaluate in, every `eval_every` steps or else at the end.
            Unset: `env`.
        demonstrations: A `SequenceBatch`, or a dict of them by policy name, that fills a share of
            every batch that is drawn from a replay.
        demonstration_share: That share.
        **options: The other run settings of docs/reference.md, such as `eval_every`, `info_keys`
            and `best_metric`.
    """
    root = None if root_dir is None else local_path(root_dir, "root_dir")
    precedent = options.pop("_precedent", precedents.NONE)  # From `train_seeds` and `tune`.
    settings = run_settings(
        steps=steps, num_envs=num_envs, num_workers=num_workers, seed=seed, **options
    )
    given = by_name(agent)
    source = as_source(env)
    eval_source = source if eval_env is None else as_source(eval_env)
    callbacks = checked_callbacks(callbacks)
    learners = [item for item in given.values() if isinstance(item, Agent)]
    if not learners:
        raise UserError("train needs at least one agent. A policy alone is frozen.")
    if self_play is not None and not isinstance(self_play, SelfPlay):
        raise UserError(f"self_play takes a SelfPlay(...), not {self_play!r}.")
    if settings.best_metric.startswith(VALIDATION):
        raise UserError(f"best_metric={settings.best_metric!r} is for train_offline.")
    if settings.eval_every is None and eval_env is not None:
        settings = dataclasses.replace(settings, eval_every=settings.steps)
    has_criterion = settings.best_metric != DEFAULT_BEST_METRIC or settings.lower_is_better
    if settings.eval_every is None and has_criterion:
        raise UserError("best_metric and lower_is_better need eval_every.")
    described = provenance.describe_env(source)  # Before an environment can change its arguments.
    with contextlib.ExitStack() as stack:
        folder, stored = stack.enter_context(opened(root, settings))
        precedent = precedents.of_checkpoint(stored) if stored else precedent
        if any(isinstance(learner, BC) for learner in learners):
            if precedent.began_in >= 4:
                raise UserError(_CLONES_ITSELF)
            _log.warning(_CLONES_ITSELF)
        seed = learners[0].seed if settings.seed is None else settings.seed
        # An agent that trains again must not meet the same episodes again.
        stream_seed = (
            stored["identity"]["stream_seed"] if stored else seed + (learners[0].steps << 64)
        )
        runners = RunnerPool(
            source,
            num_envs=settings.num_envs,
            seed=stream_seed,
            num_workers=settings.num_workers,
            ray_address=settings.ray_address,
            worker_timeout=settings.worker_timeout,
            max_restarts=settings.max_restarts,
            info_keys=settings.info_keys,
            began_in=precedent.began_in,
        )
        stack.callback(runners.close)
        starting = stack.enter_context(contextlib.ExitStack())
        facts = RunFacts(settings.steps, runners.num_envs, is_self_play=bool(self_play))
        starting.enter_context(settled(given, precedent, facts, settings.progress))
        self_play = self_play and settled_self_play(self_play, learners[0], precedent)
        shown = Demonstrations(demonstrations, demonstration_share, given)
        policy_set = PolicySet(given, policy_for, self_play, runners)
        if settings.eval_every and eval_source is not source:
            run_evaluation.check_fits(eval_source, policy_set, runners.info, runners.began_in)
        identity = {
            "policy_for": policy_set.lineup,
            "seed": seed,
            "stream_seed": stream_seed,
            **described,
            "environment": runners.info.name,
            "num_envs": runners.num_envs,
            "overlap": settings.overlap,
            "began_in": runners.began_in,
            "self_play": self_play and dataclasses.asdict(self_play),
        }
        identity |= shown.identity()
        stack.callback(shown.withdraw)
        training = OnlineTraining(settings, runners, policy_set, eval_source, shown)
        stack.callback(training.close)
        run = Run(settings, identity, training, folder)
        own_eval_env = None if eval_source is source else eval_source
        run.begin(summarize(identity, policy_set.agents, settings, callbacks, own_eval_env), stored)
        starting.close()
        return finish(run, settings, callbacks, "step")


@contextlib.contextmanager
def opened(
    root: Path | None, settings: RunSettings
) -> Iterator[tuple[RunFolder | None, Tree | None]]:
    """Holds a run's folder, and gives the checkpoint to resume."""
    warn_once.cache_clear()  # In a notebook, the next run may have the same fault.
    if not root:
        yield None, None
        return
    with files.holding(root, settings.lock):
        folder = RunFolder(root)
        yield folder, folder.checkpoints.latest(with_replay=True)


def finish(run: Run, settings: RunSettings, callbacks: list[Callback], unit: str) -> Run:
    """Takes a run that has begun to its end."""
    with _signals_stop(run) as caught:
        try:
            _loop(run, settings, callbacks, caught, unit)
        except Exception as error:
            if not isinstance(error, DivergedError):
                run.rescue()
            raise
    if caught:
        raise KeyboardInterrupt if caught[0] == signal.SIGINT else SystemExit(128 + caught[0])
    return run


def checked_callbacks(callbacks: Iterable[Callback]) -> list[Callback]:
    listed = list(callbacks) if isinstance(callbacks, Iterable) else None
    if listed is None or not all(map(callable, listed)):
        raise UserError(f"callbacks takes a list of functions, but is {callbacks!r:.80}.")
    return listed


def _loop(
    run: Run, settings: RunSettings, callbacks: list[Callback], caught: list[int], unit: str
) -> None:
    def is_due(every: int | None) -> bool:
        return every is not None and run.steps // every > before // every

    bar = tqdm.tqdm(
        total=settings.steps,
        initial=run.steps,
        desc=run.device.name.partition(" ")[2],
        unit=unit,
        mininterval=1,
        disable=not settings.progress,
    )
    with bar:
        while run.steps < settings.steps:
            before = run.steps
            run.advance()
            hooks = [type(run).evaluate, *callbacks] if is_due(settings.eval_every) else callbacks
            error = _call_all(hooks, run)
            stopped = run.stopped  # A signal may change it at any moment.
            # An interrupted run writes no row that an unbroken one would lack.
            is_last = run.steps >= settings.steps or (stopped and not caught)
            if run.evaluation or is_last or is_due(settings.log_every):
                run.write_row()
                if "episode/return" in run.history[-1]:
                    bar.set_postfix({"return": run.history[-1]["episode/return"]}, refresh=False)
            bar.update(min(run.steps, settings.steps) - before)
            if error:
                _checkpoint_and_raise(run, error)
            if is_last or stopped or is_due(settings.checkpoint_every):
                run.checkpoint()
            if stopped:
                return


def _call_all(hooks: Iterable[Callback], run: Run) -> Exception | None:
    """Returns the first error. The others still get their turn, so the checkpoint is whole."""
    first = None
    for hook in hooks:
        try:
            hook(run)
        except Exception as error:
            first = first or error
    return first


def _checkpoint_and_raise(run: Run, error: Exception) -> NoReturn:
    try:
        run.checkpoint()
    except Exception as second:  # The first error matters more.
        _log.warning(f"There is no checkpoint of step {run.steps:,}. {second}")
    raise error


@contextlib.contextmanager
def _signals_stop(run: Run) -> Iterator[list[int]]:
    """The first Ctrl-C or SIGTERM stops the run at its next checkpoint, the second at once."""
    caught: list[int] = []

    def handle(number: int, _: Any) -> None:
        if caught:
            raise KeyboardInterrupt
        caught.append(number)
        run.stop()

    is_main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if is_main else ()
    previous = {number: signal.signal(number, handle) for number in numbers}
    try:
        yield caught
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler or signal.SIG_DFL)
