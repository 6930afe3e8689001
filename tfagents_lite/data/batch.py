"""Sequences of unequal length."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tfagents_lite import quiet
from tfagents_lite.errors import UserError
from tfagents_lite.specs.frames import Frame, stack, widen
from tfagents_lite.specs.interface import Interface
from tfagents_lite.specs.leaves import BoxSpec, DiscreteSpec

RUNNING, TERMINATED, TRUNCATED = 0, 1, 2
_STORED_ARRAYS = ("actions", "rewards", "row_splits", "episodes", "offsets", "ends")


def ending(terminated: Any, truncated: Any) -> int:
    return TERMINATED if terminated else TRUNCATED if truncated else RUNNING


class Fragment(NamedTuple):
    """Consecutive steps of one player in one episode, as they were gathered."""

    frames: list[Frame]  # There is one more than there are steps.
    actions: list[np.ndarray]
    rewards: list[float]
    episode: int
    offset: int
    end: int


def _ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Concatenates `range(start, start + length)` for all pairs."""
    return np.repeat(starts - (np.cumsum(lengths) - lengths), lengths) + np.arange(lengths.sum())


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class SequenceBatch:
    """Sequences of steps, each from one player in one episode, held flat and without padding.

    `observation`, `action` and `reward` are nests of `tf.RaggedTensor`, [sequences, steps, ...].
    """

    interface: Interface
    frames: Frame  # Each sequence's frames, and the one after its last step.
    actions: np.ndarray  # On the policy's scale.
    rewards: np.ndarray
    row_splits: np.ndarray
    episodes: np.ndarray  # Per sequence: an id of the player's episode.
    offsets: np.ndarray  # Per sequence: the steps of that episode before it.
    ends: np.ndarray  # Per sequence: RUNNING, TERMINATED or TRUNCATED.

    @classmethod
    def from_fragments(
        cls, interface: Interface, fragments: Sequence[Fragment], memory_size: int = 0
    ) -> "SequenceBatch":
        frames: list[Frame] = []
        actions: list[np.ndarray] = []
        rewards: list[float] = []
        splits = [0]
        for fragment in fragments:
            frames += fragment.frames
            actions += fragment.actions
            rewards += fragment.rewards
            splits.append(len(rewards))
        if frames:
            stacked = interface.stack(frames)
        else:
            stacked = interface.columns(memory_size).map(
                lambda c: stack([c.zeros()], c.variable)[:0]
            )
        if not stacked.illegal.any():  # Tasks without masks pay nothing for them.
            stacked = stacked._replace(illegal=stacked.illegal[:, :0])
        return cls(
            interface,
            stacked,
            np.concatenate(actions or [np.zeros(0)], dtype=np.float32).reshape(
                -1, interface.action.size
            ),
            np.array(rewards, np.float32),
            np.array(splits),
            *np.array([fragment[3:] for fragment in fragments], np.int64).reshape(-1, 3).T,
        )

    @classmethod
    def concatenate(cls, batches: Iterable["SequenceBatch"]) -> "SequenceBatch":
        """Joins batches whose sequences have any lengths."""
        batches = list(batches)
        if not batches:
            raise UserError("There are no batches to concatenate.")
        interface = batches[0].interface
        for batch in batches:
            interface.check_accepts(batch.interface)
        frames = []
        for parts in zip(*(batch.frames.columns() for batch in batches)):
            shape = max(part.shape[1:] for part in parts)
            frames.append(np.concatenate([widen(part, shape) for part in parts]))
        splits = np.cumsum(np.concatenate([[0], *(batch.lengths for batch in batches)]))
        names = ("actions", "rewards", "episodes", "offsets", "ends")
        joined = {name: np.concatenate([getattr(b, name) for b in batches]) for name in names}
        return cls(interface, interface.name_columns(frames), row_splits=splits, **joined)

    def __len__(self) -> int:
        """The number of sequences."""
        return len(self.ends)

    def __repr__(self) -> str:
        return f"SequenceBatch({len(self)} sequences, {self.steps} steps)"

    def __getitem__(self, sequences: Any) -> "SequenceBatch":
        """Selects sequences by index, slice or array."""
        chosen = np.atleast_1d(np.arange(len(self))[sequences])
        return self._cut(chosen, np.zeros_like(chosen), self.lengths[chosen])

    def shuffle(self, seed: int | np.random.Generator | None = None) -> "SequenceBatch":
        return self[np.random.default_rng(seed).permutation(len(self))]

    def split(self, max_length: int) -> "SequenceBatch":
        """Cuts longer sequences into parts, each with the state that it started from."""
        if max_length < 1:
            raise UserError(f"max_length must be at least 1, but is {max_length}.")
        parts = -(-self.lengths // max_length)
        source = np.repeat(np.arange(len(self)), parts)
        skipped = _ranges(np.zeros_like(parts), parts) * max_length
        return self._cut(source, skipped, np.minimum(self.lengths[source] - skipped, max_length))

    def stitch(self) -> "SequenceBatch":
        """Rejoins the parts of an episode that follow each other."""
        if not len(self):
            return self
        batch = self[np.lexsort((self.offsets, self.episodes))]
        follows = batch.offsets[1:] == (batch.offsets + batch.lengths)[:-1]
        follows &= batch.episodes[1:] == batch.episodes[:-1]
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

    def _cut(self, source: np.ndarray, skipped: np.ndarray, lengths: np.ndarray) -> "SequenceBatch":
        starts = self.row_splits[source] + skipped
        steps, frames = _ranges(starts, lengths), _ranges(starts + source, lengths + 1)
        return SequenceBatch(
            self.interface,
            self.frames.map(lambda column: column[frames]),
            self.actions[steps],
            self.rewards[steps],
            np.append(0, np.cumsum(lengths)),
            self.episodes[source],
            self.offsets[source] + skipped,
            np.where(skipped + lengths == self.lengths[source], self.ends[source], RUNNING),
        )

    @property
    def steps(self) -> int:
        return len(self.rewards)

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.row_splits)

    @property
    def nbytes(self) -> int:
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
        return self._observations(self.frame_of_step)

    @property
    def next_observation(self) -> Any:
        return self._observations(self.frame_of_step + 1)

    @property
    def action(self) -> Any:
        layout = self.interface.action
        return layout.pack([self._ragged(leaf) for leaf in layout.decode_leaves(self.actions)])

    @property
    def reward(self) -> Any:
        return self._ragged(self.rewards)

    def _ragged(self, values: np.ndarray) -> Any:
        ragged = quiet.tensorflow().RaggedTensor
        return ragged.from_row_splits(values, self.row_splits, validate=False)

    def _observations(self, rows: np.ndarray) -> Any:
        layout, leaves = self.interface.observation, []
        for spec, columns in layout.by_leaf(self.frames.observation):
            arrays = [column[rows] for column in columns]
            if isinstance(spec, BoxSpec | DiscreteSpec):
                values = arrays[0] + spec.start if isinstance(spec, DiscreteSpec) else arrays[0]
                leaves.append(self._ragged(values.astype(spec.dtype)))
            else:
                named = {c.name: self._ragged(array) for c, array in zip(spec.columns(), arrays)}
                leaves.append(named.get("", named))
        return layout.pack(leaves)

    def state(self) -> dict[str, Any]:
        """Returns every field but the interface, to be stored or sent."""
        arrays = {name: getattr(self, name) for name in _STORED_ARRAYS}
        return {"frames": self.frames.columns(), **arrays}

    @classmethod
    def from_state(cls, interface: Interface, state: dict[str, Any]) -> "SequenceBatch":
        arrays = {name: state[name] for name in _STORED_ARRAYS}
        return cls(interface, interface.name_columns(state["frames"]), **arrays)
