"""Moves the statistics of users' BatchNorm layers where an update runs in inference mode."""

from typing import Any

import tensorflow as tf

from tfagents_lite.learners.agent_core import AgentCore
from tfagents_lite.networks.heads.custom import CustomCriticHead
from tfagents_lite.networks.heads.default import CriticHead
from tfagents_lite.networks.inputs import Inputs
from tfagents_lite.networks.torso import Torso
from tfagents_lite.networks.tracking import Network
from tfagents_lite.parts.steps import Steps


def update_batch_norm(agent_core: AgentCore, steps: Steps) -> None:
    """Runs the networks that keep statistics in training mode, on real steps only."""
    networks = networks_with_statistics(agent_core)
    if not networks:
        return
    real = steps.real
    # The real steps are repeated to fill the shape.
    count = tf.maximum(tf.cast(tf.reduce_sum(real), tf.int32), 1)
    rows = tf.gather(tf.argsort(-real, stable=True), tf.range(real.shape[0]) % count)
    frames = steps.inputs.frames.map(lambda column: tf.gather(column, rows))
    inputs = Inputs(frames, agent_core.preprocessor, steps.inputs.seeds, training=True)
    for network in networks:
        if isinstance(network.module, CustomCriticHead):
            network(inputs, tf.nest.map_structure(lambda leaf: tf.gather(leaf, rows), steps.action))
        elif not getattr(network.module, "examples", ()):  # Other arguments are not known here.
            network(inputs)


def networks_with_statistics(agent_core: AgentCore) -> list[Network[Any]]:
    return [network for network in agent_core.built.networks if _keeps_statistics(network)]


def _keeps_statistics(network: Network[Any]) -> bool:
    torso = network.torso or network
    if not isinstance(torso.module, Torso) or torso.module.is_target:
        return False
    if isinstance(network.module, CriticHead):  # An algorithm moves those itself.
        return False
    owner = torso if isinstance(network.module, CustomCriticHead) else network
    return owner.has_statistics
