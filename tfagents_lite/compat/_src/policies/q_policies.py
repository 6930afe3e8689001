"""Policies whose logits are Q-values. They are made greedy or exploring by a wrapper."""

import math
from typing import Any

import numpy as np
import tensorflow as tf

from tfagents_lite import UserError
from tfagents_lite.compat._src import nest_utils
from tfagents_lite.compat._src.networks.network import Network, check_network
from tfagents_lite.compat._src.networks.projections import categorical
from tfagents_lite.compat._src.networks.q_networks import count_options
from tfagents_lite.compat._src.policies.base import Splitter, TFPolicy, split, split_spec
from tfagents_lite.compat._src.trajectories import PolicyStep
from tfagents_lite.environments.tf_agents import TimeStep, nests


class QPolicy(TFPolicy):
    """A categorical distribution for each leaf of the action, over the values of `q_network`.

    For a nest of actions, the network returns a nest of values, and a splitter a nest of masks.

    Args:
        validate_action_spec_and_network: Checks the shapes of the network's outputs at once.
    """

    _atoms: tuple[int, ...] = ()

    def __init__(
        self,
        time_step_spec: TimeStep,
        action_spec: Any,
        q_network: Network,
        emit_log_probability: bool = False,
        observation_and_action_constraint_splitter: Splitter = None,
        validate_action_spec_and_network: bool = True,
        name: str | None = None,
    ) -> None:
        check_network("q_network", q_network)
        super().__init__(
            time_step_spec,
            action_spec,
            q_network.state_spec,
            clip=False,
            emit_log_probability=emit_log_probability,
            observation_and_action_constraint_splitter=observation_and_action_constraint_splitter,
            name=name,
        )
        self._q_network = q_network
        self.network_input_spec, _ = split_spec(self._splitter, self.time_step_spec.observation)
        outputs = tf.nest.flatten(q_network.create_variables(self.network_input_spec))
        found, wanted = [tuple(spec.shape) for spec in outputs], self._shapes()
        fits = list(map(math.prod, found)) == list(map(math.prod, wanted))
        if validate_action_spec_and_network and not fits:
            raise UserError(
                f"For the action {self.action_spec}, {q_network.name} must give values of the "
                f"shapes {wanted}, but gives {found}."
            )

    def _shapes(self) -> list[tuple[int, ...]]:
        specs = nests.flatten(self.action_spec)
        return [(*spec.shape, count_options(spec), *self._atoms) for spec in specs]

    def outputs(
        self, network: Network, time_step: TimeStep, state: Any = (), training: bool = False
    ) -> tuple[list[tf.Tensor], Any]:
        """What `network` gives for each leaf, as [..., the leaf's axes, options], and its state."""
        seen, _ = split(self._splitter, time_step.observation)
        outputs, state = network(
            seen, step_type=time_step.step_type, network_state=state, training=training
        )
        rank = nest_utils.get_outer_rank(seen, self.network_input_spec)
        pairs = zip(tf.nest.flatten(outputs), self._shapes())
        return [nest_utils.reshape_inner(leaf, rank, shape) for leaf, shape in pairs], state

    def distributions(self, outputs: list[tf.Tensor], time_step: TimeStep) -> list[Any]:
        """The distribution of each leaf, without its illegal options."""
        _, mask = split(self._splitter, time_step.observation)
        specs = nests.flatten(self.action_spec)
        masks = [mask] * len(specs) if mask is None or len(specs) == 1 else tf.nest.flatten(mask)
        if len(masks) != len(specs):
            raise UserError(
                f"The splitter must give a mask for each of {len(specs)} action leaves."
            )
        return list(map(categorical, map(self._logits, outputs), specs, masks))

    def _logits(self, output: tf.Tensor) -> tf.Tensor:
        return output

    def _distribution(self, time_step: TimeStep, policy_state: Any) -> PolicyStep:
        outputs, state = self.outputs(self._q_network, time_step, policy_state)
        return PolicyStep(
            nests.pack(self.action_spec, self.distributions(outputs, time_step)), state
        )


class CategoricalQPolicy(QPolicy):
    """A `QPolicy` on the means of distributions of returns, divided by `temperature`.

    The network has `num_atoms`, which are spaced evenly from `min_q_value` to `max_q_value`.
    """

    def __init__(
        self,
        time_step_spec: TimeStep,
        action_spec: Any,
        q_network: Network,
        min_q_value: float,
        max_q_value: float,
        observation_and_action_constraint_splitter: Splitter = None,
        temperature: float = 1.0,
    ) -> None:
        if not hasattr(q_network, "num_atoms"):
            raise UserError("The network needs `num_atoms`, as a CategoricalQNetwork has.")
        self._atoms = (q_network.num_atoms,)
        self.support = np.linspace(min_q_value, max_q_value, q_network.num_atoms, dtype=np.float32)
        self._temperature = temperature
        splitter = observation_and_action_constraint_splitter
        super().__init__(time_step_spec, action_spec, q_network, False, splitter)

    def mean(self, logits: tf.Tensor) -> tf.Tensor:
        """The expected return, for logits over the atoms."""
        return tf.reduce_sum(tf.nn.softmax(logits) * self.support, axis=-1)

    def _logits(self, output: tf.Tensor) -> tf.Tensor:
        return self.mean(output) / self._temperature
