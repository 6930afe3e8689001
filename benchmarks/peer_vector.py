"""Gives Stable-Baselines3 and SBX a Gymnasium vector environment's arrays, at the least cost."""

from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.vec_env import VecEnv


class ArrayVecEnv(VecEnv):
    """Does nothing for each row.

    That favours the peers: a step that is only a reset is passed on as a transition, and no
    time limit is reported, which they would have to bootstrap from.
    """

    def __init__(self, env: gym.vector.VectorEnv) -> None:
        self._env = env
        self._infos: list[dict[str, Any]] = [{} for _ in range(env.num_envs)]
        super().__init__(env.num_envs, env.single_observation_space, env.single_action_space)

    def reset(self) -> np.ndarray:
        return self._env.reset(seed=0)[0]

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = actions

    def step_wait(self) -> tuple:
        observations, rewards, terminated, truncated, _ = self._env.step(self._actions)
        return observations, rewards, terminated | truncated, self._infos

    def close(self) -> None:
        self._env.close()

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        return [getattr(self._env, attr_name)] * self.num_envs

    def set_attr(self, attr_name: str, value: Any, indices: Any = None) -> None:
        setattr(self._env, attr_name, value)

    def env_method(self, method_name: str, *args: Any, indices: Any = None, **kwargs: Any) -> list:
        return [getattr(self._env, method_name)(*args, **kwargs)]

    def env_is_wrapped(self, wrapper_class: type, indices: Any = None) -> list[bool]:
        return [False] * self.num_envs
