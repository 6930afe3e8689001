"""C51, which learns a distribution of returns (Bellemare et al. 2017)."""

from typing import Any

import tensorflow as tf

from tfagents_lite import UserError, parts
from tfagents_lite.compat._src import common
from tfagents_lite.compat._src.agents.base import LossInfo, sum_over_time
from tfagents_lite.compat._src.agents.dqn import DqnAgent, DqnLossInfo, LossFunction
from tfagents_lite.compat._src.networks.network import Network
from tfagents_lite.compat._src.policies.base import Splitter
from tfagents_lite.compat._src.policies.exploration import Setting
from tfagents_lite.compat._src.policies.q_policies import CategoricalQPolicy
from tfagents_lite.environments.tf_agents import TimeStep, nests


class CategoricalDqnAgent(DqnAgent):
    """A `DqnAgent` for one discrete action, whose returns lie from `min_q_value` to `max_q_value`.

    It descends a cross-entropy. `td_errors_loss_fn` gives only the `td_loss` that it reports.
    """

    _q_policy: CategoricalQPolicy

    def __init__(
        self,
        time_step_spec: TimeStep,
        action_spec: Any,
        categorical_q_network: Network,
        optimizer: Any,
        observation_and_action_constraint_splitter: Splitter = None,
        min_q_value: float = -10.0,
        max_q_value: float = 10.0,
        epsilon_greedy: Setting | None = 0.1,
        n_step_update: int = 1,
        boltzmann_temperature: Setting | None = None,
        target_categorical_q_network: Network | None = None,
        target_update_tau: float = 1.0,
        target_update_period: int = 1,
        td_errors_loss_fn: LossFunction | None = None,
        gamma: float = 1.0,
        reward_scale_factor: float = 1.0,
        gradient_clipping: float | None = None,
        debug_summaries: bool = False,
        summarize_grads_and_vars: bool = False,
        train_step_counter: tf.Variable | None = None,
        name: str | None = None,
    ) -> None:
        if nests.is_nest(action_spec) or any(size > 1 for size in action_spec.shape):
            raise UserError(f"C51 takes one discrete action, not {action_spec}. Use DqnAgent.")
        if not min_q_value < max_q_value:
            raise UserError(f"min_q_value={min_q_value} must be below max_q_value={max_q_value}.")
        self._min_q_value = min_q_value
        self._max_q_value = max_q_value
        super().__init__(
            time_step_spec,
            action_spec,
            categorical_q_network,
            optimizer,
            observation_and_action_constraint_splitter,
            epsilon_greedy,
            n_step_update,
            boltzmann_temperature,
            False,
            target_categorical_q_network,
            target_update_tau,
            target_update_period,
            td_errors_loss_fn,
            gamma,
            reward_scale_factor,
            gradient_clipping,
            debug_summaries,
            summarize_grads_and_vars,
            train_step_counter,
            name=name,
        )

    def _make_policy(
        self, time_step_spec: TimeStep, action_spec: Any, emits: bool
    ) -> CategoricalQPolicy:
        return CategoricalQPolicy(
            time_step_spec,
            action_spec,
            self._q_network,
            self._min_q_value,
            self._max_q_value,
            self._observation_and_action_constraint_splitter,
        )

    def _loss(self, experience: Any, weights: Any = None, training: bool = False) -> LossInfo:
        time_steps, policy_steps, next_time_steps = self._as_transition(experience)
        policy = self._q_policy
        (outputs,), _ = policy.outputs(self._q_network, time_steps, training=training)
        (next_outputs,), _ = policy.outputs(self._target_q_network, next_time_steps)
        (best,) = self._best_actions([next_outputs], next_time_steps)
        logits = self._logits_of(policy_steps.action, outputs)
        next_logits = self._logits_of(best, next_outputs)
        reward = self._reward_scale_factor * next_time_steps.reward
        discount = self._gamma * next_time_steps.discount
        returns = parts.td_target(reward[..., None], discount[..., None], policy.support)
        # Unlike in DqnAgent, the steps between episodes count, as they do in TF-Agents.
        losses = parts.categorical_loss(logits, returns, tf.nn.softmax(next_logits), policy.support)
        total = common.aggregate_losses(
            sum_over_time(losses), weights, None, self._q_network.losses
        )
        q_values = policy.mean(logits)
        targets = parts.td_target(reward, discount, policy.mean(next_logits))
        self._debug(q_values=q_values, td_targets=targets, cross_entropy=losses)
        td_loss = self._td_errors_loss_fn(targets, q_values)
        return LossInfo(total.total_loss, DqnLossInfo(td_loss, targets - q_values))

    def _logits_of(self, action: tf.Tensor, outputs: tf.Tensor) -> tf.Tensor:
        spec = self.action_spec
        chosen = tf.one_hot(action - spec.minimum, outputs.shape[-2])[..., None]
        return tf.reduce_sum(chosen * outputs, list(range(-2 - spec.shape.rank, -1)))
