"""What a policy returns, and the record of a step. They hold arrays, tensors or specs."""

import functools
import sys
from typing import Any, NamedTuple

import numpy as np

from tfagents_lite.environments.tf_agents import StepType, TimeStep, nests


class PolicyStep(NamedTuple):
    """An action, the policy's state for the next step, and what else it reports."""

    action: Any = ()
    state: Any = ()
    info: Any = ()

    def replace(self, **fields: Any) -> "PolicyStep":
        return self._replace(**fields)


class PolicyInfo(NamedTuple):
    """The info of a policy with `emit_log_probability`."""

    log_probability: Any


def set_log_probability(info: Any, log_probability: Any) -> Any:
    """Returns `info`, which is empty, a dict or a named tuple, with that field set."""
    if isinstance(info, dict):
        return info | {"log_probability": log_probability}
    return info._replace(log_probability=log_probability) if info else PolicyInfo(log_probability)


def get_log_probability(info: Any, default_log_probability: Any = None) -> Any:
    """Reads that field of a dict or a named tuple."""
    if isinstance(info, dict):
        return info.get("log_probability", default_log_probability)
    return getattr(info, "log_probability", default_log_probability)


class Trajectory(NamedTuple):
    """An observation, the action taken on it, and the reward and discount that followed."""

    step_type: Any
    observation: Any
    action: Any
    policy_info: Any
    next_step_type: Any
    reward: Any
    discount: Any

    def is_first(self) -> Any:
        """Whether the action was an episode's first."""
        return self.step_type == StepType.FIRST

    def is_mid(self) -> Any:
        """Whether the action was neither an episode's first nor its last."""
        return (self.step_type == StepType.MID) & (self.next_step_type == StepType.MID)

    def is_last(self) -> Any:
        """Whether the action ended an episode."""
        return self.next_step_type == StepType.LAST

    def is_boundary(self) -> Any:
        """Whether it lies between episodes: it holds a final observation, and no real action."""
        return self.step_type == StepType.LAST

    def replace(self, **fields: Any) -> "Trajectory":
        return self._replace(**fields)


class Transition(NamedTuple):
    """A time step, the policy's step on it, and the time step that followed."""

    time_step: TimeStep
    action_step: PolicyStep
    next_time_step: TimeStep

    def replace(self, **fields: Any) -> "Transition":
        return self._replace(**fields)


def from_transition(
    time_step: TimeStep, action_step: PolicyStep, next_time_step: TimeStep
) -> Trajectory:
    """The record of one step."""
    next_step_type, reward, discount, _ = next_time_step
    action, info = action_step.action, action_step.info
    return Trajectory(
        time_step.step_type, time_step.observation, action, info, next_step_type, reward, discount
    )


def from_episode(
    observation: Any, action: Any, policy_info: Any, reward: Any, discount: Any = None
) -> Trajectory:
    """The record of a whole episode, from values whose first axis is time."""
    length = len(nests.flatten(reward)[0])
    types = np.array([StepType.FIRST, *[StepType.MID] * (length - 1), StepType.LAST], np.int32)
    discount = np.ones(length, np.float32) if discount is None else discount
    return _of_types(types[:-1], types[1:], observation, action, policy_info, reward, discount)


def _of_types(
    step_type: np.ndarray,
    next_step_type: np.ndarray,
    observation: Any,
    action: Any,
    policy_info: Any,
    reward: Any,
    discount: Any,
) -> Trajectory:
    tf = sys.modules.get("tensorflow")
    given = nests.flatten((observation, action, policy_info, reward, discount))
    if tf and any(map(tf.is_tensor, given)):
        convert, zeros = tf.convert_to_tensor, tf.zeros_like(discount, tf.int32)
    else:
        convert, zeros = np.asarray, np.zeros(np.shape(discount), np.int32)
    now, then = zeros + step_type, zeros + next_step_type
    fields = Trajectory(now, observation, action, policy_info, then, reward, convert(discount))
    return nests.map_leaves(convert, fields)


# Each takes (observation, action, policy_info, reward, discount), and fills in the step types.
first = functools.partial(_of_types, StepType.FIRST, StepType.MID)
mid = functools.partial(_of_types, StepType.MID, StepType.MID)
last = functools.partial(_of_types, StepType.MID, StepType.LAST)
single_step = functools.partial(_of_types, StepType.FIRST, StepType.LAST)
boundary = functools.partial(_of_types, StepType.LAST, StepType.FIRST)
