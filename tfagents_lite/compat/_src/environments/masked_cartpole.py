"""CartPole without its velocities, which needs memory. Importing this registers its two ids."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.classic_control import CartPoleEnv

_POSITIONS = [0, 2]


class MaskedCartPoleEnv(CartPoleEnv):
    """Shows only the cart's position and the pole's angle."""

    def __init__(self, render_mode: str | None = None) -> None:
        super().__init__(render_mode=render_mode)
        assert isinstance(self.observation_space, gymnasium.spaces.Box)
        high = self.observation_space.high[_POSITIONS]
        self.observation_space = gymnasium.spaces.Box(-high, high, dtype=np.float32)

    def reset(self, **options: Any) -> tuple[np.ndarray, dict[str, Any]]:
        observation, info = super().reset(**options)
        return observation[_POSITIONS], info

    def step(self, action: Any) -> tuple[Any, ...]:
        observation, *rest = super().step(action)
        return observation[_POSITIONS], *rest


gymnasium.register("MaskedCartPole-v0", f"{__name__}:MaskedCartPoleEnv", max_episode_steps=200)
gymnasium.register("MaskedCartPole-v1", f"{__name__}:MaskedCartPoleEnv", max_episode_steps=500)
