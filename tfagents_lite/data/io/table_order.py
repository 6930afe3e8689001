"""Sorts a table's rows into episodes. Returns the sorted rows, and each episode's row count."""

import logging
from collections.abc import Hashable

import numpy as np

from tfagents_lite.data.io.cells import Cells, Names

_TIMES = ("date", "datetime", "datetime64", "time", "timedelta", "timedelta64", "period")
_STEP_ADVICE = "If this column does not order the rows, pass step=False."


def by_ids(
    cells: Cells, rows: np.ndarray, episode: Hashable | None, step: Hashable | None
) -> tuple[np.ndarray, np.ndarray]:
    """Groups rows by episode id, in order of first appearance. Without ids, each is an episode."""
    if episode is None:
        if step is not None:
            rows = rows[np.argsort(_times(cells, step, rows), kind="stable")]
        return rows, np.ones(len(rows), np.int64)
    codes = _episode_numbers(cells, episode, rows)
    sizes = np.bincount(codes)
    if step is None:
        return rows[np.argsort(codes, kind="stable")], sizes
    times = _times(cells, step, rows)
    order = np.lexsort((times, codes))
    rows, codes, times = rows[order], codes[order], times[order]
    is_repeat = (codes[1:] == codes[:-1]) & (times[1:] == times[:-1])
    cells.raise_if_any(is_repeat, rows[1:], step, f"comes twice in its episode. {_STEP_ADVICE}")
    if times.dtype.kind in "iuf":
        _warn_of_gaps(np.diff(times)[codes[1:] == codes[:-1]], step)
    return rows, sizes


def _warn_of_gaps(strides: np.ndarray, step: Hashable) -> None:
    """A column that counts steps shows dropped rows, but days without trading look the same."""
    gaps = np.count_nonzero(strides > 1)
    if gaps and np.count_nonzero(strides == 1) > gaps:
        logging.getLogger("tfagents_lite").warning(
            f"The column {step!r} skips numbers in {gaps:,} places. If rows were dropped there, "
            "the steps on both sides are wrongly joined: start a new episode id after each gap."
        )


def by_flags(
    cells: Cells, rows: np.ndarray, flags: Names, step: Hashable | None, outcome: Names
) -> tuple[np.ndarray, np.ndarray]:
    """Splits consecutive rows at `flags`. A row with no `outcome` holds a final observation."""
    if step is not None:
        times = _times(cells, step, rows)
        if len(np.unique(times)) == len(times):  # It counts through the whole table.
            order = np.argsort(times)
            rows, times = rows[order], times[order]
    is_flagged = np.zeros(len(rows), bool)
    for name in flags:
        has_value = ~cells.are_empty([name], rows)
        is_flagged[has_value] |= cells.booleans(name, rows[has_value])
    is_last = is_flagged.copy()
    has_final_row = np.flatnonzero(is_flagged[:-1] & cells.are_empty(outcome, rows[1:]))
    is_last[has_final_row + 1] = True
    is_last[has_final_row] = False
    is_last[-1] = True
    if step is not None:
        problem = (
            "does not follow the row before it, which ends no episode. Without episode=, episodes "
            f"must be consecutive, oldest row first. {_STEP_ADVICE}"
        )
        cells.raise_if_any(~is_last[:-1] & (times[1:] <= times[:-1]), rows[1:], step, problem)
    return rows, np.diff(np.flatnonzero(is_last), prepend=-1)


def _episode_numbers(cells: Cells, name: Hashable, rows: np.ndarray) -> np.ndarray:
    codes, labels = cells.non_empty(name, rows).factorize()
    ids = labels.to_numpy()
    if ids.dtype.kind in "fO":
        problem = (
            "is too large for a float to hold exactly, so episodes may have merged. Read the ids "
            f"as text: pandas.read_csv(..., dtype={{{name!r}: str}})."
        )
        cells.raise_if_any(
            np.array([_is_inexact(label) for label in ids])[codes], rows, name, problem
        )
    if ids.dtype.kind not in "biuf":
        text = labels.astype(str).str.strip()  # 7, "7" and "7 " are one episode.
        problem = "is blank. Give the row its episode's id, or drop it."
        cells.raise_if_any(np.asarray(text == "", bool)[codes], rows, name, problem)
        codes = text.factorize()[0][codes]
    return codes.astype(rows.dtype)


def _is_inexact(label: object) -> bool:
    """Whether the next whole number could have been rounded to this one."""
    return isinstance(label, float | np.floating) and not abs(np.spacing(label)) <= 1


def _times(cells: Cells, name: Hashable, rows: np.ndarray) -> np.ndarray:
    column = cells.column(name)
    if column.dtype.kind in "mM" or cells.pandas.api.types.infer_dtype(column) in _TIMES:
        return cells.non_empty(name, rows).factorize(sort=True)[0]
    return cells.numbers(name, rows, f" For times, use pandas.to_datetime(column). {_STEP_ADVICE}")
