"""What a way of running workers must offer. Local processes and Ray both do."""

import os
import sys
from typing import Protocol

from tfagents_lite.errors import UserError

# The learner has the GPU. A worker that opened it too would take memory, and round otherwise.
CPU_ONLY = {"CUDA_VISIBLE_DEVICES": "-1", "HIP_VISIBLE_DEVICES": "-1"}


class WorkerLost(Exception):
    """A worker died or did not answer in time."""


class Worker(Protocol):
    """A `Host` somewhere else."""

    def send(self, message: bytes) -> None:
        """Starts a call. A dead worker shows in `receive`, not here."""

    def receive(self, timeout: float) -> bytes:
        """Returns the reply to the last message, or raises `WorkerLost`."""

    def restart(self) -> None:
        """Replaces a lost worker by one with an empty `Host`."""

    def close(self) -> None: ...


class Cluster(Protocol):
    def start_worker(self) -> Worker: ...

    def close(self) -> None: ...


def refuse_windows(what: str, cure: str) -> None:
    """Windows cannot hand a socket or pipe to a child, or end a child's whole process group."""
    if sys.platform == "win32":
        raise UserError(f"{what} needs Linux or macOS. On Windows, use WSL, or {cure}.")


def import_path() -> list[str]:
    """Where a worker on this machine finds the modules that this process can import."""
    return [os.path.abspath(entry) for entry in sys.path]
