"""Workers as processes on this machine."""

import contextlib
import os
import signal
from multiprocessing.connection import Connection

from tfagents_lite.collectors.workers.host import Host
from tfagents_lite.collectors.workers.launcher import ChildProcess
from tfagents_lite.collectors.workers.transport import (
    CPU_ONLY,
    WorkerLost,
    refuse_windows,
)

_VARIABLES = CPU_ONLY | {
    "PYTHONUNBUFFERED": "1",  # A worker ends by SIGKILL, which flushes nothing.
    "OPENBLAS_NUM_THREADS": "1",
}


class ProcessWorker:
    def __init__(self) -> None:
        self._start()

    def _start(self) -> None:
        self._child = ChildProcess(_serve, _VARIABLES)
        self._connection, self._process = self._child.connection, self._child.popen

    def send(self, message: bytes) -> None:
        try:
            self._connection.send_bytes(message)
        except OSError:
            self.close()

    def receive(self, timeout: float) -> bytes:
        try:
            if self._connection.poll(timeout):
                return self._connection.recv_bytes()
        except (EOFError, OSError):
            self.close()
            raise WorkerLost(f"it exited with code {self._process.returncode}") from None
        raise WorkerLost(f"it gave no answer within {timeout:g} s")

    def restart(self) -> None:
        self.close()
        self._start()

    def close(self) -> None:
        self._connection.close()
        if self._process.returncode is None:
            self._child.kill_group()
            self._process.communicate()


class ProcessCluster:
    def __init__(self) -> None:
        refuse_windows("num_workers", "num_envs without workers")

    def start_worker(self) -> ProcessWorker:
        return ProcessWorker()

    def close(self) -> None:
        """Each worker closes itself; nothing else runs."""


def _serve(connection: Connection) -> None:
    host = Host()
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            connection.send_bytes(host.handle(connection.recv_bytes()))
    os.killpg(0, signal.SIGKILL)
