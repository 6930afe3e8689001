"""Runs whole trainings one after another in this process, or side by side in others.

The others never import the caller's script. They get their work by cloudpickle, so it may come from
a notebook.
"""

import contextlib
import itertools
import logging
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from multiprocessing.connection import wait
from typing import Any, NamedTuple

import cloudpickle

from tfagents_lite.collectors.workers.launcher import ChildProcess
from tfagents_lite.errors import UserError
from tfagents_lite.experiments.job_process import Ask, attempt, serve
from tfagents_lite.runtime.memory_maps import SPARE_MAPS, free_maps

ROOM_FOR_A_JOB = SPARE_MAPS + 12_000  # Memory maps: twice the most that one agent takes.

_log = logging.getLogger("tfagents_lite")


class JobLostError(UserError):
    """A job's process died, for example for lack of memory."""


class Job(NamedTuple):
    """One piece of work. Only `work` may run in another process."""

    name: str
    work: Callable[[Ask], Any]  # Its argument reaches `answer`.
    finish: Callable[[Any], None]  # Takes what `work` returned, or the exception that it raised.
    answer: Ask | None = None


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
    if os.name != "posix":
        raise UserError("parallel needs Linux or macOS. On Windows, use WSL or parallel=1.")
    processes: list[_Process] = []
    try:
        with _sigterm_exits():
            for job in jobs:
                _retire_full(processes)
                idle = next((process for process in processes if not process.job), None)
                if idle is None:
                    processes.append(idle := _Process())
                idle.start(job)
                _serve_until(processes, most_busy=parallel - 1)
            _serve_until(processes, most_busy=0)
    finally:
        _stop(processes)


def _can_be_sent(job: Job) -> bool:
    try:
        return bool(pickled(job.work, "the job"))
    except UserError:
        return False


def _retire_full(processes: list["_Process"]) -> None:
    """Ends the idle processes that are dead, or have no room for another job's code."""
    for process in [process for process in processes if not process.job]:
        if process.popen.poll() is not None or free_maps(process.popen.pid) < ROOM_FOR_A_JOB:
            processes.remove(process)
            _stop([process])


def pickled(value: object, what: str) -> bytes:
    try:
        return cloudpickle.dumps(value)
    except Exception as error:
        raise UserError(
            f"Each run needs its own copy of {what}, which failed: {error}. Make agents, "
            "environments and open files inside your functions, not outside them."
        ) from error


class _Process(ChildProcess):
    """A child process that does one job after another."""

    def __init__(self) -> None:
        super().__init__(serve, _thread_counts())
        self.job: Job | None = None

    def start(self, job: Job) -> None:
        work = pickled(job.work, "the functions that you passed")
        self.job = job
        self.send((job.name, work))

    def send(self, message: object) -> None:
        with contextlib.suppress(OSError):  # The next read finds that it is gone.
            self.connection.send(message)


def _thread_counts() -> dict[str, str]:
    """Equal bits need equal threads, so a limit that the caller has set is passed on."""
    if "tensorflow" not in sys.modules:
        return {}
    threads = sys.modules["tensorflow"].config.threading
    counts = {
        "TF_NUM_INTRAOP_THREADS": threads.get_intra_op_parallelism_threads(),
        "TF_NUM_INTEROP_THREADS": threads.get_inter_op_parallelism_threads(),
    }
    return {name: str(count) for name, count in counts.items() if count}


def _serve_until(processes: list[_Process], most_busy: int) -> None:
    while len(busy := {p.connection: p for p in processes if p.job}) > most_busy:
        for process in busy.values():
            if process.popen.poll() is not None:
                process.kill_group()  # A simulator that it forked would keep the connection open.
        for connection in wait(list(busy), timeout=1):
            process = busy[connection]  # type: ignore[index]
            job = process.job
            assert job
            try:
                kind, content = cloudpickle.loads(process.connection.recv_bytes())
            except (EOFError, OSError):
                processes.remove(process)
                _stop([process])
                kind = "outcome"
                content = JobLostError(f"Its process died with code {process.popen.returncode}.")
            if kind == "log":
                _log.log(*content)
            elif kind == "question":
                process.send(job.answer and job.answer(*content))
            else:
                process.job = None
                job.finish(content)


def _stop(processes: list[_Process]) -> None:
    """Lets running jobs write a checkpoint. Another Ctrl-C kills them."""
    try:
        for process in processes:
            process.popen.terminate()
            process.connection.close()
        for process in processes:
            process.popen.wait()
    finally:
        for process in processes:
            process.kill_group()
            process.popen.communicate()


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
