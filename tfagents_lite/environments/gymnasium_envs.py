"""A Gymnasium environment."""

import contextlib
from typing import Any

import gymnasium

from tfagents_lite.data.batch import RUNNING, TERMINATED, TRUNCATED
from tfagents_lite.environments.action_masks import MaskFinder
from tfagents_lite.environments.atari import QuickLoader
from tfagents_lite.environments.base import Environment, EnvironmentSpec, Event, name_of
from tfagents_lite.errors import UserError


class SingleEnvironment(Environment):
    def __init__(self, env: gymnasium.Env[Any, Any]) -> None:
        super().__init__(env)
        has_state = env.has_wrapper_attr("state_space") and env.has_wrapper_attr("state")
        self._state = env.get_wrapper_attr("state") if has_state else None
        state_space = env.get_wrapper_attr("state_space") if callable(self._state) else None
        spaces = [(env.observation_space, env.action_space)]
        self.info = EnvironmentSpec(name_of(env), ["agent"], spaces, state_space)
        self._masks = MaskFinder(env, self.info)
        self._atari = QuickLoader.of(env)

    def reset(self, seed: int) -> list[Event]:
        with self._atari.installed() if self._atari else contextlib.nullcontext():
            result = self.env.reset(seed=seed)
        if not isinstance(result, tuple) or len(result) != 2 or not isinstance(result[1], dict):
            raise UserError("reset must return (observation, info), unlike in the old gym API.")
        observation, info = result
        mask = self._masks.find(0, observation, info)
        return [Event(0, observation, mask, 0, RUNNING, info)]

    def step(self, actions: dict[int, Any]) -> list[Event]:
        return self.events_of(self.env.step(actions[0]))

    def state(self) -> Any:
        assert self._state
        return self._state()

    @property
    def has_masks_only_in_info(self) -> bool:
        """If so, a step with an empty info has no mask beside its observation."""
        return self._masks.reads_only_info

    def events_of(self, result: tuple[Any, ...]) -> list[Event]:
        """Reads what the environment's `step` has just returned."""
        if len(result) != 5:
            raise UserError(
                f"step returned {len(result)} values, not 5. Is it for the old gym API?"
            )
        observation, reward, terminated, truncated, info = result
        if terminated:
            return [Event(0, observation, None, reward, TERMINATED, info)]
        mask = self._masks.find(0, observation, info)
        return [Event(0, observation, mask, reward, TRUNCATED if truncated else RUNNING, info)]
