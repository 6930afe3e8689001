"""The smallest task that needs a mixer (Rashid et al. 2018)."""

from typing import Any

import gymnasium
from gymnasium import spaces

START, SAFE, RISKY = range(3)
PAYOFFS = {SAFE: ((7, 7), (7, 7)), RISKY: ((0, 1), (1, 8))}


class TwoStepGame(gymnasium.Env):
    """Two slots play twice. The first one's first action picks the table that then pays both.

    The safe table pays 7 whatever they do. The risky one pays 8 if both take action 1, and else 1
    or 0. A sum of the slots' values cannot fit that table, and takes it to be worth 6.5 at best.
    """

    def __init__(self) -> None:
        self.state_space = spaces.Discrete(3)
        self.observation_space = spaces.Tuple([spaces.Discrete(3), spaces.Discrete(3)])
        self.action_space = spaces.Tuple([spaces.Discrete(2), spaces.Discrete(2)])

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        self._stage = START
        return (START, START), {}

    def step(self, action: tuple[int, int]) -> tuple[Any, float, bool, bool, dict]:
        first, second = action
        if self._stage == START:
            self._stage = RISKY if first else SAFE
            return (self._stage, self._stage), 0.0, False, False, {}
        reward = float(PAYOFFS[self._stage][first][second])
        return (self._stage, self._stage), reward, True, False, {}

    def state(self) -> int:
        return self._stage
