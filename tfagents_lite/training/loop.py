"""The training loop, which is the same for every agent, online and offline."""

import contextlib
import logging
import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NoReturn

import tqdm

from tfagents_lite.errors import DivergedError
from tfagents_lite.storage import files
from tfagents_lite.storage.migrations import Tree
from tfagents_lite.training.run import Run
from tfagents_lite.training.run_folder import RunFolder
from tfagents_lite.training.settings import RunSettings
from tfagents_lite.user_warnings import warn_once

Callback = Callable[[Run], Any]

_log = logging.getLogger("tfagents_lite")


@contextlib.contextmanager
def open_folder(
    root: Path | None, settings: RunSettings
) -> Iterator[tuple[RunFolder | None, Tree | None]]:
    """Locks a run's folder, and yields it with the checkpoint to resume, if there is one."""
    warn_once.cache_clear()  # In a notebook, the next run may have the same fault.
    if not root:
        yield None, None
        return
    with files.locked_folder(root, settings.lock):
        folder = RunFolder(root)
        yield folder, folder.checkpoints.latest(with_replay=True)


def run_to_end(run: Run, settings: RunSettings, callbacks: list[Callback], unit: str) -> Run:
    """Runs the loop of a run that has begun. `unit` is what the progress bar calls a step."""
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
    quiet_until = _next_due(run.steps, settings)
    with bar:
        while run.steps < settings.steps:
            before = run.steps
            run.advance()
            is_quiet = run.steps < quiet_until
            evaluates = not is_quiet and is_due(settings.eval_every)
            error = _call_all([type(run).evaluate, *callbacks] if evaluates else callbacks, run)
            if run.has_logged and not error:
                error = _call_all([type(run).score_logged], run)
            bar.update(min(run.steps, settings.steps) - before)
            stopped = run.stopped  # A signal may change it at any moment.
            if is_quiet and not (error or stopped or run.evaluation):
                continue
            quiet_until = _next_due(run.steps, settings)
            # An interrupted run writes no row that an unbroken one would lack.
            is_last = run.steps >= settings.steps or (stopped and not caught)
            if run.evaluation or is_last or is_due(settings.log_every):
                run.write_row()
                if "episode/return" in run.history[-1]:
                    bar.set_postfix({"return": run.history[-1]["episode/return"]}, refresh=False)
            if error:
                _checkpoint_and_raise(run, error)
            if is_last:
                run.warn_if_never_scored()
            if is_last or stopped or is_due(settings.checkpoint_every):
                run.checkpoint()
            if stopped:
                return


def _next_due(steps: int, settings: RunSettings) -> int:
    """The step of the next evaluation, row of metrics or checkpoint, or else the run's last."""
    periods = filter(None, (settings.eval_every, settings.log_every, settings.checkpoint_every))
    return min([settings.steps, *((steps // every + 1) * every for every in periods)])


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
