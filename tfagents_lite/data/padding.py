"""The one place where sequences become dense, in a few fixed shapes, for a compiled update.

Padding repeats real steps and is masked, so it can never bring a NaN into a gradient.
"""

from typing import NamedTuple

import numpy as np

from tfagents_lite import quiet
from tfagents_lite.data.batch import SequenceBatch
from tfagents_lite.data.replay import FRAME, NEXT_FRAME, Sample
from tfagents_lite.specs.frames import next_power_of_two


class Packed(NamedTuple):
    """A batch's steps laid end to end in rows of one length. The arrays are [rows, length]."""

    steps: np.ndarray  # Which step of the batch lies here.
    mask: np.ndarray  # False for padding.
    restart: np.ndarray  # Where the memory starts again from a stored state.
    used_rows: int


def pack(batch: SequenceBatch, length: int) -> Packed:
    """Pads to a power of two of rows. Only the last used row and those after it hold padding."""
    used = -(-batch.steps // length)
    shape = (next_power_of_two(used), length)
    if length == 1:  # Without memory, flat steps need no ragged round trip.
        steps = np.append(np.arange(used), np.full(shape[0] - used, -1))[:, None]
    else:
        splits = np.minimum(np.arange(used + 1) * length, batch.steps)
        ragged = quiet.tensorflow().RaggedTensor
        rows = ragged.from_row_splits(np.arange(batch.steps), splits, validate=False)
        steps = rows.to_tensor(default_value=-1, shape=shape).numpy()
    starts = np.zeros(batch.steps + 1, bool)
    starts[batch.row_splits] = True
    restart = starts[steps]
    restart[:, 0] = True
    return Packed(np.maximum(steps, 0), steps >= 0, restart, used)


class WindowShape(NamedTuple):
    """How much of an episode an update reads around each sampled step."""

    burn_in: int
    length: int
    n_step: int
    recurrent: bool


class Windows(NamedTuple):
    """Parts of episodes for several updates. The arrays are [updates, time, windows, ...]."""

    frames: list[np.ndarray]  # With memory all of them; without, the first and the last.
    arrays: dict[str, np.ndarray]
    ids: np.ndarray  # The steps that are learned from. Padding repeats the last of them.


def windows(sample: Sample, updates: int, shape: WindowShape, rng: np.random.Generator) -> Windows:
    replay, first = sample.replay, sample.ids.reshape(updates, -1)
    if shape.recurrent:
        # A window starts a random way before its step, so that episodes' starts get their share.
        back = [first]
        for _ in range(shape.length - 1 + shape.burn_in):
            back.append(replay.preceding(back[-1]))
        lead = rng.integers(shape.length, size=first.shape)[:, None]
        positions = lead + np.arange(shape.burn_in, -1, -1)[:, None]
        before = np.take_along_axis(np.stack(back, axis=1), positions, axis=1)
        first = before[:, -1]
    else:
        before = first[:, None]
    ids = np.empty((updates, shape.length + shape.n_step - 1, first.shape[1]), np.int64)
    ids[:, 0] = first
    for time in range(1, ids.shape[1]):
        ids[:, time] = replay.following(ids[:, time - 1])
    real = np.ones(ids.shape, np.float32)
    real[:, 1:] = ids[:, 1:] != ids[:, :-1]
    links, actions, rewards, terminated = replay.steps.take(ids)
    arrays = {
        "action": actions[:, : shape.length],
        "reward": rewards,
        "terminated": terminated.astype(np.float32),
        "real": real,
    }
    if shape.recurrent:
        frames = [replay.steps.take(before)[0][..., FRAME], links[..., NEXT_FRAME]]
        restart = np.zeros((updates, before.shape[1] + ids.shape[1], ids.shape[2]), np.float32)
        restart[:, 0] = 1
        restart[:, 1 : before.shape[1]] = before[:, 1:] == before[:, :-1]
        arrays["restart"] = restart
    else:
        frames = [links[:, :1, :, FRAME], links[:, -1:, :, NEXT_FRAME]]
    taken = replay.frames.take(np.concatenate(frames, axis=1))
    return Windows(taken, arrays, ids[:, : shape.length])
