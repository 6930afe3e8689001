"""A table's cells as arrays. Every fault is reported with its row and column."""

import difflib
import math
import re
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from tfagents_lite.errors import UserError, require
from tfagents_lite.specs.leaves import LARGEST_FLOAT32, BoxSpec, DiscreteSpec, Spec

Names = Sequence[Hashable]

_TRUTHS = {"true": 1, "false": 0, "yes": 1, "no": 0}
_BETWEEN_NUMBERS = re.compile(r"[\s,\[\]()]+")


class Cells:
    """Reads a pandas DataFrame. `rows` are positions, and messages give the index's labels."""

    def __init__(self, table: Any) -> None:
        self.pandas = require("pandas", extra="logs")
        if not isinstance(table, self.pandas.DataFrame):
            raise UserError(
                f"from_table takes a pandas DataFrame, not {table!r:.60}. Read a file with pandas."
            )
        self.table = table

    def check_present(self, name: Hashable, role: str, cure: str = "") -> None:
        known = [*self.table.columns, *filter(None, self.table.index.names)]
        if list(self.table.columns).count(name) > 1:
            raise UserError(f"The table has several columns {name!r}. Rename or drop the others.")
        if name not in known:
            plain = {str(other).strip().lower(): other for other in known}
            close = difflib.get_close_matches(str(name).lower(), plain, 1, 0.8)
            advice = f"Is it {plain[close[0]]!r}?" if close else f"Its columns are {known!r:.200}."
            raise UserError(f"The table has no column {name!r} for {role}. {advice}{cure}")

    def column(self, name: Hashable, rows: np.ndarray | None = None) -> Any:
        """A Series, which may also be a level of the index."""
        if name in self.table.columns:
            values = self.table[name].array
        else:
            values = self.table.index.get_level_values(name).array
        return self.pandas.Series(values if rows is None else values.take(rows), copy=False)

    def place(self, row: int) -> str:
        index = self.table.index
        label = index[row : row + 1].tolist()[0]
        return f"{label}" if index.is_unique else f"{label} (at position {row})"

    def fault(self, row: int, names: Names, problem: str) -> UserError:
        where = f"column {names[0]!r}" if len(names) == 1 else f"columns {list(names)!r:.120}"
        return UserError(f"Row {self.place(row)}, {where}: {problem}")

    def refuse(self, is_wrong: np.ndarray, rows: np.ndarray, name: Hashable, problem: str) -> None:
        """Raises for the first wrong cell, if there is one. `problem` follows its value."""
        if is_wrong.any():
            row = rows[is_wrong].min()
            value = self.column(name, np.array([row])).tolist()[0]
            raise self.fault(row, [name], f"{value!r:.60} {problem}")

    def are_empty(self, names: Names, rows: np.ndarray) -> np.ndarray:
        """For each row, whether all of these cells are."""
        empty = np.ones(len(rows), bool)
        for name in names:
            empty[empty] = self.column(name, rows[empty]).isna().to_numpy()
        return empty

    def filled(self, name: Hashable, rows: np.ndarray) -> Any:
        cells = self.column(name, rows)
        if cells.hasnans:
            row = rows[cells.isna().to_numpy()].min()
            raise self.fault(row, [name], "the cell is empty or NaN. Fill it, or drop its episode.")
        return cells

    def numbers(self, name: Hashable, rows: np.ndarray, cure: str = "") -> np.ndarray:
        """One finite number from each cell. Text that spells one will do."""
        cells = self.filled(name, rows)
        if cells.dtype.kind in "biuf":
            values = cells.to_numpy()
        else:
            text = cells.astype(str).str.strip().str.lower()
            values = self.pandas.to_numeric(text, errors="coerce").to_numpy(float, na_value=np.nan)
            values = np.where(np.isnan(values), text.map(_TRUTHS).to_numpy(float), values)
            if (is_text := np.isnan(values)).any():
                if re.fullmatch(r"[-+]?[\d.]*,[\d.,]+(e[-+]?\d+)?", text[is_text].iloc[0]):
                    cure = " Tell pandas what its comma means, with decimal= or thousands=."
                self.refuse(is_text, rows, name, f"is not a number.{cure}")
        if values.dtype.kind == "f":
            is_large = np.abs(values) > np.float64(LARGEST_FLOAT32)
            self.refuse(is_large, rows, name, "is infinite, or too large for float32.")
        return values

    def flags(self, name: Hashable, rows: np.ndarray) -> np.ndarray:
        values = self.numbers(name, rows)
        self.refuse((values != 0) & (values != 1), rows, name, "is neither true nor false.")
        return values == 1

    def leaf(self, spec: Spec, names: Names, rows: np.ndarray) -> Any:
        """A batch of a leaf's values, from one column for each number or from one for all."""
        if not isinstance(spec, BoxSpec | DiscreteSpec):
            return self.filled(names[0], rows).tolist()
        if len(names) < math.prod(spec.shape) or self._holds_arrays(names[0], rows):
            values = self._arrays(spec, names[0], rows)
        else:
            columns = [self._entry(spec, i, name, rows) for i, name in enumerate(names)]
            values = np.stack(columns, axis=1)
        return values.reshape(len(rows), *spec.shape)

    def _holds_arrays(self, name: Hashable, rows: np.ndarray) -> bool:
        first = self.column(name, rows[:1]).iloc[0]
        return first.startswith("[") if isinstance(first, str) else np.ndim(first) > 0

    def _entry(
        self, spec: BoxSpec | DiscreteSpec, entry: int, name: Hashable, rows: np.ndarray
    ) -> np.ndarray:
        if isinstance(spec, BoxSpec):
            values = self.numbers(name, rows)
            if spec.dtype == np.uint8:
                is_wrong = (values < 0) | (values > 255) | (values % 1 != 0)
                self.refuse(is_wrong, rows, name, "is not a whole number from 0 to 255.")
            return values
        first = int(spec.start.flat[entry])
        count = int(spec.n.flat[entry])
        labels = getattr(self.column(name, rows[:1]).dtype, "categories", None)
        if labels is not None and labels.dtype.kind not in "biuf":
            if len(labels) != count:
                raise UserError(
                    f"The column {name!r} has the {len(labels)} categories {list(labels)!r:.120}, "
                    f"but its space has {count} choices. List them all, in the choices' order."
                )
            return self.filled(name, rows).cat.codes.to_numpy(np.int64) + first
        cure = (
            " For names, use pandas.Categorical(column, categories=[...]), in the choices' order."
        )
        values = self.numbers(name, rows, cure)
        is_wrong = (values < first) | (values >= first + count) | (values % 1 != 0)
        self.refuse(is_wrong, rows, name, f"is not a choice from {first} to {first + count - 1}.")
        return values

    def _arrays(self, spec: BoxSpec | DiscreteSpec, name: Hashable, rows: np.ndarray) -> np.ndarray:
        arrays = []
        for row, cell in zip(rows, self.filled(name, rows).tolist()):
            try:
                arrays.append(_as_array(cell, spec.shape))
            except (ValueError, TypeError):
                problem = f"{cell!r:.60} is not an array of shape {spec.shape}."
                raise self.fault(row, [name], problem) from None
        return np.stack(arrays)


def _as_array(cell: Any, shape: tuple[int, ...]) -> np.ndarray:
    if isinstance(cell, str):  # As a list or an array comes back from a CSV file.
        words = filter(None, _BETWEEN_NUMBERS.split(cell.lower()))
        cell = [float(_TRUTHS.get(word, word)) for word in words]
    array = np.asarray(cell)
    if array.dtype == object:  # Parquet gives a matrix back as an array of arrays.
        array = np.array(array.tolist(), float)
    if array.dtype.kind not in "biuf" or (array.ndim > 1 and array.shape != shape):
        raise ValueError
    return array.reshape(shape)
