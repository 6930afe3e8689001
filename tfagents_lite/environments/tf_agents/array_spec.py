"""Descriptions of arrays. Nests of them are accepted wherever spaces are."""

from collections.abc import Iterable, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from tfagents_lite.environments.tf_agents import nests
from tfagents_lite.errors import UserError
from tfagents_lite.specs.array_specs import dtype_limits, numpy_dtype


class ArraySpec:
    """An array of one shape and dtype.

    Args:
        shape: The size of each axis. A single number has the shape `()`.
        dtype: A NumPy or TensorFlow dtype.
        name: A label, which takes no part in comparisons.
    """

    def __init__(self, shape: Iterable[int], dtype: DTypeLike, name: str | None = None) -> None:
        try:
            self.shape = tuple(int(size) for size in shape)
        except TypeError:
            raise UserError(f"A spec's shape looks like (4,) or (), but is {shape!r}.") from None
        self.dtype = numpy_dtype(dtype)
        self.name = name

    @staticmethod
    def from_array(array: ArrayLike, name: str | None = None) -> "ArraySpec":
        """The spec of `array`, labelled `name`."""
        return ArraySpec(np.shape(array), np.asarray(array).dtype, name)

    @staticmethod
    def from_spec(spec: "ArraySpec") -> "ArraySpec":
        """The shape, dtype and name of `spec`, without any bounds."""
        return ArraySpec(spec.shape, spec.dtype, spec.name)

    def replace(self, **changes: Any) -> Self:
        """A copy, with other values for the constructor's arguments named in `changes`."""
        return type(self)(**vars(self) | changes)

    def check_array(self, array: ArrayLike) -> bool:
        """Whether `array` has this shape and dtype, and lies within any bounds."""
        return self.mismatch(array) is None

    def mismatch(self, array: ArrayLike) -> str | None:
        """Says why `array` does not fit, if it doesn't."""
        if not isinstance(array, np.ndarray | np.generic | int | float):
            return f"is a {type(array).__name__}, not a NumPy array"
        given = np.asarray(array)
        if given.shape != self.shape:
            return f"has shape {given.shape}, but its spec has {self.shape}"
        if given.dtype != self.dtype:
            return f"has dtype {given.dtype}, but its spec has {self.dtype}"
        return None

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, ArraySpec):
            return False
        return self.shape == other.shape and self.dtype == other.dtype

    def __hash__(self) -> int:
        return hash((self.shape, self.dtype))

    def __repr__(self) -> str:
        fields = ", ".join(f"{key}={value}" for key, value in vars(self).items())
        return f"{type(self).__name__}({fields})"


class BoundedArraySpec(ArraySpec):
    """An array between two bounds, both included.

    As an action, a bounded integer is a discrete choice that starts at its minimum.

    Args:
        shape: The size of each axis. A single number has the shape `()`.
        dtype: A NumPy or TensorFlow dtype.
        minimum: One number or an array that broadcasts to `shape`. By default, the dtype's least.
        maximum: The same. By default, the dtype's greatest.
        name: A label, which takes no part in comparisons.
    """

    def __init__(
        self,
        shape: Iterable[int],
        dtype: DTypeLike,
        minimum: ArrayLike | None = None,
        maximum: ArrayLike | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(shape, dtype, name)
        least, greatest = dtype_limits(self.dtype)
        self.minimum = self._bound("minimum", least if minimum is None else minimum)
        self.maximum = self._bound("maximum", greatest if maximum is None else maximum)
        if (self.minimum > self.maximum).any():
            raise UserError(f"The minimum of {self} is above its maximum.")

    def _bound(self, what: str, given: ArrayLike) -> np.ndarray:
        bound = np.asarray(given)
        try:
            np.broadcast_to(bound, self.shape)
        except ValueError:
            raise UserError(
                f"A {what} of shape {bound.shape} does not fit a spec of shape {self.shape}."
            ) from None
        # Users write np.inf, or a huge number, for no bound on an integer too.
        least, greatest = dtype_limits(self.dtype)
        within = [min(max(number, least), greatest) for number in bound.ravel().tolist()]
        return np.array(within, self.dtype).reshape(bound.shape)

    @staticmethod
    def from_spec(spec: ArraySpec, name: str | None = None) -> "BoundedArraySpec":
        """A copy of `spec` with its bounds, or else its dtype's, and with another `name`."""
        minimum = getattr(spec, "minimum", None)
        maximum = getattr(spec, "maximum", None)
        return BoundedArraySpec(spec.shape, spec.dtype, minimum, maximum, name or spec.name)

    @property
    def num_values(self) -> np.ndarray | None:
        """How many values an integer can take. None for other dtypes."""
        if self.dtype.kind not in "iu":
            return None
        return self.maximum.astype(np.int64) - self.minimum.astype(np.int64) + 1

    def mismatch(self, array: ArrayLike) -> str | None:
        if problem := super().mismatch(array):
            return problem
        given = np.asarray(array)
        if self.dtype.kind == "f":  # The dtype's limits stand for infinite bounds.
            given = np.clip(given, *dtype_limits(self.dtype))
        inside = (self.minimum <= given) & (given <= self.maximum)
        if inside.all():
            return None
        at = np.unravel_index(inside.argmin(), self.shape)
        low = np.broadcast_to(self.minimum, self.shape)[at]
        high = np.broadcast_to(self.maximum, self.shape)[at]
        where = f" at {list(map(int, at))}" if at else ""
        return f"holds {given[at]}{where}, but its spec allows {low} to {high}"

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, BoundedArraySpec)
            and super().__eq__(other)
            and bool((self.minimum == other.minimum).all())
            and bool((self.maximum == other.maximum).all())
        )

    __hash__ = ArraySpec.__hash__


def is_bounded(spec: Any) -> bool:
    """Whether an array spec or a tensor spec has bounds."""
    return hasattr(spec, "minimum") and hasattr(spec, "maximum")


def is_discrete(spec: Any) -> bool:
    """Whether an array spec or a tensor spec is of integers."""
    return numpy_dtype(spec.dtype).kind in "iu"


def is_continuous(spec: Any) -> bool:
    """Whether an array spec or a tensor spec is of floating-point numbers."""
    return numpy_dtype(spec.dtype).kind == "f"


def check_arrays_nest(arrays: Any, spec: Any) -> bool:
    """Whether a nest of arrays fits a nest of specs.

    Args:
        arrays: The values.
        spec: Their specs.
    """
    return not any(nests.mismatches(spec, arrays, "value"))


def sample_spec_nest(
    structure: Any,
    rng: np.random.RandomState | np.random.Generator,
    outer_dims: Sequence[int] = (),
) -> Any:
    """Draws a value for each spec, uniformly within its bounds.

    Args:
        structure: A spec, or a nest of them.
        rng: The source of randomness.
        outer_dims: Axes to put before each spec's own.
    """

    def draw(spec: ArraySpec) -> np.ndarray:
        bounded = BoundedArraySpec.from_spec(spec)
        shape = (*outer_dims, *bounded.shape)
        if bounded.dtype.kind == "f":
            share = rng.uniform(size=shape)
            drawn = (1 - share) * bounded.minimum + share * bounded.maximum
            return np.asarray(np.clip(drawn, bounded.minimum, bounded.maximum), bounded.dtype)
        whole = np.random.default_rng(int.from_bytes(rng.bytes(8), "little"))
        return np.asarray(
            whole.integers(bounded.minimum, bounded.maximum, shape, bounded.dtype, endpoint=True)
        )

    return nests.map_leaves(draw, structure)


def sample_bounded_spec(spec: ArraySpec, rng: np.random.RandomState | np.random.Generator) -> Any:
    """Draws a value for `spec` from `rng`, uniformly within its bounds."""
    return sample_spec_nest(spec, rng)


def add_outer_dims_nest(structure: Any, outer_dims: Sequence[int]) -> Any:
    """Returns the specs of a batch.

    Args:
        structure: A spec, or a nest of them.
        outer_dims: Axes to put before each spec's own.
    """
    return nests.map_leaves(lambda spec: spec.replace(shape=(*outer_dims, *spec.shape)), structure)
