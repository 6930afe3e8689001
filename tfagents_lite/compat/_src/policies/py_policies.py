"""Policies on NumPy arrays, for a `PyEnvironment`."""

import abc
from collections.abc import Sequence
from typing import Any

import numpy as np

from tfagents_lite import UserError
from tfagents_lite.compat._src import common, nest_utils, tensor_specs
from tfagents_lite.compat._src.policies.base import PolicySpecs, Splitter
from tfagents_lite.compat._src.trajectories import PolicyStep
from tfagents_lite.environments.tf_agents import TimeStep, array_spec, nests
from tfagents_lite.environments.tf_agents import time_step as time_steps


class PyPolicy(PolicySpecs, abc.ABC):
    """Define `_action(time_step, policy_state)`, which returns a `PolicyStep`."""

    def __init__(
        self,
        time_step_spec: TimeStep | None,
        action_spec: Any,
        policy_state_spec: Any = (),
        info_spec: Any = (),
        observation_and_action_constraint_splitter: Splitter = None,
    ) -> None:
        time_step_spec = time_step_spec or time_steps.time_step_spec()
        self._time_step_spec, self._action_spec, self._policy_state_spec, self._info_spec = (
            tensor_specs.to_array_spec((time_step_spec, action_spec, policy_state_spec, info_spec))
        )
        self._splitter = observation_and_action_constraint_splitter

    def get_initial_state(self, batch_size: int | None = None) -> Any:
        """The state at the start of an episode."""
        return self._get_initial_state(batch_size)

    def action(self, time_step: TimeStep, policy_state: Any = (), seed: Any = None) -> PolicyStep:
        """Chooses an action."""
        return self._action(time_step, policy_state, **({} if seed is None else {"seed": seed}))

    @abc.abstractmethod
    def _action(self, time_step: TimeStep, policy_state: Any) -> PolicyStep: ...

    def _get_initial_state(self, batch_size: int | None) -> Any:
        outer = () if batch_size is None else (batch_size,)
        return nests.map_leaves(
            lambda spec: np.zeros(outer + spec.shape, spec.dtype), self.policy_state_spec
        )


class RandomPyPolicy(PyPolicy):
    """Acts uniformly at random. `outer_dims` is the batch's shape; by default the observation's."""

    def __init__(
        self,
        time_step_spec: TimeStep | None,
        action_spec: Any,
        policy_state_spec: Any = (),
        info_spec: Any = (),
        seed: int | None = None,
        outer_dims: Sequence[int] | None = None,
        observation_and_action_constraint_splitter: Splitter = None,
    ) -> None:
        splitter = observation_and_action_constraint_splitter
        super().__init__(time_step_spec, action_spec, policy_state_spec, info_spec, splitter)
        self._rng = np.random.default_rng(seed)
        self._outer_dims = outer_dims

    def _action(self, time_step: TimeStep, policy_state: Any, seed: Any = None) -> PolicyStep:
        rng = self._rng if seed is None else np.random.default_rng(seed)
        outer, seen = self._outer_dims, self.time_step_spec.observation
        if outer is None:
            outer = nest_utils.get_outer_array_shape(time_step.observation, seen) if seen else ()
        action, info = array_spec.sample_spec_nest((self.action_spec, self.info_spec), rng, outer)
        if self._splitter:
            _, mask = self._splitter(time_step.observation)
            choice = np.argmax(rng.uniform(1, 2, np.shape(mask)) * np.asarray(mask, bool), -1)
            action = (choice.reshape(action.shape) + self.action_spec.minimum).astype(action.dtype)
        return PolicyStep(action, policy_state, info)


class ScriptedPyPolicy(PyPolicy):
    """Follows `action_script`, a list of (repetitions, action). Its state counts the steps."""

    def __init__(
        self, time_step_spec: TimeStep | None, action_spec: Any, action_script: Sequence[Any]
    ) -> None:
        super().__init__(time_step_spec, action_spec)
        self._actions = [action for times, action in action_script for _ in range(times)]

    def _get_initial_state(self, batch_size: int | None) -> int:
        return 0

    def _action(self, time_step: TimeStep, policy_state: Any) -> PolicyStep:
        position = policy_state or 0
        if position >= len(self._actions):
            raise UserError(f"The script has ended, after {position} actions.")
        action = nests.map_leaves(
            lambda spec, value: np.asarray(value, spec.dtype),
            self.action_spec,
            self._actions[position],
        )
        return PolicyStep(action, position + 1)


class PyTFEagerPolicy(PyPolicy):
    """A `TFPolicy` on arrays.

    Args:
        use_tf_function: Traces the policy. The built-in policies are traced in any case.
        batch_time_steps: Adds a batch axis to time steps, and drops it from actions.
    """

    def __init__(
        self, policy: Any, use_tf_function: bool = False, batch_time_steps: bool = True
    ) -> None:
        super().__init__(
            policy.time_step_spec, policy.action_spec, policy.policy_state_spec, policy.info_spec
        )
        self._adapt(policy, use_tf_function and not policy._is_traceable, batch_time_steps)

    def _adapt(self, policy: Any, traces: bool, batch_time_steps: bool) -> None:
        self._policy = policy
        self._act = common.function(policy.action) if traces else policy.action
        self._adds_batch = batch_time_steps

    def variables(self) -> list[np.ndarray]:
        """The values of the policy's variables."""
        return [variable.numpy() for variable in self._policy.variables()]

    def _get_initial_state(self, batch_size: int | None) -> Any:
        return self._policy.get_initial_state(batch_size or 1)

    def _action(self, time_step: TimeStep, policy_state: Any, **seed: Any) -> PolicyStep:
        rows = np.s_[None] if self._adds_batch else np.s_[...]
        time_step = nests.map_leaves(
            lambda spec, value: np.asarray(value, spec.dtype)[rows], self.time_step_spec, time_step
        )
        step = self._act(time_step, policy_state, **seed)
        row = np.s_[0, ...] if self._adds_batch else np.s_[...]
        action, info = nests.map_leaves(lambda t: t.numpy()[row], (step.action, step.info))
        return PolicyStep(action, step.state, info)
