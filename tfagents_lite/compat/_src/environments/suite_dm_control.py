"""The tasks of DeepMind's control suite, through Shimmy. Install `dm_control` and `shimmy`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from tfagents_lite.compat._src.environments import suite_gym
from tfagents_lite.environments.tf_agents import PyEnvironment


def load(
    domain_name: str,
    task_name: str,
    task_kwargs: Mapping[str, Any] | None = None,
    environment_kwargs: Mapping[str, Any] | None = None,
    visualize_reward: bool = False,
    render_kwargs: Mapping[str, Any] | None = None,
    env_wrappers: suite_gym.Wrappers = (),
) -> PyEnvironment:
    """Makes a task, with observations in float32. The arguments are `dm_control.suite.load`'s."""
    from dm_control import suite
    from shimmy import DmControlCompatibilityV0

    task = suite.load(domain_name, task_name, task_kwargs, environment_kwargs, visualize_reward)
    env = DmControlCompatibilityV0(task, render_kwargs=dict(render_kwargs or {}))
    return suite_gym.wrap_env(
        env, env_wrappers=env_wrappers, spec_dtype_map={spaces.Box: np.float32}
    )
