"""The adapter for Gymnasium's vector environments. Arrays have a row for each sub-environment."""

import copy
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv, utils

from tfagents_lite.env_wrappers import wrapper_chain
from tfagents_lite.environments.action_masks import unused_masks
from tfagents_lite.environments.base import EnvAdapter, EnvironmentSpec, name_of
from tfagents_lite.environments.mask_look_alikes import warn_of_look_alikes
from tfagents_lite.environments.vector_info import (
    RowValues,
    VectorInfo,
    has_key,
    read_info,
    select_rows,
    take_rows,
)
from tfagents_lite.environments.wrapper_checks import raise_or_warn
from tfagents_lite.errors import UserError
from tfagents_lite.specs.masks import MASK_NAMES

# Where environments that reset in the same step put an episode's last observation.
_FINAL_KEYS = ("final_obs", "final_observation", "terminal_observation")


class VectorObservation(NamedTuple):
    """A batch of observations, with masks and info. The environment may reuse these arrays."""

    observations: Any
    masks: RowValues | None
    info: VectorInfo


class VectorStep(NamedTuple):
    """The result of one step of all sub-environments."""

    observed: VectorObservation
    rewards: Any
    terminated: np.ndarray
    truncated: np.ndarray


class VectorEnvAdapter(EnvAdapter):
    """Steps a `VectorEnv`. What follows an episode's end depends on its autoreset `mode`.

    | NEXT_STEP | The step returns the final observation, and the row's next step only resets. |
    | SAME_STEP | The step starts a new episode, and `final_observation` ends the old one. |
    | DISABLED | The step returns the final observation, and `reset_rows` must follow. |
    """

    def __init__(self, env: VectorEnv[Any, Any, Any]) -> None:
        super().__init__(env)
        self.count = env.num_envs
        spaces = [(env.single_observation_space, env.single_action_space)] * self.count
        self.spec = EnvironmentSpec(name_of(env), list(range(self.count)), spaces, is_vector=True)
        # `metadata` is often shared by a class, so it may show another environment's mode.
        declared = env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
        self.mode = AutoresetMode(getattr(env.unwrapped, "autoreset_mode", declared))
        # ALE writes its mode into the base class's `metadata`, where all others then find it.
        is_declared = hasattr(env.unwrapped, "autoreset_mode") or (
            "autoreset_mode" in env.metadata and env.metadata is not VectorEnv.metadata
        )
        self._is_mode_assumed = not is_declared and self.mode == AutoresetMode.NEXT_STEP
        self._resetting = np.zeros(self.count, bool)  # Kept only while the mode is assumed.
        self._mask_reader: Callable[[], Any] | None = None
        self._was_reset = False

    def reset(self, seed: int) -> VectorObservation:
        observations, info = self.env.reset(seed=seed)
        self._resetting = np.zeros(self.count, bool)
        if self._was_reset:
            return self._observe(observations, info)
        self._was_reset = True
        self._mask_reader = self._find_mask_reader()  # An attribute may exist only from now on.
        observed = self._observe(observations, info)
        for message in unused_masks(self.spec, observations, bool(observed.masks)):
            raise_or_warn(message, self.legacy)
        if observed.masks is None and isinstance(info, Mapping):
            warn_of_look_alikes(self.env, self.spec, observations, info, rows=self.count)
        return observed

    def reset_rows(self, done: np.ndarray) -> VectorObservation:
        """Resets the rows that are `done`. The result's other rows hold nothing of use."""
        return self._observe(*self.env.reset(options={"reset_mask": done}))

    def step(self, actions: Any) -> VectorStep:
        result = self.env.step(actions)
        if len(result) != 5:
            raise UserError(f"step returned {len(result)} values, not 5.")
        observations, rewards, terminated, truncated, info = result
        step = VectorStep(
            self._observe(observations, info),
            rewards,
            self._flags(terminated, "terminated"),
            self._flags(truncated, "truncated"),
        )
        if self._is_mode_assumed:
            self._check_next_step_mode(step)
        return step

    def _check_next_step_mode(self, step: VectorStep) -> None:
        resetting, done = self._resetting, step.terminated | step.truncated
        self._resetting = done
        evidence = None
        if done.any() and (keys := [k for k in _FINAL_KEYS if has_key(step.observed.info, k)]):
            evidence = f'gives info["{keys[0]}"] when an episode ends'
        elif resetting.any():
            if done[resetting].any():
                evidence = "ends an episode in the step after an end"
            elif np.shape(step.rewards) == done.shape:
                has_reward = np.abs(np.asarray(step.rewards, float)[resetting]) > 0
                evidence = "gives a reward in the step after an end" if has_reward.any() else None
        if evidence:
            self._is_mode_assumed = False
            raise_or_warn(
                f"{self.spec.name} declares no autoreset mode, so NEXT_STEP is assumed, in which "
                f"the step after an end is only a reset. But it {evidence}. Give it metadata = "
                '{"autoreset_mode": AutoresetMode.SAME_STEP}, with the last observations in '
                'info["final_obs"], or whichever mode it has.',
                self.legacy,
            )

    def check_final_info(self, info: VectorInfo, keys: Iterable[str]) -> None:
        """In SAME_STEP mode, refuses an end whose values for `keys` cannot be known."""
        if has_key(info, "final_info"):
            return
        for key in keys:
            if has_key(info, key):
                raise_or_warn(
                    f'info["{key}"] belongs to the new episode in SAME_STEP mode, and there is no '
                    'info["final_info"] with the last step\'s. Add that, or use NEXT_STEP mode: '
                    'for ALE, autoreset_mode="NextStep".',
                    self.legacy,
                )

    def final_observation(self, info: VectorInfo, rows: np.ndarray) -> VectorObservation:
        """In SAME_STEP mode, the final observations of the episodes that ended in `rows`."""
        last = read_info(info, "final_obs", self.count)
        if last is None or not np.isin(rows, last.rows).all():
            raise UserError('An episode ended in SAME_STEP mode, but info has no "final_obs".')
        observations = take_rows(last.values, np.searchsorted(last.rows, rows))
        if isinstance(observations, list) or getattr(observations, "dtype", None) == np.object_:
            space = self.env.single_observation_space
            empty: Any = utils.create_empty_array(space, len(rows))
            observations = utils.concatenate(space, list(observations), empty)
        if isinstance(info, Mapping):
            final_info = info.get("final_info", {})
        else:
            final_info = [row_info and row_info.get("final_info") for row_info in info]
        last_info = select_rows(final_info, rows)
        return VectorObservation(observations, _masks_in(last_info, len(rows)), last_info)

    def split(self, observations: Any) -> list[object]:
        """One observation for each row."""
        space = utils.batch_space(self.env.single_observation_space, self.count)
        return list(utils.iterate(space, observations))

    def call(self, name: str, *arguments: object) -> list[object]:
        """Calls each sub-environment's method or, if they have none, the vector environment's."""
        unwrapped = self.env.unwrapped
        if not self._sub_envs_have(name):
            return [super().call(name, *arguments)]
        if isinstance(unwrapped, SyncVectorEnv):  # Its `call` would share one list or array.
            return [env.get_wrapper_attr(name)(*copy.deepcopy(arguments)) for env in unwrapped.envs]
        return list(unwrapped.call(name, *arguments))

    def _sub_envs_have(self, name: str) -> bool:
        # Asking an AsyncVectorEnv for a name that is missing would end its processes.
        unwrapped = self.env.unwrapped
        return hasattr(unwrapped, "call") and all(unwrapped.call("has_wrapper_attr", name))

    def _find_mask_reader(self) -> Callable[[], Any] | None:
        """Returns a function that reads the masks from a method or attribute, if there is one."""
        for name in MASK_NAMES:
            for wrapper in wrapper_chain(self.env):
                if hasattr(wrapper, name):
                    return lambda: _value_of(getattr(wrapper, name))
            if self._sub_envs_have(name):
                return lambda: list(self.env.unwrapped.call(name))
        return None

    def _observe(self, observations: Any, info: VectorInfo) -> VectorObservation:
        masks = _masks_in(info, self.count) if len(info) else None
        if self._mask_reader and (masks is None or len(masks.rows) < self.count):
            asked = self._mask_reader()
            masks = masks if asked is None else RowValues(np.arange(self.count), asked)
        return VectorObservation(observations, masks, info)

    def _flags(self, values: Any, name: str) -> np.ndarray:
        flags = np.array(values, bool)
        if flags.shape != (self.count,):
            raise UserError(f"{name} has shape {flags.shape}, not ({self.count},).")
        return flags


def _value_of(member: Any) -> Any:
    return member() if callable(member) else member


def _masks_in(info: VectorInfo, count: int) -> RowValues | None:
    return next(filter(None, (read_info(info, name, count) for name in MASK_NAMES)), None)
