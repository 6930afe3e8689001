"""Does jobs: in the calling process, or in a child process that reports to it."""

import contextlib
import logging
import os
import sys
import traceback
from collections.abc import Callable, Mapping
from multiprocessing.connection import Connection
from typing import Any

import cloudpickle

from tfagents_lite.collectors.workers.launcher import ChildProcess
from tfagents_lite.errors import UserError
from tfagents_lite.runtime import quiet
from tfagents_lite.runtime.memory_maps import SPARE_MAPS, free_maps

ROOM_FOR_A_JOB = SPARE_MAPS + 12_000  # Memory maps: twice the most that one agent takes.

Ask = Callable[..., Any]  # Puts a question to the calling process, and returns its answer.

_log = logging.getLogger("tfagents_lite")


class JobLostError(UserError):
    """A job's process died, for example for lack of memory."""


class JobProcess(ChildProcess):
    """A child process that does one job after another, as its parent sees it."""

    def __init__(self, variables: Mapping[str, str]) -> None:
        if os.name != "posix":
            raise UserError("parallel needs Linux or macOS. On Windows, use WSL or parallel=1.")
        super().__init__(serve, variables)

    @property
    def can_take_a_job(self) -> bool:
        """False if it is dead, or has no room for another job's compiled code."""
        return self.popen.poll() is None and free_maps(self.popen.pid) >= ROOM_FOR_A_JOB

    def start(self, name: str, work: bytes) -> None:
        self.send((name, work))

    def send(self, message: object) -> None:
        with contextlib.suppress(OSError):  # The next read finds that it is gone.
            self.connection.send(message)

    def receive(self, timeout: float = 0) -> bytes | None:
        """Returns its next pickled message, if one comes in time. Its death is an outcome."""
        if self.popen.poll() is not None:
            self.kill_group()  # A simulator that it forked would keep the connection open.
        try:
            return self.connection.recv_bytes() if self.connection.poll(timeout) else None
        except (EOFError, OSError):
            self.interrupt()
            self.wait()
            return lost(f"Its process died with code {self.popen.returncode}.")

    def interrupt(self) -> None:
        """Makes a running job write a checkpoint and end."""
        self.popen.terminate()
        self.connection.close()

    def wait(self) -> None:
        self.popen.wait()

    def kill(self) -> None:
        self.kill_group()
        self.popen.communicate()


def lost(reason: str) -> bytes:
    """The last message of a job that can send no more."""
    return cloudpickle.dumps(("outcome", JobLostError(reason)))


def thread_counts() -> dict[str, str]:
    """Equal bits need equal threads, so a job's process gets the limits that this one has."""
    names = ("TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS")
    found = {name: os.environ.get(name) for name in (*names, "OMP_NUM_THREADS")}
    if "tensorflow" in sys.modules:
        threads = sys.modules["tensorflow"].config.threading
        counts = (
            threads.get_intra_op_parallelism_threads(),
            threads.get_inter_op_parallelism_threads(),
        )
        found |= {name: count for name, count in zip(names, counts) if count}
    return {name: str(count) for name, count in found.items() if count}


def attempt(name: str, work: Callable[[Ask], Any], ask: Ask) -> Any:
    """Returns what `work` returns or raises. Its log messages start with the job's name."""

    def add_name(record: logging.LogRecord) -> bool:
        record.msg = f"{name}: {record.msg}"
        return True

    _log.addFilter(add_name)
    try:
        with contextlib.chdir(os.getcwd()):  # An environment may move, and must not move the next.
            return work(ask)
    except Exception as error:
        return error
    finally:
        _log.removeFilter(add_name)


def serve(connection: Connection) -> None:
    """A child process's main function. It does one job after another."""
    parent = _Parent(connection)
    _log.addHandler(parent)
    _log.setLevel(logging.INFO)
    _log.propagate = False

    def work(ask: Ask) -> Any:
        with quiet.silenced():  # This may import TensorFlow.
            function = cloudpickle.loads(pickled)
        return function(ask)

    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            name, pickled = connection.recv()
            outcome = attempt(name, work, parent.ask)
            is_error = isinstance(outcome, Exception)
            parent.tell("outcome", _picklable(outcome) if is_error else outcome)


class _Parent(logging.Handler):
    """The calling process, as a job's process sees it."""

    def __init__(self, connection: Connection) -> None:
        super().__init__()
        self._connection = connection

    def tell(self, kind: str, content: object) -> None:
        with contextlib.suppress(OSError):  # It hangs up when it stops us.
            self._connection.send_bytes(cloudpickle.dumps((kind, content)))

    def emit(self, record: logging.LogRecord) -> None:
        self.tell("log", (record.levelno, record.getMessage()))

    def ask(self, *arguments: object) -> Any:
        self.tell("question", arguments)
        with contextlib.suppress(EOFError, OSError):
            return self._connection.recv()


def _picklable(error: Exception) -> Exception:
    """An exception loses its traceback and its cause on the way, so they travel as text."""
    text = "".join(traceback.format_exception(error))
    if isinstance(error, UserError):
        if cause := error.unexpected_cause():
            _log.error("".join(traceback.format_exception(cause)).rstrip())
        return error
    try:
        error = cloudpickle.loads(cloudpickle.dumps(error))
    except Exception:
        error = RuntimeError(repr(error))
    error.add_note(text)
    return error
