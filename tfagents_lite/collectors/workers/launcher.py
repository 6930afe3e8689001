"""Starts a child process that is reached through a socket pair, and so without a port.

It starts as `python -m`: a fork would hang in TensorFlow, and `multiprocessing`'s spawn would
import the user's script again.
"""

import contextlib
import importlib
import os
import signal
import socket
import struct
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping
from multiprocessing.connection import Connection

from tfagents_lite.collectors.workers.transport import import_path

STALL_SECONDS = 120  # For a child that is frozen in the middle of a message.


class ChildProcess:
    """Runs `main(connection)` in a process group of its own, which dies with this process.

    Args:
        main: A function at the top level of a module.
        variables: Environment variables beside this process's.
    """

    def __init__(self, main: Callable[[Connection], None], variables: Mapping[str, str]) -> None:
        ours, theirs = socket.socketpair()
        for option in (socket.SO_SNDTIMEO, socket.SO_RCVTIMEO):
            ours.setsockopt(socket.SOL_SOCKET, option, struct.pack("ll", STALL_SECONDS, 0))
        self.connection = Connection(ours.detach())
        with theirs:
            arguments = [main.__module__, main.__name__, str(theirs.fileno())]
            self.popen = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, *arguments],
                stdin=subprocess.PIPE,
                pass_fds=[theirs.fileno()],
                env={**os.environ, "PYTHONPATH": os.pathsep.join(import_path()), **variables},
                start_new_session=True,  # Ctrl-C is for the parent, which still has to checkpoint.
            )

    def kill_group(self) -> None:
        """Kills the process, and any simulator that it started."""
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.popen.pid, signal.SIGKILL)


def _die_with_parent() -> None:
    os.read(0, 1)  # Only the parent holds the other end, and it never writes.
    os.killpg(0, signal.SIGKILL)


def _run_child(module: str, function: str, descriptor: str) -> None:
    connection = Connection(int(descriptor))
    # The parent sees a death as a closed socket, so no child of an environment may keep it open.
    os.set_inheritable(connection.fileno(), False)
    os.register_at_fork(after_in_child=connection.close)
    threading.Thread(target=_die_with_parent, daemon=True).start()
    getattr(importlib.import_module(module), function)(connection)


if __name__ == "__main__":
    _run_child(*sys.argv[1:])
