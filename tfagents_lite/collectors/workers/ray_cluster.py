"""Workers as Ray actors, on the user's cluster or on a private Ray that stays on loopback."""

import contextlib
import os
import sys
from typing import Any

import cloudpickle
import psutil

from tfagents_lite.collectors.workers.host import Host
from tfagents_lite.collectors.workers.ray_connection import connected
from tfagents_lite.collectors.workers.transport import CPU_ONLY, WorkerLost, import_path
from tfagents_lite.errors import UserError, require


class RayCluster:
    """Starts workers on the Ray at `address`: "local", "auto", "HOST:PORT" or "ray://HOST:PORT"."""

    def __init__(self, address: str, workers: int, host: type = Host) -> None:
        self._ray = require("ray", extra="ray")
        # A private Ray shares our files. Another machine has its own paths.
        place = (import_path(), os.getcwd()) if address == "local" else None
        self._arguments = (cloudpickle.dumps(host), place)
        self._workers: list[RayWorker] = []
        self._open = contextlib.ExitStack()
        self._open.enter_context(connected(self._ray, address, workers, "ray_address"))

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
