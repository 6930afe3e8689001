"""A run's `root_dir`. Nothing in it is overwritten that the run cannot write again."""

import itertools
import json
import logging
import math
from pathlib import Path

from tfagents_lite.errors import UserError
from tfagents_lite.storage import archive, files
from tfagents_lite.storage.checkpoints import Checkpoints
from tfagents_lite.storage.migrations import Tree
from tfagents_lite.storage.run_layout import (
    BEST_FILE,
    EARLIER_FOLDER,
    METRICS_FILE,
    RESCUED_FILE,
    RUN_FILE,
)
from tfagents_lite.storage.run_summary import RunSummary
from tfagents_lite.training.metrics import MetricFiles, event_files

# Tells a run that died before its first checkpoint from one whose checkpoints were removed.
_NO_CHECKPOINT_YET = "checkpoints/none-yet"

_log = logging.getLogger("tfagents_lite")


class RunFolder:
    """Writes a run's summary, metrics, checkpoints and best agent."""

    metrics: MetricFiles

    def __init__(self, root: Path) -> None:
        self.root = root
        self.checkpoints = Checkpoints(root)
        self._best: dict[str, float] = {}  # The metrics of the best evaluation.

    def begin(self, summary: RunSummary, resumed: Tree | None) -> None:
        """Starts to write. Call only once the run is known to fit what is stored."""
        text = summary.to_json()
        if resumed:
            self._read_best()
        else:
            self._make_room(text)
            files.write_text(self.root / _NO_CHECKPOINT_YET, "")
        files.write_text(self.root / RUN_FILE, text)
        self.metrics = MetricFiles(self.root, resumed["metrics_size"] if resumed else 0)

    def _read_best(self) -> None:
        path = self.root / BEST_FILE
        if not path.exists() or archive.is_foreign(path):  # Writing over that is refused.
            return
        try:
            self._best = archive.read(path)["evaluation"]
        except archive.DamagedError as error:
            _log.warning(f"{error}. It is moved to {self._set_aside([path])}.")

    def _make_room(self, summary_text: str) -> None:
        names = (RUN_FILE, METRICS_FILE, BEST_FILE, RESCUED_FILE)
        found = [self.root / name for name in names if (self.root / name).exists()]
        earlier_summary = self._earlier_summary()
        if earlier_summary is None and found:
            raise UserError(
                f"{self.root} holds no run, but a new one would overwrite its "
                f"{', '.join(path.name for path in found)}. Use another root_dir, or move that."
            )
        found += event_files(self.root)
        has_results = any(path.name != RUN_FILE and path.stat().st_size for path in found)
        is_restart = earlier_summary == summary_text and (self.root / _NO_CHECKPOINT_YET).exists()
        # A restart writes the same rows again, but may be stopped before it gets as good.
        holds_agent = any(path.suffix == ".zip" for path in found)
        if has_results and (holds_agent or not is_restart):
            _log.warning(
                f"{self.root} holds an earlier run with no checkpoint to resume. Its files are "
                f"moved to {self._set_aside(found)}, and a new run starts."
            )

    def _earlier_summary(self) -> str | None:
        """The text of run.json, if a run wrote it."""
        try:
            text = (self.root / RUN_FILE).read_text()
            return text if {"seed", "label", "settings"} <= json.loads(text).keys() else None
        except (OSError, ValueError, AttributeError):
            return None

    def _set_aside(self, paths: list[Path]) -> Path:
        folders = (self.root / EARLIER_FOLDER / str(number) for number in itertools.count(1))
        folder = next(folder for folder in folders if not folder.exists())
        # run.json goes last: after a kill halfway, it still shows whose the others are.
        for path in sorted(paths, key=lambda path: path.name == RUN_FILE):
            target = folder / path.relative_to(self.root)
            target.parent.mkdir(parents=True, exist_ok=True)
            path.rename(target)
        return folder

    @property
    def best_scores(self) -> dict[str, float]:
        """The metrics of the stored best agent. Empty if there is none."""
        return self._best

    def stored_best(self) -> Tree | None:
        return archive.read(self.root / BEST_FILE) if self._best else None

    def rescore_best(self, tree: Tree, evaluation: dict[str, float], metric: str) -> None:
        """Without a score, the stored best is set aside as soon as another agent has one."""
        if math.isnan(evaluation.get(metric, math.nan)):
            self._best = {name: value for name, value in evaluation.items() if name != metric}
        elif evaluation != self._best or evaluation[metric] != tree["score"]:
            self._best = evaluation
            self.save_best(tree, evaluation, metric)

    def save_best(self, tree: Tree, evaluation: dict[str, float], metric: str) -> None:
        path = self.root / BEST_FILE
        if self._best and metric not in self._best:
            _log.warning(
                f"The best agent so far has no {metric}. It is moved to {self._set_aside([path])}."
            )
        archive.write(path, tree | {"score": evaluation[metric], "evaluation": evaluation})
        self._best = evaluation

    def save_checkpoint(self, steps: int, tree: Tree, keep: int) -> None:
        self.checkpoints.save(steps, tree | {"metrics_size": self.metrics.sync()}, keep)
        (self.root / _NO_CHECKPOINT_YET).unlink(missing_ok=True)
        (self.root / RESCUED_FILE).unlink(missing_ok=True)

    def save_rescued(self, tree: Tree) -> None:
        archive.write(self.root / RESCUED_FILE, tree)
