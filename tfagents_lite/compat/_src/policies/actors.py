"""Policies whose network gives distributions, or actions."""

from typing import Any

import tensorflow as tf

from tfagents_lite import UserError
from tfagents_lite.compat._src import distributions, nest_utils, tensor_specs
from tfagents_lite.compat._src.networks.network import Network, check_network
from tfagents_lite.compat._src.policies.base import Splitter, TFPolicy, split, split_spec
from tfagents_lite.compat._src.trajectories import PolicyStep
from tfagents_lite.environments.tf_agents import TimeStep, nests


class ActorPolicy(TFPolicy):
    """Samples from `actor_network`, which gets a splitter's mask as `mask=`.

    Args:
        observation_normalizer: Its `normalize` is applied to what the network sees.
        training: The mode in which the network is called.
    """

    def __init__(
        self,
        time_step_spec: TimeStep,
        action_spec: Any,
        actor_network: Network,
        policy_state_spec: Any = (),
        info_spec: Any = (),
        observation_normalizer: Any = None,
        clip: bool = True,
        training: bool = False,
        observation_and_action_constraint_splitter: Splitter = None,
        name: str | None = None,
    ) -> None:
        check_network("The actor network", actor_network)
        super().__init__(
            time_step_spec,
            action_spec,
            policy_state_spec or actor_network.state_spec,
            info_spec,
            clip,
            observation_and_action_constraint_splitter=observation_and_action_constraint_splitter,
            name=name,
        )
        self._actor_network = actor_network
        self.observation_normalizer = observation_normalizer
        self._training = training
        seen, _ = split_spec(self._splitter, self.time_step_spec.observation)
        found, wanted = (
            [(tuple(spec.shape), spec.dtype.name) for spec in tf.nest.flatten(specs)]
            for specs in (actor_network.create_variables(seen), self.action_spec)
        )
        if found != wanted:
            raise UserError(f"{actor_network.name} gives actions of {found}, not of {wanted}.")

    def _normalized(self, observation: Any) -> Any:
        normalizer = self.observation_normalizer
        return normalizer.normalize(observation) if normalizer else observation

    def apply_actor_network(
        self, time_step: TimeStep, state: Any, training: bool
    ) -> tuple[Any, Any]:
        """The distribution of each leaf of the action, and the network's next state."""
        seen, mask = split(self._splitter, time_step.observation)
        outputs, state = self._actor_network(
            self._normalized(seen),
            step_type=time_step.step_type,
            network_state=state,
            training=training,
            **({} if mask is None else {"mask": mask}),
        )
        leaves = map(distributions.as_distribution, tf.nest.flatten(outputs))
        return nests.pack(self.action_spec, leaves), state

    def _distribution(self, time_step: TimeStep, policy_state: Any) -> PolicyStep:
        return PolicyStep(*self.apply_actor_network(time_step, policy_state, self._training))


class PPOPolicy(ActorPolicy):
    """An `ActorPolicy` that, with `collect`, reports what PPO's update needs.

    Its info holds "dist_params" and, unless `compute_value_and_advantage_in_train`, the
    "value_prediction". Its state holds "actor_network_state" and "value_network_state", if needed.
    """

    def __init__(
        self,
        time_step_spec: TimeStep,
        action_spec: Any,
        actor_network: Network,
        value_network: Network,
        observation_normalizer: Any = None,
        clip: bool = True,
        collect: bool = True,
        compute_value_and_advantage_in_train: bool = False,
    ) -> None:
        check_network("actor_net", actor_network)
        check_network("value_net", value_network)
        value_spec = value_network.create_variables(time_step_spec.observation)
        if value_spec.shape != ():
            raise UserError(f"value_net must give one number for each row, not {value_spec.shape}.")
        self._collect = collect
        self._predicts = collect and not compute_value_and_advantage_in_train
        states = {"actor_network_state": actor_network.state_spec}
        info: Any = ()
        if collect:
            outputs = actor_network.example_output(time_step_spec.observation)
            info = {"dist_params": tensor_specs.of_rows(_parameters(action_spec, outputs))}
        if self._predicts:
            states["value_network_state"] = value_network.state_spec
            info["value_prediction"] = value_spec
        state_spec = _without_empty(states)
        super().__init__(
            time_step_spec,
            action_spec,
            actor_network,
            state_spec,
            info,
            observation_normalizer,
            clip,
        )
        self._value_network = value_network

    def apply_value_network(
        self, observations: Any, step_types: Any, value_state: Any = (), training: bool = False
    ) -> tuple[tf.Tensor, Any]:
        """The values of normalized observations, and the value network's next state."""
        return self._value_network(
            self._normalized(observations),
            step_type=step_types,
            network_state=value_state,
            training=training,
        )

    def _distribution(self, time_step: TimeStep, policy_state: Any) -> PolicyStep:
        states = dict(policy_state or {})
        outputs, states["actor_network_state"] = self.apply_actor_network(
            time_step, states.get("actor_network_state", ()), training=False
        )
        info: Any = {"dist_params": _parameters(self.action_spec, outputs)} if self._collect else ()
        if self._predicts:
            info["value_prediction"], states["value_network_state"] = self.apply_value_network(
                time_step.observation, time_step.step_type, states.get("value_network_state", ())
            )
        return PolicyStep(outputs, _without_empty(states), info)


def _parameters(action_spec: Any, outputs: Any) -> Any:
    return nests.pack(action_spec, map(distributions.tensor_parameters, tf.nest.flatten(outputs)))


def _without_empty(states: dict[str, Any]) -> Any:
    return {name: state for name, state in states.items() if nest_utils.has_leaves(state)} or ()
