"""The result of off-policy evaluation."""

import dataclasses

from scipy import stats

CONFIDENCE = 0.95


@dataclasses.dataclass(frozen=True)
class Estimate:
    """An off-policy estimate, from `evaluate_offline`. It prints as a sentence.

    Args:
        method: "doubly_robust", "importance" or "fitted_q".
        value: The policy's mean reward in a round, or its mean discounted return in an episode.
            None if there is a `problem`.
        interval: The 95% interval of `value`, or None likewise.
        logged_value: The same for the behaviour policy that made the dataset. NaN, as `coverage`
            is, if the dataset does not say where episodes start.
        coverage: The estimated share of the policy's actions that the dataset also tries.
        effective_rounds: The effective sample size of the importance weights. None for "fitted_q".
        problem: Why the dataset allows no estimate for this policy, or None if it does.
    """

    method: str
    value: float | None
    interval: tuple[float, float] | None
    logged_value: float
    coverage: float
    effective_rounds: float | None = None
    problem: str | None = None

    def __str__(self) -> str:
        if self.interval is None:
            return f"No estimate: {self.problem}"
        low, high = self.interval
        return (
            f"{self.value:.4g}, from {low:.4g} to {high:.4g} ({self.method}). "
            f"The logging policy earned {self.logged_value:.4g}."
        )


def half_width(error: float, degrees_of_freedom: float) -> float:
    """The half-width of Student's t interval around an estimate with this standard error."""
    return float(stats.t.ppf((1 + CONFIDENCE) / 2, degrees_of_freedom) * error)
