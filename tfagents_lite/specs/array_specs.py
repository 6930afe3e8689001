"""`tf.TensorSpec` and the array specs of TF-Agents, as Gymnasium spaces."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from tfagents_lite.errors import UserError
from tfagents_lite.specs.actions import OPEN_BOUND
from tfagents_lite.specs.layout import Path, children, label

# By name, since neither TensorFlow nor `compat` can be imported here.
_CLASSES = {"ArraySpec", "TensorSpec"}


def is_array_spec(value: object) -> bool:
    return any(base.__name__ in _CLASSES for base in type(value).__mro__)


def numpy_dtype(dtype: Any) -> np.dtype:
    return np.dtype(getattr(dtype, "as_numpy_dtype", dtype))


def dtype_limits(dtype: np.dtype) -> tuple[float, float]:
    """The least and the greatest value of a dtype."""
    if dtype.kind == "f":
        return float(np.finfo(dtype).min), float(np.finfo(dtype).max)
    if dtype.kind in "iu":
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    if dtype.kind == "b":
        return 0, 1
    raise UserError(f"A spec holds numbers or booleans, not {dtype}.")


def as_space(spec: Any, root: str, path: Path = ()) -> spaces.Space[Any]:
    """Converts an array spec, or a nest of them.

    Under the root "action", booleans and bounded integers are discrete. All else is a Box.
    """
    if isinstance(spec, Mapping | tuple | list):
        parts = {key: as_space(child, root, (*path, key)) for key, child in children(spec)}
        return spaces.Dict(parts) if isinstance(spec, Mapping) else spaces.Tuple(parts.values())
    if not is_array_spec(spec):
        raise UserError(f"The spec of {label(root, path)} is {spec!r:.60}, not an array spec.")
    dtype = numpy_dtype(spec.dtype)
    if dtype.kind not in "fiub":
        raise UserError(f"{label(root, path)} is {spec}, not numbers. Text needs spaces.Text.")
    if getattr(spec.shape, "rank", 0) is None or None in tuple(spec.shape):
        raise UserError(
            f"{label(root, path)} has the open shape {spec.shape}. Leave out the batch axis; a "
            "size that varies needs spaces.Sequence."
        )
    shape = tuple(spec.shape)
    least, greatest = dtype_limits(dtype)
    low = np.full(shape, getattr(spec, "minimum", least), dtype)
    high = np.full(shape, getattr(spec, "maximum", greatest), dtype)
    if dtype.kind == "f":
        low[low == least] = -np.inf
        high[high == greatest] = np.inf
    elif root == "action" and (hasattr(spec, "minimum") or dtype.kind == "b"):
        counts = high.astype(np.float64) - low + 1
        if (counts < OPEN_BOUND).all():
            if not shape:
                return spaces.Discrete(int(counts), start=int(low))
            return spaces.MultiDiscrete(counts.astype(np.int64), start=low.astype(np.int64))
    if dtype.kind == "b":
        return spaces.Box(0, 1, shape, dtype.type)
    return spaces.Box(low, high, shape, dtype.type)
