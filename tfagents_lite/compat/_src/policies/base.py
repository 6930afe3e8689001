"""The base class of policies on tensors."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfagents_lite import UserError, parts
from tfagents_lite.compat._src import common, nest_utils, tensor_specs
from tfagents_lite.compat._src.module import Module
from tfagents_lite.compat._src.networks.network import variables_within
from tfagents_lite.compat._src.trajectories import (
    PolicyStep,
    Trajectory,
    from_transition,
    set_log_probability,
)
from tfagents_lite.environments.tf_agents import TimeStep, array_spec, nests

Splitter = Callable[[Any], tuple[Any, Any]] | None


class PolicySpecs:
    """The specs that policies on tensors and policies on arrays have in common."""

    _time_step_spec: Any
    _action_spec: Any
    _policy_state_spec: Any
    _info_spec: Any
    _splitter: Splitter

    time_step_spec = property(lambda self: self._time_step_spec)
    action_spec = property(lambda self: self._action_spec)
    policy_state_spec = property(lambda self: self._policy_state_spec)
    info_spec = property(lambda self: self._info_spec)
    observation_and_action_constraint_splitter = property(lambda self: self._splitter)

    @property
    def policy_step_spec(self) -> PolicyStep:
        return PolicyStep(self.action_spec, self.policy_state_spec, self.info_spec)

    @property
    def trajectory_spec(self) -> Trajectory:
        return from_transition(self.time_step_spec, self.policy_step_spec, self.time_step_spec)

    collect_data_spec = trajectory_spec


def split(splitter: Splitter, observation: Any) -> tuple[Any, Any]:
    """The part of an observation that a network sees, and the mask of legal actions or None."""
    return splitter(observation) if splitter else (observation, None)


def split_spec(splitter: Splitter, observation_spec: Any) -> tuple[Any, bool]:
    """The spec of what a network sees, and whether the splitter only picks parts of its input."""
    if splitter is None:
        return observation_spec, True
    try:
        seen, mask = splitter(observation_spec)
        return tensor_specs.from_spec(seen), all(
            isinstance(leaf, tf.TensorSpec) for leaf in tf.nest.flatten(mask)
        )
    except (TypeError, ValueError):  # It computes, which a spec does not allow.
        return tensor_specs.of_rows(splitter(tensor_specs.example(observation_spec))[0]), False


class TFPolicy(PolicySpecs, Module):
    """Define `_distribution(time_step, policy_state)` or `_action(time_step, policy_state, seed)`.

    Args:
        clip: Clips actions to their bounds.
        emit_log_probability: Puts each action's log-probability in the step's info.
        automatic_state_reset: Restarts the state on an episode's first step.
        observation_and_action_constraint_splitter: Returns an observation's own part and its mask.
        validate_args: Checks the shapes of observations.
    """

    def __init__(
        self,
        time_step_spec: TimeStep,
        action_spec: Any,
        policy_state_spec: Any = (),
        info_spec: Any = (),
        clip: bool = True,
        emit_log_probability: bool = False,
        automatic_state_reset: bool = True,
        observation_and_action_constraint_splitter: Splitter = None,
        validate_args: bool = True,
        name: str | None = None,
    ) -> None:
        Module.__init__(self, name)
        if not isinstance(time_step_spec, TimeStep):
            raise UserError(f"Pass env.time_step_spec(), not {time_step_spec!r:.80}.")
        if emit_log_probability:
            specs = nests.map_leaves(
                lambda _: tf.TensorSpec((), name="log_probability"), action_spec
            )
            info_spec = set_log_probability(info_spec, specs)
        self._time_step_spec, self._action_spec, self._policy_state_spec, self._info_spec = (
            tensor_specs.from_spec((time_step_spec, action_spec, policy_state_spec, info_spec))
        )
        self.emit_log_probability = emit_log_probability
        self._clip = clip
        self._resets_state = automatic_state_reset and nest_utils.has_leaves(policy_state_spec)
        self._splitter = observation_and_action_constraint_splitter
        self._validate_args = validate_args
        # A splitter that asks the environment for the mask must be called on every step.
        self._is_traceable = (
            self._is_built_in()
            and (split_spec(self._splitter, self._time_step_spec.observation)[1])
        )
        self._traced_action = parts.GraphFunction(self._act, or_eagerly=True)

    def variables(self) -> list[tf.Variable]:
        """The variables of its networks and normalizers."""
        return variables_within(self)

    def update(
        self,
        policy: "TFPolicy",
        tau: float = 1.0,
        tau_non_trainable: float | None = None,
        sort_variables_by_name: bool = False,
    ) -> None:
        """Moves this policy's variables the share `tau` of the way to those of `policy`."""
        common.soft_variables_update(
            policy.variables(), self.variables(), tau, tau_non_trainable, sort_variables_by_name
        )

    def get_initial_state(self, batch_size: Any) -> Any:
        """The state at the start of an episode, for `batch_size` rows."""
        return self._get_initial_state(batch_size)

    def action(self, time_step: TimeStep, policy_state: Any = (), seed: Any = None) -> PolicyStep:
        """Chooses an action for each row of `time_step`."""
        is_traced = self._is_traceable and seed is None
        act = self._traced_action if is_traced else self._act
        time_step = tensor_specs.without_constants(self._time_step_spec, time_step)
        return act(time_step, policy_state, seed, self._setting())

    def distribution(self, time_step: TimeStep, policy_state: Any = ()) -> PolicyStep:
        """Like `action`, with a distribution in place of each action."""
        return self._distribution(*self._prepared(time_step, policy_state))

    def _act(self, time_step: TimeStep, policy_state: Any, seed: Any, setting: Any) -> PolicyStep:
        time_step, policy_state = self._prepared(time_step, policy_state)
        step = self._action_with(setting, time_step, policy_state, seed)
        if not self._clip:
            return step
        return step._replace(action=nests.map_leaves(_clipped, self.action_spec, step.action))

    def _prepared(self, time_step: TimeStep, state: Any) -> tuple[TimeStep, Any]:
        spec = self.time_step_spec.observation
        observation = nests.map_leaves(_as_specified, spec, time_step.observation)
        time_step = TimeStep._make(
            [*tf.nest.map_structure(tf.convert_to_tensor, time_step[:3]), observation]
        )
        if self._validate_args and nest_utils.has_leaves(spec):
            nest_utils.get_outer_rank(observation, spec)
        if self._resets_state:
            is_first = time_step.is_first()
            is_first = is_first[:, 0] if is_first.shape.rank > 1 else tf.reshape(is_first, [-1])
            initial = self.get_initial_state(nest_utils.sizes(is_first, 1)[0])
            has_state = nest_utils.has_leaves(state)
            state = nest_utils.where(is_first, initial, state) if has_state else initial
        return time_step, state

    def _setting(self) -> Any:
        """A number that Python may change between calls, such as epsilon. It is a graph's input."""
        return None

    def _action_with(self, setting: Any, time_step: TimeStep, state: Any, seed: Any) -> PolicyStep:
        return self._action(time_step, state, seed)

    def _action(self, time_step: TimeStep, policy_state: Any, seed: Any = None) -> PolicyStep:
        return self._sampled(self._distribution(time_step, policy_state), seed)

    def _sampled(self, step: PolicyStep, seed: Any) -> PolicyStep:
        leaves = tf.nest.flatten(step.action)
        drawn = [d.sample(seed=tensor_specs.leaf_seed(seed, i)) for i, d in enumerate(leaves)]
        if self.emit_log_probability:
            ranks = [
                action.shape.rank - len(spec.shape) for action, spec in self._with_specs(drawn)
            ]
            logs = [
                common.sum_over_leaves([leaf.log_prob(action)], rank)
                for leaf, action, rank in zip(leaves, drawn, ranks)
            ]
            logs = nests.pack(self.action_spec, logs)
            step = step._replace(info=set_log_probability(step.info, logs))
        return step._replace(action=nests.pack(self.action_spec, drawn))

    def _with_specs(self, leaves: list[Any]) -> Any:
        return zip(leaves, nests.flatten(self.action_spec))

    def _distribution(self, time_step: TimeStep, policy_state: Any) -> PolicyStep:
        raise NotImplementedError(f"{type(self).__name__} has no distribution.")

    def _get_initial_state(self, batch_size: Any) -> Any:
        outer = None if batch_size is None else [batch_size]
        return tensor_specs.zero_spec_nest(self.policy_state_spec, outer)


def _as_specified(spec: tf.TensorSpec, value: Any) -> tf.Tensor:
    tensor = tf.convert_to_tensor(value)
    return tensor if tensor.dtype == spec.dtype else tf.cast(tensor, spec.dtype)


def _clipped(spec: tf.TensorSpec, action: Any) -> tf.Tensor:
    return common.clip_to_spec(action, spec) if array_spec.is_bounded(spec) else action
