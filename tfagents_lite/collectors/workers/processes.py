"""Workers as processes on this machine, reached through a socket pair and so without a port.

They start as `python -m`: a fork would hang in TensorFlow, and `multiprocessing`'s spawn would
import the user's script again.
"""

import contextlib
import os
import signal
import socket
import struct
import subprocess
import sys
import threading
from multiprocessing.connection import Connection

from tfagents_lite.collectors.workers.host import Host
from tfagents_lite.collectors.workers.transport import (
    CPU_ONLY,
    WorkerLost,
    import_path,
    refuse_windows,
)

STALL_SECONDS = 120


class ProcessWorker:
    def __init__(self) -> None:
        self._start()

    def _start(self) -> None:
        ours, theirs = socket.socketpair()
        for option in (socket.SO_SNDTIMEO, socket.SO_RCVTIMEO):  # For a worker frozen mid-message.
            ours.setsockopt(socket.SOL_SOCKET, option, struct.pack("ll", STALL_SECONDS, 0))
        self._connection = Connection(ours.detach())
        settings = {
            "PYTHONPATH": os.pathsep.join(import_path()),
            "PYTHONUNBUFFERED": "1",  # A worker ends by SIGKILL, which flushes nothing.
            "OPENBLAS_NUM_THREADS": "1",
        }
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(theirs.fileno())],
                stdin=subprocess.PIPE,
                pass_fds=[theirs.fileno()],
                env=os.environ | settings | CPU_ONLY,
                start_new_session=True,  # Ctrl-C is for the parent, which still has to checkpoint.
            )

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
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)  # With any simulator that it started.
            self._process.communicate()


class ProcessCluster:
    def __init__(self) -> None:
        refuse_windows("num_workers", "num_envs without workers")

    def start_worker(self) -> ProcessWorker:
        return ProcessWorker()

    def close(self) -> None:
        """Each worker closes itself; nothing else runs."""


def _die_with_parent() -> None:
    os.read(0, 1)  # Only the parent holds the other end, and it never writes.
    os.killpg(0, signal.SIGKILL)


def _serve(connection: Connection) -> None:
    # The learner sees a death as a closed socket, so no child of an environment may keep it open.
    os.set_inheritable(connection.fileno(), False)
    os.register_at_fork(after_in_child=connection.close)
    threading.Thread(target=_die_with_parent, daemon=True).start()
    host = Host()
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            connection.send_bytes(host.handle(connection.recv_bytes()))
    os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    _serve(Connection(int(sys.argv[1])))
