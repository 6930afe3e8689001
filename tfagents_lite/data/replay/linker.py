"""Links a replay buffer's new steps to their frames, and to their episodes' earlier steps."""

import itertools
from typing import NamedTuple

import numpy as np

from tfagents_lite.data.batch import SequenceBatch
from tfagents_lite.data.replay.ring import Ring
from tfagents_lite.data.sequences import RUNNING

LINKS, ACTION, REWARD, END = range(4)  # A step's columns. Its extras follow.
FRAME, NEXT_FRAME, PREVIOUS = range(3)  # Its links.
NONE = -1
FEW_STEPS = 200  # Up to here, a loop is quicker than NumPy's calls.
STEPS_PER_SEQUENCE = 3  # What starting a sequence costs that loop.


class Linked(NamedTuple):
    """What the replay buffer stores about a batch's place among its steps."""

    links: np.ndarray  # [steps, 3]
    ends: np.ndarray  # Per step.
    stored: dict[int, int]  # The batch's frames that are stored already: position -> id.


class Linker:
    """Remembers each running episode's last step, so that its next sequence continues from it."""

    def __init__(self, steps: Ring) -> None:
        self._steps = steps
        # An entry that is not above its own step's id is left from an older step, and means none.
        self.next_steps = np.zeros(steps.size, np.int64)
        # Of the running episodes.
        self._last_steps: dict[int, int] = {}
        self._lengths: dict[int, int] = {}

    def link(self, batch: SequenceBatch, free_frame: int) -> Linked:
        """For steps that are about to be appended. New frames get ids from `free_frame`."""
        if len(self._last_steps) > 2 * self._steps.size:  # Abandoned episodes never report an end.
            oldest = self._steps.start
            self._reopen([[e, step, length] for e, step, length in self.state() if step >= oldest])
        if batch.rewards.size + STEPS_PER_SEQUENCE * batch.ends.size <= FEW_STEPS:
            return self._link_in_a_loop(batch, free_frame)
        return self._link_as_arrays(batch, free_frame)

    def _link_in_a_loop(self, batch: SequenceBatch, free_frame: int) -> Linked:
        steps = self._steps
        capacity = steps.size
        links: list[int] = []
        splits = batch.row_splits.tolist()
        ends = np.zeros(splits[-1], np.uint8)
        stored = {}
        sequences = zip(batch.episodes.tolist(), batch.offsets.tolist(), batch.ends.tolist())
        for i, (episode, offset, end) in enumerate(sequences):
            previous = self._last_steps.pop(episode, NONE)
            if self._lengths.pop(episode, 0) != offset or previous < steps.start:
                previous = NONE
            if NONE < previous < steps.end:
                frame = steps.columns[LINKS].item(previous % capacity, NEXT_FRAME)
                stored[splits[i] + i] = frame
            else:
                frame = free_frame
                free_frame += 1
            for step in range(steps.end + splits[i], steps.end + splits[i + 1]):
                links += (frame, free_frame, previous)
                if previous != NONE and previous > step - capacity:
                    self.next_steps[previous % capacity] = step
                previous = step
                frame = free_frame
                free_frame += 1
            if end == RUNNING:
                self._last_steps[episode] = previous
                self._lengths[episode] = offset + splits[i + 1] - splits[i]
            else:
                ends[splits[i + 1] - 1] = end
        return Linked(np.array(links, np.int64).reshape(-1, 3), ends, stored)

    def _link_as_arrays(self, batch: SequenceBatch, free_frame: int) -> Linked:
        steps = self._steps
        firsts = batch.row_splits[:-1]
        previous = self._follow_episodes(batch)
        continued = np.flatnonzero((previous != NONE) & (previous < steps.end))
        positions = firsts[continued] + continued

        is_new = np.ones(batch.steps + len(batch), bool)
        is_new[positions] = False
        frames = free_frame - 1 + np.cumsum(is_new)
        if len(continued):
            frames[positions] = steps.columns[LINKS][previous[continued] % steps.size, NEXT_FRAME]
        ids = np.arange(steps.end, steps.end + batch.steps)
        here = batch.frame_of_step
        links = np.column_stack([frames[here], frames[here + 1], ids - 1])
        links[firsts, PREVIOUS] = previous
        self._connect(ids, links[:, PREVIOUS])
        ends = np.zeros(batch.steps, np.uint8)
        ends[batch.row_splits[1:] - 1] = batch.ends
        return Linked(links, ends, dict(zip(positions.tolist(), frames[positions].tolist())))

    def _follow_episodes(self, batch: SequenceBatch) -> np.ndarray:
        """Returns the step before each sequence, or NONE, and notes the episodes that run on."""
        episodes = batch.episodes.tolist()

        def pop_all(known: dict[int, int]) -> np.ndarray:
            return np.fromiter(map(known.pop, episodes, itertools.repeat(NONE)), np.int64)

        previous = pop_all(self._last_steps)
        lengths_before = pop_all(self._lengths)
        last_steps = self._steps.end + batch.row_splits[1:] - 1
        lengths = batch.offsets + batch.lengths
        is_running = batch.ends == RUNNING

        # An episode may have several parts in one batch.
        order = np.argsort(batch.episodes, kind="stable")
        repeats = np.flatnonzero(np.diff(batch.episodes[order]) == 0)
        earlier = order[repeats]
        later = order[repeats + 1]
        previous[later] = np.where(is_running[earlier], last_steps[earlier], NONE)
        lengths_before[later] = lengths[earlier]
        is_running[earlier] = False

        running = batch.episodes[is_running].tolist()
        self._last_steps.update(zip(running, last_steps[is_running].tolist()))
        self._lengths.update(zip(running, lengths[is_running].tolist()))
        follows = (lengths_before == batch.offsets) & (previous >= self._steps.start)
        return np.where(follows, previous, NONE)

    def _connect(self, ids: np.ndarray, previous: np.ndarray) -> None:
        capacity = self._steps.size
        is_held = previous > max(ids[-1] - capacity, NONE)
        self.next_steps[previous[is_held] % capacity] = ids[is_held]

    def state(self) -> list[list[int]]:
        """Each running episode, its last step and its length."""
        return [[e, step, self._lengths[e]] for e, step in self._last_steps.items()]

    def restore(self, state: list[list[int]]) -> None:
        """Call after the steps have been restored."""
        steps = self._steps
        self._reopen(state)
        self.next_steps = np.zeros(steps.size, np.int64)
        if len(steps):
            ids = np.arange(steps.start, steps.end)
            self._connect(ids, steps.columns[LINKS][ids % steps.size, PREVIOUS])

    def _reopen(self, state: list[list[int]]) -> None:
        self._last_steps = {episode: step for episode, step, _ in state}
        self._lengths = {episode: length for episode, _, length in state}
