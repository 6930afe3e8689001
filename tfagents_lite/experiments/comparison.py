"""Says which experiment is better, and whether its seeds are enough to tell."""

import dataclasses
import itertools
import numbers
import os
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np

from tfagents_lite.errors import UserError
from tfagents_lite.experiments import bootstrap
from tfagents_lite.experiments.bootstrap import Interval
from tfagents_lite.experiments.curves import MissingMetricError, read_curve
from tfagents_lite.experiments.grouping import (
    Folders,
    find_experiments,
    is_cost,
    same_seed_pairs,
)

DEFAULT_LAST = 0.1
ENOUGH_SEEDS = 5

Entry = Folders | Iterable[float] | float


@dataclasses.dataclass(frozen=True)
class Scores:
    """One experiment's results.

    Attributes:
        values: One score for each seed.
        mean: Their mean, with its interval.
        interquartile_mean: The same without the lowest and the highest quarter.
        is_exact: Whether it was given as one fixed number, which needs no seeds.
    """

    values: list[float]
    mean: Interval
    interquartile_mean: Interval
    is_exact: bool

    @property
    def has_enough_seeds(self) -> bool:
        return self.is_exact or len(self.values) >= ENOUGH_SEEDS


@dataclasses.dataclass(frozen=True)
class PairwiseResult:
    """One experiment compared with another.

    Attributes:
        gain: How much better the first's mean is, with its interval. It is negative if worse.
        chance: The probability that a run of the first beats one of the second. Ties count half.
        verdict: "better", "worse", "no clear difference" or "too few seeds to tell".
    """

    gain: Interval
    chance: float
    verdict: str


@dataclasses.dataclass(frozen=True, repr=False)
class Comparison:
    """What `compare` returns. It prints as a table.

    Attributes:
        metric: The name of what was compared.
        scores: Each experiment's `Scores`, by label.
        contests: A `PairwiseResult` for each pair of labels, in both orders.
        notes: What may make the comparison unfair.
        lower_is_better: Whether the metric was taken for a cost.
    """

    metric: str
    scores: dict[str, Scores]
    contests: dict[tuple[str, str], PairwiseResult]
    notes: list[str]
    lower_is_better: bool = False

    def __repr__(self) -> str:
        title = f"{self.metric} (lower is better)" if self.lower_is_better else self.metric
        rows = [(title, "seeds", "mean [95%]", "interquartile mean [95%]")]
        for label, entry in self.scores.items():
            seeds = "exact" if entry.is_exact else str(len(entry.values))
            rows.append((label, seeds, str(entry.mean), str(entry.interquartile_mean)))
        widths = [max(map(len, column)) for column in zip(*rows)]
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        for pair in itertools.combinations(self.scores, 2):
            ahead, behind = pair if self.contests[pair].gain.value >= 0 else pair[::-1]
            result = self.contests[ahead, behind]
            lines.append(
                f"{ahead} against {behind}: {result.verdict}. Gain {result.gain}; "
                f"chance that a run of it wins {result.chance:.0%}."
            )
        return "\n".join(lines + self.notes)


def compare(
    runs: Folders | Mapping[str, Entry],
    *,
    metric: str | None = None,
    last: float = DEFAULT_LAST,
    lower_is_better: bool | None = None,
) -> Comparison:
    """Compares experiments by the final scores of their seeds, with 95% bootstrap intervals.

    Args:
        runs: Folders as for `plot`; runs with equal settings are seeds of one experiment. In a
            dict from labels, an entry may also be a list of your entry scores, one for each seed,
            or one fixed number, such as the result of a rule.
        metric: A name in the runs' `metrics.jsonl`. Unset: "eval/return" if every run has it,
            and else "episode/return".
        last: A run's score is the metric's mean over this last share of its steps. 0 takes the
            last value alone.
        lower_is_better: For a cost. Unset: true for an algorithm's loss, such as
            "validation/loss", and for a `best_metric` that the runs took for a cost.
    """
    if not 0 <= last <= 1:
        raise UserError(f"last is a share of a run's steps, from 0 to 1, but is {last}.")
    folders, given = _split_entries(runs)
    all_runs = list(itertools.chain(*folders.values()))
    if metric is None:
        metric = _default_metric(all_runs) if folders else "score"
    if lower_is_better is None:
        lower_is_better = is_cost(metric, all_runs)
    ends: dict[Path, float] = {}
    for label, seeds in folders.items():
        given[label] = np.zeros(len(seeds))
        for position, run in enumerate(seeds):
            steps, values = read_curve(run, metric)
            given[label][position] = values[steps >= (1 - last) * steps[-1]].mean()
            ends[run] = steps[-1]

    labels = list(map(str, runs)) if isinstance(runs, Mapping) else list(folders)
    scores = {label: _summarize(given[label]) for label in labels}
    contests = {}
    for first, second in itertools.combinations(labels, 2):
        result = _compare_pair(scores[first], scores[second], lower_is_better)
        contests[first, second] = result
        contests[second, first] = _reversed(result)
    return Comparison(metric, scores, contests, _notes(scores, folders, ends), lower_is_better)


def _split_entries(
    runs: Folders | Mapping[str, Entry],
) -> tuple[dict[str, list[Path]], dict[str, np.ndarray]]:
    """Returns the experiments that are folders, and those that are numbers."""
    if not isinstance(runs, Mapping) or not runs:
        experiments = find_experiments(runs)  # type: ignore[arg-type]
        return {experiment.label: experiment.runs for experiment in experiments}, {}
    folders = {}
    given = {}
    for label, entry in runs.items():
        items: list = (
            [*entry] if isinstance(entry, Iterable) and not isinstance(entry, str) else [entry]
        )
        if all(isinstance(item, str | os.PathLike) for item in items):
            folders[str(label)] = find_experiments({label: items})[0].runs
        elif all(isinstance(item, numbers.Real) for item in items) and np.isfinite(items).all():
            given[str(label)] = np.array(entry if isinstance(entry, numbers.Real) else items, float)
        else:
            raise UserError(f"{label!r} must be folders or finite numbers, but is {items!r:.80}.")
    return folders, given


def _default_metric(runs: list[Path]) -> str:
    try:
        for run in runs:
            read_curve(run, "eval/return")
    except MissingMetricError:
        return "episode/return"
    return "eval/return"


def _summarize(values: np.ndarray) -> Scores:
    is_exact = values.ndim == 0
    values = np.atleast_1d(values)
    return Scores(
        values=values.tolist(),
        mean=bootstrap.bootstrap(np.mean, values),
        interquartile_mean=bootstrap.bootstrap(bootstrap.interquartile_mean, values),
        is_exact=is_exact,
    )


def _compare_pair(first: Scores, second: Scores, lower_is_better: bool) -> PairwiseResult:
    sign = -1 if lower_is_better else 1
    ours = sign * np.array(first.values)
    theirs = sign * np.array(second.values)
    if first.is_exact and second.is_exact:
        gap = float(ours[0] - theirs[0])
        gain = Interval(gap, gap, gap)
    elif first.is_exact or second.is_exact:
        gain = bootstrap.bootstrap(np.mean, ours - theirs)
    else:
        gain = bootstrap.bootstrap(bootstrap.mean_difference, ours, theirs)

    if not (first.has_enough_seeds and second.has_enough_seeds):
        verdict = "too few seeds to tell"
    elif gain.low > 0:
        verdict = "better"
    elif gain.high < 0:
        verdict = "worse"
    else:
        verdict = "no clear difference"
    return PairwiseResult(gain, bootstrap.probability_of_improvement(ours, theirs), verdict)


def _reversed(result: PairwiseResult) -> PairwiseResult:
    gain = Interval(-result.gain.value, -result.gain.high, -result.gain.low)
    verdict = {"better": "worse", "worse": "better"}.get(result.verdict, result.verdict)
    return PairwiseResult(gain, 1 - result.chance, verdict)


def _notes(
    scores: dict[str, Scores], folders: dict[str, list[Path]], ends: dict[Path, float]
) -> list[str]:
    notes = []
    for label, runs in folders.items():
        for first, second in same_seed_pairs(runs)[:1]:
            notes.append(f"{label} counts a seed more than once: {first} and {second} share one.")
    if few := [label for label, entry in scores.items() if not entry.has_enough_seeds]:
        notes.append(f"Too few seeds to trust an interval: {'; '.join(few)}. Run {ENOUGH_SEEDS}.")
    if ends and min(ends.values()) < 0.9 * max(ends.values()):
        shortest = min(ends, key=ends.__getitem__)
        notes.append(
            f"The runs differ in length: {shortest} is scored at step {ends[shortest]:,.0f}, "
            f"the longest at {max(ends.values()):,.0f}."
        )
    return notes
