"""Batching, stacking and the outer axes of nests. Outer axes are those before a spec's own."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfagents_lite import UserError

assert_same_structure = tf.nest.assert_same_structure


def get_outer_rank(tensors: Any, specs: Any) -> int:
    """The number of outer axes, which all leaves must agree on."""
    shapes = [tf.TensorShape(leaf.shape) for leaf in tf.nest.flatten(tensors)]
    inner = [tf.TensorShape(spec.shape) for spec in tf.nest.flatten(specs)]
    rank = shapes[0].rank - inner[0].rank
    fits = (shape[rank:].is_compatible_with(expected) for shape, expected in zip(shapes, inner))
    if len(shapes) != len(inner) or rank < 0 or not all(fits):
        found, wanted = (
            tf.nest.map_structure(lambda leaf: str(tuple(leaf.shape)), nest)
            for nest in (tensors, specs)
        )
        raise UserError(f"Values of shape {found} are no batch of specs of shape {wanted}.")
    return rank


def get_outer_shape(nested_tensor: Any, spec: Any) -> tf.Tensor:
    """The sizes of the outer axes, as a tensor."""
    return tf.shape(tf.nest.flatten(nested_tensor)[0])[: get_outer_rank(nested_tensor, spec)]


def get_outer_array_shape(nested_array: Any, spec: Any) -> tuple[int, ...]:
    """The sizes of the outer axes of arrays."""
    shape = np.shape(tf.nest.flatten(nested_array)[0])
    return shape[: len(shape) - len(tf.nest.flatten(spec)[0].shape)]


def is_batched_nested_tensors(tensors: Any, specs: Any, num_outer_dims: int = 1) -> bool:
    """Whether there are exactly `num_outer_dims` outer axes."""
    return get_outer_rank(tensors, specs) == num_outer_dims


def sizes(tensor: tf.Tensor, rank: int) -> list[Any]:
    """The sizes of the first `rank` axes: numbers where they are known, and else tensors."""
    known = tensor.shape.as_list()[:rank]
    return [tf.shape(tensor)[axis] if size is None else size for axis, size in enumerate(known)]


def reshape_inner(tensor: tf.Tensor, outer_rank: int, inner: Sequence[int]) -> tf.Tensor:
    """Keeps the first `outer_rank` axes, and gives the rest the shape `inner`."""
    if tensor.shape.as_list()[outer_rank:] == list(inner):
        return tensor
    return tf.reshape(tensor, [*sizes(tensor, outer_rank), *inner])


def has_leaves(nest: Any) -> bool:
    """False for the state of a network without memory, which is None or an empty nest."""
    return any(leaf is not None for leaf in tf.nest.flatten(nest))


def batch_nested_tensors(tensors: Any, specs: Any = None) -> Any:
    """Adds a first axis of one, unless `specs` shows that there is a batch axis already."""
    if specs is not None and get_outer_rank(tensors, specs):
        return tensors
    return tf.nest.map_structure(lambda tensor: tf.expand_dims(tensor, 0), tensors)


def unbatch_nested_tensors(tensors: Any, specs: Any = None) -> Any:
    """Drops a first axis of one, unless `specs` shows that there is no batch axis."""
    if specs is not None and not get_outer_rank(tensors, specs):
        return tensors
    return tf.nest.map_structure(lambda tensor: tf.squeeze(tensor, 0), tensors)


def stack_nested_tensors(tensors: Sequence[Any], axis: int = 0) -> Any:
    """Stacks a list of nests into one nest."""
    return tf.nest.map_structure(lambda *leaves: tf.stack(leaves, axis), *tensors)


def unstack_nested_tensors(tensors: Any, specs: Any) -> list[Any]:
    """Splits a batch into a nest for each row."""
    rows = zip(*map(tf.unstack, tf.nest.flatten(tensors)))
    return [tf.nest.pack_sequence_as(specs, row) for row in rows]


def flatten_multi_batched_nested_tensors(tensors: Any, specs: Any) -> tuple[Any, tf.Tensor]:
    """Merges the outer axes into one. Also returns their sizes."""
    flat = tf.nest.map_structure(lambda t, spec: tf.reshape(t, [-1, *spec.shape]), tensors, specs)
    return flat, get_outer_shape(tensors, specs)


def batch_nested_array(nested_array: Any) -> Any:
    """Adds a first axis of one to each array."""
    return tf.nest.map_structure(lambda array: np.asarray(array)[None], nested_array)


def unbatch_nested_array(nested_array: Any) -> Any:
    """Drops a first axis of one from each array or eager tensor, and returns arrays."""
    return tf.nest.map_structure(lambda array: np.asarray(array).squeeze(0), nested_array)


unbatch_nested_tensors_to_arrays = unbatch_nested_array


def stack_nested_arrays(nested_arrays: Sequence[Any]) -> Any:
    """Stacks a list of nests of arrays into one nest."""
    return tf.nest.map_structure(lambda *leaves: np.stack(leaves), *nested_arrays)


def unstack_nested_arrays(nested_array: Any) -> list[Any]:
    """Splits a batch of arrays into a nest for each row."""
    rows = zip(*tf.nest.flatten(nested_array))
    return [tf.nest.pack_sequence_as(nested_array, row) for row in rows]


def where(condition: Any, true_outputs: Any, false_outputs: Any) -> Any:
    """Chooses between two nests, by a condition over their outer axes."""
    condition = tf.convert_to_tensor(condition)
    rank = condition.shape.rank

    def choose(if_true: Any, if_false: Any) -> tf.Tensor:
        inner = [1] * (len(if_true.shape) - rank)
        return tf.where(reshape_inner(condition, rank, inner), if_true, if_false)

    return tf.nest.map_structure(choose, true_outputs, false_outputs, check_types=False)
