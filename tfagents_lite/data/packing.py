"""A rollout as rows of one length, in a few fixed shapes, for a compiled update."""

from typing import NamedTuple

import numpy as np

from tfagents_lite.data import padding
from tfagents_lite.data.batch import SequenceBatch
from tfagents_lite.specs.frames import Frame, next_power_of_two


class Packed(NamedTuple):
    """The arrays are [rows, length, ...]. Rows after the used ones are padding."""

    frames: Frame
    steps: dict[str, np.ndarray]  # The given arrays, "real", and with memory "restart".
    used_rows: int


def pack(
    batch: SequenceBatch, steps: dict[str, np.ndarray], length: int | None, apart: bool = False
) -> Packed:
    """Lays the sequences end to end, so that short ones cost no padding.

    `steps` holds one entry for each step. Without a `length` there is no memory, and each step is
    a row of its own. With `apart`, each sequence starts a new row, and is padded to its end.
    """
    width = length or 1
    place = np.arange(batch.steps)
    if apart:
        place -= np.repeat(batch.row_splits[:-1], batch.lengths)
    splits = np.append(np.flatnonzero(place % width == 0), batch.steps)
    used = len(splits) - 1
    shape = (next_power_of_two(used), width)
    real = np.arange(width) < np.pad(np.diff(splits), (0, shape[0] - used))[:, None]
    if length is None:
        rows = np.where(real, np.arange(shape[0])[:, None], 0)
        frame_rows = batch.frame_of_step[rows]
        frames = batch.frames.map(lambda column: column.take(frame_rows, axis=0))
        steps = {name: values[rows] for name, values in steps.items()}
    else:
        restart = np.zeros(batch.steps, np.float32)
        restart[batch.row_splits[:-1]] = 1
        restart[splits[:-1]] = 1
        frame_rows = batch.frame_of_step
        flat = batch.frames.map(lambda column: column[frame_rows]), steps | {"restart": restart}
        frames, steps = padding.pad(flat, splits, shape, with_copies=True)
    return Packed(frames, steps | {"real": real.astype(np.float32)}, used)
