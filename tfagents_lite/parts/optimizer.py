"""The optimizer that an algorithm minimizes its losses with."""

import functools
from collections.abc import Callable, Container, Sequence
from typing import Any, TypeAlias

import tensorflow as tf

from tfagents_lite.errors import UserError
from tfagents_lite.networks.tracking import Network, record_variables, with_torsos
from tfagents_lite.parts.context import Context
from tfagents_lite.parts.update_rules import Parameter, UpdateRule
from tfagents_lite.runtime.graphs import current_graph
from tfagents_lite.runtime.keras_versions import identity

Trained: TypeAlias = Network[Any] | tf.Variable
Objective = tuple[tf.Tensor, Sequence[Trained]]
Loss: TypeAlias = tf.Tensor | Sequence[Objective]


class Optimizer:
    """What `Builder.optimizer` returns. `steps` is a variable that counts its steps."""

    def __init__(
        self,
        networks: Sequence[Network[Any]],
        make_rule: Callable[[Sequence[Parameter]], UpdateRule],
        rate: float | None,
        max_norm: float | None,
    ) -> None:
        self.networks = networks
        self._make_rule = make_rule
        self._rate = rate  # None: the config's, with its schedule.
        self._max_norm = max_norm
        self._candidates = [(n, variable) for n in self.networks for variable in n.variables]
        self.variables: list[tf.Variable] = []
        # Layers that are unfrozen later join as a new cohort, whose Adam state starts afresh.
        self.cohorts: list[list[int]] = []
        self._rules: list[UpdateRule] = []
        self.follow_layers()
        self.steps = self._rules[0].steps

    @property
    def users_optimizer(self) -> Any:
        return getattr(self._rules[0], "optimizer", None)

    @property
    def trainable_variables(self) -> list[tf.Variable]:
        return [variable for network in self.networks for variable in network.trainable_variables]

    def follow_layers(self) -> None:
        """Takes on the variables that have been unfrozen."""
        trainable = set(map(id, self.trainable_variables))
        taken = {position for cohort in self.cohorts for position in cohort}
        new = [
            position
            for position, (_, variable) in enumerate(self._candidates)
            if id(variable) in trainable and position not in taken
        ]
        if new or not self.cohorts:
            self._add_cohort(new)

    def set_cohorts(self, cohorts: list[list[int]]) -> None:
        """Rebuilds itself as a stored optimizer was, unless it is like that already."""
        if cohorts == self.cohorts:
            return
        self.cohorts, self._rules, self.variables = [], [], []
        for cohort in cohorts:
            self._add_cohort(cohort)
        self.steps = self._rules[0].steps

    def _add_cohort(self, positions: list[int]) -> None:
        scales = {k: v for n in self.networks for k, v in n.learning_rate_scales().items()}
        parameters = [
            Parameter(
                variable, network.as_keras_holds_it(variable), scales.get(identity(variable), 1)
            )
            for network, variable in (self._candidates[position] for position in positions)
        ]
        with record_variables() as created:
            self._rules.append(self._make_rule(parameters))
        self.variables += created
        self.cohorts.append(positions)

    def minimize(
        self, loss: Loss | Callable[[], Loss], context: Context, when: tf.Tensor | None = None
    ) -> None:
        """Takes one step down a loss, to which it adds the regularizers of its networks.

        Args:
            loss: A scalar. Or pairs of a scalar and the networks that learn from it, which take
                one step together. A torso that several pairs reach learns from the first. Or a
                function that returns either, which costs nothing on the steps that `when` skips.
            context: What `update` was given.
            when: A boolean tensor. If it is given and false, nothing moves, nor does `steps`.
        """
        if current_graph() is not context.graph:
            raise UserError("minimize cannot run inside tf.cond or a loop. Give it when= instead.")
        if callable(loss):
            if when is not None and context.training:
                return self._minimize_in_branch(loss, context, when)
            loss = loss()
        objectives = [(loss, self.networks)] if tf.is_tensor(loss) else loss
        if not context.training:
            context.losses += [objective for objective, _ in objectives]
            return
        scale = self._rules[0].loss_scale()
        gradients = self._gradients(objectives, scale, context)
        vectors = [
            rule.to_vectors([gradients.get(id(item.variable)) for item in rule.parameters])
            for rule in self._rules
        ]
        if tf.is_tensor(scale):
            vectors = tf.nest.map_structure(lambda vector: vector / scale, vectors)
        norm = tf.sqrt(sum(tf.tensordot(vector, vector, 1) for vector in tf.nest.flatten(vectors)))
        if self._max_norm:
            factor = self._max_norm / tf.maximum(norm, self._max_norm)
            vectors = tf.nest.map_structure(lambda vector: vector * factor, vectors)
        if self._rules[0].scales_loss:  # It skips a step that overflows, which is no divergence.
            norm = tf.where(tf.math.is_finite(norm), norm, 0.0)
        context.gradient_norms.append(norm)
        rate = context.learning_rate if self._rate is None else tf.constant(self._rate, tf.float32)
        step = functools.partial(self._step, vectors, gradients, rate)
        if when is None:
            step()
        else:
            tf.cond(when, step, lambda: None)

    def _minimize_in_branch(
        self, loss: Callable[[], Loss], context: Context, when: tf.Tensor
    ) -> None:
        def step() -> tf.Tensor:
            inner = context.for_branch()
            self.minimize(loss, inner)
            noted = (inner.losses, inner.penalties, inner.gradient_norms)
            return tf.stack([sum(terms, tf.zeros(())) for terms in noted])

        total, penalty, norm = tf.unstack(tf.cond(when, step, lambda: tf.zeros(3)))
        context.losses.append(total)
        context.penalties.append(penalty)
        context.gradient_norms.append(norm)

    def _step(self, vectors: list[list[tf.Tensor]], free: Container[int], rate: tf.Tensor) -> None:
        """`free` holds the id of each variable that is to move."""
        for rule, gradients in zip(self._rules, vectors):
            moves = [id(item.variable) in free for item in rule.parameters]
            rule.step(gradients, moves, rate)
            for item, is_free in zip(rule.parameters, moves):
                if is_free and item.in_keras.constraint:
                    item.variable.assign(item.in_keras.constraint(item.variable))
        for network in self.networks:
            network.note_change()

    def _gradients(
        self, objectives: Sequence[Objective], scale: tf.Tensor | float, context: Context
    ) -> dict[int, tf.Tensor | None]:
        """By the id of each variable that is to move."""
        gradients: dict[int, tf.Tensor | None] = {}
        reached: set[Network[Any]] = set()
        for loss, trained in objectives:
            if loss.shape.rank != 0:
                raise UserError(f"A loss is one number, not {loss.shape}. Use steps.mean(...).")
            named = with_torsos(map(self._network_of, trained))
            networks = [n for n in named if n in self.networks and n not in reached]
            reached.update(networks)
            penalties = [penalty for network in networks for penalty in network.penalties()]
            context.losses.append(loss)
            context.penalties += penalties
            variables = [v for network in networks for v in network.trainable_variables]
            total = sum(penalties, loss)
            found = tf.gradients(total * scale if tf.is_tensor(scale) else total, variables)
            if variables and all(gradient is None for gradient in found):
                raise UserError("This loss does not depend on the networks that are to learn it.")
            gradients.update(zip(map(id, variables), found))
        return gradients

    def _network_of(self, trained: Trained) -> Network[Any]:
        for network in self.networks:
            if trained is network or trained is network.module:
                return network
        raise UserError("minimize names a network or variable that this optimizer was not given.")
