"""PPO (Schulman et al. 2017), with a clipped ratio, a KL penalty or both."""

import inspect
import types
from typing import Any, ClassVar, NamedTuple

import tensorflow as tf

from tfagents_lite import UserError, parts
from tfagents_lite.compat._src import common, nest_utils
from tfagents_lite.compat._src.agents import returns as estimates
from tfagents_lite.compat._src.agents.base import GradientAgent, LossInfo
from tfagents_lite.compat._src.agents.normalizer import StreamingTensorNormalizer
from tfagents_lite.compat._src.arguments import count, refuse
from tfagents_lite.compat._src.module import Module
from tfagents_lite.compat._src.networks.network import Network
from tfagents_lite.compat._src.policies.actors import PPOPolicy
from tfagents_lite.compat._src.policies.exploration import GreedyPolicy
from tfagents_lite.compat._src.trajectories import Trajectory
from tfagents_lite.environments.tf_agents import TimeStep, nests

_KL_BETA_FACTOR = 1.5


class PPOLossInfo(NamedTuple):
    policy_gradient_loss: Any
    value_estimation_loss: Any
    l2_regularization_loss: Any
    entropy_regularization_loss: Any
    kl_penalty_loss: Any
    clip_fraction: Any


class PPOAgent(GradientAgent):
    """Takes `num_epochs` gradient steps on each whole batch. Each counts as a train step.

    Args:
        greedy_eval: Makes `policy` take the most likely action.
        importance_ratio_clipping: The clip range. 0 turns clipping off.
        policy_l2_reg: The weight of the actor's squared kernels. `value_function_l2_reg` and
            `shared_vars_l2_reg` are for the value network's, and for those of both.
        use_gae: Estimates advantages with `lambda_value`, and not from whole returns.
        use_td_lambda_return: With `use_gae`, trains the values on those estimates too.
        normalize_rewards: Divides rewards by their standard deviation, within
            `reward_norm_clipping`.
        log_prob_clipping: If positive, the greatest size of a log-probability.
        kl_cutoff_factor: Times `adaptive_kl_target`, the KL beyond which its square costs
            `kl_cutoff_coef`.
        initial_adaptive_kl_beta: The first weight of the KL. It adapts, to keep the KL within the
            share `adaptive_kl_tolerance` of `adaptive_kl_target`.
        gradient_clipping: The greatest norm of all gradients together.
        value_clipping: The clip range of the values' change.
        check_numerics: Checks each term of the loss, in every epoch.
        compute_value_and_advantage_in_train: If false, pass experience through
            `preprocess_sequence` first.
        update_normalizers_in_train: If false, call the two `update_..._normalizer` methods.
        aggregate_losses_across_replicas: Only True, since there is one replica.
    """

    def __init__(
        self,
        time_step_spec: TimeStep,
        action_spec: Any,
        optimizer: Any = None,
        actor_net: Any = None,
        value_net: Any = None,
        greedy_eval: bool = True,
        importance_ratio_clipping: float = 0.0,
        lambda_value: float = 0.95,
        discount_factor: float = 0.99,
        entropy_regularization: float = 0.0,
        policy_l2_reg: float = 0.0,
        value_function_l2_reg: float = 0.0,
        shared_vars_l2_reg: float = 0.0,
        value_pred_loss_coef: float = 0.5,
        num_epochs: int = 25,
        use_gae: bool = False,
        use_td_lambda_return: bool = False,
        normalize_rewards: bool = True,
        reward_norm_clipping: float = 10.0,
        normalize_observations: bool = True,
        log_prob_clipping: float = 0.0,
        kl_cutoff_factor: float = 2.0,
        kl_cutoff_coef: float = 1000.0,
        initial_adaptive_kl_beta: float = 1.0,
        adaptive_kl_target: float = 0.01,
        adaptive_kl_tolerance: float = 0.3,
        gradient_clipping: float | None = None,
        value_clipping: float | None = None,
        check_numerics: bool = False,
        compute_value_and_advantage_in_train: bool = True,
        update_normalizers_in_train: bool = True,
        aggregate_losses_across_replicas: bool = True,
        debug_summaries: bool = False,
        summarize_grads_and_vars: bool = False,
        train_step_counter: tf.Variable | None = None,
        name: str | None = None,
    ) -> None:
        self._settings = types.SimpleNamespace(**locals())
        Module.__init__(self, name)
        refuse(self, "aggregate_losses_across_replicas=False", not aggregate_losses_across_replicas)
        self._num_epochs = count("num_epochs", num_epochs)
        self._observation_normalizer = self._reward_normalizer = None
        if normalize_observations:
            self._observation_normalizer = StreamingTensorNormalizer(time_step_spec.observation)
        if normalize_rewards:
            self._reward_normalizer = StreamingTensorNormalizer(tf.TensorSpec(()))
        shared = (time_step_spec, action_spec, actor_net, value_net, self._observation_normalizer)
        policy = PPOPolicy(*shared, clip=False, collect=False)
        collect_policy = PPOPolicy(*shared, False, True, compute_value_and_advantage_in_train)
        data_spec = collect_policy.collect_data_spec
        if not compute_value_and_advantage_in_train:
            added = dict.fromkeys(["return", "advantage"], tf.TensorSpec(()))
            data_spec = data_spec._replace(policy_info=data_spec.policy_info | added)
        super().__init__(
            time_step_spec,
            action_spec,
            GreedyPolicy(policy) if greedy_eval else policy,
            collect_policy,
            None,
            training_data_spec=data_spec,
            debug_summaries=debug_summaries,
            summarize_grads_and_vars=summarize_grads_and_vars,
            train_step_counter=train_step_counter,
        )
        self.actor_net = self._actor_net = actor_net
        self._value_net = value_net
        self._optimizer = optimizer
        self._adaptive_kl_beta = tf.Variable(float(initial_adaptive_kl_beta), trainable=False)
        variables = actor_net.trainable_variables + value_net.trainable_variables
        roles = {} if optimizer is None else {"optimizer": (optimizer, variables)}
        self._use(roles, [actor_net, value_net], gradient_clipping)

    def update_observation_normalizer(self, batched_observations: Any) -> None:
        if self._observation_normalizer:
            self._observation_normalizer.update(batched_observations)

    def update_reward_normalizer(self, batched_rewards: Any) -> None:
        if self._reward_normalizer:
            self._reward_normalizer.update(batched_rewards)

    def _preprocess_sequence(self, experience: Trajectory) -> Trajectory:
        if self._settings.compute_value_and_advantage_in_train:
            return experience
        if len(experience.reward.shape) > 1:
            return self._with_advantages(experience)
        batch = self._with_advantages(nest_utils.batch_nested_tensors(experience))
        return nest_utils.unbatch_nested_tensors(batch)

    def _with_advantages(self, steps: Trajectory) -> Trajectory:
        """Adds the returns and advantages to the info. A row's last step has none, and gets 0."""
        settings = self._settings
        if steps.reward.shape[1] in (0, 1):
            raise UserError(f"PPO needs rows of at least 2 steps, but got {steps.reward.shape}.")
        values = steps.policy_info.get("value_prediction")
        if values is None:
            values, _ = self.collect_policy.apply_value_network(steps.observation, steps.step_type)
        rewards = steps.reward[:, :-1]
        if self._reward_normalizer:
            limit = settings.reward_norm_clipping
            rewards = self._reward_normalizer.normalize(rewards, limit, center_mean=False)
        goes_on = tf.cast(~steps.is_last(), tf.float32)
        discounts = (settings.discount_factor * steps.discount * goes_on)[:, :-1]
        returns = estimates.discounted_returns(rewards, discounts, values[:, -1])
        current = values[:, :-1]
        advantages = returns - current
        if settings.use_gae:
            # As in TF-Agents, a row's final transition bootstraps from its own value.
            following = tf.concat([current[:, 1:], current[:, -1:]], axis=1)
            advantages = estimates.generalized_advantages(
                rewards, discounts, current, following, settings.lambda_value
            )
            returns = advantages + current if settings.use_td_lambda_return else returns
        returns, advantages = (tf.pad(x, [[0, 0], [0, 1]]) for x in (returns, advantages))
        added = {"value_prediction": values, "return": returns, "advantage": advantages}
        return steps._replace(policy_info=steps.policy_info | added)

    def _train(self, experience: Any, weights: Any = None) -> LossInfo:
        settings = self._settings
        if self._optimizer is None:
            raise UserError(f"{type(self).__name__} was given no optimizer, so it cannot train.")
        steps = self._checked(experience)
        if settings.compute_value_and_advantage_in_train:
            steps = self._with_advantages(steps)
        returns, advantages = steps.policy_info["return"], steps.policy_info["advantage"]
        self._debug(returns=returns, advantages=advantages)
        is_real = ~steps.is_boundary() & ((returns != 0) | (advantages != 0))
        weights = tf.cast(is_real, tf.float32) * (1.0 if weights is None else weights)
        mean, variance = tf.nn.moments(advantages, axes=[0, 1])
        advantages = (advantages - mean) * tf.math.rsqrt(variance + 1e-8)

        def epoch(done: tf.Tensor, _: LossInfo) -> tuple[tf.Tensor, LossInfo]:
            info = self._minimize(
                lambda: self._epoch_loss(steps, advantages, weights),
                self._optimizer,
                self.trainable_variables,
            )
            self.train_step_counter.assign_add(1)
            return done + 1, info

        start = (0, LossInfo(0.0, PPOLossInfo(*[0.0] * len(PPOLossInfo._fields))))
        _, info = tf.while_loop(
            lambda done, _: done < self._num_epochs, epoch, start, parallel_iterations=1
        )
        if settings.initial_adaptive_kl_beta > 0:
            self._adapt_kl_beta(_mean_kl(*self._old_and_new(steps, training=False), weights))
        if settings.update_normalizers_in_train:
            self.update_observation_normalizer(steps.observation)
            self.update_reward_normalizer(steps.reward)
        return info

    def _old_and_new(self, steps: Trajectory, training: bool) -> tuple[Any, Any]:
        """The distributions that the actions were drawn from, and those of the actor now."""
        time_steps = TimeStep(steps.step_type, steps.reward, steps.discount, steps.observation)
        state = self._actor_net.get_initial_state(nest_utils.sizes(steps.reward, 1)[0])
        new, _ = self.collect_policy.apply_actor_network(time_steps, state, training)
        stored = steps.policy_info["dist_params"]
        return nests.map_leaves(lambda leaf, params: leaf.copy(**params), new, stored), new

    def _epoch_loss(self, steps: Trajectory, advantages: tf.Tensor, weights: tf.Tensor) -> LossInfo:
        settings = self._settings
        old, new = self._old_and_new(steps, training=True)
        log_prob = common.log_probability(new, steps.action, self.action_spec)
        if (limit := settings.log_prob_clipping) > 0:
            log_prob = tf.clip_by_value(log_prob, -limit, limit)
        ratio = tf.exp(log_prob - common.log_probability(old, steps.action, self.action_spec))
        surrogate = -ratio * advantages
        clip_fraction = entropy_loss = kl_loss = tf.constant(0.0)
        if (clip := settings.importance_ratio_clipping) > 0:
            surrogate = parts.clipped_surrogate(ratio, advantages, clip)
            clip_fraction = tf.reduce_mean(tf.cast(tf.abs(ratio - 1) > clip, tf.float32))
        if settings.entropy_regularization > 0:
            entropy = _mean(common.entropy(new, self.action_spec, 2), weights)
            entropy_loss = -settings.entropy_regularization * entropy
        if settings.initial_adaptive_kl_beta > 0 or settings.kl_cutoff_factor > 0:
            kl_loss = self._kl_loss(_mean_kl(old, new, weights))
        value_loss = settings.value_pred_loss_coef * _mean(self._value_errors(steps), weights)
        terms = [_mean(surrogate, weights), value_loss, self._l2_loss(), entropy_loss, kl_loss]
        if settings.check_numerics:
            terms = list(map(tf.debugging.check_numerics, terms, PPOLossInfo._fields))
        self._debug(importance_ratio=ratio, log_probability=log_prob)
        return LossInfo(tf.add_n(terms), PPOLossInfo._make([*terms, clip_fraction]))

    def _value_errors(self, steps: Trajectory) -> tf.Tensor:
        returns, before = steps.policy_info["return"], steps.policy_info["value_prediction"]
        values, _ = self.collect_policy.apply_value_network(
            steps.observation, steps.step_type, training=True
        )
        errors = tf.square(returns - values)
        if clip := self._settings.value_clipping:
            clipped = before + tf.clip_by_value(values - before, -clip, clip)
            return tf.maximum(errors, tf.square(returns - clipped))
        return errors

    def _l2_loss(self) -> tf.Tensor:
        settings = self._settings
        of_actor, of_value = map(_kernels, (self._actor_net, self._value_net))
        weights = dict.fromkeys(of_actor, settings.policy_l2_reg)
        weights |= dict.fromkeys(of_value, settings.value_function_l2_reg)
        weights |= dict.fromkeys(of_actor.keys() & of_value, settings.shared_vars_l2_reg)
        kernels = of_actor | of_value
        terms = [w * tf.reduce_sum(tf.square(kernels[key])) for key, w in weights.items() if w]
        return sum(terms, tf.constant(0.0))

    def _kl_loss(self, kl: tf.Tensor) -> tf.Tensor:
        settings = self._settings
        loss = self._adaptive_kl_beta * kl
        if settings.kl_cutoff_factor > 0:
            excess = tf.nn.relu(kl - settings.kl_cutoff_factor * settings.adaptive_kl_target)
            loss += settings.kl_cutoff_coef * tf.square(excess)
        return loss

    def _adapt_kl_beta(self, kl: tf.Tensor) -> None:
        gap = kl - self._settings.adaptive_kl_target
        allowed = self._settings.adaptive_kl_tolerance * self._settings.adaptive_kl_target
        factor = _KL_BETA_FACTOR ** tf.where(tf.abs(gap) > allowed, tf.sign(gap), 0.0)
        self._adaptive_kl_beta.assign(
            tf.clip_by_value(self._adaptive_kl_beta * factor, 1e-15, 1e17)
        )

    def _clip(self, gradients: list[Any], limit: float) -> list[Any]:
        return tf.clip_by_global_norm(gradients, limit)[0]


def _mean(values: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
    return common.aggregate_losses(values, weights).weighted


def _mean_kl(old: Any, new: Any, weights: tf.Tensor) -> tf.Tensor:
    leaves = nests.map_leaves(lambda one, other: one.kl_divergence(other), old, new)
    return _mean(common.sum_over_leaves(nests.flatten(leaves), 2), weights)


def _kernels(network: Network) -> dict[int, tf.Variable]:
    return {id(v): v for v in network.trainable_variables if "kernel" in v.name}


class PPOClipAgent(PPOAgent):
    """A `PPOAgent` without the KL penalty, or the arguments that set it."""

    _NO_KL: ClassVar[dict[str, Any]] = dict.fromkeys(
        [name for name in inspect.signature(PPOAgent.__init__).parameters if "kl_" in name], 0.0
    )

    def __init__(self, *args: Any, name: str = "PPOClipAgent", **kwargs: Any) -> None:
        for argument in self._NO_KL:
            refuse(self, argument, argument in kwargs, "Use PPOAgent.")
        kwargs.update(self._NO_KL, name=name)
        super().__init__(*args, **kwargs)
