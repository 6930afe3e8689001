"""The values of all discrete actions in a batch of frames."""

import functools
import math
from collections.abc import Iterable
from typing import Any, NoReturn

import tensorflow as tf

from tfagents_lite.errors import UserError
from tfagents_lite.networks import actions
from tfagents_lite.networks.choices import rule_out
from tfagents_lite.networks.distributions import ActionDistribution
from tfagents_lite.networks.joint import Branches
from tfagents_lite.specs.actions import ActionLayout


class QValues:
    """Q(s, a) for every combination of discrete leaves. A critic's are for the numbers it read.

    Actions are nests like the action space. Values are [N].
    """

    def __init__(
        self,
        layout: ActionLayout,
        branches: Branches,
        scores: tf.Tensor | None,
        illegal: tf.Tensor | None,
        base: tf.Tensor | None = None,
    ) -> None:
        """Q is `base`, [N], plus one of the `scores`, [N, options, quantiles], from each branch."""
        self._layout = layout
        self._branches = branches
        self._scores: Any = scores
        self._illegal = illegal
        self._base = base

    def best(self) -> Any:
        """Returns the legal action of the highest value. It needs discrete actions only."""
        options = self._branches.best(self._means(), self._illegal)
        return actions.to_nest(self._layout, self._branches.to_components(options), None)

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
        total = 0.0 if self._base is None else self._base[:, None]
        if self._scores is not None:
            choices, _ = actions.from_nest(self._layout, action)
            taken = self._branches.one_hot(self._branches.from_components(choices))
            total += tf.reduce_sum(self._scores * taken[..., None], axis=1)
        return total

    def expected(self, policy: ActionDistribution) -> tf.Tensor:
        """Returns the exact mean over a policy's discrete choices.

        Args:
            policy: A distribution for the same frames.
        """
        total = 0.0 if self._base is None else self._base
        if self._scores is not None:
            total += tf.reduce_sum(self._means() * self._weights(policy), axis=1)
        return total

    def describe(self) -> dict[str, Any]:
        """Returns "q_values" for `inspect`, with -inf for illegal choices."""
        if self._scores is None:
            return {}
        scores = rule_out(self._with_base(), self._illegal, -math.inf)
        return {"q_values": actions.per_choice(self._layout, self._branches.best_by_choice(scores))}

    def __tf_tensor__(self, dtype: Any = None, name: Any = None) -> NoReturn:
        raise UserError("QValues are no tensor. Take .of(action) or .expected(policy) of them.")

    def _means(self) -> tf.Tensor:
        return (
            self._scores[..., 0] if self._scores.shape[2] == 1 else tf.reduce_mean(self._scores, 2)
        )

    def _with_base(self) -> tf.Tensor:
        """Scores whose sum over the branches is Q."""
        share = 0.0 if self._base is None else self._base[:, None] / len(self._branches.sizes)
        return self._means() + share

    def _weights(self, policy: ActionDistribution) -> tf.Tensor:
        return tf.exp(self._branches.combine(policy._log_choices()))


def smallest(values: Iterable[QValues], policy: ActionDistribution) -> QValues:
    """Returns the smallest of several critics' values, action by action (Fujimoto et al. 2018).

    Where Q is a sum over several branches, the minimum is no such sum. Each frame then takes the
    critic that expects the least of `policy`.

    Args:
        values: The critics' values for the same frames.
        policy: A distribution for those frames.
    """
    return functools.reduce(functools.partial(_smaller, policy), values)


def _smaller(policy: ActionDistribution, left: QValues, right: QValues) -> QValues:
    layout, branches = left._layout, left._branches
    if left._scores is None:
        return QValues(layout, branches, None, None, tf.minimum(left._base, right._base))
    if len(branches.sizes) == 1:
        scores = tf.minimum(left._with_base(), right._with_base())
    else:
        takes_left = left.expected(policy) <= right.expected(policy)
        scores = tf.where(takes_left[:, None], left._with_base(), right._with_base())
    return QValues(layout, branches, scores[..., None], left._illegal)
