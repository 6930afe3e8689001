"""The smallest task that needs hindsight (Andrychowicz et al. 2017)."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from tfagents_lite.errors import check_count


class BitFlipping(gymnasium.Env):
    """Each action flips one bit. Every step costs 1, but for the one that makes them the goal's.

    Start and goal are random, and an episode has as many steps as there are bits.
    """

    def __init__(self, bits: int = 20) -> None:
        self._count = check_count("bits", bits, 2)
        keys = ("observation", "achieved_goal", "desired_goal")
        self.observation_space = spaces.Dict({key: spaces.MultiBinary(bits) for key in keys})
        self.action_space = spaces.Discrete(bits)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[dict, dict]:
        super().reset(seed=seed)
        self._bits = self._goal = self.np_random.integers(2, size=self._count, dtype=np.int8)
        while np.array_equal(self._bits, self._goal):
            self._goal = self.np_random.integers(2, size=self._count, dtype=np.int8)
        self._steps = 0
        return self._observe(), {}

    def step(self, action: int) -> tuple[dict, float, bool, bool, dict]:
        self._bits[action] ^= 1
        self._steps += 1
        reward = self.compute_reward(self._bits, self._goal, {})
        is_solved = self.compute_terminated(self._bits, self._goal, {})
        is_late = self._steps == self._count and not is_solved
        return self._observe(), reward, is_solved, is_late, {"is_success": is_solved}

    def compute_reward(
        self, achieved_goal: np.ndarray, desired_goal: np.ndarray, info: Any
    ) -> float:
        return 0.0 if self.compute_terminated(achieved_goal, desired_goal, info) else -1.0

    def compute_terminated(
        self, achieved_goal: np.ndarray, desired_goal: np.ndarray, info: Any
    ) -> bool:
        return achieved_goal.tolist() == desired_goal.tolist()

    def _observe(self) -> dict[str, np.ndarray]:
        return {
            "observation": self._bits.copy(),
            "achieved_goal": self._bits.copy(),
            "desired_goal": self._goal.copy(),
        }
