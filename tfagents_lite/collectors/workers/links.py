"""Calls on a `Runner`, whether it is in this process or in a worker."""

import contextlib
from typing import Any

import cloudpickle

from tfagents_lite.collectors.runner import Runner
from tfagents_lite.collectors.workers.host import Answer
from tfagents_lite.collectors.workers.transport import Worker, WorkerLost
from tfagents_lite.errors import EnvError, UserError
from tfagents_lite.user_warnings import warn_once

START_UP_SECONDS = 120.0
CLOSING_SECONDS = 5.0


class LocalLink:
    def __init__(self) -> None:
        self.runner = Runner()

    def send(self, method: str, *arguments: Any) -> None:
        self._call = method, arguments

    def receive(self) -> Any:
        method, arguments = self._call
        return getattr(self.runner, method)(*arguments)

    def close(self) -> None:
        self.runner.close()


class RemoteLink:
    def __init__(self, worker: Worker, timeout: float) -> None:
        self.worker = worker
        self._timeout = timeout
        self._answers = 0
        self._busy = False

    def send(self, method: str, *arguments: Any) -> None:
        try:
            message = cloudpickle.dumps((method, arguments))
        except Exception as error:
            raise UserError(
                f"The environment, script or network cannot be sent to a worker: {error}. "
                "Make locks, files and models inside the function, not outside it."
            ) from error
        self._busy = True
        self.worker.send(message)

    def receive(self) -> Any:
        # The first answer includes the worker's start.
        timeout = self._timeout + (0 if self._answers else START_UP_SECONDS)
        answer: Answer = cloudpickle.loads(self.worker.receive(timeout))
        self._answers += 1
        self._busy = False
        for text in answer.warnings:
            warn_once(text)
        if answer.fault:
            raise EnvError(answer.fault)
        return answer.result

    def restart(self) -> None:
        self.worker.restart()
        self._answers = 0

    def close(self) -> None:
        try:
            if not self._busy:
                with contextlib.suppress(WorkerLost):
                    self.send("close")
                    self.worker.receive(CLOSING_SECONDS)
        finally:
            self.worker.close()
