"""Agents with fixed weights, trajectories and noise, for TF-Agents and for `compat` alike.

TF-Agents' interpreter imports this too. `library` is "tf_agents" or "tfagents_lite.compat".
"""

import contextlib
import importlib
import math
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import numpy as np
import tensorflow as tf

FIRST, MID, LAST = 0, 1, 2
# Four rows of eight steps and the step after. An episode ends before each LAST.
STEP_TYPES = np.int32(
    [
        [FIRST, MID, MID, LAST, FIRST, MID, MID, MID, LAST],
        [MID, LAST, FIRST, LAST, FIRST, MID, MID, MID, MID],
        [LAST, FIRST, MID, MID, MID, MID, LAST, FIRST, MID],
        [MID, MID, LAST, FIRST, MID, MID, MID, LAST, FIRST],
    ]
)
TRUNCATED_ROW = 3  # Its episodes are cut short. The others terminate.


def pattern(shape: Any, phase: float = 0.0) -> np.ndarray:
    """Numbers from -1 to 1 that no library's generator takes part in."""
    positions = np.arange(math.prod(shape))
    return np.sin(phase + 1.7 * positions + 0.37 * positions**2).reshape(shape).astype(np.float32)


class Library:
    """`library("networks.q_network.QNetwork")` is that class. It also holds the cases' specs."""

    def __init__(self, name: str) -> None:
        self._name = name
        bounded = self("specs.BoundedTensorSpec")
        self.observation = tf.TensorSpec((3,), tf.float32)
        self.time_step = self("trajectories.time_step_spec")(self.observation)
        self.discrete = bounded((), tf.int32, 0, 2)
        self.continuous = bounded((2,), tf.float32, [-2.0, 0.0], [2.0, 1.0])

    def __call__(self, path: str) -> Any:
        module, _, name = path.rpartition(".")
        return getattr(importlib.import_module(f"{self._name}.{module}"), name)


def filled(network: Any, phase: float, spec: Any = None) -> Any:
    """Sets each weight from its shape alone, so that the order of variables plays no part."""
    network.create_variables(spec)
    for variable in network.variables:
        size = variable.shape.num_elements()
        variable.assign(0.5 * pattern(variable.shape, phase + size))
    return network


def sgd() -> Any:
    return tf.compat.v1.train.GradientDescentOptimizer(0.03)


def dqn(lib: Library, kind: str = "DqnAgent", lstm: bool = False, **options: Any) -> Any:
    def network(phase: float) -> Any:
        specs = (lib.observation, lib.discrete)
        if lstm:
            sizes = {"input_fc_layer_params": (5,), "output_fc_layer_params": (6,)}
            made = lib("networks.q_rnn_network.QRnnNetwork")(*specs, lstm_size=(4,), **sizes)
        else:
            made = lib("networks.q_network.QNetwork")(*specs, fc_layer_params=(5,))
        return filled(made, phase)

    time_step = lib.time_step
    if "observation_and_action_constraint_splitter" in options:
        both = {"state": lib.observation, "legal": tf.TensorSpec((3,), tf.int32)}
        time_step = time_step._replace(observation=both)
    options |= {"gamma": 0.9, "reward_scale_factor": 2.0, "target_q_network": network(1)}
    return lib(f"agents.dqn.dqn_agent.{kind}")(
        time_step, lib.discrete, network(0), sgd(), **options
    )


def c51(lib: Library, **options: Any) -> Any:
    make = lib("networks.categorical_q_network.CategoricalQNetwork")
    online, target = (
        filled(make(lib.observation, lib.discrete, 7, fc_layer_params=(5,)), phase)
        for phase in (0, 1)
    )
    options |= {"min_q_value": -2.0, "max_q_value": 3.0, "gamma": 0.9, "reward_scale_factor": 2.0}
    return lib("agents.CategoricalDqnAgent")(
        lib.time_step, lib.discrete, online, sgd(), target_categorical_q_network=target, **options
    )


def actor(lib: Library, spec: Any, lstm: bool = False, **options: Any) -> Any:
    if lstm:
        make = lib("networks.actor_distribution_rnn_network.ActorDistributionRnnNetwork")
        options |= {
            "input_fc_layer_params": (5,),
            "lstm_size": (4,),
            "output_fc_layer_params": None,
        }
    else:
        make = lib("networks.actor_distribution_network.ActorDistributionNetwork")
        options |= {"fc_layer_params": (5,)}
    return filled(make(lib.observation, spec, **options), 0)


def value(lib: Library, lstm: bool = False) -> Any:
    if lstm:
        sizes = {"input_fc_layer_params": (5,), "lstm_size": (4,), "output_fc_layer_params": None}
        return filled(
            lib("networks.value_rnn_network.ValueRnnNetwork")(lib.observation, **sizes), 2
        )
    return filled(
        lib("networks.value_network.ValueNetwork")(lib.observation, fc_layer_params=(5,)), 2
    )


def reinforce(lib: Library, spec: Any, **options: Any) -> Any:
    return lib("agents.ReinforceAgent")(lib.time_step, spec, actor(lib, spec), sgd(), **options)


def ppo(
    lib: Library, spec: Any, kind: str = "PPOClipAgent", lstm: bool = False, **options: Any
) -> Any:
    networks = (actor(lib, spec, lstm), value(lib, lstm))
    return lib(f"agents.{kind}")(lib.time_step, spec, sgd(), *networks, num_epochs=2, **options)


def sac(lib: Library, lstm: bool = False, **options: Any) -> Any:
    def critic(phase: float) -> Any:
        spec, sizes = (lib.observation, lib.continuous), {"joint_fc_layer_params": (6,)}
        if lstm:
            sizes |= {"lstm_size": (4,), "output_fc_layer_params": (3,)}
            sizes |= {"observation_fc_layer_params": (5,), "action_fc_layer_params": (2,)}
            return filled(
                lib("agents.ddpg.critic_rnn_network.CriticRnnNetwork")(spec, **sizes), phase
            )
        return filled(lib("agents.ddpg.critic_network.CriticNetwork")(spec, **sizes), phase)

    projection = lib("agents.sac.tanh_normal_projection_network.TanhNormalProjectionNetwork")
    return lib("agents.SacAgent")(
        lib.time_step,
        lib.continuous,
        critic(3),
        actor(lib, lib.continuous, lstm, continuous_projection_net=projection),
        *(sgd(), sgd(), sgd()),
        critic_network_2=critic(4),
        target_critic_network=critic(5),
        target_critic_network_2=critic(6),
        gamma=0.9,
        initial_log_alpha=-0.5,
        **options,
    )


def _split(observation: Any) -> tuple[Any, Any]:
    return observation["state"], observation["legal"]


CASES: dict[str, Callable[[Library], Any]] = {
    "dqn": lambda lib: dqn(lib),
    "dqn, 3 steps, soft target, clipped": lambda lib: dqn(
        lib,
        n_step_update=3,
        td_errors_loss_fn=lib("utils.common.element_wise_squared_loss"),
        target_update_tau=0.3,
        target_update_period=2,
        gradient_clipping=0.5,
    ),
    "double dqn, masked": lambda lib: dqn(
        lib, "DdqnAgent", observation_and_action_constraint_splitter=_split, target_update_period=9
    ),
    "dqn, lstm": lambda lib: dqn(lib, lstm=True),
    "c51": lambda lib: c51(lib),
    "c51, 2 steps": lambda lib: c51(lib, n_step_update=2, target_update_tau=0.5),
    "reinforce": lambda lib: reinforce(lib, lib.discrete),
    "reinforce, continuous, baseline": lambda lib: reinforce(
        lib, lib.continuous, value_network=value(lib), gamma=0.9, entropy_regularization=0.1
    ),
    "clipped ppo": lambda lib: ppo(lib, lib.discrete, importance_ratio_clipping=0.2),
    "clipped ppo, continuous, gae": lambda lib: ppo(
        lib,
        lib.continuous,
        importance_ratio_clipping=0.2,
        use_gae=True,
        use_td_lambda_return=True,
        entropy_regularization=0.1,
        policy_l2_reg=0.01,
        value_function_l2_reg=0.02,
        value_clipping=0.05,
        gradient_clipping=0.5,
        normalize_rewards=False,
        normalize_observations=False,
    ),
    "clipped ppo, lstm": lambda lib: ppo(
        lib, lib.discrete, lstm=True, importance_ratio_clipping=0.2
    ),
    "ppo, kl penalty": lambda lib: ppo(
        lib, lib.continuous, "PPOAgent", normalize_rewards=False, kl_cutoff_coef=0.1
    ),
    "sac": lambda lib: sac(lib, target_update_tau=0.3),
    "sac, lstm": lambda lib: sac(lib, lstm=True, use_log_alpha_in_alpha_loss=False),
}


def experience(agent: Any) -> Any:
    """Every window of `STEP_TYPES` of the length that the agent takes."""
    outer = (len(STEP_TYPES), STEP_TYPES.shape[1] - 1)

    def values(spec: Any) -> np.ndarray:
        unit = pattern((*outer, *spec.shape), len(spec.shape))
        if hasattr(spec, "maximum"):
            inside = spec.minimum + (0.5 + 0.49 * unit) * (spec.maximum - spec.minimum)
            return (inside.round() if spec.dtype.is_integer else inside).astype(spec.dtype.name)
        return (unit > -0.5).astype(np.int32) if spec.dtype.is_integer else unit

    steps = tf.nest.map_structure(values, agent.collect_data_spec)
    now, following = STEP_TYPES[:, :-1], STEP_TYPES[:, 1:]
    terminates = (following == LAST) & (np.arange(outer[0]) != TRUNCATED_ROW)[:, None]
    steps = steps._replace(
        step_type=now,
        next_step_type=following,
        reward=np.where(now == LAST, 0, steps.reward),
        discount=np.float32(~terminates),
    )
    if steps.policy_info and "scale" in (parameters := steps.policy_info["dist_params"]):
        parameters["scale"] = 1 + 0.2 * parameters["scale"]
    length = agent.train_sequence_length or outer[1]
    starts = range(outer[1] - length + 1)
    return tf.nest.map_structure(
        lambda leaf: tf.concat([leaf[:, start : start + length] for start in starts], 0), steps
    )


@contextlib.contextmanager
def fixed_noise() -> Iterator[None]:
    def normal(shape: Any, *_: Any, **__: Any) -> tf.Tensor:
        return tf.fill(shape, 0.7)  # The libraries draw it with its axes in different orders.

    with contextlib.ExitStack() as stack:
        for module in (tf.random, tf.compat.v2.random):
            for name in ("normal", "stateless_normal"):
                stack.enter_context(mock.patch.object(module, name, normal))
        yield


def losses(library: str, case: str) -> list[float]:
    """The losses of three updates in a row. The later ones also check gradients and targets."""
    agent = CASES[case](Library(library))
    steps = experience(agent)
    weights = 1 + 0.5 * pattern(steps.reward.shape[: 2 if "ppo" in case or "rein" in case else 1])
    with fixed_noise():
        # TF-Agents' C51 ignores weights.
        given = None if "c51" in case else tf.constant(weights)
        return [float(agent.train(steps, given).loss) for _ in range(3)]
