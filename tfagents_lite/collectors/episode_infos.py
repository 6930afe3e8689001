"""Reads the entries of `info` that are reported for each episode: last values, and sums."""

import math
import numbers
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tfagents_lite.collectors.results import SUCCESS_KEY
from tfagents_lite.errors import UserError


class InfoValues(NamedTuple):
    """One key's latest value in the episode of each row of a batched environment."""

    values: np.ndarray
    is_known: np.ndarray


def infos_at(infos: Mapping[str, InfoValues], positions: np.ndarray) -> list[dict[str, float]]:
    """Returns the known values at each of some positions in the flattened arrays."""
    found: list[dict[str, float]] = [{} for _ in range(len(positions))]
    for key, (values, is_known) in infos.items():
        known = np.flatnonzero(is_known.ravel()[positions])
        for index, value in zip(known.tolist(), values.ravel()[positions[known]].tolist()):
            found[index][key] = value
    return found


class EpisodeInfoReader:
    """Checks and converts those entries. A value of None counts as absent.

    Attributes:
        keys: Those whose last value is reported: the run's `info_keys`, and "is_success".
        summed: Those whose sum is reported in place of that.
    """

    def __init__(self, info_keys: Sequence[str], info_sums: Sequence[str]) -> None:
        self._asked_by = dict.fromkeys(info_keys, "info_keys") | dict.fromkeys(
            info_sums, "info_sums"
        )
        self.keys = tuple(k for k in dict.fromkeys([*info_keys, SUCCESS_KEY]) if k not in info_sums)
        self.summed = tuple(info_sums)

    def read(self, info: Mapping[str, object], latest: dict[str, float]) -> None:
        """Writes over `latest` what one player's `info` holds."""
        for key in self.keys:
            if key in info and (value := self._number(key, info[key])) is not None:
                latest[key] = value

    def add_up(self, info: Mapping[str, object], sums: dict[str, float]) -> None:
        """Adds one step of one player to `sums`."""
        for key in self.summed:
            if key in info and (value := self._number(key, info[key])) is not None:
                if not math.isfinite(value):
                    raise _not_finite(key, value)
                sums[key] += value

    def read_rows(self, key: str, values: object) -> tuple[np.ndarray, np.ndarray]:
        """Returns the numbers among the values of many rows, and which rows those belong to."""
        rows = values if isinstance(values, np.ndarray | list) else [values]
        if isinstance(rows, np.ndarray) and rows.dtype.kind in "fiub" and rows.size == len(rows):
            return rows.ravel(), np.arange(len(rows))
        found = [self._number(key, value) for value in rows]
        known = [row for row, value in enumerate(found) if value is not None]
        return np.array([found[row] for row in known]), np.array(known, int)

    def _number(self, key: str, value: object) -> float | None:
        if isinstance(value, numbers.Real):
            return float(value)
        if hasattr(value, "__array__"):
            array = np.asarray(value)
            if array.size == 1 and array.dtype.kind in "fiub":
                return float(array.item())
        if value is None or key not in self._asked_by:
            return None
        raise UserError(
            f'info["{key}"] is {value!r:.60}, but {self._asked_by[key]} needs one number.'
        )


def check_summands(key: str, values: np.ndarray) -> np.ndarray:
    """Returns one key's values for many steps, if they can be added up."""
    is_finite = np.isfinite(values)
    if not is_finite.all():
        raise _not_finite(key, values[~is_finite][0])
    return values


def _not_finite(key: str, value: float) -> UserError:
    return UserError(f'info["{key}"] is {value}, but info_sums needs a finite number.')
