"""Takes frames from a batch by their real size, so that one large set does not pad the others."""

import numpy as np

from tfagents_lite.data.batch import SequenceBatch
from tfagents_lite.data.replay.set_store import sets_among
from tfagents_lite.specs.frames import Frame, padded_size, previous_power_of_two

SMALL_SET = 64  # Up to here, padding costs less than more calls and shapes would.
WORKING_BYTES = 2**26
ELEMENT_BYTES = 512  # What a network makes of one element, node or edge.
CHOICE_BYTES = 16


class SizedFrames:
    """A batch's frames, with what it costs to give them to a network."""

    def __init__(self, batch: SequenceBatch) -> None:
        self._interface = batch.interface
        self._columns = batch.frames.columns()
        spans = sets_among(batch.interface.columns().columns())
        masks = [self._columns[span.stop] for span in spans]
        self._elements = sum(mask.shape[1] for mask in masks)
        self._large_sets = [
            (span, np.count_nonzero(mask, axis=1))
            for span, mask in zip(spans, masks)
            if mask.shape[1] > SMALL_SET
        ]

    @property
    def has_large_sets(self) -> bool:
        return bool(self._large_sets)

    @property
    def frame_bytes(self) -> int:
        return sum(column[:1].nbytes for column in self._columns)

    @property
    def max_frames(self) -> int:
        """How many frames a network may be given, if their number is free. A power of two."""
        working = self._elements * ELEMENT_BYTES + self._interface.action.num_options * CHOICE_BYTES
        return previous_power_of_two(max(WORKING_BYTES // (self.frame_bytes + working), 1))

    def take(self, rows: np.ndarray) -> Frame:
        """Large sets are padded only to the largest among these rows, which may have any shape."""
        columns = list(self._columns)
        for span, counts in self._large_sets:
            size = padded_size(int(counts[rows].max()))
            for position in range(span.start, span.stop + 1):
                columns[position] = columns[position][:, :size]
        # `take` is quicker than indexing, but would copy the whole of a sliced column first.
        taken = [c.take(rows, axis=0) if c.flags.c_contiguous else c[rows] for c in columns]
        return self._interface.name_columns(taken)
