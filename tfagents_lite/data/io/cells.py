"""Converts a table's cells to arrays. Every error names its row and column."""

import ast
import collections
import difflib
import math
import re
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from tfagents_lite.errors import UserError, require
from tfagents_lite.specs.leaves import LARGEST_FLOAT32, BoxSpec, DiscreteSpec, Spec
from tfagents_lite.user_warnings import warn_once

Names = Sequence[Hashable]

_CATEGORICAL = "pandas.Categorical(column, categories=[...], ordered=True)"
_BOOLEANS = {"true": "1", "false": "0", "yes": "1", "no": "0"}
# NumPy prints arrays with spaces where a Python list has commas.
_MISSING_COMMA = re.compile(r"(?<=[^\s,\[(])\s+(?=[^\s,\])])")


class Cells:
    """Reads and checks the columns of a pandas DataFrame.

    Methods take `rows` as positions, and errors name a row by its label in the index.
    """

    def __init__(self, table: Any) -> None:
        self.pandas = require("pandas", extra="logs")
        if not isinstance(table, self.pandas.DataFrame):
            raise UserError(
                f"from_table takes a pandas DataFrame, not {table!r:.60}. Read a file with pandas."
            )
        self.table = table
        self._counts = collections.Counter(table.columns)
        self._known = dict.fromkeys([*self._counts, *filter(None, table.index.names)])
        self._columns: dict[Hashable, Any] = {}

    def __contains__(self, name: Hashable) -> bool:
        return name in self._known

    def closest(self, name: Hashable) -> Hashable | None:
        """A column whose name looks like this one."""
        plain = {str(other).strip().lower(): other for other in self._known}
        close = difflib.get_close_matches(str(name).lower(), plain, 1, 0.8)
        return plain[close[0]] if close else None

    def check_present(self, name: Any, role: str, advice: str = "") -> None:
        """Raises unless exactly one column has this name. `role` is the argument that gave it."""
        if isinstance(name, bool) or not self.pandas.api.types.is_hashable(name):
            raise UserError(f"{role} takes the name of a column, not {name!r:.60}.")
        if self._counts[name] > 1:
            raise UserError(f"The table has several columns {name!r}. Rename or drop the others.")
        if name not in self:
            close = self.closest(name)
            known = (
                f"Its columns are {list(self._known)!r:.200}. If those are not the file's, check "
                "sep= and skiprows= of pandas.read_csv."
            )
            hint = known if close is None else f"Is it {close!r}?"
            raise UserError(f"The table has no column {name!r} for {role}. {hint}{advice}")

    def column(self, name: Hashable, rows: np.ndarray | None = None) -> Any:
        """A Series, which may also be a level of the index."""
        if name not in self._counts:
            values = self.table.index.get_level_values(name).array
        elif (values := self._columns.get(name)) is None:
            values = self._columns[name] = self.table[name].array
        return self.pandas.Series(values if rows is None else values.take(rows), copy=False)

    def row_label(self, row: int) -> str:
        """How an error names a row."""
        index = self.table.index
        label = index[row : row + 1].tolist()[0]
        return f"{label}" if index.is_unique else f"{label} (at position {row})"

    def error(self, row: int, names: Names, problem: str) -> UserError:
        where = f"column {names[0]!r}" if len(names) == 1 else f"columns {list(names)!r:.120}"
        return UserError(f"Row {self.row_label(row)}, {where}: {problem}")

    def raise_if_any(
        self, is_wrong: np.ndarray, rows: np.ndarray, name: Hashable, problem: str
    ) -> None:
        """Raises for the first wrong cell, if there is one. `problem` follows its value."""
        if is_wrong.any():
            row = rows[is_wrong].min()
            value = self.column(name, np.array([row])).tolist()[0]
            raise self.error(row, [name], f"{value!r:.60} {problem}")

    def are_empty(self, names: Names, rows: np.ndarray) -> np.ndarray:
        """For each row, whether all of the named columns are empty."""
        empty = np.ones(len(rows), bool)
        for name in names:
            if not empty.any():
                break
            empty[empty] = _are_missing(self.column(name, rows[empty]))
        return empty

    def non_empty(self, name: Hashable, rows: np.ndarray) -> Any:
        """The cells as a Series. Raises if one is empty."""
        cells = self.column(name, rows)
        if (is_missing := _are_missing(cells)).any():
            problem = "the cell is empty or NaN. Fill it, or drop its episode."
            if (labels := getattr(cells.dtype, "categories", None)) is not None:
                problem = (
                    f"the cell held a name outside the categories {list(labels)!r:.120}, which "
                    "pandas turns into NaN, or it is empty. Correct it, or drop its episode."
                )
            raise self.error(rows[is_missing].min(), [name], problem)
        return cells

    def numbers(self, name: Hashable, rows: np.ndarray, advice: str = "") -> np.ndarray:
        """One finite number from each cell, which may hold it as text."""
        cells = self.non_empty(name, rows)
        if cells.dtype.kind in "biuf":
            values = cells.to_numpy()
        else:
            text = cells.astype(str).str.strip().str.lower().replace(_BOOLEANS)
            values = self.pandas.to_numeric(text, errors="coerce").to_numpy(float, na_value=np.nan)
            problem = (
                "is not a number. If the file writes numbers with commas, give pandas decimal= or "
                f"thousands=.{advice}"
            )
            self.raise_if_any(np.isnan(values), rows, name, problem)
        if values.dtype.kind == "f":
            is_large = np.abs(values) > np.float64(LARGEST_FLOAT32)
            self.raise_if_any(is_large, rows, name, "is infinite, or too large for float32.")
        return values

    def booleans(self, name: Hashable, rows: np.ndarray) -> np.ndarray:
        """One boolean from each cell."""
        values = self.numbers(name, rows)
        self.raise_if_any((values != 0) & (values != 1), rows, name, "is neither true nor false.")
        return values == 1

    def leaf(self, spec: Spec, names: Names, rows: np.ndarray) -> Any:
        """A batch of a leaf's values, from one column for each number or from one for all."""
        if not isinstance(spec, BoxSpec | DiscreteSpec):
            return [_unnested(cell) for cell in self.non_empty(names[0], rows).tolist()]
        if len(names) == 1 and (math.prod(spec.shape) > 1 or self._holds_arrays(names[0], rows)):
            values = self._arrays(spec, names[0], rows)
        else:
            columns = [self._scalars(spec, i, name, rows) for i, name in enumerate(names)]
            values = np.stack(columns, axis=1)
        return values.reshape(len(rows), *spec.shape)

    def _holds_arrays(self, name: Hashable, rows: np.ndarray) -> bool:
        first = self.column(name, rows[:1]).iloc[0]
        if isinstance(first, str):
            return first.startswith("[")
        return self.pandas.api.types.is_list_like(first)

    def _scalars(
        self, spec: BoxSpec | DiscreteSpec, position: int, name: Hashable, rows: np.ndarray
    ) -> np.ndarray:
        if isinstance(spec, BoxSpec):
            values = self.numbers(name, rows)
            if spec.dtype == np.uint8:
                is_wrong = (values < 0) | (values > 255) | (values % 1 != 0)
                self.raise_if_any(is_wrong, rows, name, "is not a whole number from 0 to 255.")
            return values
        first = int(spec.start.flat[position])
        count = int(spec.n.flat[position])
        if self._holds_names(name):
            return self._codes(name, rows, count) + first
        advice = f" For names, use {_CATEGORICAL}, in the order of the space's values."
        values = self.numbers(name, rows, advice)
        is_wrong = (values < first) | (values >= first + count) | (values % 1 != 0)
        self.raise_if_any(
            is_wrong, rows, name, f"is not an integer from {first} to {first + count - 1}."
        )
        return values

    def _holds_names(self, name: Hashable) -> bool:
        """Whether a column is categorical, with categories that are not all numbers."""
        labels = getattr(self.column(name).dtype, "categories", None)
        if labels is None or labels.dtype.kind in "biuf":
            return False
        return self.pandas.to_numeric(labels.astype(str).astype(object), errors="coerce").hasnans

    def _codes(self, name: Hashable, rows: np.ndarray, count: int) -> np.ndarray:
        cells = self.non_empty(name, rows).cat
        found = f"The column {name!r} has the {len(cells.categories)} categories"
        found += f" {list(cells.categories)!r:.120}"
        if len(cells.categories) != count:
            raise UserError(
                f"{found}, but its space has {count} values. List them all, in the space's "
                f"order: {_CATEGORICAL}."
            )
        if count > 1 and not cells.ordered and cells.categories.is_monotonic_increasing:
            warn_once(
                f"{found}, in alphabetical order, as pandas infers them. They are read as the "
                f"space's values in that order. To state the order, use {_CATEGORICAL}."
            )
        return cells.codes.to_numpy(np.int64)

    def _arrays(self, spec: BoxSpec | DiscreteSpec, name: Hashable, rows: np.ndarray) -> np.ndarray:
        arrays = []
        for row, cell in zip(rows, self.non_empty(name, rows).tolist()):
            try:
                arrays.append(_as_array(cell, spec.shape))
            except (ValueError, TypeError, SyntaxError):
                problem = f"{cell!r:.60} is not an array of shape {spec.shape}."
                if isinstance(cell, str):
                    problem += " For a CSV file, write each array as `array.tolist()`."
                raise self.error(row, [name], problem) from None
        return np.stack(arrays)


def _are_missing(cells: Any) -> np.ndarray:
    if cells.dtype.kind == "f":  # Arrow and nullable columns tell NaN from a missing value.
        return np.isnan(cells.to_numpy(float, na_value=np.nan))
    return cells.isna().to_numpy()


def _unnested(cell: Any) -> Any:
    """Parquet gives every axis but the last back as an array of objects. These become lists."""
    if isinstance(cell, np.ndarray) and cell.dtype == object and cell.ndim:
        return [_unnested(item) for item in cell]
    if isinstance(cell, dict):
        return {key: _unnested(item) for key, item in cell.items()}
    return cell


def _as_array(cell: Any, shape: tuple[int, ...]) -> np.ndarray:
    if isinstance(cell, str):  # As a CSV file holds it. `title` turns JSON's true into Python's.
        cell = ast.literal_eval(_MISSING_COMMA.sub(",", cell.strip().title()))
    array = np.asarray(_unnested(cell))
    if array.dtype == object:
        array = np.array(array.tolist(), float)
    if array.dtype.kind not in "biuf" or (array.ndim > 1 and array.shape != shape):
        raise ValueError
    return array.reshape(shape)
