"""What a way of running workers must offer. Local processes and Ray both do."""

from typing import Protocol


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
