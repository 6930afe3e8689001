"""Metrics, merged by name and written to JSON Lines and TensorBoard."""

import json
import math
import os
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from tensorboard.compat.proto import event_pb2
from tensorboard.plugins.scalar.summary_v2 import scalar_pb
from tensorboard.summary.writer.record_writer import RecordWriter

from tfagents_lite.collectors.results import EpisodeResult
from tfagents_lite.errors import UserError
from tfagents_lite.storage import migrations
from tfagents_lite.storage.run_layout import METRICS_FILE

Row = dict[str, float]

SECONDS = "time/seconds"
STEPS_PER_SECOND = "time/steps_per_second"
WALL_TIME = "time/unix"
_RESERVED_NAMES = ("step", SECONDS, STEPS_PER_SECOND, WALL_TIME)

_TENSORBOARD_FOLDER = "tensorboard"
_EVENTS = "events.out.tfevents"


def checked_values(values: Mapping[str, float]) -> Row:
    """Returns what a callback logs, as floats."""
    if not isinstance(values, Mapping):
        raise UserError(f"run.log takes a dict from names to numbers, not {values!r:.60}.")
    row = {}
    for name, value in values.items():
        if not isinstance(name, str) or name in _RESERVED_NAMES:
            raise UserError(
                f"run.log cannot take the name {name!r}. Names are text, other than the run's own "
                f"{', '.join(_RESERVED_NAMES)}."
            )
        try:
            row[name] = float(value)
        except (TypeError, ValueError):
            raise UserError(f"run.log takes numbers, but {name} is {value!r:.60}.") from None
    return row


class Means:
    """Weighted means by name, so a name that only some reports hold is fine."""

    def __init__(self) -> None:
        self.sums: dict[str, list[float]] = {}

    def add(self, values: Mapping[str, float], count: float = 1, prefix: str = "") -> None:
        for name, value in values.items() if count else ():
            entry = self.sums.setdefault(prefix + name, [0.0, 0.0])
            entry[0] += float(value) * count
            entry[1] += count

    def add_episodes(self, results: Sequence[EpisodeResult], prefix: str) -> None:
        """Sums them first: a batched environment finishes thousands in one collection."""
        columns: dict[str, list[float]] = {
            "return": [result.total for result in results],
            "length": [result.length for result in results],
        }
        for result in results:
            for key, value in result.infos.items():
                columns.setdefault(key, []).append(value)
        for name, values in columns.items() if results else ():
            entry = self.sums.setdefault(prefix + name, [0.0, 0.0])
            entry[0] = sum(values, entry[0])
            entry[1] += len(values)

    def so_far(self) -> dict[str, float]:
        return {name: total / count for name, (total, count) in self.sums.items()}

    def take(self) -> dict[str, float]:
        """Returns the means and starts afresh."""
        means = self.so_far()
        self.sums = {}
        return means


class MetricFiles:
    """Writes rows to metrics.jsonl and TensorBoard, after the `size` bytes that a resume keeps.

    No file stays open between rows: a mount such as Google Drive uploads only closed files.
    """

    def __init__(self, root: Path, size: int) -> None:
        self._path = root / METRICS_FILE
        with open(self._path, "a+b") as file:
            file.seek(0)
            kept = file.read(size)
            kept = kept[: kept.rfind(b"\n") + 1]
            try:
                self.rows = [_from_json(line) for line in kept.splitlines()]
            except (ValueError, AttributeError):
                raise UserError(f"{self._path} was changed. Move it away to resume.") from None
            last_written = self._path.stat().st_mtime
            file.truncate(len(kept))
        # TensorBoard's files cannot be cut back, so they are written again.
        for old in event_files(root):
            old.unlink()
        self._events = root / _TENSORBOARD_FOLDER / f"{_EVENTS}.{time.time():.6f}.tfagents_lite"
        migrations.upgrade_rows(self.rows, last_written)
        for row in self.rows:
            self._write_event(row)

    def write(self, row: Row) -> None:
        plain = {name: value if math.isfinite(value) else None for name, value in row.items()}
        with open(self._path, "ab") as file:
            file.write(json.dumps(plain).encode() + b"\n")
        self._write_event(row)

    def _write_event(self, row: Row) -> None:
        """TensorBoard's own writer would hold its file open, and rows back."""
        wall_time = row[WALL_TIME]
        event = event_pb2.Event(wall_time=wall_time, step=int(row["step"]))
        for name, value in row.items():
            if name not in ("step", WALL_TIME):
                event.summary.MergeFrom(scalar_pb(name, value))
        self._events.parent.mkdir(exist_ok=True)
        with open(self._events, "ab") as file:
            records = RecordWriter(file)
            if not file.tell():
                header = event_pb2.Event(wall_time=wall_time, file_version="brain.Event:2")
                records.write(header.SerializeToString())
            records.write(event.SerializeToString())

    def sync(self) -> int:
        """Returns the size that is safely on disk."""
        with open(self._path, "ab") as file:
            os.fsync(file.fileno())
            return file.tell()


def _from_json(line: bytes) -> Row:
    return {name: math.nan if value is None else value for name, value in json.loads(line).items()}


def event_files(root: Path) -> list[Path]:
    """The TensorBoard files that a run wrote, known by a metric that every row has."""
    found = []
    for path in (root / _TENSORBOARD_FOLDER).glob(f"{_EVENTS}.*"):
        with open(path, "rb") as file:
            if STEPS_PER_SECOND.encode() in file.read(2**20):
                found.append(path)
    return found
