"""A task that needs a discrete and a continuous choice together."""

import math

import gymnasium
import numpy as np
from gymnasium import spaces

_LANES = 3
_THROWS = 2
_FARTHEST_TARGET = 0.8  # Short of the bounds, which a squashed policy never quite reaches.
_TOLERANCE = 0.4


class Hybrid(gymnasium.Env):
    """Two throws at a target: choose its `"lane"`, and `"aim"` at its place in that lane.

    A throw in the wrong lane earns nothing; in the right one it earns more the closer it lands.
    The best return is 1. The right lane with a fixed aim gives at most 0.44, and the right aim
    with a fixed lane 0.33.
    """

    def __init__(self) -> None:
        self.observation_space = spaces.Dict(
            {
                "lane": spaces.Discrete(_LANES),
                "target": spaces.Box(-1.0, 1.0, (1,)),
                "throws_left": spaces.Discrete(_THROWS + 1),
            }
        )
        self.action_space = spaces.Dict(
            {"lane": spaces.Discrete(_LANES), "aim": spaces.Box(-1.0, 1.0, (1,))}
        )

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[dict, dict]:
        super().reset(seed=seed)
        self._throws_left = _THROWS
        self._place_target()
        return self._observe(), {}

    def step(self, action: dict) -> tuple[dict, float, bool, bool, dict]:
        miss = (float(action["aim"][0]) - self._target) / _TOLERANCE
        reward = math.exp(-miss * miss) / _THROWS if action["lane"] == self._lane else 0.0
        self._throws_left -= 1
        self._place_target()
        return self._observe(), reward, self._throws_left == 0, False, {}

    def _place_target(self) -> None:
        self._lane = int(self.np_random.integers(_LANES))
        self._target = self.np_random.uniform(-_FARTHEST_TARGET, _FARTHEST_TARGET)

    def _observe(self) -> dict:
        return {
            "lane": self._lane,
            "target": np.array([self._target], np.float32),
            "throws_left": self._throws_left,
        }
