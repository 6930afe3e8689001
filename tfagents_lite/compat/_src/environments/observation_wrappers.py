"""Wrappers that change observations."""

import collections
import copy
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tfagents_lite import UserError
from tfagents_lite.compat._src.arguments import count
from tfagents_lite.compat._src.environments.wrappers import PyEnvironmentBaseWrapper
from tfagents_lite.environments.tf_agents import (
    ArraySpec,
    BoundedArraySpec,
    PyEnvironment,
    TimeStep,
    array_spec,
    nests,
)


class _ObservationWrapper(PyEnvironmentBaseWrapper):
    _spec: Any

    def observation_spec(self) -> Any:
        return self._spec

    def _reset(self) -> TimeStep:
        step = self._env.reset()
        return step._replace(observation=self._convert(step.observation))

    def _step(self, action: Any) -> TimeStep:
        step = self._env.step(action)
        return step._replace(observation=self._convert(step.observation))

    def _convert(self, observation: Any) -> Any:
        raise NotImplementedError


class ObservationFilterWrapper(_ObservationWrapper):
    """Keeps the entries `idx` of an observation that is one vector."""

    def __init__(
        self, env: PyEnvironment, idx: Sequence[int], handle_auto_reset: bool = False
    ) -> None:
        super().__init__(env, handle_auto_reset)
        spec = env.observation_spec()
        self._kept = np.asarray(idx)
        is_vector = isinstance(spec, ArraySpec) and len(spec.shape) == self._kept.ndim == 1
        if not is_vector or not self._kept.size or self._kept.max() >= spec.shape[0]:
            raise UserError(f"idx={idx} does not name entries of the observation {spec}.")
        self._spec = ArraySpec(self._kept.shape, spec.dtype, spec.name)
        if array_spec.is_bounded(spec):
            bounds = (spec.minimum, spec.maximum)
            low, high = (np.broadcast_to(bound, spec.shape)[self._kept] for bound in bounds)
            self._spec = BoundedArraySpec(self._kept.shape, spec.dtype, low, high, spec.name)

    def _convert(self, observation: Any) -> np.ndarray:
        return np.asarray(observation)[..., self._kept]


class FlattenObservationsWrapper(_ObservationWrapper):
    """Joins an observation's leaves, or the keys in `observations_allowlist`, into one vector."""

    def __init__(
        self,
        env: PyEnvironment,
        observations_allowlist: Sequence[str] | None = None,
        handle_auto_reset: bool = False,
    ) -> None:
        super().__init__(env, handle_auto_reset)
        spec = env.observation_spec()
        self._keys = observations_allowlist
        if self._keys and not (isinstance(spec, dict) and set(self._keys) <= set(spec)):
            raise UserError(f"observations_allowlist={self._keys} names no keys of {spec}.")
        leaves = self._leaves(spec)
        width = sum(math.prod(leaf.shape) for leaf in leaves)
        dtype = np.result_type(*(leaf.dtype for leaf in leaves))
        self._spec = ArraySpec((width,), dtype, "packed_observations")

    def _leaves(self, nest: Any) -> list[Any]:
        return nests.flatten({key: nest[key] for key in self._keys} if self._keys else nest)

    def _convert(self, observation: Any) -> np.ndarray:
        shape = (self.batch_size or 1, -1) if self.batched else (-1,)
        rows = [np.reshape(leaf, shape) for leaf in self._leaves(observation)]
        return np.concatenate(rows, axis=-1).astype(self._spec.dtype)


class HistoryWrapper(PyEnvironmentBaseWrapper):
    """Stacks the last `history_length` observations along a new first axis.

    Args:
        include_actions: Makes the observation a dict of "observation" and "action".
        tile_first_step_obs: Fills the time before an episode with its first observation, not zeros.
    """

    def __init__(
        self,
        env: PyEnvironment,
        history_length: int = 3,
        include_actions: bool = False,
        tile_first_step_obs: bool = False,
        handle_auto_reset: bool = False,
    ) -> None:
        super().__init__(env, handle_auto_reset=True)
        self._length = count("history_length", history_length)
        self._include_actions = include_actions
        self._tile = tile_first_step_obs
        self._history: collections.deque[Any] = collections.deque(maxlen=self._length)
        self._entry_spec = self._entry(env.observation_spec(), env.action_spec())

    def observation_spec(self) -> Any:
        return array_spec.add_outer_dims_nest(self._entry_spec, (self._length,))

    def _reset(self) -> TimeStep:
        step = self._env.reset()
        no_action = _zeros(self._env.action_spec())
        before = step.observation if self._tile else _zeros(self._env.observation_spec())
        self._history.extend([self._entry(copy.deepcopy(before), no_action)] * self._length)
        return self._with_history(step, no_action)

    def _step(self, action: Any) -> TimeStep:
        return self._with_history(self._env.step(action), action)

    def _entry(self, observation: Any, action: Any) -> Any:
        both = {"observation": observation, "action": action}
        return both if self._include_actions else observation

    def _with_history(self, step: TimeStep, action: Any) -> TimeStep:
        self._history.append(copy.deepcopy(self._entry(step.observation, action)))
        return step._replace(observation=nests.stack(self._entry_spec, self._history))


def _zeros(specs: Any) -> Any:
    return nests.map_leaves(lambda spec: np.zeros(spec.shape, spec.dtype), specs)
