"""Wrappers that change what actions look like, or what they do."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tfagents_lite import UserError
from tfagents_lite.compat._src.arguments import count
from tfagents_lite.compat._src.environments.wrappers import PyEnvironmentBaseWrapper
from tfagents_lite.environments.tf_agents import (
    BoundedArraySpec,
    PyEnvironment,
    TimeStep,
    array_spec,
    nests,
)


class ActionRepeat(PyEnvironmentBaseWrapper):
    """Takes each action `times` times, or until the episode ends, and sums the rewards."""

    def __init__(self, env: PyEnvironment, times: int, handle_auto_reset: bool = False) -> None:
        super().__init__(env, handle_auto_reset)
        self._times = count("times", times, 2)

    def _step(self, action: Any) -> TimeStep:
        rewards = []
        for _ in range(self._times):
            step = self._env.step(action)
            rewards.append(step.reward)
            if not step.is_mid():
                break
        return step._replace(reward=np.asarray(sum(rewards), np.float32))


class ActionClipWrapper(PyEnvironmentBaseWrapper):
    """Clips actions to their bounds."""

    def _step(self, action: Any) -> TimeStep:
        def clip(spec: Any, value: Any) -> Any:
            is_bounded = array_spec.is_bounded(spec)
            return np.clip(value, spec.minimum, spec.maximum) if is_bounded else value

        return self._env.step(nests.map_leaves(clip, self._env.action_spec(), action))


class ActionOffsetWrapper(PyEnvironmentBaseWrapper):
    """Shifts a discrete action so that it starts at zero."""

    def __init__(self, env: PyEnvironment, handle_auto_reset: bool = False) -> None:
        super().__init__(env, handle_auto_reset)
        self._inner = _one_bounded(self, env.action_spec())
        if not array_spec.is_discrete(self._inner):
            raise UserError(f"ActionOffsetWrapper needs integer actions, not {self._inner}.")

    def action_spec(self) -> BoundedArraySpec:
        return self._inner.replace(minimum=0, maximum=self._inner.maximum - self._inner.minimum)

    def _step(self, action: Any) -> TimeStep:
        return self._env.step(action + self._inner.minimum)


class ActionDiscretizeWrapper(PyEnvironmentBaseWrapper):
    """Offers `num_actions` evenly spaced values for each number of a continuous action."""

    def __init__(
        self, env: PyEnvironment, num_actions: ArrayLike, handle_auto_reset: bool = False
    ) -> None:
        super().__init__(env, handle_auto_reset)
        self._inner = inner = _one_bounded(self, env.action_spec())
        self._last = np.broadcast_to(num_actions, inner.shape) - 1
        if (self._last < 1).any():
            raise UserError(f"num_actions must be at least 2, but is {num_actions!r}.")
        maximum = self._last.max() if np.ptp(self._last) == 0 else self._last
        shape = () if inner.shape == (1,) else inner.shape
        self._spec = BoundedArraySpec(shape, np.int32, 0, maximum, inner.name)

    def action_spec(self) -> BoundedArraySpec:
        return self._spec

    def _step(self, action: Any) -> TimeStep:
        inner = self._inner
        share = np.reshape(action, inner.shape) / self._last
        value = inner.minimum + share * (inner.maximum - inner.minimum)
        return self._env.step(np.asarray(value, inner.dtype))


class OneHotActionWrapper(PyEnvironmentBaseWrapper):
    """Takes each integer action as a one-hot vector."""

    def action_spec(self) -> Any:
        def widen(spec: Any) -> Any:
            if not array_spec.is_discrete(spec):
                return spec
            shape = (*spec.shape, int(spec.num_values.max()))
            return BoundedArraySpec(shape, spec.dtype, 0, 1, spec.name)

        return nests.map_leaves(widen, self._env.action_spec())

    def _step(self, action: Any) -> TimeStep:
        def narrow(spec: Any, value: Any) -> Any:
            return spec.minimum + np.argmax(value, -1) if array_spec.is_discrete(spec) else value

        return self._env.step(nests.map_leaves(narrow, self._env.action_spec(), action))


def _one_bounded(wrapper: object, spec: Any) -> BoundedArraySpec:
    if not isinstance(spec, BoundedArraySpec):
        raise UserError(f"{type(wrapper).__name__} needs one BoundedArraySpec, not {spec}.")
    return spec
