"""The adapter for Gymnasium's vector environments. Arrays have a row for each sub-environment."""

import copy
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv, utils

from tfagents_lite.env_wrappers import wrapper_chain
from tfagents_lite.environments.action_masks import unused_masks
from tfagents_lite.environments.base import EnvAdapter, EnvironmentSpec, name_of
from tfagents_lite.environments.mask_look_alikes import warn_of_look_alikes
from tfagents_lite.environments.wrapper_checks import raise_or_warn
from tfagents_lite.errors import UserError
from tfagents_lite.specs.masks import MASK_NAMES

# A dict of batched values, or a dict (or None) for each row, as `DictInfoToList` makes it.
VectorInfo = Mapping[Any, Any] | Sequence[Mapping[Any, Any] | None]

# Where environments that reset in the same step put an episode's last observation.
_FINAL_KEYS = ("final_obs", "final_observation", "terminal_observation")


class RowValues(NamedTuple):
    """The values of one info key, and the rows that have it."""

    rows: np.ndarray
    values: Any  # For those rows alone: a nest of batched arrays, or a list.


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


def read_info(info: VectorInfo, key: str, count: int) -> RowValues | None:
    """Reads one key from the info of `count` sub-environments. None if no row has it."""
    if not isinstance(info, Mapping):
        found = {
            row: row_info[key] for row, row_info in enumerate(info) if row_info and key in row_info
        }
        return RowValues(np.array(list(found)), list(found.values())) if found else None
    if info.get(key) is None:
        return None
    flags = info.get(f"_{key}")
    rows = np.arange(count) if flags is None else np.flatnonzero(flags)
    try:
        return RowValues(rows, take_rows(info[key], rows)) if len(rows) else None
    except (IndexError, TypeError):
        raise UserError(
            f'info["{key}"] is {info[key]!r:.60}, not a value for each of {count} rows.'
        ) from None


def take_rows(values: Any, rows: np.ndarray) -> Any:
    """Copies some rows of a nest of batched values, without Gymnasium's `_key` flags."""
    if isinstance(values, Mapping):
        flags = {f"_{key}" for key in values}
        return {key: _take_flagged(values, key, rows) for key in values if key not in flags}
    if isinstance(values, tuple):
        return tuple(take_rows(part, rows) for part in values)
    if isinstance(values, list):
        return [values[row] for row in rows]
    return None if values is None else np.asarray(values)[rows]


def _take_flagged(values: Mapping[Any, Any], key: object, rows: np.ndarray) -> Any:
    """Rows that lack the key get None."""
    taken = take_rows(values[key], rows)
    flags = values.get(f"_{key}")
    if flags is None or isinstance(taken, Mapping) or flags[rows].all():
        return taken
    return [value if flag else None for value, flag in zip(taken, flags[rows])]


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
        is_first = not self._was_reset
        if is_first:  # An attribute may exist only from now on.
            self._was_reset = True
            self._mask_reader = self._find_mask_reader()
        observed = self._observe(observations, info)
        self._resetting = np.zeros(self.count, bool)
        for fault in (
            unused_masks(self.spec, observations, bool(observed.masks)) if is_first else ()
        ):
            raise_or_warn(fault, self.legacy)
        if is_first and observed.masks is None and isinstance(info, Mapping):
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
        if done.any() and (keys := [k for k in _FINAL_KEYS if _has(step.observed.info, k)]):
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
        if _has(info, "final_info"):
            return
        for key in keys:
            if _has(info, key):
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
        last_info = _some_rows(final_info, rows)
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
        if isinstance(
            unwrapped, SyncVectorEnv
        ):  # Its `call` would have them share one list or array.
            return [env.get_wrapper_attr(name)(*copy.deepcopy(arguments)) for env in unwrapped.envs]
        return list(unwrapped.call(name, *arguments))

    def _sub_envs_have(self, name: str) -> bool:
        # Asking an AsyncVectorEnv for a name that is missing would end its processes.
        unwrapped = self.env.unwrapped
        return hasattr(unwrapped, "call") and all(unwrapped.call("has_wrapper_attr", name))

    def _find_mask_reader(self) -> Callable[[], Any] | None:
        """Returns a function that reads the masks from a method or attribute, if there is one."""
        for name in MASK_NAMES:
            for layer in wrapper_chain(self.env):
                if hasattr(layer, name):
                    return lambda: _value_of(getattr(layer, name))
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


def _has(info: VectorInfo, key: str) -> bool:
    return (
        key in info
        if isinstance(info, Mapping)
        else any(row_info and key in row_info for row_info in info)
    )


def _value_of(member: Any) -> Any:
    return member() if callable(member) else member


def _masks_in(info: VectorInfo, count: int) -> RowValues | None:
    return next(filter(None, (read_info(info, name, count) for name in MASK_NAMES)), None)


def _some_rows(info: Any, rows: np.ndarray) -> VectorInfo:
    """An info of fewer rows, with its flags."""
    if isinstance(info, Mapping):
        return {key: _some_rows(values, rows) for key, values in info.items()}
    return take_rows(info, rows)
