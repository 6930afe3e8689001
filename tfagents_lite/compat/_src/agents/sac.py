"""Soft actor-critic, with a learned temperature (Haarnoja et al. 2018)."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from tfagents_lite import UserError, parts
from tfagents_lite.compat._src import common, nest_utils, transitions
from tfagents_lite.compat._src.agents.base import GradientAgent, LossInfo, sum_over_time
from tfagents_lite.compat._src.agents.dqn import LossFunction
from tfagents_lite.compat._src.module import Module
from tfagents_lite.compat._src.networks.layers import unique
from tfagents_lite.compat._src.networks.network import Network, check_network
from tfagents_lite.compat._src.networks.targets import make_target
from tfagents_lite.compat._src.policies.actors import ActorPolicy
from tfagents_lite.compat._src.policies.base import TFPolicy
from tfagents_lite.compat._src.trajectories import Transition
from tfagents_lite.environments.tf_agents import TimeStep, array_spec, nests


class SacLossInfo(NamedTuple):
    critic_loss: Any
    actor_loss: Any
    alpha_loss: Any


def std_clip_transform(stddevs: tf.Tensor) -> tf.Tensor:
    """Turns a log standard deviation, clipped to [-20, 2], into a standard deviation."""
    return tf.exp(tf.clip_by_value(stddevs, -20, 2))


class SacAgent(GradientAgent):
    """Learns continuous actions. The other arguments are those of `DqnAgent`.

    Args:
        critic_network: Gives the value of (observation, action).
        actor_policy_ctor: Makes a policy, from the arguments that `ActorPolicy` takes.
        critic_network_2: By default, a copy of the first critic with fresh weights.
        use_log_alpha_in_alpha_loss: Scales the entropy's error by log alpha, and not by alpha.
        target_entropy: By default, -1/2 for each number of the action.
    """

    def __init__(
        self,
        time_step_spec: TimeStep,
        action_spec: Any,
        critic_network: Network,
        actor_network: Network,
        actor_optimizer: Any,
        critic_optimizer: Any,
        alpha_optimizer: Any,
        actor_loss_weight: float = 1.0,
        critic_loss_weight: float = 0.5,
        alpha_loss_weight: float = 1.0,
        actor_policy_ctor: Callable[..., TFPolicy] = ActorPolicy,
        critic_network_2: Network | None = None,
        target_critic_network: Network | None = None,
        target_critic_network_2: Network | None = None,
        target_update_tau: float = 1.0,
        target_update_period: int = 1,
        td_errors_loss_fn: LossFunction = common.element_wise_squared_loss,
        gamma: float = 1.0,
        reward_scale_factor: float = 1.0,
        initial_log_alpha: float = 0.0,
        use_log_alpha_in_alpha_loss: bool = True,
        target_entropy: float | None = None,
        gradient_clipping: float | None = None,
        debug_summaries: bool = False,
        summarize_grads_and_vars: bool = False,
        train_step_counter: tf.Variable | None = None,
        name: str | None = None,
    ) -> None:
        Module.__init__(self, name)
        if any(map(array_spec.is_discrete, nests.flatten(action_spec))):
            raise UserError(f"SacAgent needs continuous actions, not {action_spec}. Use tfl.SAC.")
        check_network("critic_network", critic_network)
        policy, self._train_policy = (
            actor_policy_ctor(
                time_step_spec=time_step_spec,
                action_spec=action_spec,
                actor_network=actor_network,
                training=training,
            )
            for training in (False, True)
        )
        super().__init__(
            time_step_spec,
            action_spec,
            policy,
            policy,
            None if nest_utils.has_leaves(critic_network.state_spec) else 2,
            debug_summaries=debug_summaries,
            summarize_grads_and_vars=summarize_grads_and_vars,
            train_step_counter=train_step_counter,
        )
        spec = (self.time_step_spec.observation, self.action_spec)
        self._actor_network = actor_network
        self._critic_network_1 = critic_network
        self._target_critic_network_1, pairs = make_target(
            critic_network, target_critic_network, spec, "target_critic_network"
        )
        self._critic_network_2 = critic_network_2 or critic_network.copy()
        self._target_critic_network_2, more = make_target(
            self._critic_network_2, target_critic_network_2, spec, "target_critic_network_2"
        )
        # The targets may share an encoder, which must move only once.
        by_copy = {id(c): (s, c) for p in (pairs, more) for s, c in zip(p.sources, p.copies)}
        self._target_pairs = pairs = parts.VariablePairs(*zip(*by_copy.values()))
        self._update_target = common.Periodically(
            lambda: pairs.update(target_update_tau, statistics_tau=1.0), target_update_period
        )
        self._log_alpha = tf.Variable(float(initial_log_alpha), name="log_alpha")
        numbers = sum(leaf.shape.num_elements() for leaf in nests.flatten(self.action_spec))
        self._target_entropy = -numbers / 2 if target_entropy is None else target_entropy
        self._uses_log_alpha = use_log_alpha_in_alpha_loss
        self._loss_weights = SacLossInfo(critic_loss_weight, actor_loss_weight, alpha_loss_weight)
        self._td_errors_loss_fn = td_errors_loss_fn
        self._gamma = gamma
        self._reward_scale_factor = reward_scale_factor
        self._critic_optimizer = critic_optimizer
        self._actor_optimizer = actor_optimizer
        self._alpha_optimizer = alpha_optimizer
        self._use(self._roles(), [actor_network, *self._critics()], gradient_clipping)

    def _critics(self) -> list[Network]:
        return [self._critic_network_1, self._critic_network_2]

    def _roles(self) -> dict[str, tuple[Any, Sequence[tf.Variable]]]:
        of_critics = unique([v for critic in self._critics() for v in critic.trainable_variables])
        return {
            "critic_optimizer": (self._critic_optimizer, of_critics),
            "actor_optimizer": (self._actor_optimizer, self._actor_network.trainable_variables),
            "alpha_optimizer": (self._alpha_optimizer, [self._log_alpha]),
        }

    def _initialize(self) -> None:
        self._target_pairs.update()

    def _train(self, experience: Any, weights: Any = None) -> LossInfo:
        steps = zip(self._terms(experience, weights, True), self._roles().values())
        terms = SacLossInfo(*[self._minimize(term, *role) for term, role in steps])
        self.train_step_counter.assign_add(1)
        self._update_target()
        return LossInfo(tf.add_n(terms), terms)

    def _loss(self, experience: Any, weights: Any = None, training: bool = False) -> LossInfo:
        terms = SacLossInfo(*[term() for term in self._terms(experience, weights, training)])
        return LossInfo(tf.add_n(terms), terms)

    def _terms(self, experience: Any, weights: Any, training: bool) -> SacLossInfo:
        """A function for each loss, since each is computed after the update on the one before."""
        if not isinstance(experience, Transition):
            is_one_step = self.train_sequence_length == 2
            experience = transitions.experience_to_transitions(
                self._checked(experience), is_one_step
            )

        def term(losses: Callable[..., tf.Tensor], scale: float, networks: list[Network]) -> Any:
            def compute() -> tf.Tensor:
                rows = sum_over_time(losses(experience, training))
                penalties = [loss for network in networks for loss in network.losses]
                return scale * common.aggregate_losses(rows, weights, None, penalties).total_loss

            return compute

        return SacLossInfo(
            term(self._critic_losses, self._loss_weights.critic_loss, self._critics()),
            term(self._actor_losses, self._loss_weights.actor_loss, [self._actor_network]),
            term(self._alpha_losses, self._loss_weights.alpha_loss, []),
        )

    def _critic_losses(self, transition: Transition, training: bool) -> tf.Tensor:
        time_steps, policy_steps, next_time_steps = transition
        next_actions, log_probs = self._actions_and_log_probs(next_time_steps)
        target_critics = [self._target_critic_network_1, self._target_critic_network_2]
        next_values = tf.minimum(*_values(target_critics, next_time_steps, next_actions))
        targets = parts.td_target(
            self._reward_scale_factor * next_time_steps.reward,
            self._gamma * next_time_steps.discount,
            next_values - tf.exp(self._log_alpha) * log_probs,
        )
        values = _values(self._critics(), time_steps, policy_steps.action, training)
        self._debug(td_targets=targets, q_values=values[0])
        return tf.add_n([self._td_errors_loss_fn(targets, q) for q in values])

    def _actor_losses(self, transition: Transition, training: bool) -> tf.Tensor:
        actions, log_probs = self._actions_and_log_probs(transition.time_step, training)
        values = tf.minimum(*_values(self._critics(), transition.time_step, actions))
        self._debug(log_probability=log_probs)
        return tf.exp(self._log_alpha) * log_probs - values

    def _alpha_losses(self, transition: Transition, training: bool) -> tf.Tensor:
        _, log_probs = self._actions_and_log_probs(transition.time_step)
        excess = tf.stop_gradient(-log_probs - self._target_entropy)
        return excess * (self._log_alpha if self._uses_log_alpha else tf.exp(self._log_alpha))

    def _actions_and_log_probs(
        self, time_steps: TimeStep, training: bool = False
    ) -> tuple[Any, tf.Tensor]:
        policy = self._train_policy if training else self.policy
        distributions = policy.distribution(time_steps).action
        actions = tf.nest.map_structure(lambda leaf: leaf.sample(), distributions)
        return actions, common.log_probability(distributions, actions, self.action_spec)


def _values(
    critics: list[Network], time_steps: TimeStep, actions: Any, training: bool = False
) -> list[tf.Tensor]:
    inputs, step_type = (time_steps.observation, actions), time_steps.step_type
    values = [critic(inputs, step_type=step_type, training=training)[0] for critic in critics]
    return [nest_utils.reshape_inner(q, step_type.shape.rank, []) for q in values]
