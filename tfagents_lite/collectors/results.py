"""How episodes went: returns, lengths and the figures that environments report in `info`."""

import numbers
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tfagents_lite.data.batch import SequenceBatch
from tfagents_lite.errors import UserError

SUCCESS_KEY = "is_success"  # Reported unasked.
LARGEST_REWARD = 3e38  # Rewards are stored as float32.


class EpisodeResult(NamedTuple):
    """How an episode went for one player."""

    player: int
    policy: str
    total: float
    length: int
    # The last value of each watched key that appeared. Format 1 stored none.
    infos: dict[str, float] = {}  # noqa: RUF012


class CollectResult(NamedTuple):
    batches: dict[str, SequenceBatch]  # By policy.
    episodes: list[list[EpisodeResult]]  # For each finished episode, one result for each player.
    steps: int


def check_info_keys(info_keys: str | Iterable[str], name: str = "info_keys") -> tuple[str, ...]:
    """Returns the keys as a tuple. A lone string is one key."""
    are_several = isinstance(info_keys, Iterable) and not isinstance(info_keys, str)
    keys: tuple[Any, ...] = tuple(info_keys) if are_several else (info_keys,)
    if not all(isinstance(key, str) and key for key in keys):
        raise UserError(f'{name} takes names such as ("profit",), but is {info_keys!r:.60}.')
    return tuple(dict.fromkeys(keys))


class InfoWatcher:
    """Picks the wanted figures out of `info` dicts."""

    def __init__(self, asked: Sequence[str]) -> None:
        self._asked = asked
        self.keys = tuple(dict.fromkeys([*asked, SUCCESS_KEY]))

    def read(self, info: Mapping[str, object], figures: dict[str, float]) -> None:
        """Writes over `figures` what one player's `info` holds."""
        for key in self.keys:
            if key in info and (figure := self.figure(key, info[key])) is not None:
                figures[key] = figure

    def figures(self, key: str, values: object) -> tuple[np.ndarray, np.ndarray]:
        """`figure` for many rows. Returns the known figures, and which rows those belong to."""
        rows = values if isinstance(values, np.ndarray | list) else [values]
        if isinstance(rows, np.ndarray) and rows.dtype.kind in "fiub" and rows.size == len(rows):
            return rows.ravel(), np.arange(len(rows))
        figures = [self.figure(key, value) for value in rows]
        known = [row for row, figure in enumerate(figures) if figure is not None]
        return np.array([figures[row] for row in known]), np.array(known, int)

    def figure(self, key: str, value: object) -> float | None:
        """None stands for a figure that is not known yet."""
        if isinstance(value, numbers.Real):
            return float(value)
        if hasattr(value, "__array__"):
            array = np.asarray(value)
            if array.size == 1 and array.dtype.kind in "fiub":
                return float(array.item())
        if value is None or key not in self._asked:
            return None
        raise UserError(f'info["{key}"] is {value!r:.60}, but info_keys needs one number.')


def as_reward(reward: object) -> float:
    try:
        value = float(reward.item() if isinstance(reward, np.ndarray) else reward)  # type: ignore[arg-type]
    except (TypeError, ValueError):
        raise UserError(f"reward is {reward!r:.60}, not one number.") from None
    if not -LARGEST_REWARD < value < LARGEST_REWARD:
        raise UserError(f"reward is {'NaN' if np.isnan(value) else 'infinite'} ({value}).")
    return value


def as_rewards(rewards: object, is_step: np.ndarray) -> np.ndarray:
    """`as_reward` for an array whose last axis is rows. Where there was no step, it is 0."""
    given = np.asarray(rewards)
    if given.dtype.kind not in "fiub" or given.size != is_step.size:
        raise UserError(f"reward is {rewards!r:.60}, not a number for each of {len(is_step)} rows.")
    values = np.where(is_step, given.reshape(is_step.shape), np.float64(0))
    is_sound = np.abs(values) < LARGEST_REWARD
    if not is_sound.all():
        place = tuple(np.argwhere(~is_sound)[0])
        fault = "NaN" if np.isnan(values[place]) else "infinite"
        raise UserError(f"reward is {fault} in row {place[-1]}.")
    return values
