"""The variables of online networks and of their targets, paired by position."""

from collections.abc import Iterable

import tensorflow as tf

from tfagents_lite.errors import UserError


class VariablePairs:
    """Moves each of `copies` towards the one of `sources` in the same position.

    Use it for the target of a network that no `Builder` made, with both lists in their order of
    creation, as `record_variables` gives it. Lists whose shapes or dtypes differ are refused.

    Args:
        sources: The online network's variables.
        copies: The target's.
    """

    def __init__(self, sources: Iterable[tf.Variable], copies: Iterable[tf.Variable]) -> None:
        self.sources = list(sources)
        self.copies = list(copies)
        _check(self.sources, self.copies)

    def update(self, tau: float = 1.0, statistics_tau: float | None = None) -> None:
        """Does copy += tau * (source - copy). Integers are copied.

        Args:
            tau: The rate of Polyak averaging. 1 copies the weights.
            statistics_tau: The rate for variables that are not trainable. By default it is `tau`.
        """
        for source, copy in zip(self.sources, self.copies):
            rate = tau if source.trainable or statistics_tau is None else statistics_tau
            if not 0 <= rate <= 1:
                raise UserError(f"A target's tau lies between 0 and 1, but is {rate}.")
            if rate == 1 or not source.dtype.is_floating:
                copy.assign(source)
            else:
                copy.assign_add(rate * (source - copy))


def _check(sources: list[tf.Variable], copies: list[tf.Variable]) -> None:
    advice = "A factory must build the same network on every call."
    for position, (source, copy) in enumerate(zip(sources, copies)):
        if (source.shape, source.dtype) != (copy.shape, copy.dtype):
            raise UserError(
                f"Variable {position}, {source.name!r}, is {source.dtype.name} {source.shape} "
                f"online but {copy.dtype.name} {copy.shape} in the target. {advice}"
            )
    if len(sources) != len(copies):
        shorter, longer = sorted([sources, copies], key=len)
        name = longer[len(shorter)].name
        raise UserError(f"The variable {name!r} has no partner in the target. {advice}")
