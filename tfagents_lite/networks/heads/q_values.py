"""What Q-networks and critics return."""

import functools
import math
from collections.abc import Callable, Iterable
from typing import Any, NoReturn

import tensorflow as tf

from tfagents_lite.errors import UserError
from tfagents_lite.networks import actions
from tfagents_lite.networks.heads.branches import Branches
from tfagents_lite.networks.heads.discrete import rule_out
from tfagents_lite.networks.heads.distributions import ActionDistribution
from tfagents_lite.specs.actions import ActionLayout

# Takes Q-values that depend on nothing further, and the parents that they were given.
Combine = Callable[[list["QValues"], Any], "QValues"]


class QValues:
    """Q(s, a) for every discrete action, in a batch of N observations.

    A Q-network or a critic returns it. A critic's values hold for the continuous actions that it
    was called with. Actions are nests like the action space, and values are [N].
    """

    def __init__(
        self,
        layout: ActionLayout,
        branches: Branches,
        scores: tf.Tensor | None,
        illegal: tf.Tensor | None,
        base: tf.Tensor | None = None,
    ) -> None:
        """Q is `base`, [N, Q], plus each branch's pick of `scores`, [N, options, Q]."""
        self._layout = layout
        self._branches = branches
        self._scores: Any = scores
        self._illegal = illegal
        self._base = base

    def best(self, action: Any = None) -> Any:
        """Returns the legal action of the highest value.

        Args:
            action: The one that a critic was called with. Its continuous leaves are kept.
        """
        if self._scores is None:
            return action
        _, continuous = (None, None) if action is None else actions.from_nest(self._layout, action)
        options = self._branches.best(self._means(), self._illegal)
        return actions.to_nest(self._layout, self._branches.to_discrete(options), continuous)

    def of(self, action: Any) -> tf.Tensor:
        """Returns the value of an action.

        Args:
            action: A nest of actions, of which only the discrete leaves are read.
        """
        return tf.reduce_mean(self.quantiles_of(action), axis=1)

    def quantiles_of(self, action: Any) -> tf.Tensor:
        """Returns the quantiles of an action's return, [N, quantiles]; [N, 1] without them.

        Args:
            action: A nest of actions, of which only the discrete leaves are read.
        """
        total = 0.0 if self._base is None else self._base
        if self._scores is not None:
            total += tf.reduce_sum(self._scores * self._taken(action)[..., None], axis=1)
        return total

    def expected(self, policy: ActionDistribution) -> tf.Tensor:
        """Returns the expected value under a policy, summed over its discrete actions.

        Under `depends_on` it is an unbiased estimate, as is its gradient, from one sample of the
        earlier leaves. A critic takes those from the action that it was called with, so call it
        with `policy.sample(noise)`.

        Args:
            policy: A distribution for the same observations.
        """
        if self._scores is None:
            return self._weighted(None)
        return self._weighted(tf.exp(self._branches.combine(policy._option_log_probs())))

    def describe(self) -> dict[str, Any]:
        """Returns "q_values" for `inspect`, with -inf for masked options."""
        if self._scores is None:
            return {}
        scores = rule_out(self._with_base(), self._illegal, -math.inf)
        return {
            "q_values": actions.nest_options(self._layout, self._branches.best_by_option(scores))
        }

    def split(self, count: int) -> list["QValues"]:
        """Returns the values of equal parts of the batch. It undoes `Inputs.concatenate`.

        Args:
            count: The number of parts.
        """
        tensors = (self._scores, self._illegal, self._base)
        split = [[None] * count if rows is None else tf.split(rows, count) for rows in tensors]
        return [QValues(self._layout, self._branches, *part) for part in zip(*split)]

    def halves(self) -> tuple["QValues", "QValues"]:
        """Returns `split(2)`: after `Steps.with_next`, the present values and the next ones."""
        first, second = self.split(2)
        return first, second

    def __tf_tensor__(self, dtype: Any = None, name: Any = None) -> NoReturn:
        raise UserError("QValues are no tensor. Take .of(action) or .expected(policy) of them.")

    def _taken(self, action: Any) -> tf.Tensor:
        """[N, options]: 1 for the option that the action takes in each branch."""
        discrete, _ = actions.from_nest(self._layout, action)
        return self._branches.one_hot(self._branches.from_discrete(discrete))

    def _means(self) -> tf.Tensor:
        return _over_quantiles(self._scores)

    def _with_base(self) -> tf.Tensor:
        """Scores whose sum over the branches is Q."""
        if self._base is None:
            return self._means()
        return self._means() + _over_quantiles(self._base)[:, None] / len(self._branches.sizes)

    def _weighted(self, weights: Any) -> tf.Tensor:
        """The mean under these probabilities of each branch's options."""
        total = 0.0 if self._base is None else _over_quantiles(self._base)
        if self._scores is not None:
            total += tf.reduce_sum(self._means() * weights, axis=1)
        return total

    def _combine(self, values: list[Any], combine: Combine) -> "QValues":
        """Makes one of several like this. Dependent values do so for each choice of parents."""
        return combine(values, None)


def _over_quantiles(values: tf.Tensor) -> tf.Tensor:
    return values[..., 0] if values.shape[-1] == 1 else tf.reduce_mean(values, axis=-1)


def average(values: Iterable[QValues]) -> QValues:
    """Returns the mean of several critics' values, action by action.

    Args:
        values: The critics' values for the same observations.
    """
    values = list(values)
    return values[0]._combine(values, lambda each, _: _average(each))


def _average(values: list[QValues]) -> QValues:
    first = values[0]
    scores, base = (
        None if parts[0] is None else tf.add_n(parts) / len(parts)
        for parts in zip(*((q._scores, q._base) for q in values))
    )
    return QValues(first._layout, first._branches, scores, first._illegal, base)


def smallest(values: Iterable[QValues], policy: ActionDistribution) -> QValues:
    """Returns the smallest of several critics' values, action by action (Fujimoto et al. 2018).

    Where Q is a sum over several branches, the minimum is no such sum. Each row then takes the
    critic that expects the least of `policy`.

    Args:
        values: The critics' values for the same observations.
        policy: A distribution for those observations.
    """

    def combine(each: list[QValues], parents: Any) -> QValues:
        return functools.reduce(functools.partial(_smaller, policy._given(parents)), each)

    values = list(values)
    return values[0]._combine(values, combine)


def _smaller(policy: ActionDistribution, left: QValues, right: QValues) -> QValues:
    layout, branches = left._layout, left._branches
    if left._scores is None:
        base = tf.minimum(_over_quantiles(left._base), _over_quantiles(right._base))
        return QValues(layout, branches, None, None, base[:, None])
    if len(branches.sizes) == 1:
        scores = tf.minimum(left._with_base(), right._with_base())
    else:
        takes_left = left.expected(policy) <= right.expected(policy)
        scores = tf.where(takes_left[:, None], left._with_base(), right._with_base())
    return QValues(layout, branches, scores[..., None], left._illegal)
