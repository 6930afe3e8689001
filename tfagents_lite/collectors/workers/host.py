"""A worker's side: runs the learner's calls on a `Runner`."""

import traceback

import cloudpickle

from tfagents_lite.collectors.runner import Runner
from tfagents_lite.errors import UserError


class Host:
    def __init__(self) -> None:
        self._runner = Runner()

    def handle(self, message: bytes) -> bytes:
        """Replies with (result, None), or with (None, a description of what was raised)."""
        try:
            method, arguments = cloudpickle.loads(message)
            return cloudpickle.dumps((getattr(self._runner, method)(*arguments), None))
        except Exception as error:
            is_known = isinstance(error, UserError)
            text = str(error) if is_known else f"A worker raised {error!r}."
            cause = error.unexpected_cause() if isinstance(error, UserError) else error
            if cause:
                text += "\nIn the worker:\n" + "".join(traceback.format_exception(cause)).rstrip()
            return cloudpickle.dumps((None, text))
