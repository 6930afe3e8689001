"""The base of all wrappers of a `PyEnvironment`, and those that count steps."""

from typing import Any

import numpy as np

from tfagents_lite import UserError
from tfagents_lite.compat._src.arguments import count
from tfagents_lite.environments.tf_agents import PyEnvironment, StepType, TimeStep


class PyEnvironmentBaseWrapper(PyEnvironment):
    """Passes everything on to the environment in `self._env`.

    Args:
        env: The environment to wrap.
        handle_auto_reset: Whether a `step` after an episode's last one is turned into a `reset`.
    """

    def __init__(self, env: PyEnvironment, handle_auto_reset: bool = False) -> None:
        super().__init__(handle_auto_reset)
        self._env = env

    def __getattr__(self, name: str) -> Any:
        if name == "_env":  # Absent while a copy is being made.
            raise AttributeError(name)
        return getattr(self._env, name)

    def wrapped_env(self) -> PyEnvironment:
        """The environment inside."""
        return self._env

    @property
    def batched(self) -> bool:
        return self._env.batched

    @property
    def batch_size(self) -> int | None:
        return self._env.batch_size

    def observation_spec(self) -> Any:
        return self._env.observation_spec()

    def action_spec(self) -> Any:
        return self._env.action_spec()

    def reward_spec(self) -> Any:
        return self._env.reward_spec()

    def discount_spec(self) -> Any:
        return self._env.discount_spec()

    def _reset(self) -> TimeStep:
        return self._env.reset()

    def _step(self, action: Any) -> TimeStep:
        return self._env.step(action)

    def seed(self, seed: int) -> Any:
        return self._env.seed(seed) if callable(self._env.seed) else None

    def get_info(self) -> Any:
        return self._env.get_info()

    def render(self, mode: str = "rgb_array") -> np.ndarray | None:
        return self._env.render(mode)

    def close(self) -> None:
        self._env.close()


class TimeLimit(PyEnvironmentBaseWrapper):
    """Truncates an episode after a number of steps.

    Args:
        env: The environment to wrap. It cannot be batched.
        duration: The most steps in an episode.
        handle_auto_reset: Has no effect: a step after an episode's last one always resets.
    """

    def __init__(self, env: PyEnvironment, duration: int, handle_auto_reset: bool = False) -> None:
        super().__init__(env, handle_auto_reset=True)
        if env.batched:
            raise UserError("TimeLimit cannot end single rows. Count steps in the batch itself.")
        self._duration = count("duration", duration)
        self._steps_taken = 0

    @property
    def duration(self) -> int:
        return self._duration

    def _reset(self) -> TimeStep:
        self._steps_taken = 0
        return self._env.reset()

    def _step(self, action: Any) -> TimeStep:
        step = self._env.step(action)
        self._steps_taken += 1
        if self._steps_taken >= self._duration:
            return step._replace(step_type=StepType.LAST)
        return step


class RunStats(PyEnvironmentBaseWrapper):
    """Counts `episodes` that ended, `resets`, `total_steps` and the present `episode_steps`."""

    def __init__(self, env: PyEnvironment) -> None:
        super().__init__(env)
        self.episodes = self.resets = self.total_steps = self.episode_steps = 0

    def _reset(self) -> TimeStep:
        return self._counted(self._env.reset())

    def _step(self, action: Any) -> TimeStep:
        return self._counted(self._env.step(action))

    def _counted(self, step: TimeStep) -> TimeStep:
        if step.is_first():
            self.resets += 1
            self.episode_steps = 0
        else:
            self.total_steps += 1
            self.episode_steps += 1
            self.episodes += int(step.is_last())
        return step
