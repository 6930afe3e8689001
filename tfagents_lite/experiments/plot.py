"""Learning curves, drawn from the files that runs leave behind."""

import functools
import io
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Literal, get_args

import numpy as np

from tfagents_lite.errors import UserError, require
from tfagents_lite.experiments.bootstrap import bootstrap
from tfagents_lite.experiments.curves import read_curve
from tfagents_lite.experiments.grouping import Folders, find_experiments
from tfagents_lite.storage.paths import PathLike, local_path

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from matplotlib.lines import Line2D

Band = Literal["range", "confidence"]

DEFAULT_METRIC = "episode/return"
DEFAULT_SMOOTH = 0.05

_COLOURS = 10
_LINE_STYLES = ("-", "--", ":", "-.")
_MAX_BAND_POINTS = 200  # Each costs a bootstrap.


def plot(
    runs: Folders | Mapping[str, Folders],
    output: PathLike | None = None,
    *,
    metric: str = DEFAULT_METRIC,
    smooth: float = DEFAULT_SMOOTH,
    band: Band = "range",
) -> "Figure":
    """Draws a metric against steps, one curve for each experiment.

    Runs with equal settings are seeds of one experiment. Its curve is the mean of the seeds that
    reached each step.

    Args:
        runs: A run's folder, a folder with runs below it, or several of either. A dict from
            labels to folders groups and names the runs as given.
        output: A file to save the picture to, in the format of its suffix.
        metric: A name in the runs' `metrics.jsonl`.
        smooth: The width of a moving average, as a share of each run's steps. 0 turns it off.
        band: "range" spans the lowest to the highest seed. "confidence" is a 95% bootstrap
            interval of their mean, at each step by itself.
    """
    if not 0 <= smooth <= 1:
        raise UserError(f"smooth is a share of a run's steps, from 0 to 1, but is {smooth}.")
    if band not in get_args(Band):
        raise UserError(f"band is one of {', '.join(get_args(Band))}, but is {band!r}.")
    experiments = find_experiments(runs)

    # Without pyplot there is no window, no backend to choose and no figure left open.
    figure = require("matplotlib.figure", extra="plot").Figure((7, 4.5), layout="constrained")
    axes = figure.add_subplot()
    lines = []
    labels = []
    for index, experiment in enumerate(experiments):
        curves = [_smoothed(*read_curve(run, metric), smooth) for run in experiment.runs]
        lines.append(_draw(axes, curves, index, band))
        labels.append(experiment.label + (f" ({len(curves)} runs)" if len(curves) > 1 else ""))

    are_offline = all((experiment.settings or {}).get("data") for experiment in experiments)
    axes.set_xlabel("updates" if are_offline else "environment steps")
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
        _save(figure, local_path(output, "output"))
    return figure


def _smoothed(steps: np.ndarray, values: np.ndarray, share: float) -> tuple[np.ndarray, np.ndarray]:
    """Averages over a window centred on each step, so that the curve does not lag."""
    radius = share * (steps[-1] - steps[0]) / 2
    starts = np.searchsorted(steps, steps - radius, side="left")
    ends = np.searchsorted(steps, steps + radius, side="right")
    # A running sum would be faster, but one huge loss would swallow every value after it.
    return steps, np.array([values[start:end].mean() for start, end in zip(starts, ends)])


def _draw(
    axes: "Axes", curves: list[tuple[np.ndarray, np.ndarray]], index: int, band: Band
) -> "Line2D":
    """Draws the mean and the band of curves, none of which is extended past its own ends."""
    steps = np.unique(np.concatenate([run_steps for run_steps, _ in curves]))
    values = np.array([np.interp(steps, *curve, left=np.nan, right=np.nan) for curve in curves])
    colour = f"C{index % _COLOURS}"
    if len(curves) > 1:
        band_steps, low, high = _band(steps, values, band)
        axes.fill_between(band_steps, low, high, color=colour, alpha=0.2, linewidth=0)
    return axes.plot(
        steps,
        np.nanmean(values, axis=0),
        color=colour,
        linestyle=_LINE_STYLES[index // _COLOURS % len(_LINE_STYLES)],
        marker="o" if len(steps) == 1 else "",
    )[0]


def _band(steps: np.ndarray, values: np.ndarray, band: Band) -> tuple[np.ndarray, ...]:
    """Returns steps, and the lower and upper edges there. `values` is [run, step], with NaN."""
    if band == "range":
        return steps, np.nanmin(values, axis=0), np.nanmax(values, axis=0)
    shown = np.unique(np.linspace(0, len(steps) - 1, _MAX_BAND_POINTS).round().astype(int))
    estimates = [bootstrap(np.mean, column[~np.isnan(column)]) for column in values.T[shown]]
    _, low, high = np.transpose(estimates)
    return steps[shown], low, high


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
