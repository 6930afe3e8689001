"""The base class of environments written for TF-Agents."""

import abc
from typing import Any, Self

import numpy as np

from tfagents_lite.environments.tf_agents import nests, time_step
from tfagents_lite.environments.tf_agents.array_spec import ArraySpec, BoundedArraySpec
from tfagents_lite.environments.tf_agents.time_step import TimeStep
from tfagents_lite.errors import UserError
from tfagents_lite.specs.array_specs import numpy_dtype


class PyEnvironment(abc.ABC):
    """Define `observation_spec`, `action_spec`, `_reset` and `_step`.

    A subclass, an instance or a function that makes one goes wherever an environment does.

    Args:
        handle_auto_reset: Whether a `step` after an episode's last one is turned into a `reset`.
    """

    # Subclasses often skip the constructor.
    _handle_auto_reset = False
    _current_time_step: TimeStep | None = None
    __action_spec: Any = None  # Many build theirs anew on every call, which is slow.

    def __init__(self, handle_auto_reset: bool = False) -> None:
        self._handle_auto_reset = handle_auto_reset

    @abc.abstractmethod
    def observation_spec(self) -> Any:
        """An array spec, or a nest of them, without any batch axis."""

    @abc.abstractmethod
    def action_spec(self) -> Any:
        """An array spec, or a nest of them, without any batch axis."""

    @abc.abstractmethod
    def _reset(self) -> TimeStep:
        """Starts an episode, and returns `time_step.restart(...)`."""

    @abc.abstractmethod
    def _step(self, action: Any) -> TimeStep:
        """Returns `time_step.transition(...)`, `termination(...)` or `truncation(...)`."""

    @property
    def batched(self) -> bool:
        """Whether it steps many episodes at once. If so, also define `batch_size`."""
        return False

    @property
    def batch_size(self) -> int | None:
        """The number of rows of a batched environment."""
        return None

    def reward_spec(self) -> Any:
        """One float32."""
        return ArraySpec((), np.float32, "reward")

    def discount_spec(self) -> Any:
        """One float32 from 0 to 1."""
        return BoundedArraySpec((), np.float32, 0.0, 1.0, "discount")

    def time_step_spec(self) -> TimeStep:
        """The specs of what `reset` and `step` return."""
        spec = time_step.time_step_spec(self.observation_spec(), self.reward_spec())
        return spec._replace(discount=self.discount_spec())

    def current_time_step(self) -> TimeStep | None:
        """The latest time step, or None before the first."""
        return self._current_time_step

    def should_reset(self, current_time_step: TimeStep) -> bool:
        """Whether `step` would reset after `current_time_step`."""
        return self._handle_auto_reset and bool(np.all(current_time_step.is_last()))

    def reset(self) -> TimeStep:
        """Starts an episode."""
        self._current_time_step = _checked(self._reset(), "_reset")
        return self._current_time_step

    def step(self, action: Any) -> TimeStep:
        """Takes an `action`, such as a policy's. Before the first episode, it resets instead."""
        if self._current_time_step is None or self.should_reset(self._current_time_step):
            return self.reset()
        if self.__action_spec is None:
            self.__action_spec = self.action_spec()
        action = nests.map_leaves(_as_specified, self.__action_spec, action)
        self._current_time_step = _checked(self._step(action), "_step")
        return self._current_time_step

    def seed(self, seed: int) -> Any:
        """Define this to seed a generator of your own. It is called before each episode."""
        raise NotImplementedError(f"{type(self).__name__} does not define seed.")

    def get_info(self) -> Any:
        """Define this to give the latest step's info, as a dict."""
        raise NotImplementedError(f"{type(self).__name__} does not define get_info.")

    def render(self, mode: str = "rgb_array") -> np.ndarray | None:
        """Define this to give a picture, for videos."""
        raise NotImplementedError(f"{type(self).__name__} does not define render.")

    def close(self) -> None:  # noqa: B027
        """Define this to free what the environment holds."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _checked(result: object, method: str) -> TimeStep:
    if not isinstance(result, TimeStep):
        raise UserError(f"{method} must return a TimeStep, but returned {result!r:.60}.")
    return result


def _as_specified(spec: ArraySpec, value: Any) -> Any:
    """Gives a policy's integers their spec's dtype. Other values pass as they are."""
    if isinstance(value, int):
        return numpy_dtype(spec.dtype).type(value)
    if isinstance(value, np.ndarray | np.integer) and value.dtype.kind == "i":
        return value.astype(numpy_dtype(spec.dtype), copy=False)
    return value
