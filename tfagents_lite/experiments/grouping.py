"""Finds the runs in folders, and groups the seeds of each experiment."""

import dataclasses
import functools
import itertools
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from tfagents_lite.errors import UserError
from tfagents_lite.experiments.curves import read_rows
from tfagents_lite.storage.paths import PathLike, local_path
from tfagents_lite.storage.run_layout import EARLIER_FOLDER, METRICS_FILE
from tfagents_lite.storage.run_summary import RunSummary, read_summary
from tfagents_lite.training.settings import is_loss

Folders = PathLike | Iterable[PathLike]

_MAX_SETTINGS_IN_LABEL = 3
_MAX_LABEL_LENGTH = 60
_NO_RUNS = "There is nothing to plot or compare. Name at least one run's folder."


@dataclasses.dataclass
class Experiment:
    """Runs that differ only in their seed."""

    label: str
    settings: dict[str, Any] | None
    runs: list[Path]


def find_experiments(runs: Folders | Mapping[str, Folders]) -> list[Experiment]:
    """Groups runs by their settings, or as a dict from labels to folders says.

    Copies of a run count once.
    """
    if not isinstance(runs, Mapping):
        return _group_seeds(_find_runs(runs))
    if not runs:
        raise UserError(_NO_RUNS)
    return [Experiment(str(label), None, _distinct(_find_runs(runs[label]))) for label in runs]


def is_cost(metric: str, runs: Iterable[Path]) -> bool:
    """Whether lower is better: for a loss, and where the runs picked their best agent so."""
    summaries = map(read_summary, runs)
    said = {run.lower_is_better for run in summaries if run.best_metric == metric}
    if len(said) > 1:
        raise UserError(
            f"Some of these runs took {metric} for a cost and some did not. Give lower_is_better."
        )
    return said.pop() if said else is_loss(metric)


def same_seed_pairs(runs: list[Path]) -> list[tuple[Path, Path]]:
    summaries = {run: read_summary(run) for run in runs}
    pairs = itertools.combinations(runs, 2)
    return [(a, b) for a, b in pairs if summaries[a].has_seed_of(summaries[b])]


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
        for row in read_rows(run)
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
    first_summaries: list[RunSummary] = []
    for run in runs:
        summary = read_summary(run)
        for experiment, first_summary in zip(experiments, first_summaries):
            if summary.has_settings_of(first_summary):
                experiment.runs.append(run)
                break
        else:
            experiments.append(Experiment(summary.label, summary.settings, [run]))
            first_summaries.append(summary)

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
        and len(varying) <= _MAX_SETTINGS_IN_LABEL
        and max(map(len, texts)) <= _MAX_LABEL_LENGTH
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
