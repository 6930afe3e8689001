"""What a search returns."""

import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tfagents_lite.experiments.comparison import Comparison, compare
from tfagents_lite.experiments.tuning.trial_store import (
    Trial,
)
from tfagents_lite.training import run_specs
from tfagents_lite.training.settings import RunSettings

if TYPE_CHECKING:
    import optuna


@dataclasses.dataclass(frozen=True, repr=False)
class SearchResult:
    """What `tune` returns. It prints as a report.

    Attributes:
        config: The winner's config.
        best: The winning trial. Its score is biased upwards by the selection.
        trials: All trials, in order.
        check: The "winner" against the "baseline" on fresh seeds, unless `check_seeds` was 0.
        spec: The run spec with the winner's settings.
        study: The Optuna study, for its plots and importances.
    """

    config: Any
    best: Trial
    trials: list[Trial]
    check: Comparison | None
    spec: Path
    study: "optuna.Study"

    def __repr__(self) -> str:
        states = [trial.state for trial in self.trials]
        counts = ", ".join(f"{states.count(state)} {state}" for state in sorted(set(states)))
        settings = " ".join(run_specs.as_flags(self.best.settings))
        lines = [
            f"Trials: {counts}.",
            f"The winner is {self.best.name}, with {self.best.score:,.6g}: {settings}",
            f"Its run spec is {self.spec}",
        ]
        if self.check:
            lines += [f"On fresh seeds:\n{self.check}", *_conclusion(self.check)]
        return "\n".join(lines)


def _conclusion(check: Comparison) -> list[str]:
    difference = check.contests.get(("winner", "baseline"))
    if difference and difference.verdict == "better":
        return []
    if difference and difference.verdict.startswith("too few"):
        return ["The check has too few seeds to show that anything beat the baseline."]
    return [
        "Nothing beat the baseline, which is the defaults and any settings that you gave. Keep it."
    ]


def compare_checks(checks: dict[str, list[Trial]], settings: RunSettings) -> Comparison | None:
    """Compares the winner's runs on fresh seeds with the baseline's."""
    scores = {}
    notes = []
    for side, runs in checks.items():
        if finished := [run.score for run in runs if run.score is not None]:
            scores[side] = finished
        if failed := len(runs) - len(finished):
            notes.append(f"The {side} failed on {failed} of {len(runs)} seeds, which are left out.")
    if not scores:
        return None
    comparison = compare(
        scores, metric=settings.best_metric, lower_is_better=settings.lower_is_better
    )
    return dataclasses.replace(comparison, notes=notes + comparison.notes)
