"""Gymnasium's MuJoCo tasks, with observations in float32."""

import importlib.util
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from tfagents_lite.compat._src.environments import suite_gym
from tfagents_lite.environments.tf_agents import PyEnvironment


def is_available() -> bool:
    """Whether MuJoCo is installed."""
    return importlib.util.find_spec("mujoco") is not None


def load(
    environment_name: str,
    discount: float = 1.0,
    max_episode_steps: int | None = None,
    gym_env_wrappers: suite_gym.Wrappers = (),
    env_wrappers: suite_gym.Wrappers = (),
    spec_dtype_map: Mapping[type, Any] | None = None,
) -> PyEnvironment:
    """Like `suite_gym.load`, but a Box is float32 unless `spec_dtype_map` is given."""
    dtypes: Any = {spaces.Box: np.float32} if spec_dtype_map is None else spec_dtype_map
    return suite_gym.load(
        environment_name, discount, max_episode_steps, gym_env_wrappers, env_wrappers, dtypes
    )
