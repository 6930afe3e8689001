"""`array_spec` of TF-Agents."""

from tfagents_lite.environments.tf_agents.array_spec import *  # noqa: F403
