"""Statistics over a handful of seeds, with bootstrap intervals."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

CONFIDENCE = 0.95
_RESAMPLES = 9_999


class Interval(NamedTuple):
    """A value and its 95% confidence interval, whose ends are NaN for a single seed."""

    value: float
    low: float
    high: float

    def __str__(self) -> str:
        if math.isnan(self.low):
            return _number(self.value)
        return f"{_number(self.value)} [{_number(self.low)}, {_number(self.high)}]"


def _number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"


def bootstrap(statistic: Callable[..., np.ndarray], *samples: np.ndarray) -> Interval:
    """Returns `statistic(*samples, axis=-1)` with a percentile interval, the same every time."""
    from scipy import stats  # It takes a second to import.

    value = float(statistic(*samples, axis=-1))
    fewest = min(map(len, samples))
    if fewest < 2:
        return Interval(value, math.nan, math.nan)
    # Resamples of a few values spread too little: a plain 95% interval of five holds the truth
    # five times in six. So take the percentiles at which it is as wide as Student's.
    degrees_of_freedom = sum(len(sample) - 1 for sample in samples)
    z_score = stats.t.ppf((1 + CONFIDENCE) / 2, degrees_of_freedom) * math.sqrt(
        fewest / (fewest - 1)
    )
    interval = stats.bootstrap(
        [np.sort(sample) for sample in samples],  # The order of the runs then does not matter.
        statistic,
        n_resamples=_RESAMPLES,
        confidence_level=1 - 2 * stats.norm.sf(z_score),
        method="percentile",
        rng=np.random.default_rng(0),
    ).confidence_interval
    return Interval(value, float(interval.low), float(interval.high))


def interquartile_mean(scores: np.ndarray, axis: int) -> np.ndarray:
    """The mean without the lowest and the highest quarter, each rounded down to whole scores."""
    from scipy import stats

    return stats.trim_mean(scores, 0.25, axis=axis)


def mean_difference(first: np.ndarray, second: np.ndarray, axis: int) -> np.ndarray:
    return np.mean(first, axis=axis) - np.mean(second, axis=axis)


def probability_of_improvement(first: np.ndarray, second: np.ndarray) -> float:
    """The share of all pairs in which the first's score is higher. A tie counts half."""
    return float(np.mean(np.sign(np.subtract.outer(first, second))) + 1) / 2
