"""The two helpers of `tf_agents.train.utils` that programs use without an Actor or a Learner."""

from typing import Any

import tensorflow as tf

from tfagents_lite.compat._src import common, tensor_specs


def create_train_step() -> tf.Variable:
    """A variable for an agent's `train_step_counter`."""
    return common.create_variable("train_step")


def get_tensor_specs(env: Any) -> tuple[Any, Any, Any]:
    """The tensor specs of an environment's observations, actions and time steps."""
    return tensor_specs.from_spec((env.observation_spec(), env.action_spec(), env.time_step_spec()))
