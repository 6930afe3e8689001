"""The replay buffer's frames. Stacked images share their planes, and sets hold no padding."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tfagents_lite.data.replay.ring import SLACK, Ring
from tfagents_lite.data.replay.set_store import SetStore, sets_among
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
    """For a stack, a row holds the ids of its planes. For a set, it says where the elements are."""

    def __init__(self, columns: Sequence[Column], capacity: int) -> None:
        size = int(capacity * SLACK) + 64
        self.rows = Ring(size)
        self._axes = {i: a for i, c in enumerate(columns) if (a := _stack_axis(c)) is not None}
        self._planes = {i: Ring(size) for i in self._axes}
        self._sets = [SetStore(self.rows, columns, span) for span in sets_among(columns)]

    @property
    def nbytes(self) -> int:
        rings = [self.rows, *self._planes.values(), *(store.elements for store in self._sets)]
        return sum(ring.row_bytes * min(ring.end, ring.size) for ring in rings)

    @property
    def largest_set(self) -> int:
        """The most elements, nodes or edges in a frame that it holds, as they would be padded."""
        return max([store.largest for store in self._sets]) if self._sets else 0

    def append(
        self, frames: list[np.ndarray], stored: dict[int, int], oldest_needed: Callable[[], int]
    ) -> None:
        """Adds frames, except at the positions in `stored`, which maps them to their ids."""
        self.rows.make_room(len(frames[0]) - len(stored), oldest_needed)
        if self._axes:
            frames = [
                self._add_planes(i, column, stored, oldest_needed) if i in self._axes else column
                for i, column in enumerate(frames)
            ]
        if len(stored) == 1 and 0 in stored:  # One environment's episode goes on.
            frames = [column[1:] for column in frames]
        elif stored:
            is_new = np.ones(len(frames[0]), bool)
            is_new[list(stored)] = False
            frames = [column.compress(is_new, axis=0) for column in frames]
        self._append_rows(frames)

    def _append_rows(self, columns: list[np.ndarray]) -> None:
        for store in self._sets:
            columns = store.store_elements(columns)
        self.rows.append(columns)

    def _add_planes(
        self, column: int, images: np.ndarray, stored: dict[int, int], oldest: Callable[[], int]
    ) -> np.ndarray:
        ring = self._planes[column]
        stacks = np.moveaxis(images, self._axes[column] + 1, 1)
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
            # A copy of a view with moved axes would go pixel by pixel, at a third of the speed.
            columns[i] = np.stack(np.unstack(stacks, axis=ids.ndim), axis=-1) if axis else stacks
        for store in self._sets:
            columns = store.fetch_elements(columns)
        return columns

    def state(self) -> list[dict[str, Any]] | dict[str, Any]:
        rings = [ring.state() for ring in (self.rows, *self._planes.values())]
        if not self._sets:
            return rings
        # Chunks are known by their place, so these rows must not lie where padded ones did.
        return {"rings": rings, "sets": [store.elements.state() for store in self._sets]}

    def restore(self, state: list[dict[str, Any]] | dict[str, Any]) -> None:
        if not state:
            return
        rows, *planes = state["rings"] if isinstance(state, dict) else state
        for ring, part in zip(self._planes.values(), planes):
            ring.restore(part)
        if isinstance(state, dict):
            self.rows.restore(rows)
            for store, part in zip(self._sets, state["sets"]):
                store.restore(part)
        else:  # It has no sets, or is of format 1, which padded them in the rows.
            self.rows.restore(rows | {"chunks": []})
            for chunk in rows["chunks"]:
                self._append_rows(chunk.read())
