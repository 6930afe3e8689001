"""What logs say of a policy."""

import dataclasses

from scipy import stats

CONFIDENCE = 0.95


@dataclasses.dataclass(frozen=True)
class Estimate:
    """The result of `evaluate_offline`. Print it for a sentence.

    Args:
        method: "doubly_robust", "importance" or "fitted_q".
        value: The policy's mean reward in a round, or its mean discounted return in an episode.
            None if there is a `problem`.
        interval: The 95% interval of `value`, or None likewise.
        logged_value: The mean of the same in the logs themselves. NaN, as `coverage` is, if the
            logs do not say where episodes start.
        coverage: The estimated share of the policy's actions that the logs also try.
        effective_rounds: How many of the policy's own rounds one-step logs are worth. None for
            "fitted_q".
        problem: Why the logs cannot judge this policy, or None if they can.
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
            f"The logs earned {self.logged_value:.4g}."
        )


def half_width(error: float, degrees_of_freedom: float) -> float:
    """Of Student's interval around an estimate with this standard error."""
    return float(stats.t.ppf((1 + CONFIDENCE) / 2, degrees_of_freedom) * error)
