"""Environments whose time steps and actions are batches of tensors."""

import abc
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tfagents_lite import EnvError, UserError
from tfagents_lite.compat._src import tensor_specs
from tfagents_lite.compat._src.arguments import refuse
from tfagents_lite.compat._src.environments.batched import BatchedPyEnvironment
from tfagents_lite.compat._src.trajectories import PolicyStep
from tfagents_lite.environments.tf_agents import PyEnvironment, TimeStep, nests


class TFEnvironment(abc.ABC):
    """Define `_current_time_step`, `_reset` and `_step` with TensorFlow's operations."""

    def __init__(
        self, time_step_spec: Any = None, action_spec: Any = None, batch_size: int = 1
    ) -> None:
        self._time_step_spec = tensor_specs.from_spec(time_step_spec)
        self._action_spec = tensor_specs.from_spec(action_spec)
        self._batch_size = batch_size

    @property
    def batched(self) -> bool:
        return True

    @property
    def batch_size(self) -> int:
        return self._batch_size

    def time_step_spec(self) -> TimeStep:
        return self._time_step_spec

    def observation_spec(self) -> Any:
        return self.time_step_spec().observation

    def reward_spec(self) -> Any:
        return self.time_step_spec().reward

    def action_spec(self) -> Any:
        return self._action_spec

    def current_time_step(self) -> TimeStep:
        """The latest time step. Before the first, it resets."""
        return _as_tensors(self._current_time_step())

    def reset(self) -> TimeStep:
        """Starts an episode in every row."""
        return _as_tensors(self._reset())

    def step(self, action: Any) -> TimeStep:
        """Takes an action for each row."""
        return _as_tensors(self._step(action))

    @abc.abstractmethod
    def _current_time_step(self) -> TimeStep: ...

    @abc.abstractmethod
    def _reset(self) -> TimeStep: ...

    @abc.abstractmethod
    def _step(self, action: Any) -> TimeStep: ...


def _as_tensors(step: TimeStep) -> TimeStep:
    return nests.map_leaves(lambda x: x if tf.is_tensor(x) else tf.convert_to_tensor(x), step)


class TFPyEnvironment(TFEnvironment):
    """A `PyEnvironment` on tensors, inside `tf.function` too. Its attributes show through.

    Args:
        environment: The environment, or a function that makes it. An unbatched one becomes a
            batch of one, and is then `pyenv.envs[0]`.
        check_dims: Refuses an action that lacks the batch axis.
    """

    def __init__(
        self,
        environment: PyEnvironment | Callable[[], PyEnvironment],
        check_dims: bool = False,
        isolation: bool = False,
    ) -> None:
        refuse(self, "isolation", isolation, "ParallelPyEnvironment gives it a process of its own.")
        env = environment() if callable(environment) else environment
        if not isinstance(env, PyEnvironment):
            raise UserError(
                f"TFPyEnvironment takes a PyEnvironment, but got a {type(env).__name__}. "
                "suite_gym.wrap_env converts a Gymnasium environment."
            )
        self.pyenv = self._env = env if env.batched else BatchedPyEnvironment([env])
        super().__init__(self._env.time_step_spec(), env.action_spec(), self._env.batch_size or 1)
        self._check_dims = check_dims
        self._specs = tensor_specs.add_outer_dim(self._time_step_spec, self.batch_size)
        self._array_specs = tensor_specs.to_array_spec(self._specs)
        self._latest: TimeStep | None = None

    def __getattr__(self, name: str) -> Any:
        if name == "_env":  # Absent while a copy is being made.
            raise AttributeError(name)
        return getattr(self._env, name)

    def render(self, mode: str = "rgb_array") -> tf.Tensor | None:
        """A picture for each row."""
        self._current_arrays()
        pictures = self._env.render(mode)
        return None if pictures is None else tf.constant(pictures)

    def _current_time_step(self) -> TimeStep:
        return self._in_python(self._current_arrays)

    def _reset(self) -> TimeStep:
        return self._in_python(lambda: self._keep(self._env.reset()))

    def _step(self, action: Any) -> TimeStep:
        if isinstance(action, PolicyStep):  # TF-Agents flattens it, so programs pass it whole.
            action = action.action
        leaves = nests.flatten(nests.map_leaves(self._checked, self._action_spec, action))

        def step(*values: Any) -> TimeStep:
            arrays = nests.pack(self._action_spec, map(np.array, values))
            return self._keep(self._env.step(arrays))

        return self._in_python(step, *leaves)

    def _checked(self, spec: tf.TensorSpec, action: Any) -> Any:
        if self._check_dims and tf.convert_to_tensor(action).shape[:1] != [self.batch_size]:
            raise UserError(f"An action for {spec} needs a first axis of {self.batch_size}.")
        return action if tf.is_tensor(action) else np.asarray(action)

    def _current_arrays(self) -> TimeStep:
        return self._latest or self._keep(self._env.reset())

    def _keep(self, step: TimeStep) -> TimeStep:
        self._latest = nests.map_leaves(_copy_as_specified, self._array_specs, step)
        return self._latest

    @tf.autograph.experimental.do_not_convert
    def _in_python(self, function: Callable[..., TimeStep], *inputs: Any) -> TimeStep:
        if tf.executing_eagerly():
            return function(*inputs)
        specs = nests.flatten(self._specs)
        outputs = tf.numpy_function(
            lambda *arrays: nests.flatten(function(*arrays)), inputs, [s.dtype for s in specs]
        )
        for tensor, spec in zip(outputs, specs):
            tensor.set_shape(spec.shape)
        return nests.pack(self._specs, outputs)


def _copy_as_specified(spec: Any, value: Any) -> np.ndarray:
    array = np.array(value, spec.dtype)
    if array.size != math.prod(spec.shape):
        raise EnvError(
            f"The environment gave {spec.name or 'a value'} of shape {array.shape}, but its spec "
            f"and batch size call for {spec.shape}."
        )
    return array.reshape(spec.shape)
