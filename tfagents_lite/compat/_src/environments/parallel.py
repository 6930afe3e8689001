"""Environments in processes of their own.

A worker is a fresh interpreter that gets its constructor through a pipe. It never imports the
program's main module, and so loads TensorFlow only if the environment does.
"""

import contextlib
import functools
import os
import signal
import subprocess
import sys
import traceback
import weakref
from collections.abc import Callable, Sequence
from typing import IO, Any

import cloudpickle
from absl import app

from tfagents_lite import EnvError, UserError
from tfagents_lite.compat._src.arguments import refuse
from tfagents_lite.compat._src.environments.batched import BatchedPyEnvironment
from tfagents_lite.environments.tf_agents import PyEnvironment

SECONDS_TO_CLOSE = 5


class ParallelPyEnvironment(BatchedPyEnvironment):
    """A batch whose environments each run in a process.

    Args:
        env_constructors: A function for each environment, which makes it.
        start_serially: Makes each environment before starting the next one's process.
        blocking: Steps them one after another.
    """

    def __init__(
        self,
        env_constructors: Sequence[Callable[[], PyEnvironment]],
        start_serially: bool = True,
        blocking: bool = False,
        flatten: bool = False,
    ) -> None:
        refuse(self, "flatten", flatten)
        if not all(map(callable, env_constructors)):
            raise UserError("env_constructors takes functions, such as `lambda: MyEnv()`.")
        self._blocking = blocking
        workers = []
        for constructor in env_constructors:
            workers.append(_Worker(constructor))
            if start_serially:
                workers[-1].receive()
        if not start_serially:
            _receive_all(workers)
        super().__init__(workers, multithreading=False)

    def _call(self, method: str, *arguments: Sequence[Any]) -> list[Any]:
        if self._blocking:
            return super()._call(method, *arguments)
        for worker, *args in zip(self.envs, *arguments):
            worker.send((method, args, {}))
        return _receive_all(self.envs)


def _receive_all(workers: Sequence["_Worker"]) -> list[Any]:
    """Reads every answer before raising, so that none is mistaken for a later one."""
    answers = [worker.answer() for worker in workers]
    return [_result(*answer) for answer in answers]


def _result(error: str | None, value: Any) -> Any:
    if error is None:
        return value
    if value in (AttributeError, NotImplementedError):
        raise value(error)
    raise EnvError(f"An environment's process failed:\n{error}")


class _Worker:
    """Stands for an environment in another process. Its methods and attributes show through."""

    def __init__(self, constructor: Callable[[], PyEnvironment]) -> None:
        code = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"
        self._process = subprocess.Popen(
            [sys.executable, "-c", code, *sys.path], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        self.close = weakref.finalize(self, _stop, self._process)
        self.send(constructor)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or name == "_process":
            raise AttributeError(name)
        self.send((name, None, None))
        is_method, value = self.receive()
        if is_method:
            value = vars(self)[name] = functools.partial(self._call, name)
        return value

    def send(self, message: Any) -> None:
        assert self._process.stdin
        if self._process.stdin.closed:
            raise EnvError("The environment was closed, so its process has ended.")
        with contextlib.suppress(BrokenPipeError):  # `answer` reports the process's end.
            _write(self._process.stdin, message)

    def answer(self) -> tuple[str | None, Any]:
        try:
            return cloudpickle.load(self._process.stdout)
        except EOFError:
            return f"It ended with exit code {self._process.wait()}.", None

    def receive(self) -> Any:
        return _result(*self.answer())

    def _call(self, name: str, /, *arguments: Any, **keywords: Any) -> Any:
        self.send((name, arguments, keywords))
        return self.receive()


def _write(pipe: IO[bytes], message: Any) -> None:
    pipe.write(cloudpickle.dumps(message))
    pipe.flush()


def _stop(process: "subprocess.Popen[bytes]") -> None:
    try:
        process.communicate(timeout=SECONDS_TO_CLOSE)  # The end of its input ends a worker.
    except subprocess.TimeoutExpired:
        process.kill()
        process.communicate()


def serve() -> None:
    """A worker's main function: makes an environment, and answers calls until its input ends."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # What the environment prints must stay out of the answers.
    env = None
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        try:
            message = cloudpickle.load(sys.stdin.buffer)
            if env is None:
                env, value = message(), None
            else:
                value = _handle(env, *message)
            _write(answers, (None, value))
        except Exception as error:
            is_absence = env is not None and type(error) in (AttributeError, NotImplementedError)
            _write(answers, (traceback.format_exc(), type(error) if is_absence else None))
    if env is not None:
        env.close()


def _handle(env: PyEnvironment, name: str, arguments: Any, keywords: Any) -> Any:
    member = getattr(env, name)
    if arguments is None:
        return (True, None) if callable(member) else (False, member)
    return member(*arguments, **keywords)


def handle_main(parent_main_fn: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Runs a program's main function through `absl.app.run`."""
    return app.run(parent_main_fn, *args, **kwargs)


def handle_test_main(parent_main_fn: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Calls a test's main function."""
    return parent_main_fn(*args, **kwargs)


def enable_interactive_mode() -> None:
    """Does nothing, since workers start from a notebook as they do from a script."""
