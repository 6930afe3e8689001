"""The goals in an observation, as Gymnasium-Robotics defines them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tfagents_lite.errors import UserError
from tfagents_lite.specs.interface import Interface
from tfagents_lite.specs.layout import Layout, difference
from tfagents_lite.specs.raw_observations import restore_nest

ACHIEVED, DESIRED = "achieved_goal", "desired_goal"


def has_goals(interface: Interface) -> bool:
    spec = interface.observation_spec
    return isinstance(spec, dict) and {ACHIEVED, DESIRED} <= spec.keys()


class GoalColumns:
    """Where an observation's arrays hold the two goals."""

    def __init__(self, observation: Layout) -> None:
        spec = observation.spec
        if not isinstance(spec, dict) or not {ACHIEVED, DESIRED} <= spec.keys():
            found = f"the keys {sorted(spec)}" if isinstance(spec, dict) else f"{spec!s:.80}"
            raise UserError(
                f"hindsight needs a Dict observation with {ACHIEVED} and {DESIRED}, not {found}."
            )
        self._goal = Layout(spec[DESIRED], "goal")
        achieved = Layout(spec[ACHIEVED], "goal")
        if unlike := difference(achieved, self._goal, ignored=("low", "high", "dtype")):
            raise UserError(f"hindsight needs one space for both goals, but the {unlike}.")
        by_leaf = observation.by_leaf(range(len(observation.columns)))

        def positions(key: str) -> list[int]:
            pairs = zip(observation.paths, by_leaf)
            return [
                position for path, (_, places) in pairs if path[0] == key for position in places
            ]

        self.achieved = positions(ACHIEVED)
        self.desired = positions(DESIRED)

    def values(self, columns: Sequence[np.ndarray], positions: list[int]) -> list[Any]:
        """One of the goals in each row, as the environment gave it."""
        return self._goal.unstack(restore_nest(self._goal, [columns[i] for i in positions]))
