"""Plays a Gymnasium vector environment, with no work for each row."""

from typing import Any, NamedTuple

import numpy as np
from gymnasium.vector import AutoresetMode

from tfagents_lite.collectors.batched_driver import BatchedDriver
from tfagents_lite.collectors.calls import CallHistory, EnvCall
from tfagents_lite.collectors.grid import Figure, Grid, join_frames
from tfagents_lite.collectors.results import as_rewards
from tfagents_lite.data.batch import RUNNING, TERMINATED, TRUNCATED
from tfagents_lite.data.extras import ENV_DISCOUNT, Extras, with_defaults
from tfagents_lite.environments.vector_envs import (
    VectorEnvAdapter,
    VectorInfo,
    VectorObservation,
    read_info,
)
from tfagents_lite.errors import UserError
from tfagents_lite.policies.actors import ScriptedActor
from tfagents_lite.policies.policy import check_pointed
from tfagents_lite.specs import previous_step
from tfagents_lite.specs.frames import Frame
from tfagents_lite.specs.interface import Interface
from tfagents_lite.specs.masks import illegal_rows


class _Tick(NamedTuple):
    """One step of every row."""

    frames: Frame
    actions: np.ndarray
    rewards: np.ndarray
    ends: np.ndarray
    is_step: np.ndarray
    owners: np.ndarray
    figures: dict[str, Figure]
    extras: Extras
    last_frames: Frame | None  # Of the rows that ended, unless the next tick's frames hold them.


class VectorDriver(BatchedDriver):
    """Every autoreset mode gives the same steps, and none that spans a reset.

    No array is changed once it is made, so a tick keeps them without copying.
    """

    env: VectorEnvAdapter
    _was_reset = False

    @property
    def _interface(self) -> Interface:
        """All policies have been checked against the same spaces."""
        return next(iter(self._policies.values())).interface

    def _reset(self, seed: int) -> None:
        count = self.env.count
        self._was_reset = True
        view = self.env.reset(seed)
        self._observations = view.observations
        self._frames = self._read(view, np.zeros(count, bool))
        self._is_playing = np.ones(count, bool)  # False while a row waits for its reset.
        self._note(view.info, np.arange(count))

    def _play(self, first_tick: int, ticks: int, seated: np.ndarray) -> Grid:
        # Policies share one array of memories, of which each uses the first columns.
        memory = self._frames.memory
        missing = max(p.policy_spec.memory_size for p in self._policies.values()) - memory.shape[1]
        if missing:
            self._frames = self._frames._replace(memory=np.pad(memory, [(0, 0), (0, missing)]))
        acting = np.union1d(self._owners, seated).tolist()
        played = []
        for tick in range(first_tick, first_tick + ticks):
            actions, memory = self._decide(tick, acting)
            try:
                played.append(self._step(actions, memory, acting, seated))
            except Exception as error:
                self.abandon()
                raise self._fault(error, f"at its step {tick + 1}") from error
        return self._to_grid(played)

    def _decide(self, tick: int, acting: list[int]) -> tuple[np.ndarray, np.ndarray]:
        """Returns each row's action, and its memory after it."""
        policies = list(self._policies.values())
        size = max(policy.recorded_size for policy in policies)
        frames = self._frames
        decisions = np.zeros((self.env.count, size + frames.memory.shape[1]), np.float32)
        for place in acting:
            policy = policies[place]
            is_own = (self._owners == place) & self._is_playing
            seen: list[object] = []
            if isinstance(policy.actor, ScriptedActor):
                observations = self.env.split(self._observations)
                seen = [own if acts else None for own, acts in zip(observations, is_own)]
            memory = np.ascontiguousarray(frames.memory[:, : policy.policy_spec.memory_size])
            own = policy.actor.decide(frames._replace(memory=memory), policy.noise(0, tick), seen)
            recorded, after = np.split(own, [policy.recorded_size], axis=1)
            np.copyto(decisions[:, : recorded.shape[1]], recorded, where=is_own[:, None])
            np.copyto(decisions[:, size : size + after.shape[1]], after, where=is_own[:, None])
        return decisions[:, :size].copy(), decisions[:, size:].copy()

    def _step(
        self, actions: np.ndarray, memory: np.ndarray, acting: list[int], seated: np.ndarray
    ) -> _Tick:
        env = self.env
        layout = self._interface.action
        policy_spec = [policy.policy_spec for policy in self._policies.values()]
        if any(policy_spec[place].points for place in acting):
            check_pointed(self._interface, actions.min(axis=0))
        step = env.step(layout.pack(layout.decode_leaves(actions)))
        is_step = self._is_playing
        rewards = as_rewards(step.rewards, is_step)
        done = (step.terminated | step.truncated) & is_step
        ends = np.where(done, np.where(step.terminated, TERMINATED, TRUNCATED), RUNNING)
        for place in acting:
            if policy_spec[place].feeds_reward:
                state, rows = memory[:, : policy_spec[place].memory_size], self._owners == place
                previous_step.set_reward(state, rewards[rows], rows)
        extras = self._read_extras(step.observed.info, env.count)
        tick = _Tick(self._frames, actions, rewards, ends, is_step, self._owners, {}, extras, None)
        if env.mode != AutoresetMode.NEXT_STEP and done.any():
            return self._restart(tick, step.observed, memory, seated)
        self._start_episodes(~is_step, seated)
        self._observations = step.observed.observations
        self._frames = self._read(step.observed, done)._replace(memory=memory)
        self._is_playing = ~done
        self._note(step.observed.info, np.arange(env.count))
        return tick._replace(figures=self._figures)

    def _restart(
        self, tick: _Tick, view: VectorObservation, memory: np.ndarray, seated: np.ndarray
    ) -> _Tick:
        """Finishes a tick in which rows end their episodes and start the next ones at once."""
        done = tick.ends != RUNNING
        ended = np.flatnonzero(done)
        everyone = np.arange(self.env.count)
        if self.env.mode == AutoresetMode.SAME_STEP:
            last_view = self.env.final_observation(view.info, ended)
            self.env.check_final_info(view.info, (*self._watcher.keys, *self._extras.keys))
            last_frames = self._read(last_view, done[ended])
            self._note(last_view.info, ended)
            last_extras = self._read_extras(last_view.info, len(ended))
            tick = tick._replace(extras=_with_rows(tick.extras, last_extras, done))
            figures = self._figures
            frames = self._read(view, np.zeros_like(done))
        else:
            frames = self._read(view, done)
            last_frames = frames.map(lambda column: column[ended])
            self._note(view.info, everyone)
            figures = self._figures
            view = self.env.reset_rows(done)
            both = join_frames([frames, self._read(view, ~done)])
            latest = np.where(done, everyone + len(done), everyone)
            frames = both.map(lambda column: column[latest])
        self._start_episodes(done, seated)
        self._note(view.info, everyone)
        self._observations = view.observations
        self._frames = frames._replace(memory=np.where(done[:, None], np.float32(0), memory))
        last_frames = last_frames._replace(memory=memory[ended])
        return tick._replace(figures=figures, last_frames=last_frames)

    def _start_episodes(self, starts: np.ndarray, seated: np.ndarray) -> None:
        if self._owners is not seated:
            self._owners = np.where(starts, seated, self._owners)
        self._figures = {
            key: Figure(figure.values, figure.is_known & ~starts)
            for key, figure in self._figures.items()
        }

    def _read(self, view: VectorObservation, final: np.ndarray) -> Frame:
        """Checks and copies a view. In a `final` row, a mask may leave no legal choice."""
        interface = self._interface
        masks = view.masks if interface.action.num_options else None
        is_whole = masks is not None and len(masks.rows) == len(final)
        frames = interface.frames(
            view.observations, masks.values if masks and is_whole else None, final
        )
        if len(frames.illegal) != len(final):
            raise UserError(f"observation has {len(frames.illegal)} rows, not {len(final)}.")
        if masks and not is_whole:
            frames.illegal[masks.rows] = illegal_rows(
                interface.action, masks.values, len(masks.rows), final=final[masks.rows]
            )
        return frames

    def _note(self, info: VectorInfo, rows: np.ndarray) -> None:
        """Takes the watched figures from the info of these `rows`."""
        count = self.env.count
        for key in self._watcher.keys if len(info) else ():
            if found := read_info(info, key, len(rows)):
                values, known = self._watcher.figures(key, found.values)
                before = self._figures.get(key) or Figure(np.zeros(count), np.zeros(count, bool))
                figure = Figure(before.values.copy(), before.is_known.copy())
                reporting = rows[found.rows[known]]
                figure.values[reporting] = values
                figure.is_known[reporting] = True
                self._figures = self._figures | {key: figure}

    def _read_extras(self, info: VectorInfo, count: int) -> Extras:
        if self._extras.is_used or not isinstance(info, dict) or ENV_DISCOUNT in info:
            return self._extras.read_rows(info, count)
        return {}

    def _to_grid(self, played: list[_Tick]) -> Grid:
        count = self.env.count
        ends = np.array([tick.ends for tick in played])
        parts = [*(tick.frames for tick in played), self._frames]
        next_frames = count + np.arange(ends.size).reshape(ends.shape)
        if self.env.mode != AutoresetMode.NEXT_STEP:
            parts += [tick.last_frames for tick in played if tick.last_frames]
            done = ends != RUNNING
            next_frames[done] = ends.size + count + np.arange(done.sum())
        unknown = Figure(np.zeros(count), np.zeros(count, bool))
        figures = {
            key: Figure(*map(np.array, zip(*(tick.figures.get(key, unknown) for tick in played))))
            for key in self._figures
        }
        names = played[-1].extras  # Discounts may have begun in the midst of the collection.
        extras = [with_defaults(tick.extras, names, count) for tick in played] if names else []
        return Grid(
            join_frames(parts),
            next_frames,
            np.array([tick.actions for tick in played]),
            np.array([tick.rewards for tick in played]),
            ends,
            np.array([tick.is_step for tick in played]),
            np.array([tick.owners for tick in played]),
            figures,
            {name: np.concatenate([each[name] for each in extras]) for name in names},
        )

    def _call(self, call: EnvCall) -> list[object]:
        if not self._was_reset:  # A method may read what only a reset sets.
            self._was_reset = True
            self.env.reset(self.index)
        return self.env.call(call.name, *call.arguments())

    def state(self) -> dict[str, Any]:
        return {"episode": self.resets - 1, "steps": 0 if self.is_running else None}

    def restore(self, state: dict[str, Any], calls: CallHistory, is_new: bool) -> str | None:
        self.resets = state["episode"] + 1
        failed_call = self.catch_up(calls)
        return failed_call if state["steps"] is None else "a vector environment cannot be rebuilt"


def _with_rows(extras: Extras, others: Extras, is_replaced: np.ndarray) -> Extras:
    """`others` has only the rows that are replaced."""
    extras = with_defaults(extras, others, len(is_replaced))
    places = np.cumsum(is_replaced) - 1
    return {name: np.where(is_replaced, others[name][places], extras[name]) for name in others}
