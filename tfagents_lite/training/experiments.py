"""Finds the runs in folders, joins the seeds of each experiment, and reads their metrics."""

import dataclasses
import functools
import itertools
import json
import math
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tfagents_lite.errors import UserError
from tfagents_lite.storage.paths import PathLike, local_path

Folders = PathLike | Iterable[PathLike]

METRICS_FILE = "metrics.jsonl"
RUN_FILE = "run.json"
EARLIER_FOLDER = "earlier"  # In a root_dir: the files of runs that could not be resumed.

_MOST_SETTINGS_IN_LABEL = 3
_LONGEST_SETTINGS_IN_LABEL = 60
_NO_RUNS = "There is nothing to plot or compare. Name at least one run's folder."


class MissingMetricError(UserError):
    """A run has metrics, but not the one that was asked for."""


@dataclasses.dataclass
class Experiment:
    """Runs that differ only in their seed."""

    label: str
    settings: dict[str, Any] | None
    runs: list[Path]


class _Description(NamedTuple):
    label: str
    settings: dict[str, Any] | None
    format: int
    seed: int | None = None
    agent_seeds: list[int] | None = None
    best_metric: str | None = None
    lower_is_better: bool = False

    def has_seed_of(self, other: "_Description") -> bool:
        if self.agent_seeds and other.agent_seeds and self.agent_seeds != other.agent_seeds:
            return False
        return self.seed is not None and self.seed == other.seed

    def is_like(self, other: "_Description") -> bool:
        if self.settings is None or other.settings is None:
            return False
        if self.format == other.format:
            return self.settings == other.settings
        # An older release recorded fewer settings.
        shared = self.settings.keys() & other.settings.keys()
        return all(self.settings[name] == other.settings[name] for name in shared)


def find_experiments(runs: Folders | Mapping[str, Folders]) -> list[Experiment]:
    """Groups runs by their settings, or as a dict from labels to folders says.

    Copies of a run count once.
    """
    if not isinstance(runs, Mapping):
        return _group_seeds(_find_runs(runs))
    if not runs:
        raise UserError(_NO_RUNS)
    return [Experiment(str(label), None, _distinct(_find_runs(runs[label]))) for label in runs]


def is_loss(metric: str) -> bool:
    """Whether a metric is one of an algorithm's losses, for which lower is better."""
    return metric.endswith("loss") and bool({"train", "validation"} & set(metric.split("/")[:-1]))


def is_cost(metric: str, runs: Iterable[Path]) -> bool:
    """Whether lower is better: for a loss, and where the runs picked their best agent so."""
    descriptions = map(_read_description, runs)
    said = {own.lower_is_better for own in descriptions if own.best_metric == metric}
    if len(said) > 1:
        raise UserError(
            f"Some of these runs took {metric} for a cost and some did not. Give lower_is_better."
        )
    return said.pop() if said else is_loss(metric)


def same_seed_pairs(runs: list[Path]) -> list[tuple[Path, Path]]:
    descriptions = {run: _read_description(run) for run in runs}
    pairs = itertools.combinations(runs, 2)
    return [(a, b) for a, b in pairs if descriptions[a].has_seed_of(descriptions[b])]


def _distinct(runs: list[Path]) -> list[Path]:
    """Leaves out each run whose metrics another with its seed repeats or continues."""
    results = functools.cache(_results)
    copies = set()
    for first, second in same_seed_pairs(runs):
        if all(ours == theirs for ours, theirs in zip(results(first), results(second))):
            copies.add(first if len(results(first)) < len(results(second)) else second)
    return [run for run in runs if run not in copies]


def _results(run: Path) -> list[dict[str, float]]:
    return [
        {name: value for name, value in row.items() if not name.startswith("time/")}
        for row in _read_rows(run)
    ]


def _find_runs(folders: Folders) -> list[Path]:
    """Returns each run in or below the folders, once."""
    runs: dict[Path, Path] = {}
    for name in [folders] if isinstance(folders, str | os.PathLike) else folders:
        folder = local_path(name, "A run's folder")
        if not folder.is_dir():
            raise UserError(f"{folder} is not a folder. Give the root_dir of a run.")
        if (folder / METRICS_FILE).is_file():
            found = [folder]
        else:
            below = {path.parent for path in folder.rglob(METRICS_FILE)}
            found = sorted(run for run in below if not _is_set_aside(run, below))
        if not found:
            contents = ", ".join(sorted(path.name for path in folder.iterdir())[:10]) or "nothing"
            raise UserError(f"There is no {METRICS_FILE} in or below {folder}. It has {contents}.")
        for run in found:
            runs.setdefault(run.resolve(), run)
    if not runs:
        raise UserError(_NO_RUNS)
    return list(runs.values())


def _is_set_aside(run: Path, others: set[Path]) -> bool:
    return run.parent.name == EARLIER_FOLDER and run.parent.parent in others


def _group_seeds(runs: list[Path]) -> list[Experiment]:
    """Joins runs with equal settings, under labels that differ."""
    experiments: list[Experiment] = []
    firsts: list[_Description] = []
    for run in runs:
        description = _read_description(run)
        for experiment, founder in zip(experiments, firsts):
            if description.is_like(founder):
                experiment.runs.append(run)
                break
        else:
            experiments.append(Experiment(description.label, description.settings, [run]))
            firsts.append(description)

    for experiment in experiments:
        experiment.runs = _distinct(experiment.runs)
        for first, second in same_seed_pairs(experiment.runs):
            raise UserError(
                f"{first} and {second} have the same seed and recorded settings but other results, "
                "so they differ in something else, such as their code or steps. Give each "
                "experiment a label in a dict, or name only one of them."
            )
    for label in {experiment.label for experiment in experiments}:
        namesakes = [experiment for experiment in experiments if experiment.label == label]
        if len(namesakes) > 1:
            for experiment, difference in zip(namesakes, _differences(namesakes)):
                experiment.label = f"{label}, {difference}"
    return experiments


def _differences(experiments: list[Experiment]) -> list[str]:
    """Tells experiments apart by their settings if that is short, or else by their folders."""
    settings = [_flatten(experiment.settings or {}) for experiment in experiments]
    varying = [
        key
        for key in sorted(set().union(*settings))
        if any(other.get(key) != settings[0].get(key) for other in settings)
    ]
    texts = [", ".join(f"{key[-1]}={each.get(key)}" for key in varying) for each in settings]
    if (
        len(set(texts)) == len(texts)
        and len(varying) <= _MOST_SETTINGS_IN_LABEL
        and max(map(len, texts)) <= _LONGEST_SETTINGS_IN_LABEL
    ):
        return texts
    folders = [experiment.runs[0].resolve() for experiment in experiments]
    shared = os.path.commonpath([folder.parent for folder in folders])
    return [str(folder.relative_to(shared)) for folder in folders]


def _flatten(settings: dict[str, Any]) -> dict[tuple[str, ...], Any]:
    flat: dict[tuple[str, ...], Any] = {}
    for name, value in settings.items():
        if isinstance(value, dict):
            flat.update({(name, *path): leaf for path, leaf in _flatten(value).items()})
        else:
            flat[name,] = value
    return flat


def _read_description(run: Path) -> _Description:
    """Metrics copied without their run.json go by their folder."""
    path = run / RUN_FILE
    if not path.exists():
        return _Description(run.resolve().name, None, 1)
    try:
        stored = json.loads(_read(path))
        known = {key: stored[key] for key in _Description._field_defaults if key in stored}
        label, settings = str(stored["label"]), dict(stored["settings"])
        return _Description(label, settings, stored.get("format", 1), **known)
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(f'{path} should be JSON with "label" and "settings": {error}') from error


def read_curve(run: Path, metric: str) -> tuple[np.ndarray, np.ndarray]:
    """Returns the steps at which a metric has a finite value, in order, and those values."""
    rows = _read_rows(run)
    names = set().union(*rows) - {"step"}
    points = {row["step"]: row[metric] for row in rows if metric in row and metric in names}
    if not names:
        raise UserError(f"{run / METRICS_FILE} holds no metrics yet.")
    if not points:
        known = ", ".join(sorted(names))
        raise MissingMetricError(f'{run} has no metric "{metric}". It has {known}.')
    steps, values = np.array(sorted(points.items())).T
    return steps, values


def _read_rows(run: Path) -> list[dict[str, float]]:
    """The finite numbers of each row."""
    path = run / METRICS_FILE
    lines = _read(path).rstrip().splitlines()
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


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error
