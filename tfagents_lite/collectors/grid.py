"""Steps of a batched environment as [ticks, rows] arrays, and their way into a `SequenceBatch`."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tfagents_lite.collectors.acting import ActingPolicy
from tfagents_lite.collectors.results import EpisodeResult
from tfagents_lite.data.batch import RUNNING, SequenceBatch
from tfagents_lite.data.extras import Extras
from tfagents_lite.specs.frames import Frame, join_rows


class Figure(NamedTuple):
    """One info key's latest value in each row's episode."""

    values: np.ndarray
    is_known: np.ndarray


class Grid(NamedTuple):
    """One collection. A cell is one tick of one row, and its number is `tick * rows + row`."""

    frames: Frame  # Flat. Each cell's frame lies at its number, and others follow.
    next_frames: np.ndarray  # Where the frame after each cell's step lies.
    actions: np.ndarray
    rewards: np.ndarray
    ends: np.ndarray
    is_step: np.ndarray  # False where a row only started its next episode.
    owners: np.ndarray  # Which of the policies acted.
    figures: Mapping[str, Figure]
    extras: Extras  # Flat, by cell.


class Harvest(NamedTuple):
    batches: dict[str, SequenceBatch]  # By policy, for those that record.
    episodes: list[list[EpisodeResult]]


def join_frames(parts: Sequence[Frame]) -> Frame:
    """Concatenates batches of frames. Sets are padded to the largest."""
    return Frame(
        [join_rows(arrays) for arrays in zip(*(part.observation for part in parts))],
        join_rows([part.illegal for part in parts]),
        join_rows([part.memory for part in parts]),
    )


class _Sequences(NamedTuple):
    """A grid's steps, row by row, cut wherever an episode ends."""

    cells: np.ndarray  # Per step.
    row_splits: np.ndarray
    rows: np.ndarray  # Per sequence, like all below.
    last_cells: np.ndarray
    ends: np.ndarray
    ranks: np.ndarray  # How many sequences of its row come before it.

    @classmethod
    def of(cls, grid: Grid) -> "_Sequences":
        ticks, count = grid.ends.shape
        cells = np.arange(ticks * count).reshape(ticks, count).T[grid.is_step.T]
        steps_in_row = grid.is_step.sum(axis=0)
        is_last = grid.ends.ravel()[cells] != RUNNING
        is_last[np.cumsum(steps_in_row)[steps_in_row > 0] - 1] = True
        last_steps = np.flatnonzero(is_last)
        last_cells = cells[last_steps]
        rows = last_cells % count
        ranks = np.arange(len(rows)) - np.searchsorted(rows, rows)
        ends = grid.ends.ravel()[last_cells].astype(np.int64)
        return cls(cells, np.append(0, last_steps + 1), rows, last_cells, ends, ranks)


class Ledger:
    """Follows each row's running episode from one grid to the next."""

    def __init__(self, count: int, key: int) -> None:
        self._key = key
        self.finished = np.zeros(count, np.int64)  # Episodes.
        self.lengths = np.zeros(count, np.int64)
        self.totals = np.zeros(count, np.float64)

    def enter(self, grid: Grid, policies: Sequence[ActingPolicy]) -> Harvest:
        """Books a grid's steps. `policies` is what its `owners` count in."""
        sequences = _Sequences.of(grid)
        rows = sequences.rows
        count = len(self.lengths)
        goes_on = sequences.ranks == 0
        rewards = grid.rewards.ravel()[sequences.cells]
        totals = np.add.reduceat(rewards, sequences.row_splits[:-1], dtype=np.float64)
        totals += np.where(goes_on, self.totals[rows], 0)
        offsets = np.where(goes_on, self.lengths[rows], 0)
        lengths = offsets + np.diff(sequences.row_splits)
        identifiers = self._key + (self.finished[rows] + sequences.ranks) * count + rows
        is_over = sequences.ends != RUNNING

        self.finished += np.bincount(rows[is_over], minlength=count)
        self.lengths[rows] = 0
        self.totals[rows] = 0
        self.lengths[rows[~is_over]] = lengths[~is_over]
        self.totals[rows[~is_over]] = totals[~is_over]

        owners = grid.owners.ravel()[sequences.last_cells]
        batches = {}
        for number, policy in enumerate(policies):
            if policy.records:
                whole = _to_batch(grid, sequences, policy, identifiers, offsets)
                is_own = owners == number
                batches[policy.name] = whole if is_own.all() else whole[is_own]
        names = [policies[owner].name for owner in owners[is_over].tolist()]
        infos = figures_at(grid.figures, sequences.last_cells[is_over])
        fields = (
            rows[is_over].tolist(),
            names,
            totals[is_over].tolist(),
            lengths[is_over].tolist(),
        )
        return Harvest(batches, [[result] for result in map(EpisodeResult, *fields, infos)])

    def state(self) -> dict[str, np.ndarray]:
        return {name: getattr(self, name).copy() for name in ("finished", "lengths", "totals")}

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        self.finished = state["finished"].copy()
        self.lengths = state["lengths"].copy()
        self.totals = state["totals"].copy()


def figures_at(figures: Mapping[str, Figure], cells: np.ndarray) -> list[dict[str, float]]:
    infos: list[dict[str, float]] = [{} for _ in range(len(cells))]
    for key, figure in figures.items():
        known = np.flatnonzero(figure.is_known.ravel()[cells])
        for place, value in zip(known.tolist(), figure.values.ravel()[cells[known]].tolist()):
            infos[place][key] = value
    return infos


def _to_batch(
    grid: Grid,
    sequences: _Sequences,
    policy: ActingPolicy,
    identifiers: np.ndarray,
    offsets: np.ndarray,
) -> SequenceBatch:
    cells = sequences.cells
    closing_frames = grid.next_frames.ravel()[sequences.last_cells]
    places = np.insert(cells, sequences.row_splits[1:], closing_frames)
    frames = grid.frames._replace(memory=grid.frames.memory[:, : policy.policy_spec.memory_size])
    frames = frames.without_unused_masks()
    return SequenceBatch(
        policy.interface,
        frames.map(lambda column: column.take(places, axis=0)),
        grid.actions.reshape(grid.ends.size, -1).take(cells, axis=0),
        grid.rewards.ravel()[cells].astype(np.float32),
        sequences.row_splits,
        identifiers,
        offsets,
        sequences.ends,
        {name: values[cells] for name, values in grid.extras.items()},
    )
