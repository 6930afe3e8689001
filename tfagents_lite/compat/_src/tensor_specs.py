"""Specs of tensors, and values that fit them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfagents_lite import UserError
from tfagents_lite.environments.tf_agents import ArraySpec, BoundedArraySpec, array_spec, nests
from tfagents_lite.parts import BoundedTensorSpec

TensorSpec = tf.TensorSpec
_WIDEST = 2**61  # Random integers lie within this, so that no range overflows.


def _with_shape(spec: Any, shape: Any) -> tf.TensorSpec:
    if array_spec.is_bounded(spec):
        return BoundedTensorSpec(shape, spec.dtype, spec.minimum, spec.maximum, spec.name)
    return tf.TensorSpec(shape, spec.dtype, spec.name)


def from_spec(spec: Any) -> Any:
    """Converts a nest of array specs to tensor specs. Tensor specs stay as they are."""

    def convert(leaf: Any) -> Any:
        if leaf is None or isinstance(leaf, tf.TensorSpec):
            return leaf
        if not isinstance(leaf, ArraySpec):
            raise UserError(f"Expected an ArraySpec or a TensorSpec, but got {leaf!r:.80}.")
        return _with_shape(leaf, leaf.shape)

    return tf.nest.map_structure(convert, spec)


def to_array_spec(tensor_spec: Any) -> Any:
    """Converts a nest of tensor specs to array specs. Array specs stay as they are."""

    def convert(leaf: Any) -> ArraySpec:
        kind = BoundedArraySpec if array_spec.is_bounded(leaf) else ArraySpec
        return kind.from_spec(leaf)

    return tf.nest.map_structure(convert, tensor_spec)


to_nest_array_spec = to_array_spec


def add_outer_dims_nest(specs: Any, outer_dims: Sequence[int | None]) -> Any:
    """Puts the axes `outer_dims` before those of each spec."""
    return tf.nest.map_structure(lambda s: _with_shape(s, [*outer_dims, *s.shape]), specs)


def add_outer_dim(specs: Any, dim: int | None = None) -> Any:
    """Puts one axis, of unknown size by default, before those of each spec."""
    return add_outer_dims_nest(specs, [dim])


def remove_outer_dims_nest(specs: Any, num_outer_dims: int) -> Any:
    """Drops the first axes of each spec."""
    return tf.nest.map_structure(lambda s: _with_shape(s, s.shape[num_outer_dims:]), specs)


def of_rows(tensors: Any) -> Any:
    """The specs of one row of a batch."""
    return tf.nest.map_structure(lambda t: tf.TensorSpec(t.shape[1:], t.dtype), tensors)


def _shape(outer_dims: Any, spec: tf.TensorSpec) -> Any:
    if tf.is_tensor(outer_dims):
        return tf.concat([tf.cast(outer_dims, tf.int32), tf.constant([*spec.shape], tf.int32)], 0)
    return [*(() if outer_dims is None else outer_dims), *spec.shape]


def zero_spec_nest(specs: Any, outer_dims: Any = None) -> Any:
    """Zeros for each spec, with the axes `outer_dims` in front."""
    return tf.nest.map_structure(lambda s: tf.zeros(_shape(outer_dims, s), s.dtype), specs)


def sample_bounded_spec(spec: Any, seed: int | None = None, outer_dims: Any = None) -> tf.Tensor:
    """Draws uniformly between a spec's bounds, which for integers are both included."""
    bounded = BoundedArraySpec.from_spec(spec)
    low, high, shape = bounded.minimum, bounded.maximum, _shape(outer_dims, spec)
    if bounded.dtype.kind == "f":
        share = tf.random.uniform(shape, dtype=bounded.dtype, seed=seed)
        return tf.clip_by_value((1 - share) * low + share * high, low, high)
    low, high = (np.clip(bound.astype(np.int64), -_WIDEST, _WIDEST) for bound in (low, high))
    if low.ndim == high.ndim == 0:
        return tf.cast(tf.random.uniform(shape, low, high + 1, tf.int64, seed), bounded.dtype)
    drawn = tf.random.uniform(shape, 0, 2 * _WIDEST, tf.int64, seed)
    return tf.cast(low + drawn % (high - low + 1), bounded.dtype)


def sample_spec_nest(structure: Any, seed: int | None = None, outer_dims: Any = ()) -> Any:
    """Draws a value for each spec, with the axes `outer_dims` in front."""
    drawn = [
        sample_bounded_spec(spec, leaf_seed(seed, position), outer_dims)
        for position, spec in enumerate(tf.nest.flatten(structure))
    ]
    return tf.nest.pack_sequence_as(structure, drawn)


def leaf_seed(seed: int | None, position: int) -> int | None:
    """Within a graph, operations with the same seed would draw the same numbers."""
    return None if seed is None else seed + 7919 * position


def without_constants(specs: Any, values: Any) -> Any:
    """Turns Python's numbers and lists into arrays, since each new one would cause a new trace."""

    def convert(spec: tf.TensorSpec, value: Any) -> Any:
        is_constant = isinstance(value, int | float | list | tuple)
        return np.asarray(value, spec.dtype.as_numpy_dtype) if is_constant else value

    try:
        return nests.map_leaves(convert, specs, values)
    except (KeyError, IndexError, TypeError) as error:
        raise UserError(f"Expected values like {specs!r:.400}, but got {values!r:.400}.") from error


def example(specs: Any) -> Any:
    """A batch of one row of small values, to build networks with. It draws from no generator."""

    def row(spec: tf.TensorSpec) -> tf.Tensor:
        shape = [1, *(size or 1 for size in spec.shape)]
        if spec.dtype == tf.string:
            return tf.zeros(shape, tf.string)
        values = np.cos(np.arange(np.prod(shape))).reshape(shape)
        if array_spec.is_bounded(spec):
            values = np.clip(values, spec.minimum, spec.maximum)
        return tf.constant(values.astype(spec.dtype.as_numpy_dtype))

    return tf.nest.map_structure(row, specs)
