"""Specs of fixed size, and how their values become arrays."""

import abc
import copy
import math
import numbers
from collections.abc import Mapping
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from tfagents_lite.errors import UserError
from tfagents_lite.specs.frames import stack
from tfagents_lite.user_warnings import warn_once

_FLOAT32 = np.dtype(np.float32)
LARGEST_FLOAT32 = float(np.finfo(np.float32).max)
LARGEST_EXACT = 2**24  # Up to here, float32 holds every integer.

SpecNest: TypeAlias = "Spec | dict[Any, SpecNest] | tuple[SpecNest, ...]"


class Column(NamedTuple):
    """One of the arrays that hold a value. A leading size of None varies from step to step."""

    name: str
    shape: tuple[Any, ...]  # Of int, after any leading None.
    dtype: type
    start: Any = None  # For discrete values, which are stored from 0: what to add.

    @property
    def variable(self) -> bool:
        return self.shape[:1] == (None,)

    def zeros(self, elements: int = 0) -> np.ndarray:
        return np.zeros([elements if size is None else size for size in self.shape], self.dtype)


class Spec(abc.ABC):
    """A leaf of a nest. It checks values, and says which arrays hold them."""

    @abc.abstractmethod
    def columns(self) -> list[Column]:
        """The arrays that hold one value."""

    @abc.abstractmethod
    def store(self, value: object) -> list[np.ndarray]:
        """Copies a value into one array per column, or raises a ValueError that describes it."""

    def store_rows(self, values: Any) -> list[np.ndarray]:
        """`store` for a batch of values. Each column has a leading axis."""
        by_column = zip(*map(self.store, values))
        return [stack(rows, column.variable) for rows, column in zip(by_column, self.columns())]

    @abc.abstractmethod
    def describe(self) -> dict[str, Any]:
        """Returns the kind and the constructor's arguments as plain values."""

    @property
    @abc.abstractmethod
    def width(self) -> int:
        """How many numbers a network sees, per element if the size varies."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Spec) and self.describe() == other.describe()


def as_array(value: object) -> np.ndarray:
    """`np.asarray`, which also reads numbers of mixed types, such as a pandas row's."""
    array = np.asarray(value)
    if array.dtype.kind == "O" and all(map(_is_number, array.flat)):
        return array.astype(np.float64)
    return array


def _is_number(value: object) -> bool:
    return isinstance(value, numbers.Number | np.bool_) and not isinstance(value, complex)


def _numbers(value: object, shape: tuple[int, ...]) -> np.ndarray:
    array = as_array(value)
    if array.dtype.kind not in "fiub":
        if isinstance(value, Mapping):
            raise ValueError(f"is a dict of {list(value)!r:.60}, not numbers. Declare a Dict space")
        if array.dtype.kind == "O" and array.ndim == 1:
            names = list(value.keys()) if hasattr(value, "keys") else range(len(array))
            name, odd = next(pair for pair in zip(names, array) if not _is_number(pair[1]))
            raise ValueError(f"holds {odd!r:.40} at {name!r}, not numbers")
        raise ValueError(f"is {value!r:.60}, not numbers")
    if array.shape != shape:
        raise ValueError(f"has shape {array.shape}, not {shape}")
    return array


def _check_finite(array: np.ndarray) -> None:
    # One dot product is the quickest test. It may overflow, so a failure is checked again.
    if not math.isfinite(np.vdot(array, array)) and not np.isfinite(array).all():
        raise ValueError("holds NaN" if np.isnan(array).any() else "holds an infinite number")


def _plain(array: np.ndarray) -> float | list[Any]:
    """One number if all entries are equal, and else nested lists."""
    uniform = array.size and (array == array.flat[0]).all()
    return array.flat[0].item() if uniform else array.tolist()


class BoxSpec(Spec):
    """An array of numbers between bounds. It is stored as float32, unless it is uint8.

    Args:
        shape: The size of each axis.
        dtype: The dtype of the environment's values, and of the actions that it gets.
        low: The lower bound: one number, or an array that broadcasts to `shape`.
        high: The upper bound, likewise. Bounds scale actions, and are not enforced on observations.
    """

    def __init__(
        self,
        shape: tuple[int, ...],
        dtype: DTypeLike = np.float32,
        low: ArrayLike = -np.inf,
        high: ArrayLike = np.inf,
    ) -> None:
        self.shape = tuple(int(size) for size in shape)
        self.dtype = np.dtype(dtype)
        self.low = np.broadcast_to(np.asarray(low, np.float64), self.shape)
        self.high = np.broadcast_to(np.asarray(high, np.float64), self.shape)
        self._stored: type = np.uint8 if self.dtype == np.uint8 else np.float32
        is_short = self._stored is np.float32 and len(self.shape) == 1 and self.shape[0] <= 32
        self._short_shape = self.shape if is_short else None
        self._label = "A Box"

    def labelled(self, label: str) -> Self:
        """A copy whose warnings call it `label`."""
        other = copy.copy(self)
        other._label = label
        return other

    def columns(self) -> list[Column]:
        return [Column("", self.shape, self._stored)]

    def store(self, value: Any, leading: tuple[int, ...] = ()) -> list[np.ndarray]:
        # The commonest observation, a short and sound float32 vector, takes the fewest calls.
        if (
            value.__class__ is np.ndarray
            and value.dtype is _FLOAT32
            and value.shape == self._short_shape
            and not leading
            and math.isfinite(sum(value.tolist()))
        ):
            return [value.copy()]
        given = _numbers(value, leading + self.shape)
        if self._stored is np.float32:
            # One dot product finds NaN, infinite and large numbers alike.
            wide = given if given.dtype.kind == "f" else given.astype(np.float64)
            if not float(np.vdot(wide, wide)) < LARGEST_EXACT**2:
                self._check_large(given)
            return [given.astype(np.float32, order="C")]
        if given.dtype != np.uint8:
            _check_finite(given)
            if given.min() < 0 or given.max() > 255 or (given % 1).any():
                raise ValueError(f"holds {given.dtype} values that are not whole and in 0..255")
        return [given.astype(np.uint8, order="C")]

    def _check_large(self, given: np.ndarray) -> None:
        _check_finite(given)
        if given.dtype.itemsize < 4 or given.dtype == np.float32:
            return
        large = given[np.abs(given) > LARGEST_EXACT].astype(np.float64)
        if (np.abs(large) > LARGEST_FLOAT32).any():
            raise ValueError(f"holds {np.abs(large).max():g}, which is too large for float32")
        if (large.astype(np.float32) != large).any():
            warn_once(
                f"{self._label} holds numbers beyond {LARGEST_EXACT:,}, which are rounded to "
                "float32, so that close ones become equal. Subtract an offset in the environment, "
                "or number ids from 0."
            )

    def store_rows(self, values: Any) -> list[np.ndarray]:
        return self.store(values, (len(values),))

    def describe(self) -> dict[str, Any]:
        bounds = {"low": _plain(self.low), "high": _plain(self.high)}
        return {"kind": "box", "shape": list(self.shape), "dtype": self.dtype.name, **bounds}

    @property
    def width(self) -> int:
        return math.prod(self.shape)

    def __repr__(self) -> str:
        dtype = "" if self.dtype == np.float32 else f", {self.dtype}"
        return f"Box({_plain(self.low)!s:.40}, {_plain(self.high)!s:.40}, {self.shape}{dtype})"


class DiscreteSpec(Spec):
    """A Discrete, MultiDiscrete or MultiBinary space: one of `n` options, or an array of those.

    Args:
        n: The number of options, or an array of such numbers.
        start: The value of the first option: one number, or an array shaped like `n`.
        dtype: The dtype of an array of actions.
        binary: Marks a MultiBinary space, whose masks have a form of their own.
    """

    def __init__(
        self, n: ArrayLike, start: ArrayLike = 0, dtype: DTypeLike = np.int64, binary: bool = False
    ) -> None:
        self.n = np.asarray(n, np.int64)
        if (self.n < 1).any():
            raise UserError(f"A discrete spec needs at least one choice, but n is {self.n}.")
        self.shape = self.n.shape
        self.start = np.broadcast_to(np.asarray(start, np.int64), self.shape)
        self.dtype = np.dtype(dtype)
        self.binary = binary
        self._lone_range = range(0) if self.shape else range(self.start, self.start + self.n)

    def columns(self) -> list[Column]:
        return [Column("", self.shape, np.int32, _plain(self.start))]

    def store(self, value: object) -> list[np.ndarray]:
        if isinstance(value, int | np.integer) and int(value) in self._lone_range:
            return [np.array(int(value) - self._lone_range.start, np.int32)]
        return self._store(_numbers(value, self.shape))

    def store_rows(self, values: Any) -> list[np.ndarray]:
        return self._store(_numbers(values, (len(values), *self.shape)))

    def _store(self, given: np.ndarray) -> list[np.ndarray]:
        if given.dtype.kind == "f":
            _check_finite(given)
        index = given - self.start
        if ((index < 0) | (index >= self.n) | (index % 1 != 0)).any():
            raise ValueError(f"is {given.tolist()!r:.60}, outside {self}")
        return [np.asarray(index, np.int32, order="C")]

    def describe(self) -> dict[str, Any]:
        values = {"n": self.n.tolist(), "start": _plain(self.start), "dtype": self.dtype.name}
        return {"kind": "discrete", **values, "binary": self.binary}

    @property
    def width(self) -> int:
        return int(self.n.sum())

    def __repr__(self) -> str:
        if self.binary:
            return f"MultiBinary({self.shape})"
        start = f", start={_plain(self.start)}" if self.start.any() else ""
        return f"{'Multi' if self.shape else ''}Discrete({self.n.tolist()!r:.60}{start})"


class TextSpec(Spec):
    """A string, stored as character numbers from 1, with 0 after its end.

    Args:
        max_length: The most characters in a value.
        characters: Every character that may occur, in any order.
    """

    def __init__(self, max_length: int, characters: str) -> None:
        self.max_length = int(max_length)
        self.characters = "".join(sorted(set(characters)))
        self._numbers = {character: i for i, character in enumerate(self.characters, 1)}

    def columns(self) -> list[Column]:
        return [Column("", (self.max_length,), np.int32)]

    def store(self, value: object) -> list[np.ndarray]:
        if not isinstance(value, str) or len(value) > self.max_length:
            raise ValueError(f"is {value!r:.60}, not text of at most {self.max_length} characters")
        if unknown := set(value) - self._numbers.keys():
            raise ValueError(f"holds {min(unknown)!r}, which is not in its character set")
        array = np.zeros(self.max_length, np.int32)
        array[: len(value)] = [self._numbers[character] for character in value]
        return [array]

    def describe(self) -> dict[str, Any]:
        return {"kind": "text", "max_length": self.max_length, "characters": self.characters}

    @property
    def width(self) -> int:
        return self.max_length * len(self.characters)

    def __repr__(self) -> str:
        return f"Text({self.max_length})"
