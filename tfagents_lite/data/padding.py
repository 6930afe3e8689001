"""The one conversion of sequences from ragged to dense, for users and for recurrent training."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tfagents_lite.runtime import quiet


class Padded(NamedTuple):
    """A batch as dense tensors, [sequences, longest, ...], with zeros after each sequence.

    Args:
        observation: A nest like the observation space.
        next_observation: The same, one step later.
        action: A nest like the action space.
        reward: What each action earned.
        mask: True on real steps.
    """

    observation: Any
    next_observation: Any
    action: Any
    reward: Any
    mask: Any


def pad(
    values: Any, row_splits: np.ndarray, shape: tuple[int, int], *, with_copies: bool = False
) -> Any:
    """Makes a `tf.RaggedTensor` of each array in a nest, and returns them as dense arrays.

    Args:
        values: A nest of arrays that hold the rows end to end.
        row_splits: Where each row starts, and where the last one ends.
        shape: The rows and the length of the results.
        with_copies: Pad with the first entry, not with zeros. A network may make NaN of zeros,
            and a NaN poisons a gradient even where it is masked.
    """
    tf = quiet.tensorflow()
    arrays = tf.nest.flatten(values)
    filled = [array for array in arrays if array.size]
    convert = _conversion(tuple((a.shape[1:], a.dtype) for a in filled), with_copies)
    given = map(tf.constant, (np.asarray(row_splits, np.int64), np.array(shape, np.int64), *filled))
    dense = iter(convert(*given) if filled else ())
    results = [
        np.asarray(next(dense)) if array.size else np.zeros(shape + array.shape[1:], array.dtype)
        for array in arrays
    ]
    return tf.nest.pack_sequence_as(values, results)


@functools.lru_cache(maxsize=64)
def _conversion(
    entries: tuple[tuple[tuple[int, ...], np.dtype], ...], with_copies: bool
) -> Callable[..., Any]:
    """One graph for all arrays and lengths: eagerly, each array would cost as much as all do."""
    tf = quiet.tensorflow()

    def convert(row_splits: Any, shape: Any, *arrays: Any) -> list[Any]:
        dense = []
        for array in arrays:
            ragged = tf.RaggedTensor.from_row_splits(array, row_splits, validate=False)
            whole_shape = tf.concat([shape, tf.shape(array, tf.int64)[1:]], axis=0)
            dense.append(ragged.to_tensor(array[0] if with_copies else None, shape=whole_shape))
        return dense

    specs = [tf.TensorSpec((None, *shape), dtype) for shape, dtype in entries]
    sizes = [tf.TensorSpec([None], tf.int64), tf.TensorSpec([2], tf.int64)]
    return tf.function(convert, autograph=False).get_concrete_function(*sizes, *specs)
