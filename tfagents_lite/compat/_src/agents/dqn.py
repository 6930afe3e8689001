"""DQN (Mnih et al. 2015) and double DQN (van Hasselt et al. 2016)."""

from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from tfagents_lite import UserError, parts
from tfagents_lite.compat._src import common, nest_utils, transitions
from tfagents_lite.compat._src.agents.base import GradientAgent, LossInfo, sum_over_time
from tfagents_lite.compat._src.arguments import count
from tfagents_lite.compat._src.module import Module
from tfagents_lite.compat._src.networks.network import Network
from tfagents_lite.compat._src.networks.targets import make_target
from tfagents_lite.compat._src.policies.base import Splitter
from tfagents_lite.compat._src.policies.exploration import (
    BoltzmannPolicy,
    EpsilonGreedyPolicy,
    GreedyPolicy,
    Setting,
)
from tfagents_lite.compat._src.policies.q_policies import QPolicy
from tfagents_lite.compat._src.trajectories import Transition
from tfagents_lite.environments.tf_agents import TimeStep, nests

LossFunction = Callable[[tf.Tensor, tf.Tensor], tf.Tensor]


class DqnLossInfo(NamedTuple):
    """Each row's loss, and its target less its value."""

    td_loss: Any
    td_error: Any


class DqnAgent(GradientAgent):
    """Learns the values of discrete actions. The other arguments are those of `TFAgent`.

    An action may be a nest, or have several entries. The network then gives values for each
    entry, and the value of the whole action is their mean.

    Args:
        observation_and_action_constraint_splitter: Returns an observation's own part and its mask.
        epsilon_greedy: The probability of a random action: a number, a variable or a function.
        n_step_update: The rewards in each target. Rows of experience have one step more.
        boltzmann_temperature: Explores by a softmax instead. It needs `epsilon_greedy=None`.
        target_q_network: By default, a copy of `q_network`.
        target_update_tau: The share of the way that the target moves.
        target_update_period: The updates between its moves.
        td_errors_loss_fn: A function of targets and values. By default, the Huber loss.
        gradient_clipping: The greatest norm of each variable's gradient.
    """

    def __init__(
        self,
        time_step_spec: TimeStep,
        action_spec: Any,
        q_network: Network,
        optimizer: Any,
        observation_and_action_constraint_splitter: Splitter = None,
        epsilon_greedy: Setting | None = 0.1,
        n_step_update: int = 1,
        boltzmann_temperature: Setting | None = None,
        emit_log_probability: bool = False,
        target_q_network: Network | None = None,
        target_update_tau: float = 1.0,
        target_update_period: int = 1,
        td_errors_loss_fn: LossFunction | None = None,
        gamma: float = 1.0,
        reward_scale_factor: float = 1.0,
        gradient_clipping: float | None = None,
        debug_summaries: bool = False,
        summarize_grads_and_vars: bool = False,
        train_step_counter: tf.Variable | None = None,
        training_data_spec: Any = None,
        name: str | None = None,
    ) -> None:
        Module.__init__(self, name)
        if (epsilon_greedy is None) == (boltzmann_temperature is None):
            raise UserError(
                "Pass one of epsilon_greedy and boltzmann_temperature, and None for the other."
            )
        self._q_network = q_network
        self._observation_and_action_constraint_splitter = (
            observation_and_action_constraint_splitter
        )
        self._q_policy = policy = self._make_policy(
            time_step_spec, action_spec, emit_log_probability
        )
        self._is_recurrent = nest_utils.has_leaves(q_network.state_spec)
        if self._is_recurrent and n_step_update != 1:
            raise UserError("n_step_update must be 1 for a recurrent network.")
        super().__init__(
            time_step_spec,
            action_spec,
            GreedyPolicy(policy),
            BoltzmannPolicy(policy, boltzmann_temperature)
            if epsilon_greedy is None
            else EpsilonGreedyPolicy(policy, epsilon_greedy),
            None if self._is_recurrent else count("n_step_update", n_step_update) + 1,
            training_data_spec=training_data_spec,
            debug_summaries=debug_summaries,
            summarize_grads_and_vars=summarize_grads_and_vars,
            train_step_counter=train_step_counter,
        )
        self._target_q_network, pairs = make_target(
            q_network, target_q_network, policy.network_input_spec, "target_q_network"
        )
        self._target_pairs = pairs
        self._update_target = common.Periodically(
            lambda: pairs.update(target_update_tau, statistics_tau=1.0), target_update_period
        )
        self._epsilon_greedy = epsilon_greedy
        self._optimizer = optimizer
        self._td_errors_loss_fn = td_errors_loss_fn or common.element_wise_huber_loss
        self._gamma = gamma
        self._reward_scale_factor = reward_scale_factor
        roles = {"optimizer": (optimizer, q_network.trainable_variables)}
        self._use(roles, [q_network], gradient_clipping)

    def _make_policy(self, time_step_spec: TimeStep, action_spec: Any, emits: bool) -> QPolicy:
        splitter = self._observation_and_action_constraint_splitter
        return QPolicy(time_step_spec, action_spec, self._q_network, emits, splitter)

    def _initialize(self) -> None:
        self._target_pairs.update()

    def _train(self, experience: Any, weights: Any = None) -> LossInfo:
        info = self._minimize(
            lambda: self._loss(experience, weights=weights, training=True),
            self._optimizer,
            self._q_network.trainable_variables,
        )
        self.train_step_counter.assign_add(1)
        self._update_target()
        return info

    def _loss(self, experience: Any, weights: Any = None, training: bool = False) -> LossInfo:
        time_steps, policy_steps, next_time_steps = self._as_transition(experience)
        q_values = self._compute_q_values(time_steps, policy_steps.action, training=training)
        targets = parts.td_target(
            self._reward_scale_factor * next_time_steps.reward,
            self._gamma * next_time_steps.discount,
            self._compute_next_q_values(next_time_steps, policy_steps.info),
        )
        is_real = tf.cast(~time_steps.is_last(), tf.float32)
        td_error = is_real * (targets - q_values)
        td_loss = sum_over_time(is_real * self._td_errors_loss_fn(targets, q_values))
        self._debug(q_values=q_values, td_targets=targets, td_error=td_error)
        losses = common.aggregate_losses(td_loss, weights, None, self._q_network.losses)
        return LossInfo(losses.total_loss, DqnLossInfo(td_loss, td_error))

    def _as_transition(self, experience: Any) -> Transition:
        if isinstance(experience, Transition):
            return experience
        experience = self._checked(experience)
        if self._is_recurrent:
            return transitions.to_transition(experience)
        return transitions.to_n_step_transition(experience, self._gamma)

    def _compute_q_values(self, time_steps: TimeStep, actions: Any, training: bool = False) -> Any:
        outputs, _ = self._q_policy.outputs(self._q_network, time_steps, training=training)
        return self._value_of(nests.flatten(actions), outputs)

    def _compute_next_q_values(self, next_time_steps: TimeStep, info: Any) -> tf.Tensor:
        outputs, _ = self._q_policy.outputs(self._target_q_network, next_time_steps)
        return self._value_of(self._best_actions(outputs, next_time_steps), outputs)

    def _best_actions(self, outputs: list[tf.Tensor], time_steps: TimeStep) -> list[tf.Tensor]:
        return [leaf.mode() for leaf in self._q_policy.distributions(outputs, time_steps)]

    def _value_of(self, actions: list[tf.Tensor], outputs: list[tf.Tensor]) -> tf.Tensor:
        specs = nests.flatten(self.action_spec)
        values = [
            common.index_with_actions(output, action - spec.minimum)
            for output, action, spec in zip(outputs, actions, specs)
        ]
        entries = sum(spec.shape.num_elements() for spec in specs)
        return common.sum_over_leaves(values, values[0].shape.rank - specs[0].shape.rank) / entries


class DdqnAgent(DqnAgent):
    """A `DqnAgent` whose online network picks the next action, which the target then values."""

    def _best_actions(self, outputs: list[tf.Tensor], time_steps: TimeStep) -> list[tf.Tensor]:
        online, _ = self._q_policy.outputs(self._q_network, time_steps)
        return super()._best_actions(online, time_steps)
