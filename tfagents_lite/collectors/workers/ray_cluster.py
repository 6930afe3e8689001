"""Workers as Ray actors, on the user's cluster or on a private Ray that stays on loopback.

Ray has no public switch for some of its traffic, so a few of its private names are patched here.
If one of them moves, the patch raises before Ray starts, instead of letting the traffic through.
"""

import contextlib
import logging
import os
import signal
import socket
import sys
import threading
from collections.abc import Iterator
from typing import Any
from unittest import mock

import cloudpickle
import psutil

from tfagents_lite.collectors.workers.host import Host
from tfagents_lite.collectors.workers.private_ray import private_ray
from tfagents_lite.collectors.workers.transport import CPU_ONLY, WorkerLost, import_path
from tfagents_lite.errors import UserError, require

_CONNECT_SECONDS = 5


class RayCluster:
    """Starts workers on the Ray at `address`: "local", "auto", "HOST:PORT" or "ray://HOST:PORT"."""

    def __init__(self, address: str, workers: int, host: type = Host) -> None:
        self._ray = require("ray", extra="ray")
        # A private Ray shares our files. Another machine has its own paths.
        place = (import_path(), os.getcwd()) if address == "local" else None
        self._arguments = (cloudpickle.dumps(host), place)
        self._workers: list[RayWorker] = []
        _connection.acquire(self._ray, address, workers)
        self._open = contextlib.ExitStack()
        self._open.callback(_connection.release)

    def start_worker(self) -> "RayWorker":
        worker = RayWorker(self._ray, self._arguments)
        self._workers.append(worker)
        return worker

    def close(self) -> None:
        with self._open:
            while self._workers:
                self._workers.pop().close()


class RayWorker:
    """A `Host` in an actor."""

    def __init__(self, ray: Any, arguments: tuple[Any, ...]) -> None:
        self._ray = ray
        self._arguments = arguments
        self._actor: Any = None
        self._reply: Any = None
        self.restart()

    def send(self, message: bytes) -> None:
        self._check_connected()
        self._reply = self._actor.handle.remote(message)

    def receive(self, timeout: float) -> bytes:
        self._check_connected()
        try:
            return self._ray.get(self._reply, timeout=timeout)
        except self._ray.exceptions.GetTimeoutError:
            raise WorkerLost(f"its Ray actor did not answer within {timeout:g} s") from None
        except self._ray.exceptions.RayError as error:
            raise WorkerLost(str(error)) from None

    def restart(self) -> None:
        self._check_connected()
        self.close()
        # Ray must not revive an actor unasked: its Host would be empty, and nobody would know.
        # With `num_cpus` unset, an actor goes to a node that has CPUs but reserves none, so
        # workers can outnumber cores, and those of a lost node fit on the nodes that remain.
        # It reserves one byte, because Ray lets a random node place an actor that reserves nothing,
        # and only placements by the same node take turns.
        actor = self._ray.remote(max_restarts=0, memory=1, scheduling_strategy="SPREAD")(_Actor)
        self._actor = actor.remote(*self._arguments)

    def close(self) -> None:
        actor = self._actor
        self._actor = None
        self._reply = None
        if actor is not None and self._ray.is_initialized():
            self._ray.kill(actor)

    def _check_connected(self) -> None:
        # Any call to a disconnected Ray would start a new one, with Ray's default settings.
        if not self._ray.is_initialized():
            raise UserError("ray.shutdown() was called while workers were still running on Ray.")


class _Actor:
    def __init__(self, host: bytes, place: tuple[list[str], str] | None) -> None:
        os.environ.update(CPU_ONLY)
        _keep_sockets_from_children()
        if place is not None:
            path, directory = place
            sys.path[:] = dict.fromkeys(path + sys.path)
            os.chdir(directory)
        self._host = cloudpickle.loads(host)()

    def handle(self, message: bytes) -> bytes:
        return self._host.handle(message)


def _keep_sockets_from_children() -> None:
    """Ray sees an actor's death as closed sockets, so no child of an environment may hold them."""
    if sys.platform == "win32":
        return
    sockets = {c.fd: os.fstat(c.fd) for c in psutil.Process().net_connections("unix")}

    def let_go() -> None:
        with open(os.devnull) as nowhere:
            for descriptor, identity in sockets.items():
                with contextlib.suppress(OSError):
                    if os.path.samestat(os.fstat(descriptor), identity):
                        os.dup2(nowhere.fileno(), descriptor)

    for descriptor in sockets:
        os.set_inheritable(descriptor, False)
    os.register_at_fork(after_in_child=let_go)


class _Connection:
    """Ray allows a process one connection, so the open clusters share it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users = 0
        self._address = ""
        self._open = contextlib.ExitStack()

    def acquire(self, ray: Any, address: str, workers: int) -> None:
        with self._lock:
            if self._users == 0:
                self._open = _connect(ray, address, workers)
                self._address = address
            elif address != self._address:
                raise UserError(
                    f"ray_address is {address!r}, but this process is still using the Ray at "
                    f"{self._address!r}. Use the same address, or finish the other run first."
                )
            self._users += 1

    def release(self) -> None:
        with self._lock:
            self._users -= 1
            if self._users == 0:
                self._open.close()


_connection = _Connection()


def _connect(ray: Any, address: str, workers: int) -> contextlib.ExitStack:
    """Connects, unless the user has. Closing the result undoes what was done here."""
    if ray.is_initialized():
        if address == "local":
            raise UserError(
                'ray_address="local" starts a private Ray, but this process has already called '
                'ray.init(). Pass ray_address="auto" to use that Ray, or call ray.shutdown() first.'
            )
        return contextlib.ExitStack()

    with contextlib.ExitStack() as undo, contextlib.ExitStack() as while_connecting:
        if address == "local":
            address = undo.enter_context(private_ray(workers))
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
            _check_reachable(ray, address)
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


def _check_reachable(ray: Any, address: str) -> None:
    """Raises at once where Ray would retry for minutes."""
    if address == "auto":
        address = os.environ.get("RAY_ADDRESS") or address
    if address != "auto":
        host, _, port = address.removeprefix("ray://").rpartition(":")
        if not (host and port.isdecimal() and int(port) < 2**16):
            raise UserError(
                'ray_address must be "local", "auto", "HOST:PORT" or "ray://HOST:PORT", '
                f"but is {address!r}."
            )
        try:
            socket.create_connection((host.strip("[]"), int(port)), _CONNECT_SECONDS).close()
        except (OSError, UnicodeError) as error:
            raise UserError(
                f"Cannot reach a Ray cluster at {address!r}: {error}. "
                'Start one with `ray start --head`, or use ray_address="local".'
            ) from error
    if not address.startswith("ray://") and not ray._private.services.find_node_ids():
        raise UserError(
            f"Cannot join the Ray cluster at {address!r}: no Ray node runs on this machine. "
            'Start one with `ray start --address=HOST:PORT`, or use ray_address="local".'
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
