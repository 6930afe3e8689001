"""This process's connection to the user's Ray cluster, or to a private Ray that stays on loopback.

Ray has no public switch for some of its traffic, so a few of its private names are patched here.
If one of them moves, the patch raises before Ray starts, instead of letting the traffic through.
"""

import contextlib
import logging
import os
import signal
import socket
import threading
from collections.abc import Iterator
from typing import Any
from unittest import mock

from tfagents_lite.collectors.workers.private_ray import private_ray
from tfagents_lite.errors import UserError

_CONNECT_SECONDS = 5


@contextlib.contextmanager
def connected(ray: Any, address: str, cpus: int, argument: str) -> Iterator[None]:
    """Joins the Ray at `address`: "local", "auto", "HOST:PORT" or "ray://HOST:PORT".

    Args:
        ray: The module.
        cpus: How many a private Ray is to have.
        argument: The name under which the user gave the address, for errors.
    """
    _connection.acquire(ray, address, cpus, argument)
    try:
        yield
    finally:
        _connection.release()


class _Connection:
    """Ray allows a process one connection, so the open clusters share it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users = 0
        self._address = ""
        self._open = contextlib.ExitStack()

    def acquire(self, ray: Any, address: str, cpus: int, argument: str) -> None:
        with self._lock:
            if self._users == 0:
                self._open = _connect(ray, address, cpus, argument)
                self._address = address
            elif address != self._address:
                raise UserError(
                    f"{argument} is {address!r}, but this process is still using the Ray at "
                    f"{self._address!r}. Use the same address, or finish the other run first."
                )
            self._users += 1

    def release(self) -> None:
        with self._lock:
            self._users -= 1
            if self._users == 0:
                self._open.close()


_connection = _Connection()


def _connect(ray: Any, address: str, cpus: int, argument: str) -> contextlib.ExitStack:
    """Connects, unless the user has. Closing the result undoes what was done here."""
    if ray.is_initialized():
        if address == "local":
            raise UserError(
                f'{argument}="local" starts a private Ray, but this process has already called '
                f'ray.init(). Pass {argument}="auto" to use that Ray, or call ray.shutdown() first.'
            )
        return contextlib.ExitStack()

    with contextlib.ExitStack() as undo, contextlib.ExitStack() as while_connecting:
        if address == "local":
            address = undo.enter_context(private_ray(cpus))
            constants = ray._private.ray_constants
            # Otherwise Ray swaps 127.0.0.1 for the address that routes to a public DNS server.
            while_connecting.enter_context(
                mock.patch.object(constants, "ENABLE_RAY_CLUSTER", False)
            )
            # Under `uv run`, Ray would have each actor install the project again.
            while_connecting.enter_context(
                mock.patch.object(constants, "RAY_ENABLE_UV_RUN_RUNTIME_ENV", False)
            )
        else:
            _check_reachable(ray, address, argument)
            # One attempt instead of twenty, should the port belong to something else.
            while_connecting.enter_context(
                mock.patch.object(ray._private.ray_constants, "NUM_REDIS_GET_RETRIES", 1)
            )
        # Ray reports lost actors on standard output, which is for results. WorkerLost says it all.
        undo.enter_context(mock.patch.object(ray._private.worker, "print_to_stdstream", _ignore))
        undo.callback(_disconnect, ray)  # Undone first, so that late reports stay silent too.
        try:
            with _process_state_kept():
                ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
        except (OSError, RuntimeError, ValueError, ImportError, ray.exceptions.RayError) as error:
            cause = f"{error.__cause__ or error}".strip().rpartition("\n")[2]
            raise UserError(f"Cannot join the Ray cluster at {address!r}: {cause}") from error
        return undo.pop_all()


def _ignore(*args: Any, **kwargs: Any) -> None:
    pass


def _disconnect(ray: Any) -> None:
    with _process_state_kept():
        ray.shutdown()


def _check_reachable(ray: Any, address: str, argument: str) -> None:
    """Raises at once where Ray would retry for minutes."""
    if address == "auto":
        address = os.environ.get("RAY_ADDRESS") or address
    if address != "auto":
        host, _, port = address.removeprefix("ray://").rpartition(":")
        if not (host and port.isdecimal() and int(port) < 2**16):
            raise UserError(
                f'{argument} must be "local", "auto", "HOST:PORT" or "ray://HOST:PORT", '
                f"but is {address!r}."
            )
        try:
            socket.create_connection((host.strip("[]"), int(port)), _CONNECT_SECONDS).close()
        except (OSError, UnicodeError) as error:
            raise UserError(
                f"Cannot reach a Ray cluster at {address!r}: {error}. "
                f'Start one with `ray start --head`, or use {argument}="local".'
            ) from error
    if not address.startswith("ray://") and not ray._private.services.find_node_ids():
        raise UserError(
            f"Cannot join the Ray cluster at {address!r}: no Ray node runs on this machine. "
            f'Start one with `ray start --address=HOST:PORT`, or use {argument}="local".'
        )


@contextlib.contextmanager
def _process_state_kept() -> Iterator[None]:
    """Ray takes over SIGTERM, on which a run checkpoints, and sets environment variables."""
    handler = signal.getsignal(signal.SIGTERM)
    environment = dict(os.environ)
    try:
        yield
    finally:
        for name in os.environ.keys() - environment.keys():
            del os.environ[name]
        os.environ.update(environment.items() - os.environ.items())
        if handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)
