"""Replay: the most recent steps, linked into their episodes."""

import dataclasses
from typing import Any

import numpy as np

from tfagents_lite.data.batch import RUNNING, TERMINATED, SequenceBatch
from tfagents_lite.data.frame_store import FrameStore, least_bytes
from tfagents_lite.data.ring import Ring, check_memory
from tfagents_lite.data.sum_tree import SumTree
from tfagents_lite.errors import UserError, check_count
from tfagents_lite.specs.interface import Interface

LINKS = 0  # A step's columns are its links, action, reward and whether it terminates.
FRAME, NEXT_FRAME, PREVIOUS = range(3)
NONE = -1


@dataclasses.dataclass(frozen=True)
class Sample:
    """Steps drawn from a replay. `agent.train` reads them, with the steps around them."""

    replay: "ReplayBuffer"
    ids: np.ndarray
    probabilities: np.ndarray | None = None  # None if all steps were equally likely.

    def __len__(self) -> int:
        return len(self.ids)

    def check_present(self) -> None:
        if self.ids.min() < self.replay.steps.start:
            raise UserError("The replay has overwritten steps of this sample. Sample again.")

    def to_batch(self) -> SequenceBatch:
        """Copies the steps out, each as a sequence of its own."""
        self.check_present()
        links, actions, rewards, ended = self.replay.steps.take(self.ids)
        frames = self.replay.frames.take(links[:, [FRAME, NEXT_FRAME]].ravel())
        splits, ends = np.arange(len(self) + 1), np.where(ended, TERMINATED, RUNNING)
        interface, offsets = self.replay.interface, np.zeros_like(self.ids)
        return SequenceBatch(
            interface,
            interface.name_columns(frames),
            actions,
            rewards,
            splits,
            self.ids,
            offsets,
            ends,
        )


class ReplayBuffer:
    """Holds the last `capacity` steps, and each observation once.

    Sampling is uniform until an agent whose config says `prioritized` trains on a sample.
    """

    interface: Interface
    frames: FrameStore

    def __init__(self, capacity: int, *, seed: int = 0) -> None:
        self.capacity = check_count("capacity", capacity)
        check_memory(capacity * 48, f"A replay of {capacity:,} steps")
        self.steps = Ring(self.capacity)
        self._next = np.zeros(self.capacity, np.int64)
        self._open: dict[int, tuple[int, int]] = {}  # Episode -> (its last step, its length).
        self._priorities: SumTree | None = None
        self._top_priority = 1.0
        self._rng = np.random.default_rng(seed)

    def __len__(self) -> int:
        return self.steps.end - self.steps.start

    @property
    def nbytes(self) -> int:
        """The memory that the steps take so far."""
        return len(self) and len(self) * (self.steps.row_bytes + 8) + self.frames.nbytes

    def prepare(self, interface: Interface) -> None:
        """Fixes what a step holds, and refuses a replay that cannot fit in memory."""
        step_bytes = least_bytes(interface.columns().columns()) + 4 * interface.action.size + 37
        what = f"A replay of {self.capacity:,} steps of {step_bytes:,} bytes"
        check_memory(self.capacity * step_bytes, what)
        self.interface = interface
        self.frames = FrameStore(interface.columns().columns(), self.capacity)

    def add(self, batch: SequenceBatch) -> None:
        """Adds what a collector returned. Sequences join the earlier steps of their episodes."""
        if not isinstance(batch, SequenceBatch):
            raise UserError(
                f"add takes what Collector.collect returns, not {type(batch).__name__}."
            )
        if not batch.steps:
            return
        if not len(self):
            self.prepare(batch.interface)
        self.interface.check_accepts(batch.interface)
        first = self.steps.end
        links, ended, stored = self._link(batch)
        self.steps.append([links, batch.actions, batch.rewards, ended])
        self.frames.append(
            batch.frames.columns(), stored, lambda: min([self._oldest_frame(), *stored.values()])
        )
        self._connect(np.arange(max(first, self.steps.start), self.steps.end), links)
        if len(self._open) > 2 * self.capacity:  # Abandoned episodes never report an end.
            self._open = {e: s for e, s in self._open.items() if s[0] >= self.steps.start}

    def _link(self, batch: SequenceBatch) -> tuple[np.ndarray, np.ndarray, dict[int, int]]:
        """Returns the steps' links, which of them terminate, and the frames already stored."""
        links: list[tuple[int, int, int]] = []
        ended, stored = np.zeros(batch.steps, bool), {}
        first_step, free_frame = self.steps.end, self.frames.rows.end
        splits = batch.row_splits.tolist()
        sequences = zip(batch.episodes.tolist(), batch.offsets.tolist(), batch.ends.tolist())
        for i, (episode, offset, end) in enumerate(sequences):
            previous, length = self._open.pop(episode, (NONE, 0))
            if previous < self.steps.start or length != offset:
                previous, frame, free_frame = NONE, free_frame, free_frame + 1
            elif previous >= first_step:
                frame, free_frame = free_frame, free_frame + 1
            else:
                frame = int(self.steps.columns[LINKS][previous % self.capacity, NEXT_FRAME])
                stored[splits[i] + i] = frame
            for step in range(first_step + splits[i], first_step + splits[i + 1]):
                links.append((frame, free_frame, previous))
                previous, frame, free_frame = step, free_frame, free_frame + 1
            ended[splits[i + 1] - 1] = end == TERMINATED
            if end == RUNNING:
                self._open[episode] = (previous, offset + splits[i + 1] - splits[i])
        return np.array(links), ended, stored

    def _connect(self, ids: np.ndarray, links: np.ndarray) -> None:
        rows, previous = ids % self.capacity, links[-len(ids) :, PREVIOUS]
        self._next[rows] = NONE
        linked = previous >= self.steps.start
        self._next[previous[linked] % self.capacity] = ids[linked]
        if self._priorities:
            self._priorities.set(rows, self._top_priority)

    def _oldest_frame(self) -> int:
        return int(self.steps.columns[LINKS][: len(self), FRAME].min())

    def sample(self, batch_size: int) -> Sample:
        """Draws steps with replacement."""
        if not len(self):
            raise UserError("The replay is empty. Add a collected batch before sampling.")
        fractions, start = self._rng.random(check_count("batch_size", batch_size)), self.steps.start
        if not self._priorities:
            return Sample(self, (fractions * len(self)).astype(np.int64) + start)
        rows = self._priorities.find(fractions)
        probabilities = self._priorities.values[rows] / self._priorities.total
        return Sample(self, (rows - start) % self.capacity + start, probabilities)

    def following(self, ids: np.ndarray) -> np.ndarray:
        """The next step of each step's episode, or the step itself if there is none."""
        return np.maximum(self._next.take(ids % self.capacity), ids)

    def preceding(self, ids: np.ndarray) -> np.ndarray:
        """The previous step of each step's episode, or the step itself if there is none."""
        previous = self.steps.columns[LINKS][ids % self.capacity, PREVIOUS]
        return np.where(previous >= self.steps.start, previous, ids)

    def set_priorities(self, ids: np.ndarray, priorities: np.ndarray) -> None:
        """Steps are then drawn in proportion to these. New steps get the highest so far."""
        if not self._priorities:
            self._priorities = SumTree(self.capacity)
            self._priorities.set(np.arange(len(self)), self._top_priority)
        self._priorities.set(ids % self.capacity, priorities)
        self._top_priority = max(self._top_priority, float(priorities.max()))

    def state(self) -> dict[str, Any]:
        return {
            "steps": self.steps.state(),
            "frames": self.frames.state() if len(self) else [],
            "open": [[episode, *last] for episode, last in self._open.items()],
            "priorities": self._priorities.values[: len(self)] if self._priorities else None,
            "top_priority": self._top_priority,
            "random": self._rng.bit_generator.state,
        }

    def restore(self, state: dict[str, Any], interface: Interface) -> None:
        self.prepare(interface)
        self.steps.restore(state["steps"])
        self.frames.restore(state["frames"])
        self._open = {episode: (step, length) for episode, step, length in state["open"]}
        self._priorities, self._top_priority = None, state["top_priority"]
        self._rng.bit_generator.state = state["random"]
        if len(self):
            ids = np.arange(self.steps.start, self.steps.end)
            self._connect(ids, self.steps.take(ids)[LINKS])
        if state["priorities"] is not None:
            self.set_priorities(np.arange(len(self)), state["priorities"])
