"""An offline dataset, which updates sample from as from a replay buffer. Nothing is copied."""

import copy
import dataclasses
import zlib
from typing import Any

import numpy as np

from tfagents_lite.data.batch import SequenceBatch
from tfagents_lite.data.extras import DEFAULTS, numeric
from tfagents_lite.data.replay.buffer import StoredSteps
from tfagents_lite.data.replay.sum_tree import SumTree
from tfagents_lite.data.sequences import RUNNING
from tfagents_lite.errors import UserError
from tfagents_lite.specs.frames import Frame


@dataclasses.dataclass(frozen=True)
class DatasetSample:
    """Steps sequences from a `Dataset`. It has the fields of a replay buffer's `Sample`."""

    replay: "Dataset"
    ids: np.ndarray
    probabilities: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.ids)


class Dataset:
    """A `SequenceBatch` with a replay buffer's methods for sampling and reading.

    A step's id is its position in the batch, and so is a frame's.
    """

    def __init__(self, batch: SequenceBatch, env_rewards: np.ndarray | None = None) -> None:
        """`env_rewards` holds the rewards as they were before any transform."""
        self.batch = batch
        self._env_rewards = None if env_rewards is batch.rewards else env_rewards
        self.interface = batch.interface
        self._splits = batch.row_splits
        self._extras = numeric(batch.extras)
        self._previous, self._next = _neighbours(batch)
        self._sampled: np.ndarray | None = None  # The sequences that are sampled. None: all.
        self._sampled_splits = batch.row_splits
        self._priorities: SumTree | None = None
        layout = batch.interface.action
        is_bounded = np.concatenate([np.zeros(layout.num_discrete, bool), layout.bounded])
        self._action_limit = np.where(is_bounded, 1, np.inf).astype(np.float32)

    def __len__(self) -> int:
        return int(self._sampled_splits[-1])

    @property
    def largest_set(self) -> int:
        pairs = zip(self.batch.frames.observation, self.interface.observation.columns)
        return max((array.shape[1] for array, column in pairs if column.variable), default=0)

    def hold_out(self, share: float, seed: int) -> tuple["Dataset", "Dataset"]:
        """Returns a training and a validation set. It splits by episode, since steps would leak."""
        # The first sequence of each one's episode.
        first = np.arange(len(self.batch)) if self._previous is None else self._previous
        while not np.array_equal(first, first[first]):
            first = first[first]
        episodes = np.flatnonzero((first == np.arange(len(first))) & (self.batch.lengths > 0))
        if len(episodes) < 2:
            raise UserError("validation_share holds out whole episodes, but the data has only one.")
        count = min(max(round(share * len(episodes)), 1), len(episodes) - 1)
        is_held = np.zeros(len(first), bool)
        is_held[np.random.default_rng(seed).choice(episodes, count, replace=False)] = True
        return self._only(~is_held[first]), self._only(is_held[first])

    def _only(self, is_sampled: np.ndarray) -> "Dataset":
        part = copy.copy(self)
        part._sampled = np.flatnonzero(is_sampled)
        part._sampled_splits = np.append(0, np.cumsum(self.batch.lengths[is_sampled]))
        return part

    def sample(self, count: int, rng: np.random.Generator) -> DatasetSample:
        if not self._priorities:
            return DatasetSample(self, self._ids(rng.integers(len(self), size=count)))
        ids = self._priorities.find(rng.random(count))
        return DatasetSample(self, ids, self._priorities.values[ids] / self._priorities.total)

    def sample_evenly(self, count: int, rng: np.random.Generator) -> DatasetSample:
        """Samples without replacement, and starts again if `count` exceeds the steps."""
        positions = rng.choice(len(self), min(count, len(self)), replace=False)
        return DatasetSample(self, self._ids(np.resize(positions, count)))

    def all_ids(self) -> np.ndarray:
        """The ids of all steps."""
        return self._ids(np.arange(len(self)))

    def _ids(self, positions: np.ndarray) -> np.ndarray:
        if self._sampled is None:
            return positions
        sequences = self._sampled_splits.searchsorted(positions, "right") - 1
        return self._splits[self._sampled[sequences]] + positions - self._sampled_splits[sequences]

    def _sequences(self, ids: np.ndarray) -> np.ndarray:
        return self._splits.searchsorted(ids, "right") - 1

    def read(self, ids: np.ndarray) -> StoredSteps:
        batch = self.batch
        sequences = self._sequences(ids)
        is_last = ids + 1 == self._splits[sequences + 1]
        # A policy may have sampled beyond the bounds, but the environment got the bound.
        action = np.clip(batch.actions.take(ids, axis=0), -self._action_limit, self._action_limit)
        return StoredSteps(
            frame=ids + sequences,
            next_frame=ids + sequences + 1,
            action=action,
            reward=batch.rewards.take(ids),
            end=np.where(is_last, batch.ends[sequences], RUNNING),
            extras={name: values.take(ids, axis=0) for name, values in self._extras.items()},
            env_reward=None if self._env_rewards is None else self._env_rewards.take(ids),
        )

    def read_frames(self, ids: np.ndarray) -> Frame:
        return self.batch.frames.map(lambda column: column.take(ids, axis=0))

    def following(self, ids: np.ndarray) -> np.ndarray:
        """The next step of each step's episode, or the step itself if there is none."""
        sequences = self._sequences(ids)
        later = sequences if self._next is None else self._next[sequences]
        beyond = np.where(later == sequences, ids, self._splits[later])
        return np.where(ids + 1 < self._splits[sequences + 1], ids + 1, beyond)

    def preceding(self, ids: np.ndarray) -> np.ndarray:
        """The previous step of each step's episode, or the step itself if there is none."""
        sequences = self._sequences(ids)
        earlier = sequences if self._previous is None else self._previous[sequences]
        beyond = np.where(earlier == sequences, ids, self._splits[earlier + 1] - 1)
        return np.where(ids > self._splits[sequences], ids - 1, beyond)

    def set_priorities(self, ids: np.ndarray, priorities: np.ndarray) -> None:
        if not self._priorities:
            self._priorities = SumTree(self.batch.steps)
            self._priorities.set_all(self._ids(np.arange(len(self))), 1.0)
        self._priorities.set(ids, priorities)

    def state(self) -> dict[str, Any]:
        values = self._priorities.values[: self.batch.steps] if self._priorities else None
        return {"priorities": values}

    def restore(self, state: dict[str, Any]) -> None:
        if state["priorities"] is not None:
            self._priorities = SumTree(self.batch.steps)
            self._priorities.set_all(np.arange(self.batch.steps), state["priorities"])


def _neighbours(batch: SequenceBatch) -> tuple[np.ndarray | None, np.ndarray | None]:
    """For each sequence, the part of its episode before it and after it, or else itself.

    A collector's batches hold episodes in parts. Without any, both are None.
    """
    if not batch.offsets.any():
        return None, None
    is_part = ((batch.offsets > 0) | (batch.ends == RUNNING)) & (batch.lengths > 0)
    parts = np.flatnonzero(is_part)
    # Two collectors give out the same ids, so only the order tells their episodes apart.
    parts = parts[np.argsort(batch.episodes[parts], kind="stable")]
    earlier, later = parts[:-1], parts[1:]
    follows = batch.continues(earlier, later)
    previous, following = np.arange(len(batch)), np.arange(len(batch))
    previous[later[follows]] = earlier[follows]
    following[earlier[follows]] = later[follows]
    return previous, following


def fingerprint(batch: SequenceBatch) -> str:
    """A checksum, by which a resumed run tells whether it has been given the same steps."""
    frames = batch.frames
    arrays = [*frames.observation, frames.illegal, batch.actions, batch.rewards]
    # Steps that a script records anew lacked the environment's own extras under format 3.
    names = sorted(batch.extras.keys() - DEFAULTS.keys())
    arrays += [batch.row_splits, batch.ends, *(batch.extras[name] for name in names)]
    checksum = 0
    for array in arrays:
        checksum = zlib.crc32(np.ascontiguousarray(array).reshape(-1).data, checksum)
    return f"{batch.steps:,} steps with checksum {checksum:08x}"
