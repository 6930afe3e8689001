"""PyBullet's tasks, which register with the older `gym`. Install `pybullet` and `gym==0.23.0`."""

import importlib
from typing import Any

from tfagents_lite.compat._src.environments import suite_gym
from tfagents_lite.environments.tf_agents import PyEnvironment


def load(*args: Any, **kwargs: Any) -> PyEnvironment:
    """`suite_gym.load`, for an id such as "HopperBulletEnv-v0"."""
    importlib.import_module("pybullet_envs")  # Only now: many programs import the suite unused.
    return suite_gym.load(*args, **kwargs)
