"""What a `PyEnvironment` returns from a reset or a step."""

import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from tfagents_lite.environments.tf_agents import nests
from tfagents_lite.environments.tf_agents.array_spec import ArraySpec, BoundedArraySpec


class StepType:
    """Where in its episode a time step lies: `FIRST`, `MID` or `LAST`."""

    FIRST = np.asarray(0, np.int32)
    MID = np.asarray(1, np.int32)
    LAST = np.asarray(2, np.int32)

    def __new__(cls, value: int) -> Any:
        return {0: cls.FIRST, 1: cls.MID, 2: cls.LAST}[int(value)]


class TimeStep(NamedTuple):
    """One step. In a batched environment, every array has the batch as its first axis.

    Args:
        step_type: One of the values of `StepType`.
        reward: What the action before it earned.
        discount: Multiplies the agent's own. On a last step, 0 makes it a termination and any
            other value a truncation.
        observation: An array, or a nest of them.
    """

    step_type: Any
    reward: Any
    discount: Any
    observation: Any

    def is_first(self) -> Any:
        """Whether it starts an episode."""
        return self.step_type == StepType.FIRST

    def is_mid(self) -> Any:
        """Whether it neither starts nor ends an episode."""
        return self.step_type == StepType.MID

    def is_last(self) -> Any:
        """Whether it ends an episode."""
        return self.step_type == StepType.LAST


def restart(observation: Any, batch_size: int | None = None, reward_spec: Any = None) -> TimeStep:
    """The first step of an episode.

    Args:
        observation: An array, or a nest of them.
        batch_size: The number of rows, if the environment is batched.
        reward_spec: Gives the reward of zero its form. By default it is one float32.
    """
    outer = () if batch_size is None else (batch_size,)
    reward = np.zeros(outer, np.float32)
    if reward_spec is not None:
        reward = nests.map_leaves(lambda s: np.zeros((*outer, *s.shape), s.dtype), reward_spec)
    return TimeStep(np.full(outer, StepType.FIRST), reward, np.ones(outer, np.float32), observation)


def transition(
    observation: Any,
    reward: Any,
    discount: ArrayLike = 1.0,
    outer_dims: Sequence[int] | None = None,
) -> TimeStep:
    """A step after which the episode goes on.

    Args:
        observation: An array, or a nest of them.
        reward: A number, or one for each row of a batch.
        discount: Weighs all that follows this step. It multiplies the agent's own `discount`.
        outer_dims: The batch's shape. By default it is the reward's.
    """
    return _time_step(StepType.MID, observation, reward, discount, outer_dims)


def termination(observation: Any, reward: Any, outer_dims: Sequence[int] | None = None) -> TimeStep:
    """A last step, after which nothing more could be earned.

    Args:
        observation: An array, or a nest of them.
        reward: A number, or one for each row of a batch.
        outer_dims: The batch's shape. By default it is the reward's.
    """
    return _time_step(StepType.LAST, observation, reward, 0.0, outer_dims)


def truncation(
    observation: Any,
    reward: Any,
    discount: ArrayLike = 1.0,
    outer_dims: Sequence[int] | None = None,
) -> TimeStep:
    """A last step that cuts an episode short. Agents bootstrap from its observation.

    Args:
        observation: An array, or a nest of them.
        reward: A number, or one for each row of a batch.
        discount: As in `transition`. 0 would make it a termination.
        outer_dims: The batch's shape. By default it is the reward's.
    """
    return _time_step(StepType.LAST, observation, reward, discount, outer_dims)


def time_step_spec(observation_spec: Any = None, reward_spec: Any = None) -> TimeStep:
    """The specs of a time step's fields. An agent takes it in place of an observation space.

    Args:
        observation_spec: A spec, or a nest of them.
        reward_spec: The same. By default the reward is one float32.
    """
    return TimeStep(
        step_type=ArraySpec((), np.int32, "step_type"),
        reward=ArraySpec((), np.float32, "reward") if reward_spec is None else reward_spec,
        discount=BoundedArraySpec((), np.float32, 0.0, 1.0, "discount"),
        observation=() if observation_spec is None else observation_spec,
    )


def _time_step(
    step_type: np.ndarray,
    observation: Any,
    reward: Any,
    discount: ArrayLike,
    outer_dims: Sequence[int] | None,
) -> TimeStep:
    tf = sys.modules.get("tensorflow")
    if tf and (tf.is_symbolic_tensor(reward) or tf.is_symbolic_tensor(discount)):
        reward = tf.cast(reward, tf.float32)
        zeros = tf.zeros_like(reward) if outer_dims is None else tf.zeros(outer_dims)
        discounts = zeros + tf.cast(discount, tf.float32)
        return TimeStep(tf.cast(zeros, tf.int32) + step_type, reward, discounts, observation)
    if isinstance(reward, dict):
        reward = {key: np.asarray(part, np.float32) for key, part in reward.items()}
        shape = next(iter(reward.values())).shape
    else:
        reward = np.asarray(reward, np.float32)
        shape = reward.shape
    outer = shape if outer_dims is None else tuple(outer_dims)
    return TimeStep(
        np.full(outer, step_type), reward, np.full(outer, discount, np.float32), observation
    )
