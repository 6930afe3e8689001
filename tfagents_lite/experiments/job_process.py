"""Does jobs: in the calling process, or in a child process that reports to it."""

import contextlib
import logging
import os
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

import cloudpickle

from tfagents_lite.errors import UserError
from tfagents_lite.runtime import quiet

Ask = Callable[..., Any]  # Puts a question to the calling process, and returns its answer.

_log = logging.getLogger("tfagents_lite")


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
