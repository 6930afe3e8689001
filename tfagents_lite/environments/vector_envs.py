"""Gymnasium's vector environments, read as arrays with one row for each environment."""

import copy
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv, utils

from tfagents_lite.env_wrappers import layers
from tfagents_lite.environments.action_masks import unused_masks, warn_of_look_alikes
from tfagents_lite.environments.base import Adapter, EnvironmentSpec, name_of
from tfagents_lite.environments.wrapper_checks import refuse
from tfagents_lite.errors import UserError
from tfagents_lite.specs.masks import MASK_NAMES

# A dict of batched values, or a dict (or None) for each row, as `DictInfoToList` makes it.
VectorInfo = Mapping[Any, Any] | Sequence[Mapping[Any, Any] | None]

# Where environments that reset in the same step put an episode's last observation.
_FINAL_KEYS = ("final_obs", "final_observation", "terminal_observation")


class Entry(NamedTuple):
    """What some rows hold under one key."""

    rows: np.ndarray
    values: Any  # For those rows alone: a nest of batched arrays, or a list.


class View(NamedTuple):
    """What the rows show at one moment. The environment may write into these arrays again."""

    observations: Any
    masks: Entry | None
    info: VectorInfo


class VectorStep(NamedTuple):
    view: View
    rewards: Any
    terminated: np.ndarray
    truncated: np.ndarray


def entry(info: VectorInfo, key: str, count: int) -> Entry | None:
    """Reads one key of the info of `count` rows."""
    if not isinstance(info, Mapping):
        found = {row: own[key] for row, own in enumerate(info) if own and key in own}
        return Entry(np.array(list(found)), list(found.values())) if found else None
    if info.get(key) is None:
        return None
    flags = info.get(f"_{key}")
    rows = np.arange(count) if flags is None else np.flatnonzero(flags)
    try:
        return Entry(rows, take(info[key], rows)) if len(rows) else None
    except (IndexError, TypeError):
        raise UserError(
            f'info["{key}"] is {info[key]!r:.60}, not a value for each of {count} rows.'
        ) from None


def take(values: Any, rows: np.ndarray) -> Any:
    """Copies some rows of a nest of batched values, without Gymnasium's `_key` flags."""
    if isinstance(values, Mapping):
        flags = {f"_{key}" for key in values}
        return {key: _take_flagged(values, key, rows) for key in values if key not in flags}
    if isinstance(values, tuple):
        return tuple(take(part, rows) for part in values)
    if isinstance(values, list):
        return [values[row] for row in rows]
    return None if values is None else np.asarray(values)[rows]


def _take_flagged(values: Mapping[Any, Any], key: object, rows: np.ndarray) -> Any:
    """Rows that lack the key get None."""
    taken = take(values[key], rows)
    flags = values.get(f"_{key}")
    if flags is None or isinstance(taken, Mapping) or flags[rows].all():
        return taken
    return [value if flag else None for value, flag in zip(taken, flags[rows])]


class VectorEnvironment(Adapter):
    """What follows an episode's end depends on the `mode`.

    | NEXT_STEP | The step shows the last observation, and the row's next step is only a reset. |
    | SAME_STEP | The step shows a new episode, and `last_view` the old one. |
    | DISABLED | The step shows the last observation, and `reset_rows` must follow. |
    """

    def __init__(self, env: VectorEnv[Any, Any, Any]) -> None:
        super().__init__(env)
        self.count = env.num_envs
        spaces = [(env.single_observation_space, env.single_action_space)] * self.count
        self.info = EnvironmentSpec(name_of(env), list(range(self.count)), spaces, is_vector=True)
        # `metadata` is often shared by a class, so it may show another environment's mode.
        declared = env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
        self.mode = AutoresetMode(getattr(env.unwrapped, "autoreset_mode", declared))
        # ALE writes its mode into the base class's `metadata`, where all others then find it.
        is_declared = hasattr(env.unwrapped, "autoreset_mode") or (
            "autoreset_mode" in env.metadata and env.metadata is not VectorEnv.metadata
        )
        self._is_mode_assumed = not is_declared and self.mode == AutoresetMode.NEXT_STEP
        self._resetting = np.zeros(self.count, bool)  # Kept only while the mode is assumed.
        self._ask_for_masks: Callable[[], Any] | None = None
        self._was_reset = False

    def reset(self, seed: int) -> View:
        observations, info = self.env.reset(seed=seed)
        is_first = not self._was_reset
        if is_first:  # An attribute may exist only from now on.
            self._was_reset = True
            self._ask_for_masks = self._mask_member()
        view = self._view(observations, info)
        self._resetting = np.zeros(self.count, bool)
        for fault in unused_masks(self.info, observations, bool(view.masks)) if is_first else ():
            refuse(fault, self.legacy)
        if is_first and view.masks is None and isinstance(info, Mapping):
            warn_of_look_alikes(self.env, self.info, observations, info, rows=self.count)
        return view

    def reset_rows(self, done: np.ndarray) -> View:
        """Only the rows that are `done` can be trusted in the result."""
        return self._view(*self.env.reset(options={"reset_mask": done}))

    def step(self, actions: Any) -> VectorStep:
        result = self.env.step(actions)
        if len(result) != 5:
            raise UserError(f"step returned {len(result)} values, not 5.")
        observations, rewards, terminated, truncated, info = result
        step = VectorStep(
            self._view(observations, info),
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
        sign = None
        if done.any() and (keys := [k for k in _FINAL_KEYS if _has(step.view.info, k)]):
            sign = f'gives info["{keys[0]}"] when an episode ends'
        elif resetting.any():
            if done[resetting].any():
                sign = "ends an episode in the step after an end"
            elif np.shape(step.rewards) == done.shape:
                is_paid = np.abs(np.asarray(step.rewards, float)[resetting]) > 0
                sign = "pays a reward in the step after an end" if is_paid.any() else None
        if sign:
            self._is_mode_assumed = False
            refuse(
                f"{self.info.name} declares no autoreset mode, so NEXT_STEP is assumed, in which "
                f"the step after an end is only a reset. But it {sign}. Give it metadata = "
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
                refuse(
                    f'info["{key}"] belongs to the new episode in SAME_STEP mode, and there is no '
                    'info["final_info"] with the last step\'s. Add that, or use NEXT_STEP mode: '
                    'for ALE, autoreset_mode="NextStep".',
                    self.legacy,
                )

    def last_view(self, info: VectorInfo, rows: np.ndarray) -> View:
        """In SAME_STEP mode, how the episodes in `rows` ended. It has those rows alone."""
        last = entry(info, "final_obs", self.count)
        if last is None or not np.isin(rows, last.rows).all():
            raise UserError('An episode ended in SAME_STEP mode, but info has no "final_obs".')
        observations = take(last.values, np.searchsorted(last.rows, rows))
        if isinstance(observations, list) or getattr(observations, "dtype", None) == np.object_:
            space = self.env.single_observation_space
            empty: Any = utils.create_empty_array(space, len(rows))
            observations = utils.concatenate(space, list(observations), empty)
        if isinstance(info, Mapping):
            whole = info.get("final_info", {})
        else:
            whole = [own and own.get("final_info") for own in info]
        last_info = _some_rows(whole, rows)
        return View(observations, _mask_entry(last_info, len(rows)), last_info)

    def split(self, observations: Any) -> list[object]:
        """One observation for each row."""
        space = utils.batch_space(self.env.single_observation_space, self.count)
        return list(utils.iterate(space, observations))

    def call(self, name: str, *arguments: object) -> list[object]:
        """Calls each member's method or, if they have none, the vector environment's own."""
        core = self.env.unwrapped
        if not self._members_have(name):
            return [super().call(name, *arguments)]
        if isinstance(core, SyncVectorEnv):  # Its `call` would have them share one list or array.
            return [env.get_wrapper_attr(name)(*copy.deepcopy(arguments)) for env in core.envs]
        return list(core.call(name, *arguments))

    def _members_have(self, name: str) -> bool:
        # Asking an AsyncVectorEnv for a name that is missing would end its processes.
        core = self.env.unwrapped
        return hasattr(core, "call") and all(core.call("has_wrapper_attr", name))

    def _mask_member(self) -> Callable[[], Any] | None:
        """Returns a function that reads the masks from a method or attribute, if there is one."""
        for name in MASK_NAMES:
            for layer in layers(self.env):
                if hasattr(layer, name):
                    return lambda: _value_of(getattr(layer, name))
            if self._members_have(name):
                return lambda: list(self.env.unwrapped.call(name))
        return None

    def _view(self, observations: Any, info: VectorInfo) -> View:
        masks = _mask_entry(info, self.count) if len(info) else None
        if self._ask_for_masks and (masks is None or len(masks.rows) < self.count):
            asked = self._ask_for_masks()
            masks = masks if asked is None else Entry(np.arange(self.count), asked)
        return View(observations, masks, info)

    def _flags(self, values: Any, name: str) -> np.ndarray:
        flags = np.array(values, bool)
        if flags.shape != (self.count,):
            raise UserError(f"{name} has shape {flags.shape}, not ({self.count},).")
        return flags


def _has(info: VectorInfo, key: str) -> bool:
    return key in info if isinstance(info, Mapping) else any(own and key in own for own in info)


def _value_of(member: Any) -> Any:
    return member() if callable(member) else member


def _mask_entry(info: VectorInfo, count: int) -> Entry | None:
    return next(filter(None, (entry(info, name, count) for name in MASK_NAMES)), None)


def _some_rows(info: Any, rows: np.ndarray) -> VectorInfo:
    """An info of fewer rows, with its flags."""
    if isinstance(info, Mapping):
        return {key: _some_rows(values, rows) for key, values in info.items()}
    return take(info, rows)
