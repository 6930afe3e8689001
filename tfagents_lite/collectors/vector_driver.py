"""Plays a Gymnasium vector environment, with no work for each row."""

from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode

from tfagents_lite.collectors.batched_driver import BatchedDriver
from tfagents_lite.collectors.calls import CallHistory, EnvCall
from tfagents_lite.collectors.episode_infos import InfoValues, check_summands
from tfagents_lite.collectors.episode_tracker import Timeline
from tfagents_lite.collectors.results import as_rewards
from tfagents_lite.data.sequences import RUNNING, TERMINATED, TRUNCATED
from tfagents_lite.environments.vector_envs import (
    VectorEnvAdapter,
    VectorInfo,
    VectorObservation,
    read_info,
)
from tfagents_lite.errors import UserError
from tfagents_lite.policies.policy import check_pointed
from tfagents_lite.specs import previous_step
from tfagents_lite.specs.frames import Frame, join_rows
from tfagents_lite.specs.interface import Interface
from tfagents_lite.specs.masks import illegal_rows


class VectorDriver(BatchedDriver):
    """Every autoreset mode gives the same steps, and none that spans a reset."""

    env: VectorEnvAdapter
    _timeline: Timeline  # Of the running collection.
    _was_reset = False

    @property
    def _interface(self) -> Interface:
        """All policies have been checked against the same spaces."""
        return next(iter(self._policies.values())).interface

    def _reset(self, seed: int) -> None:
        count = self.env.count
        self._was_reset = True
        self._all_rows = np.arange(count)
        observed = self.env.reset(seed)
        self._observations = observed.observations
        self._frames = self._read(observed, np.zeros(count, bool))
        self._is_playing = np.ones(count, bool)  # False while a row waits for its reset.
        self._read_latest_infos(observed.info, self._all_rows)

    def _play(self, first_tick: int, ticks: int, assigned: np.ndarray) -> Timeline:
        self._start_timeline(ticks)
        acting = np.union1d(self._row_policies, assigned).tolist()
        for time, tick in enumerate(range(first_tick, first_tick + ticks)):
            self._buffer.write_frames(self._slots_at(time).start, self._frames)
            memory = self._decide(time, tick, acting)
            try:
                self._step(time, memory, acting, assigned)
            except Exception as error:
                self.abandon()
                raise self._fault(error, f"at its step {tick + 1}") from error
        self._buffer.write_frames(self._slots_at(ticks).start, self._frames)
        return self._timeline

    def _start_timeline(self, ticks: int) -> None:
        # Policies share the arrays of memories and actions, of which each uses the first columns.
        memory_size = max(policy.policy_spec.memory_size for policy in self._policies.values())
        action_size = max(policy.recorded_size for policy in self._policies.values())
        memory = self._frames.memory
        if missing := memory_size - memory.shape[1]:
            self._frames = self._frames._replace(memory=np.pad(memory, [(0, 0), (0, missing)]))
        self._clear_buffer(self._interface, memory_size, action_size)
        count = self.env.count
        shape = (ticks, count)
        first = self._buffer.reserve((ticks + 1) * count)
        self._timeline = Timeline(
            first_slot=first,
            next_slots=np.arange(first + count, first + (ticks + 1) * count).reshape(shape),
            ends=np.zeros(shape, np.int8),
            is_step=np.zeros(shape, bool),
            policies=np.zeros(shape, np.int32),
            infos={},
            summands={key: np.zeros(shape) for key in self._infos.summed},
        )

    def _slots_at(self, time: int) -> slice:
        first = self._timeline.first_slot + time * self.env.count
        return slice(first, first + self.env.count)

    def _decide(self, time: int, tick: int, acting: list[int]) -> np.ndarray:
        """Stores each row's action, and returns its memory after it."""
        policies = list(self._policies.values())
        frames = self._frames
        actions = self._buffer.actions[self._slots_at(time)]
        actions.fill(0)
        next_memory = np.zeros(frames.memory.shape, np.float32)
        for index in acting:
            policy = policies[index]
            acts = (self._row_policies == index) & self._is_playing
            observations: list[object] = []
            if policy.is_scripted:
                each = zip(self.env.split(self._observations), acts)
                observations = [observation if flag else None for observation, flag in each]
            size, memory_size = policy.recorded_size, policy.policy_spec.memory_size
            shown = frames._replace(memory=np.ascontiguousarray(frames.memory[:, :memory_size]))
            decisions = policy.actor.decide(shown, policy.block(0).noise.at(tick), observations)
            np.copyto(actions[:, :size], decisions[:, :size], where=acts[:, None])
            if memory_size:
                np.copyto(next_memory[:, :memory_size], decisions[:, size:], where=acts[:, None])
        return next_memory

    def _step(self, time: int, memory: np.ndarray, acting: list[int], assigned: np.ndarray) -> None:
        env, timeline, slots = self.env, self._timeline, self._slots_at(time)
        layout = self._interface.action
        policy_specs = [policy.policy_spec for policy in self._policies.values()]
        actions = self._buffer.actions[slots]
        if any(policy_specs[index].points for index in acting):
            check_pointed(self._interface, actions.min(axis=0))
        step = env.step(layout.pack(layout.decode_leaves(actions)))
        is_step = timeline.is_step[time] = self._is_playing
        rewards = self._buffer.rewards[slots] = as_rewards(step.rewards, is_step)
        done = (step.terminated | step.truncated) & is_step
        ends = np.where(step.terminated, TERMINATED, TRUNCATED)
        timeline.ends[time] = np.where(done, ends, RUNNING)
        timeline.policies[time] = self._row_policies
        for index in acting:
            if policy_specs[index].feeds_reward:
                rows = self._row_policies == index
                state = memory[:, : policy_specs[index].memory_size]
                previous_step.set_reward(state, rewards[rows], rows)
        self._store_step_infos(time, step.observed.info, self._all_rows)
        if env.mode != AutoresetMode.NEXT_STEP and done.any():
            self._restart(time, step.observed, done, memory, assigned)
            return
        self._start_episodes(~is_step, assigned)
        self._observations = step.observed.observations
        self._frames = self._read(step.observed, done)._replace(memory=memory)
        self._is_playing = ~done
        self._read_latest_infos(step.observed.info, self._all_rows)
        self._store_latest_infos(time)

    def _restart(
        self,
        time: int,
        observed: VectorObservation,
        done: np.ndarray,
        memory: np.ndarray,
        assigned: np.ndarray,
    ) -> None:
        """Finishes a tick in which rows end their episodes and start the next ones at once."""
        ended = np.flatnonzero(done)
        if self.env.mode == AutoresetMode.SAME_STEP:
            final = self.env.final_observation(observed.info, ended)
            keys = (*self._infos.keys, *self._infos.summed, *self._extras.keys)
            self.env.check_final_info(observed.info, keys)
            final_frames = self._read(final, done[ended])
            self._read_latest_infos(final.info, ended)
            self._store_step_infos(time, final.info, ended)
            frames = self._read(observed, np.zeros_like(done))
        else:
            before = self._read(observed, done)
            final_frames = before.map(lambda column: column[ended])
            self._read_latest_infos(observed.info, self._all_rows)
            observed = self.env.reset_rows(done)
            both = zip(before.columns(), self._read(observed, ~done).columns())
            latest = np.where(done, self._all_rows + len(done), self._all_rows)
            frames = self._interface.name_columns([join_rows(pair)[latest] for pair in both])
        self._store_latest_infos(time)
        first = self._buffer.reserve(len(ended))
        self._buffer.write_frames(first, final_frames._replace(memory=memory[ended]))
        self._timeline.next_slots[time, ended] = np.arange(first, first + len(ended))
        self._start_episodes(done, assigned)
        self._read_latest_infos(observed.info, self._all_rows)
        self._observations = observed.observations
        self._frames = frames._replace(memory=np.where(done[:, None], np.float32(0), memory))

    def _start_episodes(self, starts: np.ndarray, assigned: np.ndarray) -> None:
        if self._row_policies is not assigned:
            self._row_policies = np.where(starts, assigned, self._row_policies)
        for latest in self._latest_infos.values():
            latest.is_known[starts] = False

    def _read(self, observed: VectorObservation, final: np.ndarray) -> Frame:
        """Checks and copies what the rows show. A `final` row's mask may leave no legal action."""
        interface = self._interface
        masks = observed.masks if interface.action.num_options else None
        is_whole = masks is not None and len(masks.rows) == len(final)
        frames = interface.frames(
            observed.observations, masks.values if masks and is_whole else None, final
        )
        if len(frames.illegal) != len(final):
            raise UserError(f"observation has {len(frames.illegal)} rows, not {len(final)}.")
        if masks and not is_whole:
            frames.illegal[masks.rows] = illegal_rows(
                interface.action, masks.values, len(masks.rows), final=final[masks.rows]
            )
        return frames

    def _store_step_infos(self, time: int, info: VectorInfo, rows: np.ndarray) -> None:
        """Stores the extras and summands of these `rows`, over any that they have at this tick."""
        if extras := self._extras.read_rows(info, len(rows)):
            self._buffer.write_extras(self._slots_at(time).start + rows, extras)
        for key, summands in self._timeline.summands.items():
            summands[time, rows] = 0
            if found := read_info(info, key, len(rows)):
                values, known = self._infos.read_rows(key, found.values)
                summands[time, rows[found.rows[known]]] = check_summands(key, values)

    def _read_latest_infos(self, info: VectorInfo, rows: np.ndarray) -> None:
        for key in self._infos.keys if len(info) else ():
            if found := read_info(info, key, len(rows)):
                values, known = self._infos.read_rows(key, found.values)
                latest = _info_values(self._latest_infos, key, (self.env.count,))
                latest.values[rows[found.rows[known]]] = values
                latest.is_known[rows[found.rows[known]]] = True

    def _store_latest_infos(self, time: int) -> None:
        for key, latest in self._latest_infos.items():
            stored = _info_values(self._timeline.infos, key, self._timeline.ends.shape)
            stored.values[time], stored.is_known[time] = latest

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


def _info_values(infos: dict[str, InfoValues], key: str, shape: tuple[int, ...]) -> InfoValues:
    """Returns one key's arrays, which start as unknown."""
    if key not in infos:
        infos[key] = InfoValues(np.zeros(shape), np.zeros(shape, bool))
    return infos[key]
