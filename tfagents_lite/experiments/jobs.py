"""Runs whole trainings one after another in this process, or side by side in others.

The others never import the caller's script. They get their work by cloudpickle, so it may come from
a notebook.
"""

import contextlib
import copy
import logging
import os
import signal
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping
from multiprocessing.connection import Connection, Pipe, wait
from typing import Any, NamedTuple, TypeVar

import cloudpickle

from tfagents_lite.collectors.workers.transport import import_path
from tfagents_lite.errors import UserError
from tfagents_lite.runtime import quiet

Ask = Callable[..., Any]
Value = TypeVar("Value")

_log = logging.getLogger("tfagents_lite")


class JobLostError(UserError):
    """A job's process died, for example for lack of memory."""


class Job(NamedTuple):
    """`work` may run elsewhere. The other functions always run in the calling process."""

    name: str
    work: Callable[[Ask], Any]  # Its argument reaches `answer`.
    finish: Callable[[Any], None]  # Takes what `work` returned, or the exception that it raised.
    answer: Ask | None = None


def run_jobs(jobs: Iterable[Job], parallel: int) -> None:
    """Takes each job only when there is room for it, so it may depend on those before it."""
    if parallel == 1:
        for job in jobs:
            job.finish(_attempt(job.name, job.work, job.answer or (lambda *_: None)))
        return
    if os.name != "posix":
        raise UserError("parallel needs Linux or macOS. On Windows, use WSL or parallel=1.")
    processes: list[_Process] = []
    try:
        with _sigterm_exits():
            for job in jobs:
                idle = next((process for process in processes if not process.job), None)
                if idle is None:
                    processes.append(idle := _Process())
                idle.start(job)
                _serve_until(processes, most_busy=parallel - 1)
            _serve_until(processes, most_busy=0)
    finally:
        _stop(processes)


def own_copy(value: Value, what: str) -> Value:
    """Copies functions with the variables that they hold, as sending them to a process does."""
    return cloudpickle.loads(_pickled(value, what))


@contextlib.contextmanager
def new_agent(make_agent: Callable[..., Any], seed: int) -> Iterator[Any]:
    """Puts its transforms' states back afterwards: a `partial` gives the next run the same."""
    made = make_agent(seed=seed)
    agents = made.values() if isinstance(made, Mapping) else [made]
    transforms = [own for agent in agents for own in getattr(agent, "transforms", ())]
    states = copy.deepcopy([transform.state() for transform in transforms])
    try:
        yield made
    finally:
        for transform, state in zip(transforms, states):
            transform.restore(state)


def _pickled(value: object, what: str) -> bytes:
    try:
        return cloudpickle.dumps(value)
    except Exception as error:
        raise UserError(
            f"Each run needs its own copy of {what}, which failed: {error}. Make agents, "
            "environments and open files inside your functions, not outside them."
        ) from error


def _attempt(name: str, work: Callable[[Ask], Any], ask: Ask) -> Any:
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


class _Process:
    """Does one job after another."""

    def __init__(self) -> None:
        self.job: Job | None = None
        self.connection, theirs = Pipe()
        with theirs:
            self.popen = subprocess.Popen(
                [sys.executable, "-P", "-c", _START, str(theirs.fileno())],
                stdin=subprocess.PIPE,
                pass_fds=[theirs.fileno()],
                env=os.environ | {"PYTHONPATH": os.pathsep.join(import_path())} | _thread_counts(),
                start_new_session=True,  # Ctrl-C is for the parent, which passes it on once.
            )

    def start(self, job: Job) -> None:
        work = _pickled(job.work, "the functions that you passed")
        self.job = job
        self.send((job.name, work))

    def kill_group(self) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.popen.pid, signal.SIGKILL)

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


def _portable(error: Exception) -> Exception:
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


def _die_with_parent() -> None:
    os.read(0, 1)  # Only the parent holds the other end, and it never writes.
    os.killpg(0, signal.SIGKILL)


# Not `-m`, under which this module's classes would belong to `__main__`.
_START = f"import {__name__} as jobs; jobs._work_for_parent()"


def _work_for_parent() -> None:
    threading.Thread(target=_die_with_parent, daemon=True).start()
    connection = Connection(int(sys.argv[1]))
    os.set_inheritable(connection.fileno(), False)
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
            outcome = _attempt(name, work, parent.ask)
            is_error = isinstance(outcome, Exception)
            parent.tell("outcome", _portable(outcome) if is_error else outcome)
