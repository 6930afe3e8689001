"""Whether reaching a goal ends an episode, for an environment without `compute_terminated`."""

from typing import Any

import numpy as np

ENOUGH_ENDS = 3  # Fewer may be falls that happened to be the nearest steps yet.


class GoalEnds:
    """Learns it from real steps, by their shortfall: how much less they pay than being at the goal.

    An end is the goal's doing if its shortfall is below that of every step that did not terminate.
    """

    def __init__(self) -> None:
        self._nearest_running: float | None = None
        self._ends: list[float] = []  # Such shortfalls: the smallest ones, and the largest.

    def observe(self, shortfalls: np.ndarray, terminated: np.ndarray) -> None:
        if not terminated.all():
            self._nearest_running = min(self._limit, float(shortfalls[~terminated].min()))
        ends = sorted([*self._ends, *shortfalls[terminated].tolist()])
        ends = [shortfall for shortfall in ends if shortfall < self._limit]
        self._ends = [*ends[: ENOUGH_ENDS - 1], *ends[ENOUGH_ENDS - 1 :][-1:]]

    @property
    def _limit(self) -> float:
        return np.inf if self._nearest_running is None else self._nearest_running

    def __call__(self, shortfalls: np.ndarray) -> np.ndarray:
        """Which of these steps would terminate."""
        if len(self._ends) == ENOUGH_ENDS:
            return shortfalls <= self._ends[-1]
        return (shortfalls == 0) & (0 in self._ends)

    def state(self) -> dict[str, Any]:
        return {"nearest_running": self._nearest_running, "ends": self._ends}

    def restore(self, state: dict[str, Any]) -> None:
        self._nearest_running = state["nearest_running"]
        self._ends = state["ends"]
