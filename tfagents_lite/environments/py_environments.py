"""Environments written for TF-Agents, as Gymnasium environments."""

import contextlib
import functools
import inspect
import random
from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from numpy.random.mtrand import get_bit_generator, set_bit_generator

from tfagents_lite.data.extras import ENV_DISCOUNT
from tfagents_lite.env_wrappers import sub_envs, wrapper_chain
from tfagents_lite.environments.tf_agents.py_environment import PyEnvironment
from tfagents_lite.environments.tf_agents.time_step import StepType, TimeStep
from tfagents_lite.errors import UserError, check_count
from tfagents_lite.specs.array_specs import as_space
from tfagents_lite.specs.masks import MASK_KEY
from tfagents_lite.storage.migrations import NO_LEGACY, LegacyBehavior
from tfagents_lite.user_warnings import warn_once

_FIRST = int(StepType.FIRST)
_LAST = int(StepType.LAST)


def as_gymnasium(env: Any) -> Any:
    """Presents a `PyEnvironment` as a Gymnasium one, and leaves any other as it is."""
    if not isinstance(env, PyEnvironment):
        return env
    return BatchedView(env) if env.batched else SingleView(env)


def set_legacy(env: object, legacy: LegacyBehavior) -> None:
    """Has the views within `env` read as they did when a run began."""
    for outer in [env, *sub_envs(env)]:
        for layer in wrapper_chain(outer):
            if isinstance(layer, _View):
                layer._legacy = legacy


class _OwnRandomness:
    """One environment's own `np.random` and `random`, which stand in for the global ones.

    A `PyEnvironment` is reset without a seed, and most draw from those two. This way their
    episodes follow from a seed all the same, whatever else draws in the process.
    """

    def __init__(self) -> None:
        self._numpy = np.random.MT19937()
        self._python = random.Random().getstate()

    def __enter__(self) -> None:
        self._global_numpy = get_bit_generator()
        self._global_python = random.getstate()
        set_bit_generator(self._numpy)
        random.setstate(self._python)

    def __exit__(self, *_: object) -> None:
        self._python = random.getstate()
        set_bit_generator(self._global_numpy)
        random.setstate(self._global_python)


class _View:
    """What both views share. The wrapped environment's own attributes show through."""

    def __init__(self, env: PyEnvironment) -> None:
        self.env = env
        self.metadata: dict[str, Any] = {"name": type(env).__name__}
        self._randomness = _OwnRandomness()
        self._has_info = True
        self._legacy = NO_LEGACY
        self._arms = _count_arms(env)

    def __getattr__(self, name: str) -> Any:
        if name == "env" or name.startswith("_"):
            raise AttributeError(name)
        member = getattr(self.env, name)
        if not inspect.ismethod(member):
            return member

        @functools.wraps(member)
        def call(*arguments: Any, **keywords: Any) -> Any:
            with self._randomness:
                return member(*arguments, **keywords)

        return call

    def close(self, **_: object) -> None:
        self.env.close()

    def _restart(self, seed: int | None) -> TimeStep:
        with self._randomness:
            if seed is not None:
                np.random.seed(seed % 2**32)
                random.seed(seed)
                if callable(self.env.seed):  # Some store a number under this name.
                    with contextlib.suppress(NotImplementedError):
                        self.env.seed(seed)
            return self.env.reset()

    def _info(self, step: TimeStep) -> dict[str, Any]:
        info: Any = None
        if self._has_info:
            try:
                info = self.env.get_info()
            except NotImplementedError:
                self._has_info = False
        if hasattr(info, "_asdict"):
            info = info._asdict()
        info = dict(info) if isinstance(info, Mapping) else {}
        if MASK_KEY in getattr(step.observation, "_fields", ()):  # Its space is a plain Tuple.
            info.setdefault(MASK_KEY, getattr(step.observation, MASK_KEY))
        if self._arms and self._legacy.ignores_arm_counts:
            warn_once(
                'This run began in a release that did not read observation["num_actions"] as a '
                "mask, and goes on choosing among all arms. A new run would not."
            )
        elif self._arms:
            info.setdefault(MASK_KEY, self._existing_arms(step.observation))
        return info

    def _existing_arms(self, observation: Any) -> np.ndarray:
        count = np.asarray(observation["num_actions"])
        if ((count < 0) | (count > self._arms)).any():
            raise UserError(
                f'observation["num_actions"] is {count!s:.60}, but there are {self._arms} arms.'
            )
        return np.arange(self._arms) < count.reshape((-1, 1) if self.env.batched else ())


def _count_arms(env: PyEnvironment) -> int:
    """The most arms of a per-arm bandit that says how many exist in a round, or else 0."""
    spec = env.observation_spec()
    if not isinstance(spec, Mapping) or not {"per_arm", "num_actions"} <= spec.keys():
        return 0
    action = as_space(env.action_spec(), "action")
    if MASK_KEY in spec or not isinstance(action, gymnasium.spaces.Discrete):
        return 0
    return int(action.n)


class SingleView(_View, gymnasium.Env[Any, Any]):
    def __init__(self, env: PyEnvironment) -> None:
        super().__init__(env)
        self.observation_space = as_space(env.observation_spec(), "observation")
        self.action_space = as_space(env.action_spec(), "action")
        self.render_mode = "rgb_array"

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        step = self._restart(seed)
        return step.observation, self._info(step)

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        with self._randomness:
            step = self.env.step(action)
        try:
            step_type = np.asarray(step.step_type).item()
            discount = np.asarray(step.discount).item()
        except ValueError:
            raise UserError(
                f"_step gave the reward {step.reward!r:.60}, not one number. If these are the "
                "rows of a batch, define batched and batch_size."
            ) from None
        if step_type == _FIRST:
            raise UserError(
                "_step started a new episode, though none had ended. End it with termination or "
                "truncation, and have _reset clear the flag that marks the end."
            )
        is_last = step_type == _LAST
        terminated = is_last and discount == 0
        truncated = is_last and discount != 0
        info = self._info(step)
        if discount != 1 and not terminated:
            info[ENV_DISCOUNT] = float(discount)
        return step.observation, step.reward, terminated, truncated, info

    def render(self) -> Any:
        takes_mode = bool(inspect.signature(self.env.render).parameters)
        try:
            return self.env.render("rgb_array") if takes_mode else self.env.render()
        except NotImplementedError as error:
            raise UserError(f"A video needs pictures, but {error}") from None


class BatchedView(_View, VectorEnv[Any, Any, Any]):
    """A row that has ended restarts on its next step, as in Gymnasium's default mode."""

    def __init__(self, env: PyEnvironment) -> None:
        super().__init__(env)
        self.metadata["autoreset_mode"] = AutoresetMode.NEXT_STEP
        self.num_envs = check_count("The batch_size of a batched environment", env.batch_size)
        self.single_observation_space = as_space(env.observation_spec(), "observation")
        self.single_action_space = as_space(env.action_spec(), "action")
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)
        self._ended = np.zeros(self.num_envs, bool)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        step = self._restart(seed)
        self._ended = np.zeros(self.num_envs, bool)
        return step.observation, self._info(step)

    def step(self, actions: Any) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        if self._ended.all():  # Many batches leave this to their caller.
            observation, info = self.reset()
            return observation, np.zeros(self.num_envs), self._ended, self._ended, info
        with self._randomness:
            step = self.env.step(actions)
        step_type = self._rows(step.step_type, "step_type")
        discount = self._rows(step.discount, "discount")
        is_first = step_type == _FIRST
        if (is_first != self._ended).any():
            row = int((is_first != self._ended).argmax())
            fault = "restarted before it had ended" if is_first[row] else "went on after its end"
            raise UserError(
                f"Row {row} of the batch {fault}. The step after a row's StepType.LAST, and no "
                "other, must give that row StepType.FIRST."
            )
        self._ended = step_type == _LAST
        terminated = self._ended & (discount == 0)
        truncated = self._ended & (discount != 0)
        reward = self._rows(step.reward, "reward")
        info = self._info(step)
        if (counts := (discount != 1) & ~is_first & ~terminated).any():
            info[ENV_DISCOUNT] = np.where(counts, discount, 1.0)
        return step.observation, reward, terminated, truncated, info

    def _rows(self, value: Any, name: str) -> np.ndarray:
        array = np.asarray(value)
        if array.dtype.kind not in "fiub" or array.size not in (1, self.num_envs):
            raise UserError(
                f"{name} is {value!r:.60}, not a number for each of {self.num_envs} rows."
            )
        return np.broadcast_to(array.ravel(), self.num_envs)
