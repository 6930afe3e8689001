"""Random policies, and wrappers that make a policy greedy or have it explore."""

from typing import Any

import numpy as np
import tensorflow as tf

from tfagents_lite.compat._src import nest_utils, tensor_specs
from tfagents_lite.compat._src.arguments import refuse
from tfagents_lite.compat._src.distributions import Deterministic
from tfagents_lite.compat._src.networks.projections import categorical
from tfagents_lite.compat._src.networks.q_networks import count_options
from tfagents_lite.compat._src.policies.base import TFPolicy, split
from tfagents_lite.compat._src.trajectories import (
    PolicyStep,
    get_log_probability,
    set_log_probability,
)
from tfagents_lite.environments.tf_agents import TimeStep, array_spec, nests

Setting = Any  # A number, a tensor or a variable, or a function that returns one.


class RandomTFPolicy(TFPolicy):
    """Acts uniformly at random, among the legal actions. It takes the arguments of `TFPolicy`.

    Args:
        stationary_mask: For each option of a discrete action, whether it may ever be chosen.
    """

    def __init__(
        self,
        time_step_spec: TimeStep,
        action_spec: Any,
        *args: Any,
        stationary_mask: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(time_step_spec, action_spec, *args, **kwargs)
        self._stationary_mask = None if stationary_mask is None else np.array(stationary_mask, bool)

    def _action(self, time_step: TimeStep, policy_state: Any, seed: Any = None) -> PolicyStep:
        outer = _outer_shape(time_step, self.time_step_spec)
        info = tensor_specs.zero_spec_nest(self.info_spec, outer)
        _, mask = split(self._splitter, time_step.observation)
        if self._stationary_mask is not None:
            mask = self._stationary_mask & tf.cast(True if mask is None else mask, tf.bool)
        if mask is not None:
            specs = nests.flatten(self.action_spec)
            masks = [mask] if len(specs) == 1 else tf.nest.flatten(mask)
            leaves = [
                categorical(tf.zeros([*outer, *spec.shape, count_options(spec)]), spec, mask)
                for spec, mask in zip(specs, masks, strict=True)
            ]
            return self._sampled(PolicyStep(leaves, policy_state, info), seed)
        if self.emit_log_probability:
            logs = nests.map_leaves(lambda s: tf.fill(outer, -_log_volume(s)), self.action_spec)
            info = set_log_probability(info, logs)
        action = tensor_specs.sample_spec_nest(self.action_spec, seed, outer)
        return PolicyStep(action, policy_state, info)


def _outer_shape(time_step: TimeStep, spec: TimeStep) -> list[Any]:
    has_observation = nest_utils.has_leaves(spec.observation)
    values, specs = (
        (time_step.observation, spec.observation) if has_observation else (time_step, spec)
    )
    return nest_utils.sizes(tf.nest.flatten(values)[0], nest_utils.get_outer_rank(values, specs))


def _log_volume(spec: Any) -> np.float32:
    sides = np.float64(spec.maximum) - spec.minimum + array_spec.is_discrete(spec)
    return np.float32(np.log(np.broadcast_to(sides, spec.shape)).sum())


class _Wrapper(TFPolicy):
    def __init__(self, policy: TFPolicy, clip: bool, name: str | None) -> None:
        super().__init__(
            policy.time_step_spec,
            policy.action_spec,
            policy.policy_state_spec,
            policy.info_spec,
            clip,
            policy.emit_log_probability,
            automatic_state_reset=False,  # The wrapped policy does it.
            observation_and_action_constraint_splitter=policy._splitter,
            name=name,
        )
        self.wrapped_policy = policy
        self._is_traceable &= policy._is_traceable and policy._setting() is None

    def _get_initial_state(self, batch_size: Any) -> Any:
        return self.wrapped_policy.get_initial_state(batch_size)


def _value(setting: Setting) -> Any:
    value = setting() if callable(setting) else setting
    return (
        value if isinstance(value, tf.Tensor) else tf.convert_to_tensor(value, dtype_hint="float32")
    )


class GreedyPolicy(_Wrapper):
    """Takes the most likely action of `policy`."""

    def __init__(self, policy: TFPolicy, name: str | None = None) -> None:
        super().__init__(policy, True, name)

    def _distribution(self, time_step: TimeStep, policy_state: Any) -> PolicyStep:
        step = self.wrapped_policy.distribution(time_step, policy_state)
        modes = tf.nest.map_structure(lambda leaf: Deterministic(leaf.mode()), step.action)
        return step._replace(action=modes)


class EpsilonGreedyPolicy(_Wrapper):
    """Acts at random with probability `epsilon`, and else takes the most likely action.

    Args:
        epsilon: A number, a variable or a function without arguments.
        exploration_mask: For each option of a discrete action, whether it may be taken at random.
    """

    def __init__(
        self,
        policy: TFPolicy,
        epsilon: Setting,
        exploration_mask: Any = None,
        info_fields_to_inherit_from_greedy: tuple[()] = (),
        name: str | None = None,
    ) -> None:
        refuse(self, "info_fields_to_inherit_from_greedy", info_fields_to_inherit_from_greedy)
        super().__init__(policy, False, name)
        self._epsilon = epsilon
        self._greedy_policy = GreedyPolicy(policy)
        self._random_policy = RandomTFPolicy(
            policy.time_step_spec,
            policy.action_spec,
            info_spec=policy.info_spec,
            clip=False,
            emit_log_probability=policy.emit_log_probability,
            observation_and_action_constraint_splitter=policy._splitter,
            stationary_mask=exploration_mask,
        )

    def _get_epsilon(self) -> Any:
        return self._epsilon() if callable(self._epsilon) else self._epsilon

    def _setting(self) -> tf.Tensor:
        return _value(self._get_epsilon)

    def _action_with(self, setting: Any, time_step: TimeStep, state: Any, seed: Any) -> PolicyStep:
        epsilon = tf.cast(setting, tf.float32)
        greedy = self._greedy_policy.action(time_step, state)
        random = self._random_policy.action(time_step, (), tensor_specs.leaf_seed(seed, -1))
        explores = (
            tf.random.uniform(_outer_shape(time_step, self.time_step_spec), seed=seed) < epsilon
        )
        action, info = nest_utils.where(
            explores, (random.action, random.info), (greedy.action, greedy.info)
        )
        if self.emit_log_probability:
            of_branch = tf.math.log(tf.where(explores, epsilon, 1 - epsilon))
            logs = nests.map_leaves(lambda leaf: leaf + of_branch, get_log_probability(info))
            info = set_log_probability(info, logs)
        return PolicyStep(action, greedy.state, info)


class BoltzmannPolicy(_Wrapper):
    """Divides the logits of `policy` by `temperature`: a number, a variable or a function."""

    def __init__(
        self, policy: TFPolicy, temperature: Setting = 1.0, name: str | None = None
    ) -> None:
        super().__init__(policy, False, name)
        self._temperature = temperature

    def _setting(self) -> tf.Tensor:
        return _value(1.0 if self._temperature is None else self._temperature)

    def _distribution(self, time_step: TimeStep, policy_state: Any) -> PolicyStep:
        return self._tempered(self._setting(), time_step, policy_state)

    def _action_with(self, setting: Any, time_step: TimeStep, state: Any, seed: Any) -> PolicyStep:
        return self._sampled(self._tempered(setting, time_step, state), seed)

    def _tempered(self, temperature: tf.Tensor, time_step: TimeStep, state: Any) -> PolicyStep:
        step = self.wrapped_policy.distribution(time_step, state)
        divisor = tf.cast(temperature, tf.float32)
        leaves = tf.nest.map_structure(lambda d: d.copy(logits=d.logits / divisor), step.action)
        return step._replace(action=leaves)
