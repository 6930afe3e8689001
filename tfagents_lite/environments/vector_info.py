"""Reads the info of a vector environment, in either of Gymnasium's two forms."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tfagents_lite.errors import UserError

# A dict of batched values, or a dict (or None) for each row, as `DictInfoToList` makes it.
VectorInfo = Mapping[Any, Any] | Sequence[Mapping[Any, Any] | None]


class RowValues(NamedTuple):
    """The values of one info key, and the rows that have it."""

    rows: np.ndarray
    values: Any  # For those rows alone: a nest of batched arrays, or a list.


def read_info(info: VectorInfo, key: str, count: int) -> RowValues | None:
    """Reads one key from the info of `count` sub-environments. None if no row has it."""
    if not isinstance(info, Mapping):
        found = {
            row: row_info[key] for row, row_info in enumerate(info) if row_info and key in row_info
        }
        return RowValues(np.array(list(found)), list(found.values())) if found else None
    if info.get(key) is None:
        return None
    flags = info.get(f"_{key}")
    rows = np.arange(count) if flags is None else np.flatnonzero(flags)
    try:
        return RowValues(rows, take_rows(info[key], rows)) if len(rows) else None
    except (IndexError, TypeError):
        raise UserError(
            f'info["{key}"] is {info[key]!r:.60}, not a value for each of {count} rows.'
        ) from None


def take_rows(values: Any, rows: np.ndarray) -> Any:
    """Copies some rows of a nest of batched values, without Gymnasium's `_key` flags."""
    if isinstance(values, Mapping):
        flags = {f"_{key}" for key in values}
        return {key: _take_flagged(values, key, rows) for key in values if key not in flags}
    if isinstance(values, tuple):
        return tuple(take_rows(part, rows) for part in values)
    if isinstance(values, list):
        return [values[row] for row in rows]
    return None if values is None else np.asarray(values)[rows]


def _take_flagged(values: Mapping[Any, Any], key: object, rows: np.ndarray) -> Any:
    """Rows that lack the key get None."""
    taken = take_rows(values[key], rows)
    flags = values.get(f"_{key}")
    if flags is None or isinstance(taken, Mapping) or flags[rows].all():
        return taken
    return [value if flag else None for value, flag in zip(taken, flags[rows])]


def has_key(info: VectorInfo, key: str) -> bool:
    """Whether any row has this key."""
    if isinstance(info, Mapping):
        return key in info
    return any(row_info and key in row_info for row_info in info)


def select_rows(info: Any, rows: np.ndarray) -> VectorInfo:
    """The info of some of the rows, with Gymnasium's `_key` flags."""
    if isinstance(info, Mapping):
        return {key: select_rows(values, rows) for key, values in info.items()}
    return take_rows(info, rows)
