"""The replay buffer's sets, nodes and edges, end to end and without padding."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tfagents_lite.data.replay.ring import Ring
from tfagents_lite.data.sequences import ranges
from tfagents_lite.machine_memory import check_memory
from tfagents_lite.specs.frames import FEWEST_ELEMENTS, padded_size
from tfagents_lite.specs.leaves import Column
from tfagents_lite.specs.structured import Presence

FIRST, COUNT = range(2)  # What a frame's row holds in place of the mask.


def sets_among(columns: Sequence[Column]) -> list[slice]:
    """Each set's columns of values. Its mask follows them."""
    spans = []
    start = 0
    for position, column in enumerate(columns):
        if isinstance(column, Presence):
            spans.append(slice(start, position))
        if isinstance(column, Presence) or not column.variable:
            start = position + 1
    return spans


class SetStore:
    """One set of the frames in `rows`. There, its columns of values are empty."""

    def __init__(self, rows: Ring, columns: Sequence[Column], span: slice) -> None:
        self.elements = Ring(rows.size)
        self._rows = rows
        self._columns = columns[span]
        self._span = span
        self._mask = span.stop
        self._name = columns[span.stop].name.removesuffix("/mask")
        self._latest: dict[int, int] = {}  # By padded size: the last frame that has it.

    @property
    def largest(self) -> int:
        held = [size for size, frame in self._latest.items() if frame >= self._rows.start]
        return max(held, default=0)

    def store_elements(self, frames: list[np.ndarray]) -> list[np.ndarray]:
        """Stores the elements of frames that are about to join the rows, and returns those rows."""
        is_real = frames[self._mask] > 0
        counts = is_real.sum(axis=1)
        firsts = self.elements.end + np.cumsum(counts) - counts
        if self._columns and counts.any():
            self.elements.make_room(int(counts.sum()), self._oldest_needed)
            self.elements.append([values[is_real] for values in frames[self._span]])
        self._note_sizes(counts, self._rows.end)
        rows = list(frames)
        rows[self._span] = [np.zeros((len(counts), 0), np.uint8)] * len(self._columns)
        rows[self._mask] = np.column_stack([firsts, counts])
        return rows

    def fetch_elements(self, rows: list[np.ndarray]) -> list[np.ndarray]:
        """Undoes `store_elements`, for rows with any leading axes. It pads to the largest."""
        firsts = rows[self._mask][..., FIRST, None]
        counts = rows[self._mask][..., COUNT, None]
        size = padded_size(int(counts.max(initial=0)))
        check_memory(
            counts.size * size * (self.elements.row_bytes + 1),
            f"A sample of {counts.size:,} frames, with {self._name} padded to {size:,} elements,",
            "Lower batch_size, or keep fewer elements in the largest observations.",
        )
        is_real = np.arange(size) < counts
        padded = [np.zeros(is_real.shape + c.shape[1:], c.dtype) for c in self._columns]
        if counts.any():
            ids = ranges(firsts.ravel(), counts.ravel())
            for dense, values in zip(padded, self.elements.take(ids)):
                dense[is_real] = values
        frames = list(rows)
        frames[self._span] = padded
        frames[self._mask] = is_real.view(np.uint8)
        return frames

    def restore(self, state: dict[str, Any]) -> None:
        """Call after the rows have been restored."""
        self.elements.restore(state)
        held = np.arange(self._rows.start, self._rows.end) % self._rows.size
        self._note_sizes(self._rows.columns[self._mask][held, COUNT], self._rows.start)

    def _note_sizes(self, counts: np.ndarray, first_frame: int) -> None:
        sizes = 2 ** np.ceil(np.log2(np.maximum(counts, FEWEST_ELEMENTS))).astype(np.int64)
        self._latest.update(zip(sizes.tolist(), range(first_frame, first_frame + len(counts))))

    def _oldest_needed(self) -> int:
        rows = self._rows
        if not len(rows):
            return self.elements.end
        return int(rows.columns[self._mask][rows.start % rows.size, FIRST])
