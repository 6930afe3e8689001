"""Finds where a table's episodes start and end, and which rows only hold a final observation."""

import logging
import math
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from tfagents_lite.data.io import table_order
from tfagents_lite.data.io.cells import Cells, Names
from tfagents_lite.data.io.table_columns import Columns
from tfagents_lite.errors import UserError

_ROWS_PER_CHUNK = 2**19


class Episodes(NamedTuple):
    """A table's episodes. Every array but `order` has one entry for each."""

    order: np.ndarray  # The table's rows, episode after episode.
    starts: np.ndarray  # Where each episode begins in `order`.
    lengths: np.ndarray  # In steps.
    has_final_row: np.ndarray  # Whether a row after the steps holds the final observation.
    terminated: np.ndarray

    def pick(self, chosen: np.ndarray) -> "Episodes":
        order, *per_episode = self
        return Episodes(order, *(values[chosen] for values in per_episode))


def find_episodes(
    cells: Cells, columns: Columns, actions: Names, splits_at_flags: bool
) -> Episodes:
    """Sorts the rows into episodes. A truncated one with no final observation loses its last step.

    Args:
        cells: The table.
        columns: Its columns, with the defaults filled in.
        actions: The columns of the action.
        splits_at_flags: Whether end flags, and not ids, separate the episodes.
    """
    # The columns that are empty in a row which only holds a final observation.
    outcome = [*([] if columns.reward is None else [columns.reward]), *actions]
    rows = _non_blank_rows(cells, outcome[0])
    if splits_at_flags:
        order, sizes = table_order.by_flags(cells, rows, columns.end_flags, columns.step, outcome)
    else:
        order, sizes = table_order.by_ids(cells, rows, columns.episode, columns.step)
    del rows  # As large as `order`, and no longer needed.
    starts = np.cumsum(sizes) - sizes
    last_rows = order[starts + sizes - 1]
    has_final_row = cells.are_empty(outcome, last_rows) & (sizes > 1)
    lengths = np.where(has_final_row, sizes - 1, sizes)
    if isinstance(columns.terminated, bool):
        terminated = np.full(len(sizes), columns.terminated)
    else:
        terminated = cells.booleans(columns.terminated, order[starts + lengths - 1])
        has_flag = has_final_row & ~cells.are_empty([columns.terminated], last_rows)
        terminated[has_flag] |= cells.booleans(columns.terminated, last_rows[has_flag])
    lacks_final = ~terminated & ~has_final_row
    if columns.next_observation is None and lacks_final.any():
        if columns.episode is None and not splits_at_flags:
            raise UserError(
                f"Row {cells.row_label(last_rows[lacks_final].min())} did not terminate, and has "
                "no next observation: episode=None makes each row a whole episode. Name "
                "next_observation=, or truncated= if episodes are consecutive, or pass "
                "terminated=True if the rows are unrelated."
            )
        lengths[lacks_final] -= 1
        has_final_row |= lacks_final
        if not lengths.any():
            raise UserError("No row has a next observation. Name next_observation=.")
        _report_lost_steps(cells, columns.reward, order, last_rows[lacks_final])
    elif columns.mask is not None and columns.next_mask is None and lacks_final.any():
        raise UserError(
            f"The episode of row {cells.row_label(last_rows[lacks_final].min())} goes on in its "
            "next_observation, whose legal actions mask= does not give. Name next_mask=."
        )
    return Episodes(order, starts, lengths, has_final_row, terminated).pick(lengths > 0)


def _non_blank_rows(cells: Cells, column: Hashable) -> np.ndarray:
    """Spreadsheets leave blank rows. Only those in which `column` is empty are looked at."""
    rows = np.arange(len(cells.table), dtype=np.int32 if len(cells.table) < 2**31 else np.int64)
    blank = rows[cells.column(column).isna().to_numpy()]
    blank = blank[cells.table.iloc[blank].isna().all(axis=1).to_numpy()]
    if len(blank) == len(rows):
        raise UserError("The table has no rows.")
    return np.delete(rows, blank)


def _report_lost_steps(
    cells: Cells, reward: Hashable | None, rows: np.ndarray, lost_rows: np.ndarray
) -> None:
    found = (
        f"{len(lost_rows):,} episodes count as truncated, and the table lacks their final "
        "observations. Their last rows serve as those, and not as steps"
    )
    advice = (
        "If they terminated, say so with terminated=. Otherwise, name next_observation= to keep "
        "those rows."
    )
    if reward is not None:
        lost_count, lost = _nonzero_rewards(cells, reward, lost_rows)
        count, total = _nonzero_rewards(cells, reward, rows)
        if lost_count and lost_count == count:
            raise UserError(f"{found}, but they hold every reward. {advice}")
        found += (
            f". That leaves out {lost_count:,} of the {count:,} rewards other than 0, worth "
            f"{lost:g} of a total of {total:g}"
        )
    logging.getLogger("tfagents_lite").warning(f"{found}. {advice}")


def _nonzero_rewards(cells: Cells, reward: Hashable, rows: np.ndarray) -> tuple[int, float]:
    """How many of these rows have a reward other than 0, and the sum of those."""
    count, total = 0, 0.0
    for chunk in np.array_split(rows, math.ceil(len(rows) / _ROWS_PER_CHUNK)):
        rewards = cells.numbers(reward, chunk[~cells.are_empty([reward], chunk)])
        count += int(np.count_nonzero(rewards))
        total += float(rewards.sum(dtype=float))
    return count, total
