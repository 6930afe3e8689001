"""An append-only table whose oldest rows can be dropped."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tfagents_lite.machine_memory import check_memory
from tfagents_lite.specs.frames import next_power_of_two, widen
from tfagents_lite.storage.archive import Chunk

CHUNK_BYTES = 2**20
SLACK = 1.05
GROWTH = 1.25


class Ring:
    """Rows keep the id that they were given, from `start` up to `end`."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.columns: list[np.ndarray] = []
        self.start = self.end = 0

    def __len__(self) -> int:
        return self.end - self.start

    @property
    def row_bytes(self) -> int:
        return sum(column[0].nbytes for column in self.columns)

    def append(self, arrays: Sequence[np.ndarray]) -> None:
        """Adds rows, overwriting the oldest if there is no room."""
        if not self.columns:
            check_memory(self.size * sum(a[:1].nbytes for a in arrays), "The replay")
            self.columns = [np.zeros((self.size, *a.shape[1:]), a.dtype) for a in arrays]
        count = len(arrays[0])
        first = self.end % self.size
        rows: slice | np.ndarray = slice(first, first + count)
        if first + count > self.size:
            rows = np.arange(self.end, self.end + count)[-self.size :] % self.size
            arrays = [array[-self.size :] for array in arrays]
        for i, array in enumerate(arrays):
            column = self.columns[i]
            if array.ndim > 1 and array.shape[1] != column.shape[1]:
                shape = max(array.shape[1:], column.shape[1:])
                column = self.columns[i] = widen(column, shape)
                array = widen(array, shape)
            if array.size:
                column[rows] = array
        self.end += count
        if self.end - self.start > self.size:
            self.start = self.end - self.size

    def add_column(self, value: np.ndarray) -> None:
        """Gives every row this value. Chunks that were stored before lack it."""
        self.columns.append(np.full(self.size, value))

    def make_room(self, count: int, oldest_needed: Callable[[], int]) -> None:
        """Ensures that appending `count` rows overwrites none from `oldest_needed()` on."""
        if self.end + count - self.start <= self.size:
            return
        self.start = min(oldest_needed(), self.end)
        needed = self.end + count - self.start
        if needed * (1 + SLACK) / 2 > self.size:  # The slack keeps searches for the oldest rare.
            old_size = self.size
            check_memory(needed * GROWTH * self.row_bytes, "The replay")
            self.size = int(needed * GROWTH) + 1
            ids = np.arange(self.start, self.end)
            for i, old in enumerate(self.columns):
                self.columns[i] = np.zeros((self.size, *old.shape[1:]), old.dtype)
                for part in np.array_split(ids, 1 + old.nbytes // CHUNK_BYTES):
                    self.columns[i][part % self.size] = old[part % old_size]

    def take(self, ids: np.ndarray) -> list[np.ndarray]:
        rows = ids % self.size
        return [column.take(rows, axis=0) for column in self.columns]

    def state(self) -> dict[str, Any]:
        # At most a few hundred chunks, on a fixed grid so that full ones recur.
        rows = max(CHUNK_BYTES // max(self.row_bytes, 1), 1)
        rows *= next_power_of_two(self.size // rows // 256 + 1)
        cuts = [self.start, *range(self.start // rows * rows + rows, self.end, rows), self.end]
        chunks = [
            Chunk(f"{first}-{last}", functools.partial(self._between, first, last))
            for first, last in zip(cuts, cuts[1:])
            if first < last
        ]
        return {"size": self.size, "start": self.start, "chunks": chunks}

    def _between(self, first: int, last: int) -> list[np.ndarray]:
        return self.take(np.arange(first, last))

    def restore(
        self, state: dict[str, Any], migrate: Callable[[list[np.ndarray]], list[np.ndarray]] = list
    ) -> None:
        self.size = state["size"]
        self.columns = []
        self.start = self.end = state["start"]
        for chunk in state["chunks"]:
            self.append(migrate(chunk.read()))
