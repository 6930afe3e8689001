"""A quick way through a collection, for plain environments of one player that share a policy.

Their frames go straight into [tick, environment] arrays, as a batched environment's do. It gives
the very steps that their drivers would give one by one, and leaves the drivers as those would be.
"""

import functools
import itertools
import math
import operator
from collections.abc import Iterator, Sequence
from typing import NamedTuple, cast

import numpy as np

from tfagents_lite.collectors.acting import ActingPolicy
from tfagents_lite.collectors.driver import Seating
from tfagents_lite.collectors.event_driver import EventDriver
from tfagents_lite.collectors.extras import ExtrasReader, StepExtras
from tfagents_lite.collectors.results import LARGEST_REWARD, InfoWatcher, as_reward
from tfagents_lite.data.batch import RUNNING, SequenceBatch
from tfagents_lite.data.extras import ENV_DISCOUNT
from tfagents_lite.environments.gymnasium_envs import GymnasiumAdapter
from tfagents_lite.errors import EnvError, UserError
from tfagents_lite.policies.actors import ScriptedActor
from tfagents_lite.policies.policy import check_pointed
from tfagents_lite.specs import previous_step
from tfagents_lite.specs.frames import Frame
from tfagents_lite.specs.leaves import BoxSpec


class _Part(NamedTuple):
    """The steps of one episode within a collection."""

    start: int  # In ticks, from the collection's first.
    stop: int
    identifier: int
    offset: int
    end: int
    last_frame: Frame | None  # None while the episode runs, and the arrays hold that frame.


def suits(policy: ActingPolicy) -> bool:
    interface = policy.interface
    return not (interface.variable or interface.central or isinstance(policy.actor, ScriptedActor))


class Lockstep:
    """The arrays are as wide as the policy's blocks. A cell is `tick * width + row`."""

    def __init__(
        self,
        drivers: Sequence[EventDriver],
        policy: ActingPolicy,
        watcher: InfoWatcher,
        extras: ExtrasReader,
    ) -> None:
        self.policy = policy
        self._drivers = drivers
        self._envs = [cast(GymnasiumAdapter, driver.env) for driver in drivers]
        self._watcher = watcher
        self._extras = extras
        block_size = policy.shape.envs
        first_block, self._first_row = divmod(drivers[0].index, block_size)
        self._blocks = range(first_block, drivers[-1].index // block_size + 1)
        self._width = len(self._blocks) * block_size
        self._columns = policy.interface.columns(policy.policy_spec.memory_size)

    def collect(self, first_tick: int, ticks: int, seating: Seating) -> SequenceBatch | None:
        """Returns the steps, if the policy records them."""
        cells = (ticks + 1) * self._width
        self._frames = self._columns.map(lambda c: np.zeros((cells, *c.shape), c.dtype))
        self._decisions: list[np.ndarray] = []  # By tick, and within that by driver.
        self._rewards: list[float] = []  # The same, flat.
        self._step_extras: dict[int, StepExtras] = {}  # By the place of the step's reward.
        self._parts: list[list[_Part]] = [[] for _ in self._drivers]
        for cell, driver in enumerate(self._drivers, self._first_row):
            self._write(cell, driver.sole_episode.frame)
        try:
            self._play(first_tick, ticks, seating)
        except BaseException:
            for driver in self._drivers:  # They have not heard of the steps that were taken.
                driver.abandon()
            raise
        size = self.policy.recorded_size
        actions = np.concatenate(self._decisions)[:, :size]
        for place in range(len(self._drivers)):
            self._hand_back(place, ticks, actions)
        return self._to_batch(actions) if self.policy.records else None

    def _play(self, first_tick: int, ticks: int, seating: Seating) -> None:
        """The hot loop, which is why it keeps all that it needs in local names."""
        interface = self.policy.interface
        policy_spec = self.policy.policy_spec
        decode = interface.action.decode_rows
        memory = self._frames.memory
        observations = self._frames.observation[0]
        shape = observations.shape[1:]
        dtype = observations.dtype
        has_floats = dtype == np.float32
        ndarray = np.ndarray
        add_reward = self._rewards.append
        steps = [env.env.step for env in self._envs]
        is_simple = False
        first_cell = self._first_row
        for time, decisions in enumerate(self._decide(first_tick, ticks)):
            self._decisions.append(decisions)
            is_simple = is_simple or self._has_simple_steps()
            first_cell += self._width
            stop_cell = first_cell + len(steps)
            if policy_spec.memory_size:
                memory[first_cell:stop_cell] = decisions[:, self.policy.recorded_size :]
            for cell, step, action in zip(range(first_cell, stop_cell), steps, decode(decisions)):
                try:
                    if policy_spec.points:
                        check_pointed(interface, decisions[cell - first_cell])
                    result = step(action)
                    if is_simple and len(result) == 5:
                        seen, reward, terminated, truncated, info = result
                        if (
                            not (terminated or truncated or info)
                            and type(seen) is ndarray
                            and seen.dtype is dtype
                            and seen.shape == shape
                            and isinstance(reward, float)
                            and -LARGEST_REWARD < reward < LARGEST_REWARD
                        ):
                            observations[cell] = seen
                            add_reward(float(reward))
                            continue
                    frame, end = self._take_in(result, cell - first_cell, cell)
                except Exception as error:
                    raise self._fault(error, cell - first_cell, first_tick, time) from error
                if end:
                    frame = self._start_anew(cell - first_cell, time + 1, end, frame, seating)
                self._write(cell, frame)
            if is_simple and has_floats:
                fresh = observations[first_cell:stop_cell]
                if not math.isfinite(np.vdot(fresh, fresh)):  # It may also just have overflowed.
                    self._check_each(fresh, first_tick, time)

    def _has_simple_steps(self) -> bool:
        """Whether a step with no info and no end is nothing but one array and a reward."""
        return (
            isinstance(self.policy.interface.observation_spec, BoxSpec)
            and not self.policy.policy_spec.feeds_reward
            and all(env.has_masks_only_in_info for env in self._envs)
        )

    def _take_in(self, result: tuple[object, ...], place: int, cell: int) -> tuple[Frame, int]:
        """Checks any step. Returns the frame after it, and how it ended."""
        (event,) = self._envs[place].read_step(result)
        reward = as_reward(event.reward)
        self._rewards.append(reward)
        memory = self._frames.memory[cell]
        if self.policy.policy_spec.feeds_reward:
            previous_step.set_reward(memory, reward)
        if event.info:
            self._watcher.read(event.info, self._drivers[place].sole_episode.infos)
            if (self._extras.is_used or ENV_DISCOUNT in event.info) and self.policy.records:
                self._step_extras[len(self._rewards) - 1] = self._extras.read(event.info)
        if event.end and event.observation is None:
            return self._read(cell - self._width), event.end
        is_final = event.end != RUNNING
        frame = self.policy.interface.frame(event.observation, event.mask, memory.copy(), is_final)
        return frame, event.end

    def _check_each(self, observations: np.ndarray, first_tick: int, time: int) -> None:
        for place, observation in enumerate(observations):
            try:
                self.policy.interface.observation.store(observation)
            except UserError as error:
                raise self._fault(error, place, first_tick, time) from error

    def _fault(self, error: Exception, place: int, first_tick: int, time: int) -> EnvError:
        unheard_steps = time + 1 - self._start_of(place)
        return self._drivers[place].step_fault(error, first_tick + time, unheard_steps)

    def _decide(self, first_tick: int, ticks: int) -> Iterator[np.ndarray]:
        """Yields each tick's decisions, one row for each driver."""
        count = len(self._blocks)
        shape = ((ticks + 1) * count, self.policy.shape.envs)
        frames = self._frames.map(lambda column: column.reshape(shape + column.shape[1:]))
        noises = [self.policy.noises(b, first_tick, first_tick + ticks) for b in self._blocks]
        if count == 1 and self._width == len(self._drivers):
            return self.policy.actor.decide_in_turn(frames, noises[0])
        by_tick = itertools.chain.from_iterable(zip(*noises))
        turns = self.policy.actor.decide_in_turn(frames, by_tick)
        own = slice(self._first_row, self._first_row + len(self._drivers))
        return (np.concatenate(list(itertools.islice(turns, count)))[own] for _ in range(ticks))

    def _write(self, cell: int, frame: Frame) -> None:
        frames = self._frames
        for column, array in zip(frames.observation, frame.observation):
            column[cell] = array
        frames.illegal[cell] = frame.illegal
        frames.memory[cell] = frame.memory

    def _read(self, cell: int) -> Frame:
        return self._frames.map(lambda column: column[cell, ...].copy())

    def _start_of(self, place: int) -> int:
        """When a driver's running episode began, or 0 if that was before this collection."""
        parts = self._parts[place]
        return parts[-1].stop if parts else 0

    def _book(self, place: int, stop: int, end: int, last_frame: Frame | None) -> _Part:
        episode = self._drivers[place].sole_episode
        start = self._start_of(place)
        part = _Part(start, stop, episode.identifier, episode.offset, end, last_frame)
        self._parts[place].append(part)
        count = len(self._drivers)
        # One by one, as a playback adds them. Python's own `sum` rounds otherwise.
        rewards = self._rewards[start * count + place : stop * count : count]
        episode.total = functools.reduce(operator.add, rewards, episode.total)
        episode.offset += stop - start
        return part

    def _start_anew(
        self, place: int, time: int, end: int, last_frame: Frame, seating: Seating
    ) -> Frame:
        """Ends a driver's episode, and returns the first frame of its next."""
        self._book(place, time, end, last_frame)
        driver = self._drivers[place]
        driver.end(seating)
        return driver.sole_episode.frame

    def _hand_back(self, place: int, ticks: int, actions: np.ndarray) -> None:
        if self._start_of(place) == ticks:
            return
        start = self._book(place, ticks, RUNNING, None).start
        count = len(self._drivers)
        first_cell = (start + 1) * self._width + self._first_row + place
        self._drivers[place].hear_of_steps(
            actions[start * count + place :: count].copy(),
            self._frames.map(lambda column: column[first_cell :: self._width]),
        )

    def _to_batch(self, actions: np.ndarray) -> SequenceBatch:
        count = len(self._drivers)
        width = self._width
        cells: list[int] = []
        splits = [0]
        fields = []
        last_frames: dict[int, Frame] = {}  # By where they belong.
        for row, parts in enumerate(self._parts, self._first_row):
            for part in parts:
                cells += range(part.start * width + row, (part.stop + 1) * width, width)
                splits.append(splits[-1] + part.stop - part.start)
                fields.append((part.identifier, part.offset, part.end))
                if part.last_frame:
                    last_frames[len(cells) - 1] = part.last_frame
        places = np.array(cells)
        frames = self._frames.map(lambda column: column.take(places, axis=0))
        if last_frames:
            stacked = self.policy.interface.stack(list(last_frames.values()))
            for column, arrays in zip(frames.columns(), stacked.columns()):
                column[list(last_frames)] = arrays
        size = actions.shape[1]
        extras = {}
        if self._extras.is_used:
            by_tick = self._extras.columns(self._step_extras, len(self._rewards))
            extras = {name: values.reshape(-1, count).T.ravel() for name, values in by_tick.items()}
        episodes, offsets, ends = np.array(fields, np.int64).T
        return SequenceBatch(
            self.policy.interface,
            frames.without_unused_masks(),
            np.ascontiguousarray(actions.reshape(-1, count, size).swapaxes(0, 1)).reshape(-1, size),
            np.array(self._rewards, np.float32).reshape(-1, count).T.ravel(),
            np.array(splits),
            episodes,
            offsets,
            ends,
            extras,
        )
