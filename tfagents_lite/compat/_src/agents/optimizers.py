"""Optimizers of Keras 3, of tf_keras and of `tf.compat.v1.train`, behind one call."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tfagents_lite import UserError
from tfagents_lite.compat._src.networks.layers import unique


def prepare(name: str, optimizer: Any, variables: Sequence[tf.Variable]) -> list[tf.Variable]:
    """Has a Keras optimizer create its variables, and returns them for checkpoints.

    The older kinds create theirs in the first update, and checkpoints find those.
    """
    if not hasattr(optimizer, "apply_gradients") or isinstance(optimizer, type):
        raise UserError(f"{name} takes an optimizer, such as Adam(1e-3), not {optimizer!r:.60}.")
    if not hasattr(optimizer, "build"):
        return []
    if not getattr(optimizer, "built", False):
        optimizer.build(unique(list(variables)))
    return unique(list(optimizer.variables))


def has_python_rate(optimizer: Any) -> bool:
    """Whether the learning rate is a plain function, which a graph would call only once."""
    rates = [vars(optimizer).get(name) for name in ("_lr", "_learning_rate")]
    rates += vars(optimizer).get("_hyper", {}).values()
    return any(callable(rate) and not hasattr(rate, "get_config") for rate in rates)


def clip_each(gradients: Sequence[Any], limit: float) -> list[Any]:
    """Clips the norm of each gradient by itself."""
    return [None if each is None else tf.clip_by_norm(each, limit) for each in gradients]
