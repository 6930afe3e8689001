"""What an update reads from a replay buffer or dataset around each sampled step."""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tfagents_lite.data import padding
from tfagents_lite.data.dataset import Dataset, DatasetSample
from tfagents_lite.data.extras import ENV_DISCOUNT, EXTRA
from tfagents_lite.data.replay.buffer import ReplayBuffer, Sample, StoredSteps
from tfagents_lite.data.sequences import TERMINATED
from tfagents_lite.errors import UserError
from tfagents_lite.specs import previous_step
from tfagents_lite.specs.frames import Frame, PolicySpec, widen
from tfagents_lite.specs.interface import Interface


class WindowShape(NamedTuple):
    """A window is the consecutive steps that an update reads around a sampled one."""

    burn_in: int
    length: int  # Steps that are learned from; 1 without memory.
    n_step: int


class Windows(NamedTuple):
    """Parts of episodes for several updates. The arrays are [updates, time, windows, ...].

    `arrays` holds "action", "reward", "terminated" and "exists", and the steps' extras. With
    memory it also holds "restart", for each frame; "real", for the steps to learn from; and
    "weight", [updates, windows].
    """

    frames: Frame  # With memory all of them; without, the first and the last.
    arrays: dict[str, np.ndarray]
    ids: np.ndarray  # The steps that are learned from. Padding repeats the last of them.


def single_steps(sample: Sample | DatasetSample, updates: int, n_step: int) -> Windows:
    """Reads n-step transitions. Steps beyond an episode's end repeat its last one."""
    replay = sample.replay
    if n_step == 1:
        ids = sample.ids.reshape(updates, 1, -1)
        exists = _ones(ids.shape)
    else:
        ids, follows = _follow(replay, sample.ids.reshape(updates, -1), n_step)
        exists = follows.astype(np.float32)
    steps = replay.read(ids)
    frames = replay.read_frames(np.concatenate([steps.frame[:, :1], steps.next_frame[:, -1:]], 1))
    if frames.memory.size:
        frames = frames._replace(memory=frames.memory[..., :0])
    arrays = _arrays(steps)
    arrays["exists"] = exists
    return Windows(frames, arrays, ids[:, :1])


@functools.lru_cache(maxsize=16)
def _ones(shape: tuple[int, ...]) -> np.ndarray:
    ones = np.ones(shape, np.float32)
    ones.flags.writeable = False
    return ones


def sequences(
    sample: Sample | DatasetSample,
    updates: int,
    shape: WindowShape,
    policy_spec: PolicySpec,
    rng: np.random.Generator,
) -> Windows:
    """Reads windows for a recurrent policy, each at a random offset over its sampled step.

    A window is cut to its episode, and drawn in proportion to the steps that it holds. So its
    weight is the inverse of that, and every step of an episode counts the same.
    """
    replay = sample.replay
    back = [sample.ids]
    for _ in range(shape.length + shape.burn_in):
        back.append(replay.preceding(back[-1]))
    earlier = np.stack(back, axis=1)  # [windows, distance]; an episode's first step repeats.
    known = (earlier[:, 1:] != earlier[:, :-1]).sum(axis=1)
    lead = rng.integers(shape.length, size=len(sample))
    kept_lead = np.minimum(lead, known)
    first = earlier[np.arange(len(sample)), kept_lead]

    ids, exists = _follow(replay, first, shape.length + shape.n_step - 1)
    room = shape.length - (lead - kept_lead)
    real = exists[:, : shape.length] & (np.arange(shape.length) < room[:, None])
    steps = replay.read(ids[exists])
    arrays = _pad(_arrays(steps), exists)

    # A frame follows each step, and the first step's own comes before those.
    has_frame = np.column_stack([np.ones(len(sample), bool), exists])
    before = np.column_stack(
        [earlier[np.arange(len(sample)), np.minimum(kept_lead + 1, known)], ids]
    )
    frame_ids = np.column_stack([replay.read(first).frame, replay.read(ids).next_frame])
    follows = np.column_stack([kept_lead < known, exists])
    frames = _pad(_frames(replay, policy_spec, frame_ids, before, follows, has_frame), has_frame)
    restart = np.zeros(has_frame.shape, np.float32)
    restart[:, 0] = (kept_lead == known) | (shape.burn_in == 0)

    if shape.burn_in:
        # These run backwards from the window, so that their padding comes to lie before them.
        distance = kept_lead[:, None] + np.arange(1, shape.burn_in + 1)
        has_frame = distance <= known[:, None]
        # At an episode's start this is not read, but padding needs a frame to copy.
        has_frame[:, 0] = True
        frame_ids = replay.read(np.take_along_axis(earlier, distance, axis=1)).frame
        before = replay.preceding(np.take_along_axis(earlier, distance, axis=1))
        follows = distance < known[:, None]
        burn_in = _pad(
            _frames(replay, policy_spec, frame_ids, before, follows, has_frame), has_frame
        )
        pairs = zip(burn_in.columns(), frames.columns())
        columns = [_join_in_time(backwards[:, ::-1], window) for backwards, window in pairs]
        frames = replay.interface.name_columns(columns)
        follows[:, -1] = False
        restart = np.column_stack([~follows[:, ::-1], restart]).astype(np.float32)

    def time_major(values: np.ndarray) -> np.ndarray:
        return values.reshape(updates, len(sample) // updates, *values.shape[1:]).swapaxes(1, 2)

    arrays |= {"exists": exists.astype(np.float32), "real": real.astype(np.float32)}
    arrays = {name: time_major(values) for name, values in (arrays | {"restart": restart}).items()}
    counts = real.sum(axis=1)
    mean_count = counts.reshape(updates, -1).mean(axis=1, keepdims=True)
    arrays["weight"] = (mean_count / counts.reshape(updates, -1)).astype(np.float32)
    learned = np.take_along_axis(ids, np.minimum(np.arange(shape.length), counts[:, None] - 1), 1)
    return Windows(frames.map(time_major), arrays, time_major(learned))


def join_windows(online: Windows, offline: Windows, interface: Interface) -> Windows:
    """Gives each update the windows of both, with the extras that the online steps have."""
    if EXTRA + ENV_DISCOUNT in online.arrays.keys() ^ offline.arrays.keys():
        for part in (online, offline):
            part.arrays.setdefault(EXTRA + ENV_DISCOUNT, np.ones_like(part.arrays["reward"]))
    if lacking := online.arrays.keys() - offline.arrays.keys():
        name = min(lacking).removeprefix(EXTRA)
        raise UserError(f"The collected steps have the extra {name!r}, but the logged ones do not.")
    columns = [_join(pair) for pair in zip(online.frames.columns(), offline.frames.columns())]
    arrays = {
        name: np.concatenate([values, offline.arrays[name]], axis=min(values.ndim - 1, 2))
        for name, values in online.arrays.items()
    }
    return Windows(interface.name_columns(columns), arrays, _join([online.ids, offline.ids]))


def _join(parts: Sequence[np.ndarray]) -> np.ndarray:
    """Along the windows. One part may lack masks, or have smaller sets."""
    shape = max(part.shape[3:] for part in parts)
    rows = [part.reshape(math.prod(part.shape[:3]), *part.shape[3:]) for part in parts]
    wide = [widen(flat, shape).reshape(p.shape[:3] + shape) for flat, p in zip(rows, parts)]
    return np.concatenate(wide, axis=2, dtype=parts[0].dtype, casting="unsafe")


def _follow(
    replay: ReplayBuffer | Dataset, first: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Returns `count` steps from each of `first` along axis 1, and which of them exist."""
    ids = np.empty((len(first), count, *first.shape[1:]), np.int64)
    ids[:, 0] = first
    exists = np.ones(ids.shape, bool)
    for time in range(1, count):
        ids[:, time] = replay.following(ids[:, time - 1])
        exists[:, time] = ids[:, time] != ids[:, time - 1]
    return ids, exists


def _arrays(steps: StoredSteps) -> dict[str, np.ndarray]:
    terminated = (steps.end == TERMINATED).astype(np.float32)
    arrays = {"action": steps.action, "reward": steps.reward, "terminated": terminated}
    for name, values in steps.extras.items():
        arrays[EXTRA + name] = values
    return arrays


def _pad(values: Any, exists: np.ndarray) -> Any:
    splits = np.append(0, np.cumsum(exists.sum(axis=1)))
    return padding.pad(values, splits, exists.shape, with_copies=True)


def _join_in_time(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The two were read apart, so their sets may be padded to different sizes."""
    if first.shape[2:] == second.shape[2:]:
        return np.concatenate([first, second], axis=1)
    shape = max(first.shape[2:], second.shape[2:])
    parts = [
        widen(part.reshape(-1, *part.shape[2:]), shape).reshape(part.shape[:2] + shape)
        for part in (first, second)
    ]
    return np.concatenate(parts, axis=1)


def _frames(
    replay: ReplayBuffer | Dataset,
    policy_spec: PolicySpec,
    frame_ids: np.ndarray,
    before: np.ndarray,
    follows: np.ndarray,
    wanted: np.ndarray,
) -> Frame:
    """Reads the wanted frames end to end. `before` is the step before each, where it `follows` one.

    Another policy's frames get a memory of zeros, but for the previous action and reward.
    """
    frames = replay.read_frames(frame_ids[wanted])
    if frames.memory.shape[1] != policy_spec.memory_size:
        frames = frames._replace(
            memory=np.zeros((wanted.sum(), policy_spec.memory_size), np.float32)
        )
    if policy_spec.feeds_reward:
        lacking = np.flatnonzero(follows[wanted] & ~frames.memory.any(axis=1))
        steps = replay.read(before[wanted][lacking])
        previous_step.set_action(replay.interface.action, frames.memory, steps.action, lacking)
        reward = steps.reward if steps.env_reward is None else steps.env_reward
        previous_step.set_reward(frames.memory, reward, lacking)
    return frames
