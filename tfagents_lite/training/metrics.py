"""Metrics, merged by name and written to JSON Lines and TensorBoard."""

import json
import os
from collections.abc import Mapping
from pathlib import Path

from tensorboard.summary import Writer

from tfagents_lite.errors import UserError


class Means:
    """Weighted means by name, so a name that only some reports hold is fine."""

    def __init__(self) -> None:
        self.sums: dict[str, list[float]] = {}

    def add(self, values: Mapping[str, float], count: float = 1, prefix: str = "") -> None:
        for name, value in values.items() if count else ():
            entry = self.sums.setdefault(prefix + name, [0.0, 0.0])
            entry[0] += float(value) * count
            entry[1] += count

    def take(self) -> dict[str, float]:
        """Returns the means and starts afresh."""
        sums, self.sums = self.sums, {}
        return {name: total / count for name, (total, count) in sums.items()}


class MetricFiles:
    """Continues after the first `size` bytes, which a checkpoint vouches for."""

    def __init__(self, root: Path, size: int) -> None:
        self._file = open(root / "metrics.jsonl", "a+b")  # noqa: SIM115
        self._file.seek(0)
        kept = self._file.read(size)
        kept = kept[: kept.rfind(b"\n") + 1]
        try:
            self.rows = [json.loads(line) for line in kept.splitlines()]
        except ValueError:
            self._file.close()
            raise UserError(f"{self._file.name} was changed. Move it away to resume.") from None
        self._file.truncate(len(kept))
        self._file.seek(len(kept))
        # TensorBoard's files cannot be cut back, so they are written again.
        for old in (root / "tensorboard").glob("events.out.tfevents.*"):
            old.unlink()
        self._board = Writer(str(root / "tensorboard"))
        for row in self.rows:
            self._plot(row)

    def write(self, row: dict[str, float]) -> None:
        self._file.write(json.dumps(row).encode() + b"\n")
        self._file.flush()
        self._plot(row)

    def _plot(self, row: dict[str, float]) -> None:
        for name, value in row.items():
            if name != "step":
                self._board.add_scalar(name, value, row["step"])

    def sync(self) -> int:
        """Returns the size that is safely on disk."""
        os.fsync(self._file.fileno())
        return self._file.tell()

    def close(self) -> None:
        self._file.close()
        self._board.close()
