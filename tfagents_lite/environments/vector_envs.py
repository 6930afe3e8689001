"""Gymnasium's vector environments."""

import copy
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, utils

from tfagents_lite.data.batch import RUNNING, ending
from tfagents_lite.environments.base import EnvInfo, Environment, Event, name_of
from tfagents_lite.environments.gymnasium_envs import MASK_METHOD
from tfagents_lite.specs.masks import MASK_KEY


def _entry(info: dict[Any, Any], key: Any, row: int) -> Any:
    """One environment's entry of a vector environment's info, or None."""
    if key not in info or (f"_{key}" in info and not info[f"_{key}"][row]):
        return None
    if isinstance(info[key], dict):
        return {k: _entry(info[key], k, row) for k in info[key] if f"_{k}" in info[key]}
    return info[key][row]


class VectorEnvironment(Environment):
    """Every autoreset mode gives the same steps, and none that spans a reset."""

    def __init__(self, env: gymnasium.vector.VectorEnv[Any, Any, Any]) -> None:
        super().__init__(env)
        spaces = [(env.single_observation_space, env.single_action_space)] * env.num_envs
        self.info = EnvInfo(name_of(env), list(range(env.num_envs)), spaces, is_vector=True)
        # `metadata` is often shared by a class, so it may show another environment's mode.
        declared = env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
        self._mode = AutoresetMode(getattr(env.unwrapped, "autoreset_mode", declared))
        self._call: Any = getattr(env.unwrapped, "call", lambda *_: [False])
        self._has_masks = all(self._call("has_wrapper_attr", MASK_METHOD))
        self._actions: dict[int, Any] = {}

    def reset(self, seed: int) -> list[Event]:
        observations, info = self.env.reset(seed=seed)
        return [
            Event(row, *view, 0, RUNNING)
            for row, view in enumerate(self._views(observations, info))
        ]

    def _views(self, observations: Any, info: dict[str, Any]) -> list[tuple[Any, Any]]:
        rows = self.info.players
        masks = (
            self._call(MASK_METHOD)
            if self._has_masks
            else [_entry(info, MASK_KEY, r) for r in rows]
        )
        return list(zip(utils.iterate(self.env.observation_space, observations), masks))

    def step(self, actions: dict[int, Any]) -> list[Event]:
        self._actions |= actions  # An environment that is about to reset ignores its old action.
        space, rows = self.env.single_action_space, self.info.players
        empty: Any = utils.create_empty_array(space, len(rows))
        batch = utils.concatenate(space, [self._actions[row] for row in rows], empty)
        observations, rewards, terminated, truncated, info = self.env.step(batch)
        events: list[Event] = []
        for row, (observation, mask) in enumerate(self._views(observations, info)):
            end = ending(terminated[row], truncated[row])
            if row not in actions:
                events.append(Event(row, observation, mask, 0, RUNNING))
            elif end and self._mode == AutoresetMode.SAME_STEP:
                last_mask = _entry(info.get("final_info", {}), MASK_KEY, row)
                events.append(Event(row, info["final_obs"][row], last_mask, rewards[row], end))
                events.append(Event(row, observation, mask, 0, RUNNING))
            else:
                events.append(Event(row, observation, mask, rewards[row], end))
        done = np.logical_or(terminated, truncated)
        if self._mode == AutoresetMode.DISABLED and done.any():
            events = copy.deepcopy(events)  # The reset may write into the same arrays.
            views = self._views(*self.env.reset(options={"reset_mask": done}))
            events += [
                Event(row, views[row][0], views[row][1], 0, RUNNING) for row in rows if done[row]
            ]
        return events
