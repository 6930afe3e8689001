"""The replay's frames. Stacked images share the planes that they have in common."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tfagents_lite.data.ring import SLACK, Ring
from tfagents_lite.specs.leaves import Column

MOST_PLANES = 16
SMALLEST_PLANE = 256
LONGEST_REUSE = 4_096


def _stack_axis(column: Column) -> int | None:
    """The axis along which an image may be a stack of earlier ones."""
    if len(column.shape) < 3 or column.variable:
        return None
    for axis in (0, len(column.shape) - 1):
        planes = column.shape[axis]
        if 1 < planes <= MOST_PLANES and math.prod(column.shape) >= planes * SMALLEST_PLANE:
            is_colour = planes == 3 and axis > 0
            return None if is_colour else axis
    return None


def least_bytes(columns: Sequence[Column]) -> int:
    """The fewest bytes that one frame adds."""
    axes = map(_stack_axis, columns)
    return sum(c.zeros(1).nbytes // (1 if a is None else c.shape[a]) for c, a in zip(columns, axes))


class FrameStore:
    def __init__(self, columns: Sequence[Column], capacity: int) -> None:
        size = int(capacity * SLACK) + 64
        self.rows = Ring(size)  # For a stack, the row holds the ids of its planes.
        self._axes = {i: a for i, c in enumerate(columns) if (a := _stack_axis(c)) is not None}
        self._planes = {i: Ring(size) for i in self._axes}

    @property
    def nbytes(self) -> int:
        rings = [self.rows, *self._planes.values()]
        return sum(ring.row_bytes * min(ring.end, ring.size) for ring in rings)

    def append(
        self, frames: list[np.ndarray], stored: dict[int, int], oldest_needed: Callable[[], int]
    ) -> None:
        """Adds frames, except at the positions in `stored`, which maps them to their ids."""
        new = [row for row in range(len(frames[0])) if row not in stored]
        self.rows.make_room(len(new), oldest_needed)
        columns = [
            self._add_planes(i, column, stored, oldest_needed) if i in self._axes else column
            for i, column in enumerate(frames)
        ]
        self.rows.append([column.take(new, axis=0) for column in columns] if stored else columns)

    def _add_planes(
        self, column: int, images: np.ndarray, stored: dict[int, int], oldest: Callable[[], int]
    ) -> np.ndarray:
        ring, stacks = self._planes[column], np.moveaxis(images, self._axes[column] + 1, 1)
        ids = np.empty(stacks.shape[:2], np.int64)
        fresh: list[np.ndarray] = []
        before: dict[bytes, int] = {}
        for row, planes in enumerate(stacks):
            contents = [plane.tobytes() for plane in planes]
            if row in stored:
                ids[row] = self.rows.columns[column][stored[row] % self.rows.size]
            else:
                for i, content in enumerate(contents):
                    # A plane that never changes would otherwise keep all later ones alive.
                    if content not in before or before[content] < ring.end - LONGEST_REUSE:
                        before[content] = ring.end + len(fresh)
                        fresh.append(planes[i])
                    ids[row, i] = before[content]
            before = dict(zip(contents, ids[row].tolist()))

        def oldest_plane() -> int:
            self.rows.start = min(oldest(), self.rows.end)
            live = np.arange(self.rows.start, self.rows.end) % self.rows.size
            held = [self.rows.columns[column][live]] if len(live) else []
            return int(np.concatenate([ids, *held]).min())

        if fresh:
            ring.make_room(len(fresh), oldest_plane)
            ring.append([np.array(fresh)])
        return ids

    def clear(self, column: int) -> None:
        """Drops a column's values. Later ones may have any width, and the old rows then read 0."""
        self.rows.columns[column] = self.rows.columns[column][:, :0].copy()

    def take(self, ids: np.ndarray) -> list[np.ndarray]:
        columns = self.rows.take(ids)
        for i, axis in self._axes.items():
            stacks = self._planes[i].take(columns[i])[0]
            columns[i] = np.moveaxis(stacks, ids.ndim, ids.ndim + axis)
        return columns

    def state(self) -> list[dict[str, Any]]:
        return [ring.state() for ring in (self.rows, *self._planes.values())]

    def restore(self, state: list[dict[str, Any]]) -> None:
        for ring, part in zip((self.rows, *self._planes.values()), state):
            ring.restore(part)
