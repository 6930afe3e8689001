"""Action masks in a graph, where a leaf's legal options may depend on the earlier leaves.

`mask` is a batch of flat masks, [N, mask_size], with 1 for illegal, or None if all is legal.
`discrete` holds the discrete actions, [N, num_discrete]. None stands for zeros.
"""

import types
from typing import Any

import tensorflow as tf

from tfagents_lite.networks.heads.discrete import Categoricals
from tfagents_lite.networks.ops import join, one_hot
from tfagents_lite.specs.actions import ActionLayout

_TENSOR_OPS = types.SimpleNamespace(
    reshape=tf.reshape, transpose=tf.transpose, maximum=tf.maximum, min=tf.reduce_min
)


def illegal_given(layout: ActionLayout, mask: Any, discrete: Any) -> Any:
    """Returns [N, num_options]: each leaf's illegal options, given the leaves before it."""
    dependencies = layout.dependencies
    if mask is None or not dependencies:
        return mask
    propagated = dependencies.propagate(mask, _TENSOR_OPS)
    parts = []
    for leaf in dependencies.options:
        marks, scope = propagated[leaf], dependencies.scopes[leaf]
        if not scope or discrete is None:
            parts.append(marks[:, 0])
            continue
        row = 0.0
        for earlier, width in zip(scope, dependencies.widths(scope)):
            row = row * width + tf.cast(discrete[:, layout.spans[earlier]], tf.float32)
        parts.append(row_of(marks, row))
    return join(parts)


def row_of(tables: tf.Tensor, row: tf.Tensor) -> tf.Tensor:
    """Maps [N, K, F] and indices [N, 1] to [N, F]. Unlike a batched gather, it exports anywhere."""
    return tf.reduce_sum(tables * one_hot(row, [tables.shape[1]])[..., None], axis=1)


def best_legal(layout: ActionLayout, scores: tf.Tensor, mask: Any) -> tf.Tensor:
    """Returns the discrete actions that take, leaf by leaf, the highest legal score."""
    categoricals = Categoricals(layout.sizes)
    if mask is None or not layout.dependencies:
        return categoricals.best(scores, mask)
    discrete = None
    for _ in range(layout.dependencies.stages):
        discrete = categoricals.best(scores, illegal_given(layout, mask, discrete))
    return discrete


def is_stuck(layout: ActionLayout, mask: tf.Tensor) -> tf.Tensor:
    """Returns [N, 1]: true where no action is legal."""
    if layout.dependencies:
        first = best_legal(layout, tf.zeros_like(mask[:, : layout.num_options]), mask)
        mask = illegal_given(layout, mask, first)
    return tf.reduce_min(Categoricals(layout.sizes).total(1 - mask), axis=1, keepdims=True) < 1
