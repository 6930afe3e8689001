"""`py_environment` of TF-Agents."""

from tfagents_lite.environments.tf_agents.py_environment import *  # noqa: F403
