"""REINFORCE (Williams 1992), with an optional baseline."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfagents_lite.compat._src import common
from tfagents_lite.compat._src.agents.base import GradientAgent, LossInfo
from tfagents_lite.compat._src.agents.returns import discounted_returns
from tfagents_lite.compat._src.module import Module
from tfagents_lite.compat._src.networks.network import Network, check_network
from tfagents_lite.compat._src.policies.actors import ActorPolicy
from tfagents_lite.compat._src.policies.exploration import GreedyPolicy
from tfagents_lite.environments.tf_agents import TimeStep

_EPSILON = np.finfo(np.float32).eps


class ReinforceAgentLossInfo(NamedTuple):
    policy_gradient_loss: Any
    policy_network_regularization_loss: Any
    entropy_regularization_loss: Any
    value_estimation_loss: Any
    value_network_regularization_loss: Any


class ReinforceAgent(GradientAgent):
    """Learns from whole episodes. The other arguments are those of `TFAgent`.

    Args:
        value_network: A baseline, which learns the returns.
        value_estimation_loss_coef: The weight of its loss.
        advantage_fn: A function of the returns and the values, or None, that weighs each action.
        use_advantage_loss: Without an `advantage_fn`, subtracts the baseline from the returns.
        normalize_returns: Gives those weights mean 0 and standard deviation 1.
        gradient_clipping: The greatest norm of each variable's gradient.
        entropy_regularization: The weight of a bonus for entropy.
    """

    def __init__(
        self,
        time_step_spec: TimeStep,
        action_spec: Any,
        actor_network: Network,
        optimizer: Any,
        value_network: Network | None = None,
        value_estimation_loss_coef: float = 0.2,
        advantage_fn: Callable[[tf.Tensor, Any], tf.Tensor] | None = None,
        use_advantage_loss: bool = True,
        gamma: float = 1.0,
        normalize_returns: bool = True,
        gradient_clipping: float | None = None,
        debug_summaries: bool = False,
        summarize_grads_and_vars: bool = False,
        entropy_regularization: float | None = None,
        train_step_counter: tf.Variable | None = None,
        name: str | None = None,
    ) -> None:
        Module.__init__(self, name)
        policy = ActorPolicy(time_step_spec, action_spec, actor_network)
        super().__init__(
            time_step_spec,
            action_spec,
            GreedyPolicy(policy),
            policy,
            None,
            debug_summaries=debug_summaries,
            summarize_grads_and_vars=summarize_grads_and_vars,
            train_step_counter=train_step_counter,
        )
        networks = [actor_network]
        if value_network is not None:
            check_network("value_network", value_network)
            value_network.create_variables(time_step_spec.observation)
            networks.append(value_network)
        self._actor_network = actor_network
        self._value_network = value_network
        self._optimizer = optimizer
        self._value_weight = value_estimation_loss_coef
        self._advantage_fn = advantage_fn
        self._subtracts_baseline = use_advantage_loss and value_network is not None
        self._gamma = gamma
        self._normalize_returns = normalize_returns
        self._entropy_weight = entropy_regularization
        variables = [variable for network in networks for variable in network.trainable_variables]
        self._use({"optimizer": (optimizer, variables)}, networks, gradient_clipping)

    def _train(self, experience: Any, weights: Any = None) -> LossInfo:
        info = self._minimize(
            lambda: self._loss(experience, weights, training=True),
            self._optimizer,
            self.trainable_variables,
        )
        self.train_step_counter.assign_add(1)
        return info

    def _loss(self, experience: Any, weights: Any = None, training: bool = False) -> LossInfo:
        steps = self._checked(experience)
        ends = tf.cast(steps.is_last(), tf.float32)
        episodes = tf.reduce_sum(ends)
        tf.debugging.assert_positive(episodes, "REINFORCE needs at least one whole episode.")
        is_in_whole_episode = tf.cast(tf.cumsum(ends, axis=1, reverse=True) > 0, tf.float32)
        weights = is_in_whole_episode * (1.0 if weights is None else weights)
        discounts = self._gamma * steps.discount * (1 - ends)
        returns = discounted_returns(steps.reward, discounts, tf.zeros_like(ends[:, 0]))

        values = None
        value_loss = value_penalty = entropy_loss = tf.constant(0.0)
        if self._value_network is not None:
            values, _ = self._value_network(
                steps.observation, step_type=steps.step_type, training=training
            )
            errors = tf.reduce_sum(weights * tf.square(returns - values))
            value_loss = self._value_weight * errors / episodes
            value_penalty = _penalty(self._value_network)
        advantages = self._advantages(returns, values)
        self._debug(returns=returns, advantages=advantages)

        time_steps = TimeStep(steps.step_type, steps.reward, steps.discount, steps.observation)
        distribution = self.collect_policy.distribution(time_steps).action
        log_probs = common.log_probability(distribution, steps.action, self.action_spec)
        is_real = tf.cast(~steps.is_boundary(), tf.float32)
        policy_loss = -tf.reduce_sum(weights * is_real * log_probs * advantages) / episodes
        if self._entropy_weight:
            entropy = common.entropy(distribution, self.action_spec, 2)
            entropy_loss = -self._entropy_weight * tf.reduce_mean(weights * entropy)
        terms = ReinforceAgentLossInfo(
            policy_loss, _penalty(self._actor_network), entropy_loss, value_loss, value_penalty
        )
        return LossInfo(tf.add_n(terms), terms)

    def _advantages(self, returns: tf.Tensor, values: tf.Tensor | None) -> tf.Tensor:
        if self._advantage_fn:
            advantages = self._advantage_fn(returns, values)
        else:
            advantages = returns - values if self._subtracts_baseline else returns
        if not self._normalize_returns:
            return advantages
        mean, variance = tf.nn.moments(advantages, axes=[0, 1])
        return (advantages - mean) / (tf.sqrt(variance) + _EPSILON)


def _penalty(network: Network) -> tf.Tensor:
    return common.aggregate_losses(regularization_loss=network.losses).regularization
