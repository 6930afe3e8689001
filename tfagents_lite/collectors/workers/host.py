"""A worker's side: runs the learner's calls on a `Runner`."""

import logging
import traceback
from typing import Any, NamedTuple

import cloudpickle

from tfagents_lite.collectors.runner import Runner
from tfagents_lite.errors import UserError


class Answer(NamedTuple):
    result: Any
    fault: str | None  # A description of what was raised.
    warnings: list[str]  # For the learner to give, once for all workers.


class _Warnings(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.texts: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.texts.append(record.getMessage())


class Host:
    def __init__(self) -> None:
        self._runner = Runner()

    def handle(self, message: bytes) -> bytes:
        """Takes a pickled method name and arguments, and returns a pickled `Answer`."""
        warnings = _Warnings()
        log = logging.getLogger("tfagents_lite")
        log.addHandler(warnings)
        try:
            method, arguments = cloudpickle.loads(message)
            result = getattr(self._runner, method)(*arguments)
            return cloudpickle.dumps(Answer(result, None, warnings.texts))
        except Exception as error:
            return cloudpickle.dumps(Answer(None, _describe(error), warnings.texts))
        finally:
            log.removeHandler(warnings)


def _describe(error: Exception) -> str:
    text = str(error) if isinstance(error, UserError) else f"A worker raised {error!r}."
    cause = error.unexpected_cause() if isinstance(error, UserError) else error
    if cause:
        text += "\nIn the worker:\n" + "".join(traceback.format_exception(cause)).rstrip()
    return text
