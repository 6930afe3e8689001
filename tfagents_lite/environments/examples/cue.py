"""The smallest task that needs memory."""

import gymnasium
import numpy as np
from gymnasium import spaces

from tfagents_lite.errors import check_count


class Cue(gymnasium.Env):
    """Shows one of two cues at the start, and asks for it `delay` steps later.

    The observation is three flags: cue 0, cue 1 and the question. Only the action that answers
    the question counts: it pays 1 if it is the cue. Without memory the mean return is 0.5.
    """

    def __init__(self, delay: int = 4) -> None:
        self._delay = check_count("delay", delay, 1)
        self.observation_space = spaces.Box(0.0, 1.0, (3,))
        self.action_space = spaces.Discrete(2)

    def reset(
        self, *, seed: int | None = None, options: dict | None = None
    ) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self._cue = int(self.np_random.integers(2))
        self._steps = 0
        return np.array([self._cue == 0, self._cue == 1, False], np.float32), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        answered = self._steps == self._delay
        self._steps += 1
        observation = np.array([False, False, self._steps == self._delay], np.float32)
        return observation, float(answered and action == self._cue), answered, False, {}
