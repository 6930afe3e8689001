"""What a collection returns, and the checks of the rewards that go into it."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from tfagents_lite.data.batch import SequenceBatch
from tfagents_lite.errors import UserError

SUCCESS_KEY = "is_success"  # Reported unasked.
LARGEST_REWARD = 3e38  # Rewards are stored as float32.


class EpisodeResult(NamedTuple):
    """How an episode went for one player.

    Attributes:
        player: The player's index, or the row of a batched environment.
        policy: The name of the policy that played it.
        total: The return, without discounting.
        length: The player's steps.
        infos: The last value of each of the `info_keys` that appeared, and the sum of each of the
            `info_sums` over the steps. A step that lacks the key adds 0.
    """

    player: int
    policy: str
    total: float
    length: int
    infos: dict[str, float] = {}  # noqa: RUF012


class CollectResult(NamedTuple):
    """One collection's steps, and the episodes that ended in it."""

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
        index = tuple(np.argwhere(~is_sound)[0])
        fault = "NaN" if np.isnan(values[index]) else "infinite"
        raise UserError(f"reward is {fault} in row {index[-1]}.")
    return values
