"""SAC's critics. Each kind knows its own target and loss, so that SAC need not."""

from collections.abc import Iterator
from typing import Any

import tensorflow as tf

from tfagents_lite import SACConfig, parts


class Critics(tf.Module):
    """Clipped double Q-learning (Fujimoto et al. 2018): the smallest of several Q-values counts.

    With `batch_norm` they are CrossQ's (Bhatt et al. 2024), or with targets too, close to XQC's
    (Palenicek et al. 2025).
    """

    def __init__(self, build: parts.Builder, config: SACConfig, torsos: list[Any]) -> None:
        super().__init__()
        self.config = config
        self.networks = [
            build.critic(
                torso,
                max_joint_actions=config.max_joint_actions,
                quantiles=config.quantiles,
                batch_norm=config.batch_norm,
                layer_norm=config.layer_norm,
            )
            for torso in torsos
        ]
        self.targets = build.target(*self.networks) if config.target_critics else None
        self.may_normalize_actions = config.batch_norm or torsos[0] is None

    def __iter__(self) -> Iterator[parts.Network[parts.QValues]]:
        return iter(self.networks)

    def __call__(
        self, inputs: parts.Inputs, action: Any, policy: parts.ActionDistribution
    ) -> parts.QValues:
        """The one Q-function that the actor maximizes."""
        inputs = inputs.for_inference() if self.may_normalize_actions else inputs
        return self.combine([critic(inputs, action) for critic in self], policy)

    def combine(self, qs: list[parts.QValues], policy: parts.ActionDistribution) -> parts.QValues:
        return parts.smallest(qs, policy)

    def evaluate(
        self, steps: parts.Steps, next_action: Any
    ) -> tuple[list[parts.QValues], list[parts.QValues]]:
        """Returns each critic's Q(s, a), and the Q(s', a') to bootstrap from."""
        if not self.config.batch_norm:
            next_qs = [critic(steps.next_inputs, next_action) for critic in self.targets or self]
            return [critic(steps.inputs, steps.action) for critic in self], next_qs
        # One batch holds both, so that they share its statistics.
        both = steps.with_next(next_action)
        online = [critic(*both).halves() for critic in self]
        target = [critic(*both).halves() for critic in self.targets] if self.targets else online
        return [q for q, _ in online], [next_q for _, next_q in target]

    def next_value(
        self, next_qs: list[parts.QValues], action: Any, policy: parts.ActionDistribution
    ) -> tf.Tensor:
        """[N, samples] of the next state's value."""
        return parts.smallest(next_qs, policy).expected(policy)[:, None]

    def loss(self, q: parts.QValues, action: Any, target: tf.Tensor) -> tf.Tensor:
        """[N], for one critic."""
        return tf.square(q.of(action) - tf.reduce_mean(target, axis=1))

    def update_targets(self) -> None:
        if self.targets:
            self.targets.update(self.config.tau)


class QuantileCritics(Critics):
    """Truncated quantile critics, TQC (Kuznetsov et al. 2020)."""

    def combine(self, qs: list[parts.QValues], policy: parts.ActionDistribution) -> parts.QValues:
        return parts.average(qs)  # Their targets are pessimistic already.

    def next_value(
        self, next_qs: list[parts.QValues], action: Any, policy: parts.ActionDistribution
    ) -> tf.Tensor:
        pooled = tf.sort(tf.concat([q.quantiles_of(action) for q in next_qs], axis=1))
        return pooled[:, : pooled.shape[1] - len(next_qs) * self.config.dropped_quantiles]

    def loss(self, q: parts.QValues, action: Any, target: tf.Tensor) -> tf.Tensor:
        return parts.quantile_huber(q.quantiles_of(action), target)
