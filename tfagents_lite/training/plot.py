"""Learning curves, drawn from the files that runs leave behind."""

import dataclasses
import functools
import io
import json
import math
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tfagents_lite.errors import UserError, require

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from matplotlib.lines import Line2D

Folder = str | os.PathLike[str]
Folders = Folder | Iterable[Folder]

DEFAULT_METRIC = "episode/return"
DEFAULT_SMOOTH = 0.05

_METRICS_FILE = "metrics.jsonl"
_RUN_FILE = "run.json"
_MOST_SETTINGS_IN_LABEL = 3
_LONGEST_SETTINGS_IN_LABEL = 60
_COLOURS = 10
_LINE_STYLES = ("-", "--", ":", "-.")


@dataclasses.dataclass
class _Experiment:
    """Runs that differ only in their seed."""

    label: str
    settings: dict[str, Any] | None
    runs: list[Path]


def plot(
    runs: Folders | Mapping[str, Folders],
    output: Folder | None = None,
    *,
    metric: str = DEFAULT_METRIC,
    smooth: float = DEFAULT_SMOOTH,
) -> "Figure":
    """Draws a metric against environment steps, one curve for each experiment.

    Runs with equal settings are seeds of one experiment. Its curve is the mean of the seeds that
    reached each step, and its band spans the lowest to the highest of them.

    Args:
        runs: A run's folder, a folder with runs below it, or several of either. A dict from
            labels to folders groups and names the runs as given.
        output: A file to save the picture to, in the format of its suffix.
        metric: A name in the runs' `metrics.jsonl`.
        smooth: The width of a moving average, as a share of each run's steps. 0 turns it off.
    """
    if not 0 <= smooth <= 1:
        raise UserError(f"smooth is a share of a run's steps, from 0 to 1, but is {smooth}.")
    if isinstance(runs, Mapping):
        experiments = [_Experiment(str(label), None, _find_runs(runs[label])) for label in runs]
    else:
        experiments = _group_seeds(_find_runs(runs))
    if not experiments:
        raise UserError("There is nothing to plot. Name at least one run's folder.")

    # Without pyplot there is no window, no backend to choose and no figure left open.
    figure = require("matplotlib.figure", extra="plot").Figure((7, 4.5), layout="constrained")
    axes = figure.add_subplot()
    lines, labels = [], []
    for index, experiment in enumerate(experiments):
        curves = [_smoothed(*_read_curve(run, metric), smooth) for run in experiment.runs]
        lines.append(_draw(axes, curves, index))
        labels.append(experiment.label + (f" ({len(curves)} runs)" if len(curves) > 1 else ""))

    axes.set_xlabel("environment steps")
    axes.set_ylabel(metric, parse_math=False)
    axes.xaxis.set_major_formatter(require("matplotlib.ticker", extra="plot").EngFormatter(sep=""))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    # The legend goes below the curves, and the figure grows to hold it.
    figure.set_figheight(4.0 + 0.22 * len(lines))
    for text in figure.legend(lines, labels, loc="outside lower left", frameon=False).get_texts():
        text.set_parse_math(False)

    # A notebook shows a plain Figure only once pyplot has been used.
    figure._repr_png_ = functools.partial(_to_png, figure)
    if output is not None:
        _save(figure, Path(output).expanduser())
    return figure


def _find_runs(folders: Folders) -> list[Path]:
    """Returns each run in or below the folders, once."""
    runs: dict[Path, Path] = {}
    for name in [folders] if isinstance(folders, str | os.PathLike) else folders:
        folder = Path(name).expanduser()
        if not folder.is_dir():
            raise UserError(f"{folder} is not a folder. Give the root_dir of a run.")
        if (folder / _METRICS_FILE).is_file():
            found = [folder]
        else:
            found = sorted(path.parent for path in folder.rglob(_METRICS_FILE))
        if not found:
            contents = ", ".join(sorted(path.name for path in folder.iterdir())[:10]) or "nothing"
            raise UserError(f"There is no {_METRICS_FILE} in or below {folder}. It has {contents}.")
        for run in found:
            runs.setdefault(run.resolve(), run)
    if not runs:
        raise UserError("There is nothing to plot. Name at least one run's folder.")
    return list(runs.values())


def _group_seeds(runs: list[Path]) -> list[_Experiment]:
    """Joins runs with equal settings, under labels that differ."""
    experiments: list[_Experiment] = []
    for run in runs:
        label, settings = _read_description(run)
        same = [other for other in experiments if other.settings == settings]
        if same and settings is not None:
            same[0].runs.append(run)
        else:
            experiments.append(_Experiment(label, settings, [run]))

    for label in {experiment.label for experiment in experiments}:
        namesakes = [experiment for experiment in experiments if experiment.label == label]
        if len(namesakes) > 1:
            for experiment, difference in zip(namesakes, _differences(namesakes)):
                experiment.label = f"{label}, {difference}"
    return experiments


def _differences(experiments: list[_Experiment]) -> list[str]:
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


def _read_description(run: Path) -> tuple[str, dict[str, Any] | None]:
    """Returns a run's label and settings. Metrics copied without them go by their folder."""
    path = run / _RUN_FILE
    if not path.exists():
        return run.resolve().name, None
    try:
        description = json.loads(_read(path))
        return str(description["label"]), dict(description["settings"])
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(f'{path} should be JSON with "label" and "settings": {error}') from error


def _read_curve(run: Path, metric: str) -> tuple[np.ndarray, np.ndarray]:
    """Returns the steps at which a metric has a finite value, in order, and those values."""
    path = run / _METRICS_FILE
    lines = _read(path).rstrip().splitlines()
    names: set[str] = set()
    points: dict[float, float] = {}
    for number, line in enumerate(lines, start=1):
        try:
            record = json.loads(line)
            step = float(record["step"])
        except (ValueError, KeyError, TypeError) as error:
            if number == len(lines) or not line.strip():
                continue  # A run may be writing its last line, or was killed doing so.
            raise UserError(f'Line {number} of {path} is not JSON with a "step".') from error
        for name, value in record.items():
            if name != "step" and isinstance(value, int | float) and math.isfinite(value):
                names.add(name)
                if name == metric:
                    points[step] = value
    if not names:
        raise UserError(f"{path} holds no metrics yet.")
    if not points:
        raise UserError(f'{run} has no metric "{metric}". It has {", ".join(sorted(names))}.')
    steps, values = np.array(sorted(points.items())).T
    return steps, values


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error


def _smoothed(steps: np.ndarray, values: np.ndarray, share: float) -> tuple[np.ndarray, np.ndarray]:
    """Averages over a window centred on each step, so that the curve does not lag."""
    reach = share * (steps[-1] - steps[0]) / 2
    starts = np.searchsorted(steps, steps - reach, side="left")
    ends = np.searchsorted(steps, steps + reach, side="right")
    # A running sum would be faster, but one huge loss would swallow every value after it.
    return steps, np.array([values[start:end].mean() for start, end in zip(starts, ends)])


def _draw(axes: "Axes", curves: list[tuple[np.ndarray, np.ndarray]], index: int) -> "Line2D":
    """Draws the mean and the range of curves, none of which is extended past its own ends."""
    steps = np.unique(np.concatenate([own_steps for own_steps, _ in curves]))
    values = np.array([np.interp(steps, *curve, left=np.nan, right=np.nan) for curve in curves])
    colour = f"C{index % _COLOURS}"
    if len(curves) > 1:
        lowest, highest = np.nanmin(values, axis=0), np.nanmax(values, axis=0)
        axes.fill_between(steps, lowest, highest, color=colour, alpha=0.2, linewidth=0)
    return axes.plot(
        steps,
        np.nanmean(values, axis=0),
        color=colour,
        linestyle=_LINE_STYLES[index // _COLOURS % len(_LINE_STYLES)],
        marker="o" if len(steps) == 1 else "",
    )[0]


def _save(figure: "Figure", path: Path) -> None:
    formats = sorted(figure.canvas.get_supported_filetypes())
    if path.suffix[1:].lower() not in formats:
        raise UserError(f"Cannot save {path}: its suffix must be one of {', '.join(formats)}.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        figure.savefig(path, dpi=150, bbox_inches="tight")
    except OSError as error:
        raise UserError(f"Cannot save {path}: {error.strerror}.") from error


def _to_png(figure: "Figure") -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", bbox_inches="tight")
    return buffer.getvalue()
