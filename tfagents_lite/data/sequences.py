"""Sequences of steps as flat arrays: the record behind `SequenceBatch`, and its operations."""

import bisect
import dataclasses
from collections.abc import Iterable
from typing import Any, Self

import numpy as np

from tfagents_lite.data import padding
from tfagents_lite.data.extras import with_defaults
from tfagents_lite.errors import UserError
from tfagents_lite.runtime import quiet
from tfagents_lite.specs.frames import Frame, join_rows, stack, widen
from tfagents_lite.specs.interface import Interface
from tfagents_lite.specs.leaves import BoxSpec, DiscreteSpec

RUNNING, TERMINATED, TRUNCATED = 0, 1, 2
_STORED_ARRAYS = ("actions", "rewards", "row_splits", "episodes", "offsets", "ends")


def ending(terminated: Any, truncated: Any) -> int:
    return TERMINATED if terminated else TRUNCATED if truncated else RUNNING


def ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Concatenates `range(start, start + length)` for all pairs."""
    return np.repeat(starts - (np.cumsum(lengths) - lengths), lengths) + np.arange(lengths.sum())


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Sequences:
    """A `SequenceBatch` without its ways in and out of other formats.

    The readers and writers of those formats take and return this class, since `SequenceBatch`
    imports them. All other code uses `SequenceBatch`.
    """

    interface: Interface
    frames: Frame  # Each sequence's frames, and the one after its last step.
    actions: np.ndarray  # On the policy's scale.
    rewards: np.ndarray
    row_splits: np.ndarray
    episodes: np.ndarray  # Per sequence: an id of the player's episode.
    offsets: np.ndarray  # Per sequence: the steps of that episode before it.
    ends: np.ndarray  # Per sequence: RUNNING, TERMINATED or TRUNCATED.
    extras: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)  # Per step.

    @classmethod
    def empty(cls, interface: Interface) -> Self:
        frames = interface.columns().map(lambda c: stack([c.zeros()], c.variable)[:0])
        actions = np.zeros((0, interface.action.size), np.float32)
        rewards, splits, none = (
            np.zeros(0, np.float32),
            np.zeros(1, np.int64),
            np.zeros(0, np.int64),
        )
        return cls(
            interface, frames.without_unused_masks(), actions, rewards, splits, none, none, none
        )

    @classmethod
    def concatenate(cls, batches: Iterable[Self]) -> Self:
        """Joins batches whose sequences have any lengths.

        Args:
            batches: Batches with the same spaces and extras, from any policies.
        """
        batches = list(batches)
        if not batches:
            raise UserError("There are no batches to concatenate.")
        interface = batches[0].interface
        sizes = [batch.frames.memory.shape[1] for batch in batches]
        memory_size = next(filter(None, reversed(sizes)), 0)
        batches = [batch.adapted_to(interface, memory_size) for batch in batches]
        extras = {name for batch in batches for name in batch.extras}
        filled = [with_defaults(batch.extras, extras, batch.steps) for batch in batches]
        if any(batch.steps and held.keys() != extras for batch, held in zip(batches, filled)):
            raise UserError(f"Only some of these batches have the extras {sorted(extras)}.")
        frames = [join_rows(parts) for parts in zip(*(batch.frames.columns() for batch in batches))]
        splits = np.cumsum(np.concatenate([[0], *(batch.lengths for batch in batches)]))
        names = ("actions", "rewards", "episodes", "offsets", "ends")
        joined = {name: np.concatenate([getattr(b, name) for b in batches]) for name in names}
        added = {
            name: np.concatenate([held[name] for held in filled if name in held])
            for name in sorted(extras)
        }
        named = interface.name_columns(frames)
        return cls(interface, named, row_splits=splits, extras=added, **joined)

    def adapted_to(self, interface: Interface, memory_size: int) -> Self:
        """Checks the spaces, and drops another policy's memory and a `state()` that is not read."""
        frames = self.frames
        if interface is self.interface and frames.memory.shape[1] in (0, memory_size):
            return self
        interface.check_accepts(self.interface)
        if frames.memory.shape[1] != memory_size:
            frames = frames._replace(memory=frames.memory[:, :0])
        if frames.illegal.size:  # Masks without the tables of `depends_on` allow every pair.
            frames = frames._replace(illegal=widen(frames.illegal, (interface.action.mask_size,)))
        if not interface.central:
            frames = frames._replace(central=())
        return dataclasses.replace(self, interface=interface, frames=frames)

    def with_rewards(self, rewards: Any) -> Self:
        """Returns the same steps with other rewards.

        Args:
            rewards: One for each step: flat like `batch.rewards`, or ragged like `batch.reward`.
        """
        rewards = self._per_step("rewards", rewards)
        if rewards.ndim > 1:
            raise UserError(f"rewards has shape {rewards.shape}, not one number for each step.")
        return dataclasses.replace(self, rewards=rewards)

    def with_extras(self, **extras: Any) -> Self:
        """Returns the same steps with more numbers, which reach an algorithm as `steps.extras`.

        Args:
            **extras: Arrays with one entry for each step, flat or ragged. They are kept as float32.
        """
        added = {name: self._per_step(name, values) for name, values in extras.items()}
        return dataclasses.replace(self, extras=self.extras | added)

    def _per_step(self, name: str, values: Any) -> np.ndarray:
        array = np.asarray(getattr(values, "flat_values", values), np.float32)
        if array.shape[:1] != (self.steps,):
            raise UserError(
                f"{name} has shape {array.shape}, but the batch has {self.steps} steps."
            )
        if not np.isfinite(array).all():
            raise UserError(f"{name} holds a NaN or an infinite number.")
        return array

    def __len__(self) -> int:
        """The number of sequences."""
        return len(self.ends)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({len(self)} sequences, {self.steps} steps)"

    def __getitem__(self, sequences: Any) -> Self:
        """Selects sequences by index, slice or array."""
        chosen = np.atleast_1d(np.arange(len(self))[sequences])
        return self._cut(chosen, np.zeros_like(chosen), self.lengths[chosen])

    def shuffle(self, seed: int | np.random.Generator | None = None) -> Self:
        """Returns the sequences in a new order.

        Args:
            seed: Fixes the order.
        """
        return self[np.random.default_rng(seed).permutation(len(self))]

    def split(self, max_length: int) -> Self:
        """Cuts longer sequences into parts, each with the state that it started from.

        Args:
            max_length: The most steps in a part.
        """
        if max_length < 1:
            raise UserError(f"max_length must be at least 1, but is {max_length}.")
        parts = -(-self.lengths // max_length)
        source = np.repeat(np.arange(len(self)), parts)
        skipped = ranges(np.zeros_like(parts), parts) * max_length
        return self._cut(source, skipped, np.minimum(self.lengths[source] - skipped, max_length))

    def stitch(self) -> Self:
        """Rejoins the parts of an episode that follow each other."""
        if not len(self):
            return self
        batch = self[self.episode_order()]
        follows = batch.continues(np.arange(len(batch) - 1), np.arange(1, len(batch)))
        first, last = np.append(True, ~follows), np.append(~follows, True)
        doubled = batch.row_splits[1:][~last] + np.flatnonzero(~last)
        return dataclasses.replace(
            batch,
            frames=batch.frames.map(lambda column: np.delete(column, doubled, axis=0)),
            row_splits=batch.row_splits[np.append(first, True)],
            episodes=batch.episodes[first],
            offsets=batch.offsets[first],
            ends=batch.ends[last],
        )

    def continues(self, earlier: np.ndarray, later: np.ndarray) -> np.ndarray:
        """Whether each `later` sequence goes on where the `earlier` one stops.

        It compares observations too, since joined batches may give one id to several episodes.
        """
        follows = self.episodes[earlier] == self.episodes[later]
        follows &= self.ends[earlier] == RUNNING
        follows &= self.offsets[earlier] + self.lengths[earlier] == self.offsets[later]
        pairs = np.flatnonzero(follows)
        last = self.row_splits[earlier[pairs] + 1] + earlier[pairs]
        first = self.row_splits[later[pairs]] + later[pairs]
        for column in self.frames.observation:
            follows[pairs] &= (column[last] == column[first]).all(axis=tuple(range(1, column.ndim)))
        return follows

    def episode_order(self) -> np.ndarray:
        """Sorts the sequences by id, with the parts of each episode together and in turn."""
        order = np.lexsort((self.offsets, self.episodes))
        ids = self.episodes[order]
        overlaps = self.offsets[order][1:] < (self.offsets + self.lengths)[order][:-1]
        shared = ids[1:][overlaps & (ids[1:] == ids[:-1])]
        if not len(shared):
            return order
        first_parts = np.zeros(len(self), np.int64)
        stops = self.offsets + self.lengths
        open_parts: dict[tuple[Any, ...], list[int]] = {}  # By id, offset and last observation.

        def junction(part: int, offset: int, frame: int) -> tuple[Any, ...]:
            seen = [column[frame].tobytes() for column in self.frames.observation]
            return (self.episodes[part], offset, *seen)

        for part in order[np.isin(ids, shared)].tolist():
            fitting = open_parts.get(
                junction(part, self.offsets[part], self.row_splits[part] + part)
            )
            first_parts[part] = part
            if fitting:  # Of several, the nearest before it came from the same batch.
                earlier = fitting.pop(max(bisect.bisect(fitting, part) - 1, 0))
                first_parts[part] = first_parts[earlier]
            if self.ends[part] == RUNNING:
                end = junction(part, stops[part], self.row_splits[part + 1] + part)
                bisect.insort(open_parts.setdefault(end, []), part)
        return np.lexsort((self.offsets, first_parts, self.episodes))

    def slices(self, starts: np.ndarray, lengths: np.ndarray) -> Self:
        """Makes a sequence of `lengths` steps from each of `starts`, which count all steps."""
        source = self.row_splits.searchsorted(starts, "right") - 1
        return self._cut(source, starts - self.row_splits[source], lengths)

    def _cut(self, source: np.ndarray, skipped: np.ndarray, lengths: np.ndarray) -> Self:
        starts = self.row_splits[source] + skipped
        steps = ranges(starts, lengths)
        frames = ranges(starts + source, lengths + 1)
        return type(self)(
            self.interface,
            self.frames.map(lambda column: column[frames]),
            self.actions[steps],
            self.rewards[steps],
            np.append(0, np.cumsum(lengths)),
            self.episodes[source],
            self.offsets[source] + skipped,
            np.where(skipped + lengths == self.lengths[source], self.ends[source], RUNNING),
            {name: values[steps] for name, values in self.extras.items()},
        )

    @property
    def steps(self) -> int:
        """The number of steps in all sequences."""
        return len(self.rewards)

    @property
    def lengths(self) -> np.ndarray:
        """Per sequence: its steps."""
        return np.diff(self.row_splits)

    @property
    def nbytes(self) -> int:
        """The memory that the steps take."""
        return sum(array.nbytes for array in (*self.frames.columns(), self.actions, self.rewards))

    @property
    def frame_of_step(self) -> np.ndarray:
        """Where each step's frame is. The frame after it follows directly."""
        return np.arange(self.steps) + np.repeat(np.arange(len(self)), self.lengths)

    @property
    def terminated(self) -> np.ndarray:
        """Per sequence: whether its last step ended the episode for good."""
        return self.ends == TERMINATED

    @property
    def truncated(self) -> np.ndarray:
        """Per sequence: whether its last step hit a time limit."""
        return self.ends == TRUNCATED

    @property
    def initial_state(self) -> np.ndarray:
        """Per sequence: the policy's state before its first step."""
        return self.frames.memory[self.row_splits[:-1] + np.arange(len(self))]

    @property
    def observation(self) -> Any:
        """What each action was chosen from, as a nest of ragged tensors."""
        return self._as_ragged(self._observations(self.frame_of_step))

    @property
    def next_observation(self) -> Any:
        """What followed each action, as a nest of ragged tensors."""
        return self._as_ragged(self._observations(self.frame_of_step + 1))

    @property
    def action(self) -> Any:
        """The actions as the environment took them, as a nest of ragged tensors."""
        return self._as_ragged(self._actions())

    @property
    def reward(self) -> Any:
        """The rewards, as a ragged tensor."""
        return self._as_ragged(self.rewards)

    def to_padded(self) -> padding.Padded:
        """Returns dense tensors, [sequences, longest, ...], and a mask of the real steps."""
        tf = quiet.tensorflow()
        here = self.frame_of_step
        observations = (self._observations(here), self._observations(here + 1))
        flat = padding.Padded(
            *observations, self._actions(), self.rewards, np.ones(self.steps, bool)
        )
        shape = (len(self), int(self.lengths.max(initial=0)))
        return tf.nest.map_structure(tf.constant, padding.pad(flat, self.row_splits, shape))

    def _as_ragged(self, nest: Any) -> Any:
        tf = quiet.tensorflow()
        return tf.nest.map_structure(
            lambda flat: tf.RaggedTensor.from_row_splits(flat, self.row_splits, validate=False),
            nest,
        )

    def _actions(self) -> Any:
        layout = self.interface.action
        return layout.pack(layout.decode_leaves(self.actions))

    def _observations(self, rows: np.ndarray) -> Any:
        layout = self.interface.observation
        leaves = []
        for spec, columns in layout.by_leaf(self.frames.observation):
            arrays = [column[rows] for column in columns]
            if isinstance(spec, BoxSpec | DiscreteSpec):
                values = arrays[0] + spec.start if isinstance(spec, DiscreteSpec) else arrays[0]
                leaves.append(values.astype(spec.dtype))
            else:
                named = {column.name: array for column, array in zip(spec.columns(), arrays)}
                leaves.append(named.get("", named))
        return layout.pack(leaves)

    def state(self) -> dict[str, Any]:
        """Returns every field but the interface, to be stored or sent."""
        arrays = {name: getattr(self, name) for name in _STORED_ARRAYS}
        return {"frames": self.frames.columns(), **arrays, "extras": self.extras}

    @classmethod
    def from_state(cls, interface: Interface, state: dict[str, Any]) -> Self:
        arrays = {name: state[name] for name in _STORED_ARRAYS}
        return cls(
            interface,
            interface.name_columns(state["frames"]),
            **arrays,
            extras=state["extras"],
        )
