"""The environment protocol of TF-Agents, which the toolkit trains on. It needs no TensorFlow.

These names are public. `tfagents_lite.compat` offers them at the paths that TF-Agents has.
"""

from tfagents_lite.environments.tf_agents import array_spec, nests, py_environment, time_step
from tfagents_lite.environments.tf_agents.array_spec import ArraySpec, BoundedArraySpec
from tfagents_lite.environments.tf_agents.py_environment import PyEnvironment
from tfagents_lite.environments.tf_agents.time_step import StepType, TimeStep

__all__ = [
    "ArraySpec",
    "BoundedArraySpec",
    "PyEnvironment",
    "StepType",
    "TimeStep",
    "array_spec",
    "nests",
    "py_environment",
    "time_step",
]
