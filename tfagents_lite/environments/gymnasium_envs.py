"""The adapter for Gymnasium environments."""

import contextlib
from typing import Any

import gymnasium

from tfagents_lite.data.sequences import RUNNING, TERMINATED, TRUNCATED
from tfagents_lite.environments.action_masks import MaskFinder
from tfagents_lite.environments.atari import RomCache
from tfagents_lite.environments.base import EnvironmentSpec, PlayerStep, UnbatchedAdapter, name_of
from tfagents_lite.errors import UserError


class GymnasiumAdapter(UnbatchedAdapter):
    """Steps a `gymnasium.Env` as an environment with one player."""

    def __init__(self, env: gymnasium.Env[Any, Any]) -> None:
        super().__init__(env)
        has_state = env.has_wrapper_attr("state_space") and env.has_wrapper_attr("state")
        self._state = env.get_wrapper_attr("state") if has_state else None
        state_space = env.get_wrapper_attr("state_space") if callable(self._state) else None
        spaces = [(env.observation_space, env.action_space)]
        self.spec = EnvironmentSpec(name_of(env), ["agent"], spaces, state_space)
        self._masks = MaskFinder(self)
        self._rom_cache = RomCache.of(env)

    def reset(self, seed: int) -> list[PlayerStep]:
        with self._rom_cache.installed() if self._rom_cache else contextlib.nullcontext():
            result = self.env.reset(seed=seed)
        if not isinstance(result, tuple) or len(result) != 2 or not isinstance(result[1], dict):
            raise UserError("reset must return (observation, info), unlike in the old gym API.")
        observation, info = result
        mask = self._masks.find(0, observation, info)
        return [PlayerStep(0, observation, mask, 0, RUNNING, info)]

    def step(self, actions: dict[int, Any]) -> list[PlayerStep]:
        return self.read_step(self.env.step(actions[0]))

    def state(self) -> Any:
        assert self._state
        return self._state()

    @property
    def has_masks_only_in_info(self) -> bool:
        """Whether a step with an empty info is known to have no mask outside its observation."""
        return self._masks.reads_only_info

    def read_step(self, result: tuple[Any, ...]) -> list[PlayerStep]:
        """Converts the tuple that the environment's `step` has just returned."""
        if len(result) != 5:
            raise UserError(
                f"step returned {len(result)} values, not 5. Is it for the old gym API?"
            )
        observation, reward, terminated, truncated, info = result
        if terminated:
            return [PlayerStep(0, observation, None, reward, TERMINATED, info)]
        mask = self._masks.find(0, observation, info)
        return [PlayerStep(0, observation, mask, reward, TRUNCATED if truncated else RUNNING, info)]
