"""`time_step` of TF-Agents."""

from tfagents_lite.environments.tf_agents.time_step import *  # noqa: F403
