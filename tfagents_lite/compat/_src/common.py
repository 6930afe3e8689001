"""The small tools of `tf_agents.utils.common`."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfagents_lite import parts
from tfagents_lite.compat._src import nest_utils
from tfagents_lite.compat._src.module import Module


def function(func: Callable[..., Any] | None = None, **options: Any) -> Any:
    """Like `tf.function`, whose options it takes, with AutoGraph off and fewer retraces."""
    if func is None:
        return functools.partial(function, **options)
    if set(options) <= {"autograph"}:
        return parts.GraphFunction(func, **options)
    return tf.function(func, **{"autograph": False, "reduce_retracing": True} | options)


def create_variable(
    name: str,
    initial_value: Any = 0,
    shape: Sequence[int] = (),
    dtype: tf.DType = tf.int64,
    *,
    trainable: bool = False,
    initializer: Any = None,
) -> tf.Variable:
    """A variable that starts at `initial_value`, or at `initializer(shape, dtype)`."""
    if initializer is not None:
        initial_value = initializer(shape, dtype) if callable(initializer) else initializer
    value = tf.convert_to_tensor(initial_value, dtype)
    return tf.Variable(tf.broadcast_to(value, shape) if shape else value, trainable, name=name)


def soft_variables_update(
    source_variables: Sequence[tf.Variable],
    target_variables: Sequence[tf.Variable],
    tau: float = 1.0,
    tau_non_trainable: float | None = None,
    sort_variables_by_name: bool = False,
) -> None:
    """Moves each target the share `tau` of the way to its source."""
    lists = [list(source_variables), list(target_variables)]
    if sort_variables_by_name:
        lists = [sorted(variables, key=lambda variable: variable.name) for variables in lists]
    parts.VariablePairs(*lists).update(tau, statistics_tau=tau_non_trainable)


class Periodically(Module):
    """Calls `body` on every `period`-th call, or never if that is None."""

    def __init__(self, body: Callable[[], Any], period: Any, name: str = "periodically") -> None:
        super().__init__(name)
        self._body = body
        self._period = period
        self._calls = create_variable("calls")

    def __call__(self) -> None:
        def run() -> None:
            self._body()

        if isinstance(self._period, int) and self._period == 1:
            run()
        elif self._period is not None:
            is_due = self._calls.assign_add(1) % tf.cast(self._period, tf.int64) == 0
            tf.cond(is_due, run, lambda: None)


def element_wise_squared_loss(x: Any, y: Any) -> tf.Tensor:
    """Returns (x - y)^2."""
    return tf.math.squared_difference(x, y)


def element_wise_huber_loss(x: Any, y: Any) -> tf.Tensor:
    """Returns the Huber loss of x - y."""
    return parts.huber(tf.subtract(x, y))


class AggregatedLosses(NamedTuple):
    total_loss: Any
    weighted: Any
    regularization: Any


def aggregate_losses(
    per_example_loss: Any = None,
    sample_weight: Any = None,
    global_batch_size: Any = None,
    regularization_loss: Any = None,
) -> AggregatedLosses:
    """The mean of the weighted losses, the sum of the regularizers, and their total.

    Args:
        sample_weight: A number, or weights for the losses' first axes.
        global_batch_size: Divides the sum over the first axis, in place of that axis's size.
    """
    weighted = regularization = None
    if per_example_loss is not None:
        losses = tf.convert_to_tensor(per_example_loss)
        if sample_weight is not None:
            weights = tf.cast(sample_weight, losses.dtype)
            rank = weights.shape.rank
            weights = nest_utils.reshape_inner(weights, rank, [1] * (losses.shape.rank - rank))
            losses = tf.math.multiply_no_nan(losses, weights)
        weighted = tf.reduce_mean(losses)
        if global_batch_size is not None:
            weighted *= tf.cast(tf.shape(losses)[0] / global_batch_size, losses.dtype)
    if regularization_loss is not None:
        terms = map(tf.reduce_sum, tf.nest.flatten(regularization_loss))
        regularization = tf.convert_to_tensor(sum(terms, 0.0))
    total = sum(part for part in (weighted, regularization) if part is not None)
    return AggregatedLosses(total, weighted, regularization)


def index_with_actions(q_values: Any, actions: Any, multi_dim_actions: bool = False) -> tf.Tensor:
    """Picks each action's value. With `multi_dim_actions`, an action indexes several axes."""
    actions = tf.cast(actions, tf.int32)
    if multi_dim_actions:
        return tf.gather_nd(q_values, actions, batch_dims=actions.shape.rank - 1)
    # Unlike a gather, this has a dense gradient.
    chosen = tf.one_hot(actions, q_values.shape[-1], True, False)
    return tf.reduce_sum(tf.where(chosen, q_values, tf.zeros_like(q_values)), axis=-1)


def clip_to_spec(value: Any, spec: Any) -> tf.Tensor:
    """Clips to a spec's bounds."""
    return tf.clip_by_value(value, spec.minimum, spec.maximum)


def spec_means_and_magnitudes(action_spec: Any) -> tuple[np.ndarray, np.ndarray]:
    """The middle of a spec's bounds, and the distance from there to either."""
    low, high = np.float32(action_spec.minimum) / 2, np.float32(action_spec.maximum) / 2
    return np.asarray(high + low), np.asarray(high - low)


def scale_to_spec(tensor: tf.Tensor, spec: Any) -> tf.Tensor:
    """Stretches a batch of values from -1 to 1 over a spec's bounds."""
    middle, radius = spec_means_and_magnitudes(spec)
    return tf.cast(tf.reshape(tensor, [-1, *spec.shape]) * radius + middle, spec.dtype)


def sum_over_leaves(values: Sequence[tf.Tensor], outer_rank: int) -> tf.Tensor:
    """Sums over the leaves of an action, and over all but their outer axes."""
    sums = [tf.reduce_sum(value, list(range(outer_rank, value.shape.rank))) for value in values]
    return tf.cast(tf.add_n(sums), tf.float32)


def log_probability(distributions: Any, actions: Any, action_spec: Any) -> tf.Tensor:
    """The log-probability of whole actions."""
    pairs = zip(tf.nest.flatten(distributions), tf.nest.flatten(actions), strict=True)
    values = [distribution.log_prob(action) for distribution, action in pairs]
    return sum_over_leaves(values, nest_utils.get_outer_rank(actions, action_spec))


def entropy(distributions: Any, action_spec: Any, outer_rank: int | None = None) -> tf.Tensor:
    """The entropy of whole actions."""
    leaves = tf.nest.flatten(distributions)
    if outer_rank is None:
        outer_rank = nest_utils.get_outer_rank([leaf.mode() for leaf in leaves], action_spec)
    return sum_over_leaves([leaf.entropy() for leaf in leaves], outer_rank)


def may_record_summaries() -> bool:
    """False where it is certain that a summary would not be written, which saves its cost."""
    known = tf.get_static_value(tf.summary.should_record_summaries())
    return known is None or bool(known)
