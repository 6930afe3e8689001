"""A run's `root_dir`, held by one process at a time."""

import contextlib
import json
import os
from pathlib import Path
from typing import Any

import filelock

from tfagents_lite.errors import UserError
from tfagents_lite.storage import archive
from tfagents_lite.storage.checkpoints import Checkpoints
from tfagents_lite.training.metrics import MetricFiles
from tfagents_lite.training.reading import BEST_FILE


class RunFolder:
    metrics: MetricFiles

    def __init__(self, root: str | os.PathLike[str]) -> None:
        if root == "":
            raise UserError("root_dir is empty. Name a folder.")
        self.root = Path(root)
        self.checkpoints = Checkpoints(self.root)
        self._best_score = -float("inf")
        try:
            self.root.mkdir(parents=True, exist_ok=True)
            self._lock = filelock.FileLock(self.root / "lock", blocking=False)
            self._lock.acquire()
        except filelock.Timeout:
            raise UserError(f"Another process is training in {self.root}.") from None
        except OSError as error:
            raise UserError(f"Cannot use {self.root} as root_dir: {error.strerror}.") from error

    def begin(self, summary: dict[str, Any], resumed: dict[str, Any] | None) -> None:
        """Starts to write. Call only once the run is known to fit what is stored."""
        best = self.root / BEST_FILE
        if not resumed:
            best.unlink(missing_ok=True)
        elif best.exists():
            with contextlib.suppress(archive.DamagedError):  # The next evaluation replaces it.
                self._best_score = archive.read(best)["score"]
        (self.root / "run.json").write_text(json.dumps(summary, indent=1))
        self.metrics = MetricFiles(self.root, resumed["metrics_size"] if resumed else 0)

    def is_best(self, score: float) -> bool:
        return score >= self._best_score

    def save_best(self, score: float, tree: dict[str, Any]) -> None:
        archive.write(self.root / BEST_FILE, tree | {"score": score})
        self._best_score = score

    def close(self) -> None:
        try:
            if hasattr(self, "metrics"):
                self.metrics.close()
        finally:
            self._lock.release()
