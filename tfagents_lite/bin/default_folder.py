"""The folder of a `tfagents-train` run without --root_dir, and the score printed for it."""

import contextlib
import itertools
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from tfagents_lite.experiments.curves import MissingMetricError, read_curve
from tfagents_lite.storage.run_layout import RUN_FILE

_SCORES = ("eval/return", "episode/return", "validation/loss", "train/loss")


@contextlib.contextmanager
def new(agent: str, env: str) -> Iterator[Path]:
    """Makes a folder such as runs/ppo-CartPole-v1-1, and removes it if no run begins there."""
    stem = "-".join(re.sub(r"[^\w-]+", "_", name.rpartition(":")[2]) for name in (agent, env))
    parent = Path("runs").absolute()
    parent.mkdir(exist_ok=True)
    for number in itertools.count(1):
        root = parent / f"{stem:.100}-{number}"
        with contextlib.suppress(FileExistsError):
            root.mkdir()  # Of two programs that start together, one gets it.
            break
    try:
        yield root
    finally:
        if not any(root.rglob(RUN_FILE)):
            shutil.rmtree(root)


def final_score(run: Path) -> str:
    """A line with the last value of the most telling metric that a run has."""
    for metric in _SCORES:
        with contextlib.suppress(MissingMetricError):
            steps, values = read_curve(run, metric)
            return f"final {metric} {values[-1]:.4g}, at step {steps[-1]:,.0f}"
    return "no score: no episode finished"
