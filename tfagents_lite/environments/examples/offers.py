"""The smallest task that needs a budget."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

OFFERS = 20


class Offers(gymnasium.Env):
    """Twenty offers come in turn, each worth between 0 and 1. Taking one uses a unit of fuel.

    The observation is the offer's worth, and `info["fuel"]` the step's cost. The action is to take
    it or not, or with `continuous`, the share of it to take.
    """

    def __init__(self, continuous: bool = False) -> None:
        self.observation_space = spaces.Box(0, 1, (1,))
        self.action_space = spaces.Box(0, 1, (1,)) if continuous else spaces.Discrete(2)

    @staticmethod
    def best_return(fuel: float) -> float:
        """The highest mean return for a mean use of `fuel`: that of taking the dearest offers."""
        threshold = 1 - min(fuel / OFFERS, 1)
        return OFFERS * (1 - threshold**2) / 2

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        self._worths = self.np_random.random((OFFERS + 1, 1), np.float32)
        self._time = 0
        return self._worths[0], {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict]:
        share = float(np.asarray(action).item())
        reward = share * float(self._worths[self._time, 0])
        self._time += 1
        return self._worths[self._time], reward, self._time == OFFERS, False, {"fuel": share}
