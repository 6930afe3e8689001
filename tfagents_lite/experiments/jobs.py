"""Runs whole trainings one after another in this process, or side by side in others, or on Ray.

The others never import the caller's script. They get their work by cloudpickle, so it may come from
a notebook.
"""

import contextlib
import functools
import itertools
import logging
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle

from tfagents_lite.errors import UserError, check_count
from tfagents_lite.experiments.job_process import (
    ROOM_FOR_A_JOB,
    Ask,
    JobProcess,
    attempt,
    thread_counts,
)
from tfagents_lite.experiments.ray_jobs import RayJobProcess, ray_processes
from tfagents_lite.runtime.memory_maps import free_maps

_POLL_SECONDS = 0.02

Process = JobProcess | RayJobProcess

_log = logging.getLogger("tfagents_lite")


class Job(NamedTuple):
    """One piece of work. Only `work` may run in another process."""

    name: str
    work: Callable[[Ask], Any]  # Its argument reaches `answer`.
    finish: Callable[[Any], None]  # Takes what `work` returned, or the exception that it raised.
    answer: Ask | None = None


def runs_elsewhere(parallel: int | None, cluster: str | None) -> bool:
    """Checks both arguments, and returns whether every job goes to another process."""
    if not isinstance(cluster, str | None):
        raise UserError(f'cluster takes a Ray address such as "auto", but is {cluster!r:.60}.')
    count = 1 if parallel is None else check_count("parallel", parallel)
    return count > 1 or cluster is not None


@contextlib.contextmanager
def job_runner(
    root: Path, parallel: int | None, cluster: str | None
) -> Iterator[Callable[[Iterable[Job]], None]]:
    """Yields a function that does jobs whose files go below `root`."""
    if cluster is None:
        yield functools.partial(run_jobs, parallel=parallel or 1)
        return
    with ray_processes(cluster, root, parallel) as (cpus, new_process):
        yield functools.partial(_run_in, new_process, parallel=parallel or cpus)


def run_jobs(jobs: Iterable[Job], parallel: int) -> None:
    """Takes each job only when there is room for it, so it may depend on those before it.

    No job goes to a process that has compiled so much that XLA might have to be left, since that
    is slower and rounds otherwise. So even with `parallel=1`, late jobs may run in a child.
    """
    jobs = iter(jobs)
    if parallel == 1:
        for job in jobs:
            if free_maps() < ROOM_FOR_A_JOB and _can_be_sent(job):
                jobs = itertools.chain([job], jobs)
                break
            job.finish(attempt(job.name, job.work, job.answer or (lambda *_: None)))
        else:
            return
    _run_in(lambda: JobProcess(thread_counts()), jobs, parallel)


def _run_in(new_process: Callable[[], Process], jobs: Iterable[Job], parallel: int) -> None:
    processes: dict[Process, Job | None] = {}
    try:
        with _sigterm_exits():
            for job in jobs:
                work = pickled(job.work, "the functions that you passed")
                _retire(processes)
                idle = next((each for each, doing in processes.items() if not doing), None)
                process = idle or new_process()
                processes[process] = job
                process.start(job.name, work)
                _serve_until(processes, most_busy=parallel - 1)
            _serve_until(processes, most_busy=0)
    finally:
        _stop(list(processes))


def _can_be_sent(job: Job) -> bool:
    try:
        return bool(pickled(job.work, "the job"))
    except UserError:
        return False


def _retire(processes: dict[Process, Job | None]) -> None:
    """Ends the idle processes that cannot take another job."""
    for process, job in list(processes.items()):
        if not job and not process.can_take_a_job:
            del processes[process]
            _stop([process])


def pickled(value: object, what: str) -> bytes:
    try:
        return cloudpickle.dumps(value)
    except Exception as error:
        raise UserError(
            f"Each run needs its own copy of {what}, which failed: {error}. Make agents, "
            "environments and open files inside your functions, not outside them."
        ) from error


def _serve_until(processes: dict[Process, Job | None], most_busy: int) -> None:
    while len(busy := {each: job for each, job in processes.items() if job}) > most_busy:
        messages = {process: message for process in busy if (message := process.receive())}
        for process, message in messages.items():
            job, (kind, content) = busy[process], cloudpickle.loads(message)
            if kind == "log":
                _log.log(*content)
            elif kind == "question":
                process.send(job.answer and job.answer(*content))
            else:
                processes[process] = None
                job.finish(content)
                _retire(processes)  # On Ray, a waiting job may need its CPU.
        if not messages:
            time.sleep(_POLL_SECONDS)


def _stop(processes: list[Process]) -> None:
    """Lets running jobs write a checkpoint. Another Ctrl-C kills them."""
    try:
        for process in processes:
            process.interrupt()
        for process in processes:
            process.wait()
    finally:
        for process in processes:
            process.kill()


@contextlib.contextmanager
def _sigterm_exits() -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous or signal.SIG_DFL)
