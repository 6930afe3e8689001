"""Reads a run's metrics from its folder."""

import json
import math
from pathlib import Path

import numpy as np

from tfagents_lite.errors import UserError
from tfagents_lite.storage import files
from tfagents_lite.storage.run_layout import METRICS_FILE


class MissingMetricError(UserError):
    """A run has metrics, but not the one that was asked for."""


def read_curve(run: Path, metric: str) -> tuple[np.ndarray, np.ndarray]:
    """Returns the steps at which a metric has a finite value, in order, and those values."""
    rows = read_rows(run)
    names = set().union(*rows) - {"step"}
    points = {row["step"]: row[metric] for row in rows if metric in row and metric in names}
    if not names:
        raise UserError(f"{run / METRICS_FILE} holds no metrics yet.")
    if not points:
        known = ", ".join(sorted(names))
        raise MissingMetricError(f'{run} has no metric "{metric}". It has {known}.')
    steps, values = np.array(sorted(points.items())).T
    return steps, values


def read_rows(run: Path) -> list[dict[str, float]]:
    """Returns the finite numbers of each row."""
    path = run / METRICS_FILE
    lines = files.read_bytes(path).rstrip().splitlines()
    rows = []
    for number, line in enumerate(lines, start=1):
        try:
            record = json.loads(line)
            record["step"] = float(record["step"])
        except (ValueError, KeyError, TypeError) as error:
            if number == len(lines) or not line.strip():
                continue  # A run may be writing its last line, or was killed doing so.
            raise UserError(f'Line {number} of {path} is not JSON with a "step".') from error
        numbers = {name: value for name, value in record.items() if isinstance(value, int | float)}
        rows.append({name: value for name, value in numbers.items() if math.isfinite(value)})
    return rows
