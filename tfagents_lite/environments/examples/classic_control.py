"""Gymnasium's classic control tasks, with two agents or with part of the state hidden."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.envs.classic_control import CartPoleEnv, MountainCarEnv, PendulumEnv


class _Variant(gymnasium.Env):
    """Keeps the physics, reward and picture of a task, and changes how it is seen and steered."""

    def __init__(self, task: Any) -> None:
        self._task = task
        self.render_mode = task.render_mode

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        self._task.np_random = self.np_random
        state, info = self._task.reset(options=options)
        return self._observe(state), info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict]:
        state, reward, terminated, truncated, info = self._task.step(self._steer(action))
        return self._observe(state), float(reward), terminated, truncated, info

    def render(self) -> Any:
        return self._task.render()

    def close(self) -> None:
        self._task.close()

    def _observe(self, state: np.ndarray) -> Any:
        raise NotImplementedError

    def _steer(self, action: Any) -> Any:
        return action


class TwoAgentMountainCar(_Variant):
    """Two agents push one car left (0), not at all (1) or right (2), and the pushes add up.

    Each sees the position and the velocity, and pushes with the force of MountainCar-v0.
    Every step before the flag costs 1.
    """

    metadata = MountainCarEnv.metadata

    def __init__(self, render_mode: str | None = None) -> None:
        super().__init__(MountainCarEnv(render_mode))
        self._force_per_agent = self._task.force
        self.observation_space = spaces.Tuple([self._task.observation_space] * 2)
        self.action_space = spaces.Tuple([spaces.Discrete(3), spaces.Discrete(3)])

    def _observe(self, state: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return state, state.copy()

    def _steer(self, action: tuple[int, int]) -> int:
        push = int(action[0]) + int(action[1]) - 2
        # The car takes only a direction, so the strength goes into its force.
        self._task.force = abs(push) * self._force_per_agent
        return 2 if push > 0 else 0


class TwoAgentPendulum(_Variant):
    """Two agents swing one pendulum. Each gives a torque within ±1, and the torques add up.

    Each sees what Pendulum-v1 shows. With `mixed`, the second agent chooses among the torques
    -1, 0 and 1 by the actions 0, 1 and 2.
    """

    metadata = PendulumEnv.metadata

    def __init__(self, mixed: bool = False, render_mode: str | None = None) -> None:
        super().__init__(PendulumEnv(render_mode))
        self._mixed = mixed
        second = spaces.Discrete(3) if mixed else spaces.Box(-1.0, 1.0, (1,))
        self.observation_space = spaces.Tuple([self._task.observation_space] * 2)
        self.action_space = spaces.Tuple([spaces.Box(-1.0, 1.0, (1,)), second])

    def _observe(self, state: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return state, state.copy()

    def _steer(self, action: tuple[Any, Any]) -> np.ndarray:
        first = float(action[0][0])
        second = float(action[1]) - 1.0 if self._mixed else float(action[1][0])
        return np.array([sum(min(max(torque, -1.0), 1.0) for torque in (first, second))])


class CartPoleNoVelocity(_Variant):
    """CartPole-v1 showing only the cart's position and the pole's angle, so it needs memory."""

    metadata = CartPoleEnv.metadata

    def __init__(self, render_mode: str | None = None) -> None:
        super().__init__(CartPoleEnv(render_mode=render_mode))
        high = self._observe(self._task.observation_space.high)
        self.observation_space = spaces.Box(-high, high)
        self.action_space = self._task.action_space

    def _observe(self, state: np.ndarray) -> np.ndarray:
        return state[::2].copy()
