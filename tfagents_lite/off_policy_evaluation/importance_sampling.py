"""Importance sampling. A round's weight is the policy's probability over the logged propensity."""

import math

import numpy as np

from tfagents_lite.off_policy_evaluation.estimate import half_width

MIN_EFFECTIVE_SAMPLE_SIZE = 30
MIN_GAP = 0.01  # Between the mean weight and 1, or in the policy's share of untried choices.
SIGNIFICANT_ERRORS = 4.0  # A gap of this many standard errors is no accident.


def effective_sample_size(weights: np.ndarray) -> float:
    """Kish's effective sample size."""
    return float(weights.sum() ** 2 / np.square(weights).sum()) if weights.any() else 0.0


def problem_with(weights: np.ndarray, untried_share: float) -> str | None:
    """Says why these weights allow no estimate, if so. With full support, their mean is 1."""
    mean, effective = weights.mean(), effective_sample_size(weights)
    gap = max(SIGNIFICANT_ERRORS * weights.std() / math.sqrt(len(weights)), MIN_GAP)
    lacking = max(untried_share, 1 - mean if mean < 1 - gap else 0)
    if lacking > MIN_GAP:
        return (
            f"in about {lacking:.0%} of the rounds, the policy takes an action that the dataset "
            "never has there, or else the propensities are too large. Log with more exploration."
        )
    if mean > 1 + gap:
        return (
            f"the weights have a mean of {mean:.3g}, not 1. The propensities are too small, or the "
            "policy was trained on these very rounds."
        )
    if effective < MIN_EFFECTIVE_SAMPLE_SIZE:
        return (
            f"the dataset so seldom has the policy's actions that its {len(weights):,} rounds are "
            f"worth {effective:.0f} of its own. Log more rounds, or with more exploration."
        )
    return None


def weighted_value(
    weights: np.ndarray, rewards: np.ndarray, of_logged: np.ndarray, of_policy: np.ndarray
) -> tuple[float, tuple[float, float]]:
    """The self-normalized doubly robust estimate (Dudik et al. 2011), and its interval.

    value = mean(of_policy) + sum(weights (rewards - of_logged)) / sum(weights), where a model
    predicts the rewards `of_logged` and `of_policy` actions. With a model of zeros it is
    self-normalized importance sampling (Swaminathan and Joachims 2015).

    Rare rewards and rare large weights are often missing from a sample, whose spread then looks
    too small. So each end of the interval allows for one more round, with the largest weight and
    the most extreme reward.
    """
    residuals = rewards - of_logged
    typical = of_policy.mean()
    value, _ = _value_and_margin(weights, residuals, of_policy)
    more_weights = np.append(weights, weights.max())
    more_predictions = np.append(of_policy, typical)
    (low, below), (high, above) = (
        _value_and_margin(more_weights, np.append(residuals, extreme - typical), more_predictions)
        for extreme in (rewards.min(), rewards.max())
    )
    return value, (min(low - below, value), max(high + above, value))


def _value_and_margin(
    weights: np.ndarray, residuals: np.ndarray, predictions: np.ndarray
) -> tuple[float, float]:
    """The standard error is by the delta method."""
    correction = np.average(residuals, weights=weights)
    influences = predictions + weights / weights.mean() * (residuals - correction)
    error = influences.std(ddof=1) / math.sqrt(len(weights))
    return float(predictions.mean() + correction), half_width(
        error, effective_sample_size(weights) - 1
    )
