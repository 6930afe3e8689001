"""A Gymnasium environment."""

from typing import Any

import gymnasium

from tfagents_lite.data.batch import RUNNING, TERMINATED, TRUNCATED
from tfagents_lite.environments.base import EnvInfo, Environment, Event, name_of
from tfagents_lite.errors import UserError
from tfagents_lite.specs.masks import MASK_KEY

MASK_METHOD = "action_masks"


class SingleEnvironment(Environment):
    def __init__(self, env: gymnasium.Env[Any, Any]) -> None:
        super().__init__(env)
        self.info = EnvInfo(name_of(env), ["agent"], [(env.observation_space, env.action_space)])
        self._masks = (
            env.get_wrapper_attr(MASK_METHOD) if env.has_wrapper_attr(MASK_METHOD) else None
        )

    def reset(self, seed: int) -> list[Event]:
        result = self.env.reset(seed=seed)
        if not isinstance(result, tuple) or len(result) != 2 or not isinstance(result[1], dict):
            raise UserError("reset must return (observation, info), unlike in the old gym API.")
        observation, info = result
        mask = self._masks() if self._masks else info.get(MASK_KEY)
        return [Event(0, observation, mask, 0, RUNNING, info)]

    def step(self, actions: dict[int, Any]) -> list[Event]:
        result = self.env.step(actions[0])
        if len(result) != 5:
            raise UserError(
                f"step returned {len(result)} values, not 5. Is it for the old gym API?"
            )
        observation, reward, terminated, truncated, info = result
        if terminated:
            return [Event(0, observation, None, reward, TERMINATED, info)]
        mask = self._masks() if self._masks else info.get(MASK_KEY)
        return [Event(0, observation, mask, reward, TRUNCATED if truncated else RUNNING, info)]
