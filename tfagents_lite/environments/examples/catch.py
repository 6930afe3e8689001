"""A small game played from pixels."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

_SIZE = 10
_RENDER_SCALE = 24


class Catch(gymnasium.Env):
    """A ball falls for nine steps. Move the paddle left (0), not at all (1) or right (2).

    The paddle is three pixels wide. A catch pays 1 and a miss -1, and every ball can be caught.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 8}  # noqa: RUF012

    def __init__(self, render_mode: str | None = None) -> None:
        self.render_mode = render_mode
        self.observation_space = spaces.Box(0, 255, (_SIZE, _SIZE, 1), np.uint8)
        self.action_space = spaces.Discrete(3)

    def reset(
        self, *, seed: int | None = None, options: dict | None = None
    ) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self._ball_row = 0
        self._ball_column = int(self.np_random.integers(_SIZE))
        self._paddle_centre = _SIZE // 2
        return self._draw(), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        self._paddle_centre = min(max(self._paddle_centre + int(action) - 1, 1), _SIZE - 2)
        self._ball_row += 1
        if self._ball_row < _SIZE - 1:
            return self._draw(), 0.0, False, False, {}
        caught = abs(self._ball_column - self._paddle_centre) <= 1
        return self._draw(), 1.0 if caught else -1.0, True, False, {}

    def render(self) -> Any:
        if self.render_mode is None:
            return None
        return np.kron(self._draw(), np.ones((_RENDER_SCALE, _RENDER_SCALE, 3), np.uint8))

    def _draw(self) -> np.ndarray:
        image = np.zeros((_SIZE, _SIZE, 1), np.uint8)
        image[self._ball_row, self._ball_column] = 255
        image[-1, self._paddle_centre - 1 : self._paddle_centre + 2] = 255
        return image
