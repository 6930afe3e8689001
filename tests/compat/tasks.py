"""Tiny environments and agents for the tests of TF-Agents' interface."""

import numpy as np
import tensorflow as tf

from tfagents_lite.compat import agents, environments, specs
from tfagents_lite.compat.networks import q_network
from tfagents_lite.compat.trajectories import time_step as ts

OBSERVATION = tf.TensorSpec((2,), tf.float32)
TIME_STEP = ts.time_step_spec(OBSERVATION)
CHOICE = specs.BoundedTensorSpec((), tf.int32, 0, 2)


class Count(environments.PyEnvironment):
    """Shows [t, the last action], and pays t on the t-th of its `length` steps."""

    def __init__(self, length=3, action=None):
        super().__init__(handle_auto_reset=True)
        self.length = length
        self.action = action or specs.BoundedArraySpec((), np.int32, 0, 2)

    def observation_spec(self):
        return specs.ArraySpec((2,), np.float32)

    def action_spec(self):
        return self.action

    def _reset(self):
        self.time = 0
        return ts.restart(np.zeros(2, np.float32))

    def _step(self, action):
        self.time += 1
        self.taken = action
        make = ts.termination if self.time == self.length else ts.transition
        return make(np.float32([self.time, np.sum(action)]), self.time)


class Cue(environments.PyEnvironment):
    """Shows the integer 0 or 1, and pays `pay(cue, action)` for a single action."""

    def __init__(self, action, pay):
        super().__init__(handle_auto_reset=True)
        self.action = action
        self.pay = pay
        self.cue = 0

    def observation_spec(self):
        return specs.BoundedArraySpec((), np.int32, 0, 1)

    def action_spec(self):
        return self.action

    def _reset(self):
        self.cue = 1 - self.cue
        return ts.restart(np.int32(self.cue))

    def _step(self, action):
        return ts.termination(np.int32(self.cue), self.pay(self.cue, action))


def dqn(network=None, optimizer=None, time_step=TIME_STEP, **options):
    network = network or q_network.QNetwork(OBSERVATION, CHOICE, fc_layer_params=(4,))
    optimizer = optimizer or tf.compat.v1.train.AdamOptimizer(0.01)
    options.setdefault("train_step_counter", tf.Variable(0))
    return agents.DqnAgent(time_step, CHOICE, network, optimizer, **options)


def rows(count=1):
    return ts.restart(np.ones((count, 2), np.float32), count)


def experience(agent, length=2):
    """Four rows in the middle of episodes, with rewards of 1."""
    zeros = specs.zero_spec_nest(agent.collect_data_spec, [4, length])
    return tf.nest.map_structure(tf.ones_like, zeros)
