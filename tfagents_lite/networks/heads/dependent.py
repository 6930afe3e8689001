"""Distributions and Q-values of actions whose leaves depend on each other (autoregressive ones).

Both wrap a function `given(discrete)`. It returns an ordinary distribution or ordinary Q-values, in
which each leaf is conditioned on the values that `discrete` has for its parents. An action is
chosen by calling it once for each stage, since each call settles one more link of every chain.
The first call passes None, and gets only the leaves without parents right.
"""

import functools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import tensorflow as tf

from tfagents_lite.networks import actions
from tfagents_lite.networks.heads.branches import Branches
from tfagents_lite.networks.heads.discrete import Categoricals
from tfagents_lite.networks.heads.distributions import ActionDistribution
from tfagents_lite.networks.heads.q_values import Combine, QValues
from tfagents_lite.networks.inputs import Inputs
from tfagents_lite.networks.ops import join_present
from tfagents_lite.specs.actions import ActionLayout, Noise
from tfagents_lite.specs.dependencies import Dependencies


def _dependencies(layout: ActionLayout) -> Dependencies:
    assert layout.dependencies
    return layout.dependencies


def _discrete(layout: ActionLayout, action: Any) -> tf.Tensor:
    return actions.from_nest(layout, action)[0]


def _settle(layout: ActionLayout, choose: Callable[[Any], Any], stages: int) -> Any:
    """Returns an action whose leaves are right up to that many links down each chain."""
    action = choose(None)
    for _ in range(stages - 1):
        action = choose(_discrete(layout, action))
    return action


def _marks(layout: ActionLayout, leaves: Iterable[int]) -> np.ndarray:
    """[num_discrete]: 1 for the discrete actions of these leaves."""
    marks = np.zeros(layout.size, np.float32)
    for leaf in leaves:
        marks[layout.spans[leaf]] = 1
    return marks[: layout.num_discrete]


class DependentDistribution(ActionDistribution):
    """Log-probabilities are exact. Entropies are unbiased, and follow one sample of the parents."""

    def __init__(
        self, layout: ActionLayout, given: Callable[[tf.Tensor], ActionDistribution], inputs: Inputs
    ) -> None:
        self._layout = layout
        self._condition = given
        self._inputs = inputs

    def sample(self, noise: Noise) -> Any:
        return self._sample(noise, _dependencies(self._layout).stages)

    def shifted(self, offsets: tf.Tensor) -> Any:
        return self._at(self.mode()).shifted(offsets)

    def overshoot(self) -> tf.Tensor:
        return self._at(self.mode()).overshoot()

    def log_prob(self, action: Any) -> tf.Tensor:
        return self._at(action).log_prob(action)

    def choice_log_prob(self, action: Any) -> tf.Tensor:
        return self._at(action).choice_log_prob(action)

    def entropy(self) -> tf.Tensor:
        return self._at(self._sampled_parents()).entropy()

    def choice_entropy(self) -> tf.Tensor:
        return self._at(self._sampled_parents()).choice_entropy()

    def largest_choice_entropy(self) -> tf.Tensor:
        return self._at(self._sampled_parents()).largest_choice_entropy()

    def number_entropy(self, noise: Noise) -> tf.Tensor:
        return self._at(self.sample(noise)).number_entropy(noise)

    def describe(self) -> dict[str, Any]:
        return self._at(self.mode()).describe()

    def _given(self, discrete: Any) -> ActionDistribution:
        return self._condition(discrete)

    def _at(self, action: Any) -> ActionDistribution:
        return self._given(_discrete(self._layout, action))

    def _sample(self, noise: Noise, stages: int) -> Any:
        return _settle(self._layout, lambda discrete: self._given(discrete).sample(noise), stages)

    def _sampled_parents(self) -> Any:
        """One sample for all methods that take no noise. Only its parents are meaningful."""

        def draw() -> Any:
            rows = tf.shape(self._inputs.frames.observation[0])[0]
            shape = (rows, self._layout.num_options)
            uniform = tf.random.stateless_uniform(shape, self._inputs.seeds.next(), 1e-20)
            noise = Noise(-tf.math.log(-tf.math.log(uniform)), 0.0, 0.0, 0.0)
            return self._sample(noise, _dependencies(self._layout).stages - 1)

        return self._inputs.cached(self, draw)


def as_advantages(
    layout: ActionLayout, branches: Branches, scores: tf.Tensor, illegal: Any
) -> tf.Tensor:
    """Shifts each dependent leaf's scores, [N, options, Q], so that its best legal one is zero.

    An earlier leaf's score is then the value of the best action that begins with it, and choosing
    greedily, leaf by leaf, finds the highest Q of all legal combinations.
    """
    means = tf.reduce_mean(scores, axis=2)
    best = branches.total(branches.one_hot(branches.best(means, illegal)) * means)
    is_dependent = _marks(layout, _dependencies(layout).parents)
    return scores - branches.spread(best * is_dependent)[..., None]


class DependentQValues(QValues):
    """`given(discrete, continuous)` calls a critic again on other continuous actions, unless None.

    `called_with` holds the discrete actions that a critic was called with, or else None.
    """

    def __init__(
        self,
        layout: ActionLayout,
        given: Callable[[tf.Tensor, Any], QValues],
        called_with: tf.Tensor | None = None,
    ) -> None:
        self._layout = layout
        self._given = given
        self._called_with = called_with

    def best(self, action: Any = None) -> Any:
        stages = _dependencies(self._layout).stages
        return _settle(
            self._layout, lambda parents: self._given(parents, None).best(action), stages
        )

    def quantiles_of(self, action: Any) -> tf.Tensor:
        return self._given(_discrete(self._layout, action), None).quantiles_of(action)

    def expected(self, policy: ActionDistribution) -> tf.Tensor:
        """The parents are sampled, and get their gradient by the score function.

        Its baseline is the value after the greedy parents, which the sample does not affect.
        """
        assert isinstance(policy, DependentDistribution)
        layout, dependencies = self._layout, _dependencies(self._layout)
        sampled = self._called_with
        if sampled is None:
            sampled = _discrete(layout, policy._sampled_parents())
        # A critic knows only the continuous actions that followed the sampled parents. So the
        # other options of those parents cannot be summed over.
        held = dependencies.ancestors(i for i in dependencies.parents if layout.scales[i])
        greedy, greedy_continuous = actions.from_nest(layout, policy.mode())
        value = self._mean(policy, sampled, None, held)
        baseline = self._mean(policy, greedy, greedy_continuous if held else None, held)

        categoricals = Categoricals(layout.sizes)
        log_probs = categoricals.one_hot(sampled) * policy._given(sampled)._option_log_probs()
        is_parent = _marks(layout, dependencies.ancestors(dependencies.parents))
        log_prob = tf.reduce_sum(categoricals.total(log_probs) * is_parent, axis=1)
        return value + tf.stop_gradient(value - baseline) * (log_prob - tf.stop_gradient(log_prob))

    def _mean(
        self, policy: ActionDistribution, discrete: tf.Tensor, continuous: Any, held: set[int]
    ) -> tf.Tensor:
        categoricals = Categoricals(self._layout.sizes)
        probabilities = tf.exp(policy._given(discrete)._option_log_probs())
        is_held = _marks(self._layout, held)[categoricals.owner]
        weights = is_held * categoricals.one_hot(discrete) + (1 - is_held) * probabilities
        return self._given(discrete, continuous)._weighted(weights)

    def describe(self) -> dict[str, Any]:
        """An option's value is that of the chosen action with this option in its place."""
        layout, categoricals = self._layout, Categoricals(self._layout.sizes)
        chosen = _discrete(layout, self.best()) if self._called_with is None else self._called_with
        q = self._given(chosen, None)
        shown = q.describe()
        scores = join_present(tf.nest.flatten(shown["q_values"]))
        taken = categoricals.total(tf.where(categoricals.one_hot(chosen) > 0, scores, 0.0))
        vectors = tf.pad(chosen, [[0, 0], [0, layout.num_continuous]])
        rest = q.of(actions.from_vectors(layout, vectors))[:, None] - taken
        totals = scores + categoricals.spread(rest)
        return shown | {"q_values": actions.nest_options(layout, totals)}

    def split(self, count: int) -> list[QValues]:
        def given(part: int, *action: Any) -> QValues:
            tiled = [None if rows is None else tf.tile(rows, [count, 1]) for rows in action]
            return self._given(*tiled).split(count)[part]

        called = [None] * count if self._called_with is None else tf.split(self._called_with, count)
        return [
            DependentQValues(self._layout, functools.partial(given, i), called[i])
            for i in range(count)
        ]

    def _combine(self, values: list[Any], combine: Combine) -> QValues:
        def given(discrete: tf.Tensor, continuous: Any) -> QValues:
            return combine([q._given(discrete, continuous) for q in values], discrete)

        return DependentQValues(self._layout, given, self._called_with)
