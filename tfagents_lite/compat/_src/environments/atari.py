"""Atari games, on Gymnasium's preprocessing. Install the extra "atari".

Programs subclass these wrappers, so they keep the older `gym` protocol: `reset` returns only an
observation, and `step` returns (observation, reward, done, info).
"""

import collections
import math
from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np

from tfagents_lite.compat._src.environments import suite_gym
from tfagents_lite.compat._src.environments.wrappers import PyEnvironmentBaseWrapper
from tfagents_lite.environments.tf_agents import PyEnvironment, StepType, TimeStep


class _OlderWrapper:
    def __init__(self, env: Any) -> None:
        self.env = env

    def __getattr__(self, name: str) -> Any:
        if name == "env":  # Absent while a copy is being made.
            raise AttributeError(name)
        return getattr(self.env, name)


class AtariPreprocessing(_OlderWrapper):
    """Repeats each action, and shows the brighter of the last two frames, in gray and scaled down.

    With `terminal_on_life_loss`, a lost life ends an episode but not the game: see `game_over`.
    """

    def __init__(
        self,
        env: Any,
        frame_skip: int = 4,
        terminal_on_life_loss: bool = False,
        screen_size: int = 84,
    ) -> None:
        super().__init__(
            gymnasium.wrappers.AtariPreprocessing(
                env, 0, frame_skip, screen_size, terminal_on_life_loss, grayscale_newaxis=True
            )
        )

    @property
    def game_over(self) -> bool:
        return self.ale.game_over()

    def reset(self, **options: Any) -> np.ndarray:
        return self.env.reset(**options)[0]

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, dict[str, Any]]:
        frame, reward, terminated, truncated, info = self.env.step(int(action))
        info["TimeLimit.truncated"] = truncated and not terminated
        return frame, reward, terminated or truncated, info


class FrameStack4(_OlderWrapper):
    """Shows the last four frames of an `AtariPreprocessing` as channels, the newest last."""

    STACK_SIZE = 4

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self._frames: collections.deque[np.ndarray] = collections.deque(maxlen=self.STACK_SIZE)
        shape = (*env.observation_space.shape[:2], self.STACK_SIZE)
        self.observation_space = gymnasium.spaces.Box(0, 255, shape, np.uint8)

    def reset(self, **options: Any) -> np.ndarray:
        self._frames.extend([self.env.reset(**options)] * self.STACK_SIZE)
        return np.dstack(self._frames)

    def step(self, action: Any) -> tuple[Any, ...]:
        frame, *rest = self.env.step(action)
        self._frames.append(frame)
        return np.dstack(self._frames), *rest


class AtariTimeLimit(PyEnvironmentBaseWrapper):
    """Truncates a game after `duration` steps. It resets only then, or when the game is over."""

    def __init__(self, env: PyEnvironment, duration: float) -> None:
        super().__init__(env)
        self._duration = duration
        self._steps_taken = 0

    @property
    def game_over(self) -> bool:
        return self._steps_taken >= self._duration or self.ale.game_over()

    def _reset(self) -> TimeStep:
        self._steps_taken = 0
        return self._env.reset()

    def _step(self, action: Any) -> TimeStep:
        if self.game_over:
            return self._reset()
        step = self._env.step(action)
        self._steps_taken += 1
        return step._replace(step_type=StepType.LAST) if self.game_over else step


DEFAULT_ATARI_GYM_WRAPPERS = (AtariPreprocessing,)
DEFAULT_ATARI_GYM_WRAPPERS_WITH_STACKING = (AtariPreprocessing, FrameStack4)


def load(
    environment_name: str,
    discount: float = 1.0,
    max_episode_steps: int | None = None,
    gym_env_wrappers: suite_gym.Wrappers = DEFAULT_ATARI_GYM_WRAPPERS,
    env_wrappers: suite_gym.Wrappers = (),
    spec_dtype_map: Mapping[type, Any] | None = None,
) -> PyEnvironment:
    """Like `suite_gym.load`, for an id such as "PongNoFrameskip-v4", with an `AtariTimeLimit`."""
    game, _ = suite_gym.make(environment_name, {})
    env = suite_gym.wrap_env(
        game,
        discount,
        gym_env_wrappers=gym_env_wrappers,
        spec_dtype_map=spec_dtype_map,
        auto_reset=False,
    )
    env = AtariTimeLimit(env, max_episode_steps or math.inf)
    for wrap in env_wrappers:
        env = wrap(env)
    return env
