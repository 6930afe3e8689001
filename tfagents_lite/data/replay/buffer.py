"""The replay buffer: the most recent steps, linked into their episodes."""

import dataclasses
import math
from typing import Any, NamedTuple

import numpy as np

from tfagents_lite.data.batch import SequenceBatch
from tfagents_lite.data.experience import Experience, to_batch
from tfagents_lite.data.extras import DEFAULTS, numeric, with_defaults
from tfagents_lite.data.replay.frame_store import FrameStore, least_bytes
from tfagents_lite.data.replay.linker import END, FRAME, LINKS, NEXT_FRAME, PREVIOUS, Linker
from tfagents_lite.data.replay.ring import Ring
from tfagents_lite.data.replay.sum_tree import SumTree
from tfagents_lite.errors import UserError, check_count
from tfagents_lite.machine_memory import check_memory
from tfagents_lite.specs.frames import Frame
from tfagents_lite.specs.interface import Interface


class StoredSteps(NamedTuple):
    """Steps as a replay buffer or a dataset returns them. `read_frames` takes the frames' ids."""

    frame: np.ndarray  # The id of each step's frame.
    next_frame: np.ndarray
    action: np.ndarray
    reward: np.ndarray
    end: np.ndarray  # RUNNING, TERMINATED or TRUNCATED.
    extras: dict[str, np.ndarray]
    env_reward: np.ndarray | None = None  # The environment's reward, if a transform has changed it.


@dataclasses.dataclass(frozen=True)
class Sample:
    """Steps drawn from a replay buffer. `agent.train` reads them, with the steps around them."""

    replay: "ReplayBuffer"
    ids: np.ndarray
    probabilities: np.ndarray | None = None  # None if all steps were equally likely.

    def __len__(self) -> int:
        return len(self.ids)

    def check_present(self) -> None:
        if self.ids.min() < self.replay.steps.start:
            raise UserError("The replay buffer has overwritten steps of this sample. Sample again.")

    def to_batch(self) -> SequenceBatch:
        """Copies the steps out, each as a sequence of its own."""
        self.check_present()
        steps = self.replay.read(self.ids)
        return SequenceBatch(
            self.replay.interface,
            self.replay.read_frames(np.column_stack([steps.frame, steps.next_frame]).ravel()),
            steps.action,
            steps.reward,
            row_splits=np.arange(len(self) + 1),
            episodes=self.ids,
            offsets=np.zeros_like(self.ids),
            ends=steps.end.astype(np.int64),
            extras=steps.extras,
        )


class ReplayBuffer:
    """Holds the latest steps, from any policies with the same spaces, and each observation once.

    Sampling is uniform until an agent whose config says `prioritized` trains on a sample.

    Args:
        capacity: The steps that it holds.
        seed: Seeds the sampling.
    """

    interface: Interface
    frames: FrameStore

    def __init__(self, capacity: int, *, seed: int = 0) -> None:
        self.capacity = check_count("capacity", capacity)
        check_memory(capacity * 48, f"A replay of {capacity:,} steps")
        self.steps = Ring(self.capacity)
        self._linker = Linker(self.steps)
        self._priorities: SumTree | None = None
        self._top_priority = 1.0
        self._rng = np.random.default_rng(seed)
        self._extras: list[str] = []
        self.has_missing_rewards = False  # Whether it was ever given steps without rewards.
        self._memory_size = 0
        self._has_owner = False  # An agent's own buffer keeps that agent's spaces and memory.

    def __len__(self) -> int:
        return self.steps.end - self.steps.start

    @property
    def nbytes(self) -> int:
        """The memory that the steps take so far."""
        if not len(self.steps):
            return 0
        return len(self) * (self.steps.row_bytes + 8) + self.frames.nbytes

    def prepare(self, interface: Interface, memory_size: int, *, has_owner: bool = False) -> None:
        """Fixes what a step holds, and refuses a buffer that cannot fit in memory."""
        columns = interface.columns(memory_size).columns()
        step_bytes = least_bytes(columns) + 4 * interface.action.size + 37
        what = f"A replay of {self.capacity:,} steps of {step_bytes:,} bytes"
        check_memory(self.capacity * step_bytes, what)
        self.interface = interface
        self.frames = FrameStore(columns, self.capacity)
        self._memory_size = memory_size
        self._has_owner = has_owner

    def add(self, batch: SequenceBatch | Experience) -> None:
        """Adds steps. Sequences join the earlier steps of their episodes.

        Args:
            batch: A `SequenceBatch`. An `Experience` names no spaces, so it must follow a batch;
                `agent.transform` makes a batch of one.
        """
        if isinstance(batch, Experience):
            if not hasattr(self, "interface"):
                raise UserError(
                    "An Experience names no spaces, and this buffer has none yet. Add "
                    "agent.transform(experience) in its place."
                )
            batch = to_batch(batch, self.interface)
        if not isinstance(batch, SequenceBatch):
            raise UserError(
                f"add takes a SequenceBatch or an Experience, not a {type(batch).__name__}."
            )
        count = batch.steps
        if not count:
            return
        batch = self._fitted(batch)
        self.has_missing_rewards |= math.isnan(batch.rewards[0])
        links, ends, stored = self._linker.link(batch, self.frames.rows.end)
        extras = [batch.extras[name] for name in self._extras]
        self.steps.append([links, batch.actions, batch.rewards, ends, *extras])
        self.frames.append(
            batch.frames.columns(), stored, lambda: min([self._oldest_frame(), *stored.values()])
        )
        if self._priorities:
            added = np.arange(self.steps.end - min(count, self.capacity), self.steps.end)
            self._priorities.set(added % self.capacity, self._top_priority)

    def _fitted(self, batch: SequenceBatch) -> SequenceBatch:
        """Of several policies' memories, the buffer keeps its owner's, or else the latest kind."""
        size = batch.frames.memory.shape[1]
        if self.steps.start == self.steps.end:
            self._extras = sorted(numeric(batch.extras))
            if not self._has_owner:
                self.prepare(batch.interface, size)
        if (batch.extras or self._extras) and batch.extras.keys() != set(self._extras):
            batch = self._with_stored_extras(batch)
        if size and size != self._memory_size and not self._has_owner:
            self.interface.check_accepts(batch.interface)
            self.frames.clear(len(batch.frames.observation) + 1)
            self._memory_size = size
        return batch.adapted_to(self.interface, self._memory_size)

    def _with_stored_extras(self, batch: SequenceBatch) -> SequenceBatch:
        """An environment's first discount may come at any time, and adds a column."""
        extras = with_defaults(numeric(batch.extras), self._extras, batch.steps)
        if extras.keys() - DEFAULTS.keys() != set(self._extras) - DEFAULTS.keys():
            raise UserError(
                f"These steps have the extras {sorted(extras)}, but the buffer's have "
                f"{self._extras}."
            )
        for name in sorted(extras.keys() - set(self._extras)):
            self._extras = [*self._extras, name]
            self.steps.add_column(DEFAULTS[name])
        return dataclasses.replace(batch, extras=extras)

    def read(self, ids: np.ndarray) -> StoredSteps:
        links, action, reward, end, *extras = self.steps.take(ids)
        named = dict(zip(self._extras, extras))
        return StoredSteps(links[..., FRAME], links[..., NEXT_FRAME], action, reward, end, named)

    def read_frames(self, ids: np.ndarray) -> Frame:
        return self.interface.name_columns(self.frames.take(ids))

    def _oldest_frame(self) -> int:
        return int(self.steps.columns[LINKS][: len(self), FRAME].min())

    def sample(self, batch_size: int) -> Sample:
        """Draws steps with replacement, for `agent.train`.

        Args:
            batch_size: How many. With memory, each stands for a sequence around it.
        """
        size = len(self)
        if not size:
            raise UserError("The replay is empty. Add a collected batch before sampling.")
        fractions = self._rng.random(check_count("batch_size", batch_size))
        start = self.steps.start
        if not self._priorities:
            return Sample(self, (fractions * size).astype(np.int64) + start)
        rows = self._priorities.find(fractions)
        probabilities = self._priorities.values[rows] / self._priorities.total
        return Sample(self, (rows - start) % self.capacity + start, probabilities)

    def following(self, ids: np.ndarray) -> np.ndarray:
        """The next step of each step's episode, or the step itself if there is none."""
        return np.maximum(self._linker.next_steps.take(ids % self.capacity), ids)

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
            "open": self._linker.state(),
            "priorities": self._priorities.values[: len(self)] if self._priorities else None,
            "extras": self._extras,
            "top_priority": self._top_priority,
            "random": self._rng.bit_generator.state,
        }

    def restore(self, state: dict[str, Any]) -> None:
        """Call after `prepare`."""
        self.prepare(self.interface, self._memory_size, has_owner=self._has_owner)
        self._extras = state["extras"]
        self.steps.restore(state["steps"], self._completed)
        self.frames.restore(state["frames"])
        self._linker.restore(state["open"])
        self._priorities = None
        self._top_priority = state["top_priority"]
        self._rng.bit_generator.state = state["random"]
        if state["priorities"] is not None:
            self.set_priorities(np.arange(len(self)), state["priorities"])

    def _completed(self, columns: list[np.ndarray]) -> list[np.ndarray]:
        """A chunk lacks the extras that came after it. Format 1 stored its ends as booleans."""
        extras = dict(zip(self._extras, columns[END + 1 :]))
        extras = with_defaults(extras, self._extras, len(columns[END]))
        return [*columns[:END], columns[END].astype(np.uint8), *extras.values()]
