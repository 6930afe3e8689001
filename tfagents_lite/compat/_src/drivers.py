"""Loops that run a policy in an environment, and show each step to observers."""

import abc
import math
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np
import tensorflow as tf

from tfagents_lite import UserError
from tfagents_lite.compat._src import common, nest_utils
from tfagents_lite.compat._src.trajectories import Trajectory, from_transition
from tfagents_lite.environments.tf_agents import StepType, TimeStep

Observers = Sequence[Callable[[Any], Any]] | None


class Driver(abc.ABC):
    """Define `run`.

    Args:
        observers: Each is called with every step's `Trajectory`.
        transition_observers: Each is called with (time step, policy step, next time step).
        info_observers: Each is called with the environment's `get_info()`.
    """

    def __init__(
        self,
        env: Any,
        policy: Any,
        observers: Observers = None,
        transition_observers: Observers = None,
        info_observers: Observers = None,
    ) -> None:
        self._env = env
        self._policy = policy
        self._observers = observers or []
        self._transition_observers = transition_observers or []
        self._info_observers = info_observers or []

    env = property(lambda self: self._env)
    policy = property(lambda self: self._policy)
    observers = property(lambda self: self._observers)
    transition_observers = property(lambda self: self._transition_observers)
    info_observers = property(lambda self: self._info_observers)

    @abc.abstractmethod
    def run(self, *args: Any, **kwargs: Any) -> Any: ...

    def _step(
        self, time_step: TimeStep, state: Any, shows_old_state: bool = False
    ) -> tuple[Trajectory, TimeStep, Any]:
        action_step = self.policy.action(time_step, state)
        # In a graph, an action that ignores the observation could else overtake the reset.
        is_traced = tf.is_symbolic_tensor(time_step.step_type)
        with tf.control_dependencies([time_step.step_type]) if is_traced else nullcontext():
            next_time_step = self.env.step(action_step.action)
        trajectory = from_transition(time_step, action_step, next_time_step)
        for observer in self.observers:
            observer(trajectory)
        shown = action_step._replace(state=state) if shows_old_state else action_step
        for observer in self.transition_observers:
            observer((time_step, shown, next_time_step))
        for observer in self.info_observers:
            observer(self.env.get_info())
        return trajectory, next_time_step, action_step.state

    def _loop(
        self,
        time_step: TimeStep,
        state: Any,
        steps: Any = None,
        episodes: Any = None,
        iterations: Any = None,
    ) -> tuple[TimeStep, Any]:
        """Steps until a limit is reached. The step between two episodes counts as the episode."""
        if not nest_utils.has_leaves(state):
            state = self.policy.get_initial_state(self.env.batch_size)
        is_eager = tf.executing_eagerly()

        def goes_on(calls: Any, ended: Any, *_: Any) -> Any:
            counts = (calls * self.env.batch_size - ended, ended, calls)
            limits = (steps, episodes, iterations)
            below = [count < limit for count, limit in zip(counts, limits) if limit is not None]
            return all(below) if is_eager else tf.reduce_all(below)

        def step(calls: Any, ended: Any, time_step: TimeStep, state: Any) -> tuple[Any, ...]:
            if is_eager:
                ended += np.count_nonzero(np.asarray(time_step.step_type) == StepType.LAST)
            else:
                ended += tf.reduce_sum(tf.cast(time_step.is_last(), tf.int32))
            return calls + 1, ended, *self._step(time_step, state)[1:]

        progress = (0, 0, time_step, state)
        if not is_eager:
            steps, episodes, iterations = map(_whole, (steps, episodes, iterations))
            return tuple(tf.while_loop(goes_on, step, progress, parallel_iterations=1)[2:])
        while goes_on(*progress):
            progress = step(*progress)
        return progress[2:]


def _whole(limit: Any) -> Any:
    if tf.is_tensor(limit):
        return tf.cast(limit, tf.int32)
    return None if limit is None else math.ceil(min(limit, tf.int32.max))


def _check_limits(max_steps: Any, max_episodes: Any) -> None:
    if not max_steps and not max_episodes:
        raise UserError("A driver needs max_steps or max_episodes, of at least 1.")


class PyDriver(Driver):
    """Runs a policy on arrays in a `PyEnvironment`, until `max_steps` or `max_episodes`.

    Args:
        end_episode_on_boundary: Counts an episode only after the step that restarts it.
    """

    def __init__(
        self,
        env: Any,
        policy: Any,
        observers: Observers,
        transition_observers: Observers = None,
        info_observers: Observers = None,
        max_steps: int | None = None,
        max_episodes: int | None = None,
        end_episode_on_boundary: bool = True,
    ) -> None:
        _check_limits(max_steps, max_episodes)
        super().__init__(env, policy, observers, transition_observers, info_observers)
        self._max_steps = max_steps or math.inf
        self._max_episodes = max_episodes or math.inf
        self._ends_on_boundary = end_episode_on_boundary

    def run(self, time_step: TimeStep, policy_state: Any = ()) -> tuple[TimeStep, Any]:
        """Goes on from `time_step`, and returns the last time step and the policy's state."""
        steps = episodes = 0
        while steps < self._max_steps and episodes < self._max_episodes:
            if episodes and not self.env.batched and time_step.is_first():
                policy_state = self.policy.get_initial_state(1)
            record, time_step, policy_state = self._step(time_step, policy_state, True)
            is_boundary = np.asarray(record.is_boundary())
            steps += int(np.count_nonzero(~is_boundary))
            episodes += int(
                np.count_nonzero(is_boundary if self._ends_on_boundary else record.is_last())
            )
        return time_step, policy_state


class TFDriver(Driver):
    """Like `PyDriver`, on tensors. It is traced, unless `disable_tf_function`."""

    def __init__(
        self,
        env: Any,
        policy: Any,
        observers: Observers,
        transition_observers: Observers = None,
        max_steps: int | None = None,
        max_episodes: int | None = None,
        disable_tf_function: bool = False,
    ) -> None:
        _check_limits(max_steps, max_episodes)
        super().__init__(env, policy, observers, transition_observers)
        self._max_steps = max_steps or math.inf
        self._max_episodes = max_episodes or math.inf
        self._run = self._loop if disable_tf_function else common.function(self._loop)

    def run(self, time_step: TimeStep, policy_state: Any = ()) -> tuple[TimeStep, Any]:
        """Goes on from `time_step`, and returns the last time step and the policy's state."""
        return self._run(time_step, policy_state, self._max_steps, self._max_episodes)


class DynamicStepDriver(Driver):
    """Takes `num_steps` steps over all rows together, not counting those between episodes."""

    def __init__(
        self,
        env: Any,
        policy: Any,
        observers: Observers = None,
        transition_observers: Observers = None,
        num_steps: int = 1,
    ) -> None:
        super().__init__(env, policy, observers, transition_observers)
        self._num_steps = num_steps

    @tf.autograph.experimental.do_not_convert
    def run(
        self,
        time_step: TimeStep | None = None,
        policy_state: Any = None,
        maximum_iterations: int | None = None,
    ) -> tuple[TimeStep, Any]:
        """Goes on from `time_step`, or from where the environment is."""
        time_step = time_step or self.env.current_time_step()
        return self._loop(time_step, policy_state, self._num_steps, None, maximum_iterations)


class DynamicEpisodeDriver(Driver):
    """Plays `num_episodes` episodes over all rows together."""

    def __init__(
        self,
        env: Any,
        policy: Any,
        observers: Observers = None,
        transition_observers: Observers = None,
        num_episodes: int = 1,
    ) -> None:
        super().__init__(env, policy, observers, transition_observers)
        self._num_episodes = num_episodes

    @tf.autograph.experimental.do_not_convert
    def run(
        self,
        time_step: TimeStep | None = None,
        policy_state: Any = None,
        num_episodes: int | None = None,
        maximum_iterations: int | None = None,
    ) -> tuple[TimeStep, Any]:
        """Goes on from `time_step`, or from a reset."""
        episodes = self._num_episodes if num_episodes is None else num_episodes
        time_step = time_step or self.env.reset()
        return self._loop(time_step, policy_state, None, episodes, maximum_iterations)
