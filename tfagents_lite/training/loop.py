"""The training loop, for every agent and any number of players and workers."""

import contextlib
import dataclasses
import os
import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import tqdm

from tfagents_lite.agents.agent import Agent
from tfagents_lite.collectors.lineup import PolicyFor, by_name
from tfagents_lite.collectors.pool import RunnerPool
from tfagents_lite.environments.making import EnvRecipe, as_source
from tfagents_lite.errors import UserError
from tfagents_lite.training.roster import Roster
from tfagents_lite.training.run import Run
from tfagents_lite.training.run_folder import RunFolder
from tfagents_lite.training.settings import RunSettings, SelfPlay


def train(
    agent: Any,
    env: Any,
    *,
    steps: int,
    num_envs: int = 1,
    num_workers: int = 0,
    root_dir: str | os.PathLike[str] | None = None,
    seed: int | None = None,
    policy_for: PolicyFor = None,
    self_play: SelfPlay | None = None,
    callbacks: Iterable[Callable[[Run], Any]] = (),
    eval_env: Any = None,
    **options: Any,
) -> Run:
    """Trains an agent, or a dict of agents and policies, for `steps` environment steps.

    A `root_dir` that holds a run resumes it. Each callback is called with the `Run` after every
    collection and its updates. `options` are the other run settings of docs/reference.md.
    """
    known = [field.name for field in dataclasses.fields(RunSettings)]
    if unknown := options.keys() - known:
        raise UserError(f"train has no option {min(unknown)!r}. Its options are {known}.")
    settings = RunSettings(
        steps=steps, num_envs=num_envs, num_workers=num_workers, seed=seed, **options
    )
    given, source = by_name(agent), as_source(env)
    learners = [item for item in given.values() if isinstance(item, Agent)]
    if not learners:
        raise UserError("train needs at least one agent. A policy alone is frozen.")
    if self_play is not None and not isinstance(self_play, SelfPlay):
        raise UserError(f"self_play takes a SelfPlay(...), not {self_play!r}.")
    with contextlib.ExitStack() as stack:
        folder = None if root_dir is None else RunFolder(root_dir)
        if folder:
            stack.callback(folder.close)
        stored = folder.checkpoints.latest(with_replay=True) if folder else None
        seed = learners[0].seed if settings.seed is None else settings.seed
        # An agent that trains again must not meet the same episodes again.
        stream_seed = (
            stored["identity"]["stream_seed"] if stored else seed + (learners[0].steps << 64)
        )
        workers = (settings.ray_address, settings.worker_timeout, settings.max_restarts)
        runners = RunnerPool(source, settings.num_envs, stream_seed, settings.num_workers, *workers)
        stack.callback(runners.close)
        roster = Roster(given, policy_for, self_play, runners)
        identity = {
            "policy_for": roster.lineup,
            "seed": seed,
            "stream_seed": stream_seed,
            "env": source.description() if isinstance(source, EnvRecipe) else None,
            "environment": runners.info.name,
            "num_envs": runners.num_envs,
            "overlap": settings.overlap,
            "self_play": self_play and dataclasses.asdict(self_play),
        }
        run = Run(settings, identity, runners, roster, folder)
        run.begin(stored)
        caught = stack.enter_context(_signals_stop(run))
        _loop(run, settings, list(callbacks), source if eval_env is None else eval_env, caught)
    if caught:
        raise KeyboardInterrupt if caught[0] == signal.SIGINT else SystemExit(128 + caught[0])
    return run


def _loop(
    run: Run, settings: RunSettings, callbacks: list[Any], eval_env: Any, caught: list[int]
) -> None:
    def is_due(every: int | None) -> bool:
        return every is not None and run.steps // every > before // every

    bar = tqdm.tqdm(
        total=settings.steps,
        initial=run.steps,
        unit="step",
        mininterval=1,
        disable=not settings.progress,
    )
    with bar:
        while run.steps < settings.steps:
            before = run.steps
            run.advance()
            evaluates = is_due(settings.eval_every)
            if evaluates:
                run.evaluate(eval_env)
            for callback in callbacks:
                callback(run)
            stopped = run.stopped  # A signal may change it at any moment.
            # An interrupted run writes no row that an unbroken one would lack.
            is_last = run.steps >= settings.steps or (stopped and not caught)
            if evaluates or is_last or is_due(settings.log_every):
                run.write_row()
                if "episode/return" in run.history[-1]:
                    bar.set_postfix({"return": run.history[-1]["episode/return"]}, refresh=False)
            bar.update(min(run.steps, settings.steps) - before)
            if is_last or stopped or is_due(settings.checkpoint_every):
                run.checkpoint()
            if stopped:
                return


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
