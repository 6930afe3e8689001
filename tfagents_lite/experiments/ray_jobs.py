"""Jobs on a Ray cluster. An actor starts a `JobProcess` on its node, and relays its messages.

So a job runs as it does on this machine: in a main thread, with this process's thread counts.
"""

import contextlib
import functools
import logging
import os
import socket
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle

from tfagents_lite.collectors.workers.ray_connection import connected
from tfagents_lite.collectors.workers.transport import import_path
from tfagents_lite.errors import UserError, require
from tfagents_lite.experiments.job_process import JobProcess, lost, thread_counts

MAX_NODE_LOSSES = 5  # Of one job. Until Ray has noticed a death, it may choose that node again.
_RELAY_SECONDS = 0.5  # An actor does one call at a time, so an interruption waits this long.

_log = logging.getLogger("tfagents_lite")


class _Context(NamedTuple):
    """What a job takes along from the calling process."""

    marker: Path  # A file in `root_dir`, which a node must see.
    variables: dict[str, str]
    place: tuple[list[str], str] | None  # The import path and working directory.


@contextlib.contextmanager
def ray_processes(
    address: str, root: Path, parallel: int | None
) -> Iterator[tuple[int, Callable[[], "RayJobProcess"]]]:
    """Joins a cluster. Yields the number of its CPUs, and a function that makes a process there."""
    ray = require("ray", extra="ray")
    # A private Ray shares our files. Another machine has its own paths.
    place = (import_path(), os.getcwd()) if address == "local" else None
    with connected(ray, address, parallel or os.cpu_count() or 1, "cluster"):
        root.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=root, prefix=".cluster-") as marker:
            context = _Context(Path(marker.name), thread_counts(), place)
            cpus = max(int(ray.cluster_resources().get("CPU", 0)), 1)
            yield cpus, functools.partial(RayJobProcess, ray, context)


class RayJobProcess:
    """A `JobProcess` on some node, for one job. If the node is lost, the job starts on another."""

    can_take_a_job = False  # While idle it would keep its CPU from the jobs that wait for one.

    def __init__(self, ray: Any, context: _Context) -> None:
        self._ray = ray
        self._context = context
        self._losses = 0
        self._actor: Any = None
        self._has_answered = False
        self._stopping: Any = None

    def start(self, name: str, work: bytes) -> None:
        self._job = name, work
        relay = self._ray.remote(num_cpus=1, max_restarts=0, scheduling_strategy="SPREAD")(_Relay)
        self._actor = relay.remote()
        self._has_answered = False
        self._next = self._actor.start.remote(self._context, name, work)

    def send(self, message: object) -> None:
        self._actor.send.remote(message)

    def receive(self) -> bytes | None:
        if self._next is None:  # Not earlier, or an answer would queue behind this call.
            self._next = self._actor.receive.remote()
        if not self._ray.wait([self._next], timeout=0)[0]:
            return None
        ready, self._next = self._next, None
        try:
            message = self._ray.get(ready)
        except self._ray.exceptions.RayTaskError as error:
            return lost(f"Its node could not start it: {error.cause!r}.")
        except self._ray.exceptions.RayError:
            return self._start_again()
        self._has_answered = True
        return message

    def _start_again(self) -> bytes | None:
        self.kill()
        self._losses += 1
        if self._losses > MAX_NODE_LOSSES:
            return lost(f"Its Ray node was lost {self._losses} times.")
        _log.warning(f"{self._job[0]}: Its Ray node was lost. It resumes on another.")
        self.start(*self._job)
        return None

    def interrupt(self) -> None:
        if self._has_answered:  # Else it may still wait for a CPU, and has nothing to store.
            self._stopping = self._actor.stop.remote()

    def wait(self) -> None:
        if self._stopping:
            self._ray.wait([self._stopping])

    def kill(self) -> None:
        if self._actor:
            self._ray.kill(self._actor)
        self._has_answered = False


class _Relay:
    """The actor. Its child dies with it."""

    _process: JobProcess | None = None

    def start(self, context: _Context, name: str, work: bytes) -> bytes | None:
        if not context.marker.exists():
            error = UserError(
                f"The Ray node {socket.gethostname()} does not see {context.marker.parent}. "
                "root_dir must be on storage that all nodes share, at the same path."
            )
            return cloudpickle.dumps(("outcome", error))
        if context.place:
            sys.path[:] = dict.fromkeys(context.place[0] + sys.path)
            os.chdir(context.place[1])
        os.environ.pop("OMP_NUM_THREADS", None)  # Ray sets it.
        self._process = JobProcess(context.variables)
        self._process.start(name, work)
        return None

    def send(self, message: object) -> None:
        assert self._process
        self._process.send(message)

    def receive(self) -> bytes | None:
        assert self._process
        return self._process.receive(_RELAY_SECONDS)

    def stop(self) -> None:
        if self._process:
            self._process.interrupt()
            self._process.wait()
