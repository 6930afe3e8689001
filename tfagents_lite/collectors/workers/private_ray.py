"""A one-node Ray that stays on loopback and ends with its parent. See docs/guides/ray.md."""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Iterator
from unittest import mock

import psutil

from tfagents_lite.collectors.workers.transport import import_path, refuse_windows
from tfagents_lite.errors import UserError, require

_STOP_SECONDS = 10


@contextlib.contextmanager
def private_ray(workers: int) -> Iterator[str]:
    """Runs `_serve` in a process of its own, and yields its address."""
    refuse_windows("A local Ray", "num_envs without workers")
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(import_path()),
        # Despite its name, this is what keeps every server on loopback, on Linux too.
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    }
    environment.pop("RAY_REDIS_ADDRESS", None)
    read_end, write_end = os.pipe()
    arguments = [str(number) for number in (workers, os.getpid(), write_end)]
    with open(read_end) as answer, tempfile.TemporaryFile("w+", errors="replace") as log:
        try:
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, *arguments],
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[write_end],
                # Out of reach of the terminal's Ctrl-C, so the run can checkpoint first.
                start_new_session=True,
            )
        finally:
            os.close(write_end)
        try:
            address = answer.readline().strip()
            if not address:
                log.seek(0)
                raise UserError(f"The private Ray did not start:\n{log.read()[-2000:]}")
            yield address
        finally:
            process.terminate()
            try:
                process.wait(_STOP_SECONDS)
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()


def _serve(workers: int, parent: int, answer: int) -> None:
    """Runs a one-node Ray until SIGTERM or `parent` dies. Writes its address to `answer`."""
    ray = require("ray", extra="ray")
    try:
        # Even with the dashboard and usage reports off, this server queries cloud metadata.
        with mock.patch.object(ray._private.node.Node, "start_api_server"):
            context = ray.init(
                "local",
                num_cpus=max(workers, 1),
                num_gpus=0,
                resources={"TPU": 0},  # Describing a TPU also asks a metadata server.
                include_dashboard=False,
                log_to_driver=False,
            )
        signal.signal(signal.SIGTERM, lambda *_: sys.exit())
        os.write(answer, f"{context.address_info['gcs_address']}\n".encode())
        while os.getppid() == parent:
            time.sleep(0.2)
    except Exception:
        traceback.print_exc()
    finally:
        # Actors have process groups of their own, and Ray does not wait for them.
        descendants = psutil.Process().children(recursive=True)
        ray.shutdown(wait_for_processes=True)
        for process in descendants:
            with contextlib.suppress(psutil.Error):
                process.kill()
        psutil.wait_procs(descendants, timeout=_STOP_SECONDS / 2)
        os.killpg(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    _serve(*map(int, sys.argv[1:]))
