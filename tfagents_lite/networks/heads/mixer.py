"""QMIX (Rashid et al. 2018): a team's value, which rises with the value of each of its slots."""

import functools
import math
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np
import tensorflow as tf

from tfagents_lite.errors import UserError
from tfagents_lite.networks import actions
from tfagents_lite.networks.encoders.default import Encoder
from tfagents_lite.networks.heads.discrete import rule_out
from tfagents_lite.networks.heads.mlp import Head, LayerOptions
from tfagents_lite.networks.heads.q_values import QValues
from tfagents_lite.networks.inputs import Inputs
from tfagents_lite.networks.preprocessor import DEFAULT_INPUT
from tfagents_lite.networks.torso import Features, Torso
from tfagents_lite.networks.tracking import Part

MIXING_WIDTH = 32
HYPER_WIDTH = 64

Mix = Callable[[tf.Tensor], tf.Tensor]  # From [N, K, slots] to [N, K].


class Mixer(Part):
    """Q = elu(q |W1| + b1) |w2| + b2. All four follow from `state()`, or else the observation."""

    def __init__(self, torso: Torso) -> None:
        interface = torso.network_spec.interface
        self.encoder = Encoder(interface.central or interface.observation, {})
        slots = len(torso.network_spec.slots)
        self.sizes = [slots * MIXING_WIDTH, MIXING_WIDTH, MIXING_WIDTH, 1]
        options = LayerOptions((HYPER_WIDTH,), "relu")
        self.hyper = [Head(options, [], [], extra=size) for size in self.sizes]

    def __call__(self, inputs: Inputs, values: tf.Tensor) -> tf.Tensor:
        observation, central = inputs.read(DEFAULT_INPUT)
        features, _ = self.encoder(observation if central is None else central)
        first, first_bias, second, second_bias = (head(features, {})[1] for head in self.hyper)
        first = tf.reshape(tf.abs(first), (-1, 1, values.shape[2], MIXING_WIDTH))
        hidden = tf.nn.elu(tf.reduce_sum(values[..., None] * first, axis=2) + first_bias[:, None])
        return tf.reduce_sum(hidden * tf.abs(second)[:, None], axis=2) + second_bias


class MixedHead(Part):
    """Puts a mixer on any head of Q-values."""

    def __init__(self, torso: Torso, head: Callable[[Features], QValues]) -> None:
        self.head = head
        self.mixer = Mixer(torso)
        self(torso.example).of(head(torso.example).best())

    def __call__(self, features: Features) -> QValues:
        mix, q = functools.partial(self.mixer, features.inputs), self.head(features)
        return q._combine([q], lambda each, _: MixedQValues(each[0], mix))


class MixedQValues(QValues):
    """The best action is still each slot's own best, so acting never runs the mixer."""

    def __init__(self, slots: QValues, mix: Mix) -> None:
        super().__init__(slots._layout, slots._branches, slots._scores, slots._illegal)
        self._mix = mix
        widths = [sum(sizes) for sizes in slots._branches.slot_sizes]
        # [options, 1, slots]: 1 where an option is that slot's.
        self._owners = np.repeat(np.eye(len(widths), dtype=np.float32), widths, axis=0)[:, None]

    def quantiles_of(self, action: Any) -> tf.Tensor:
        return self._mix(self._by_slot(self._taken(action)))

    def expected(self, policy: Any) -> NoReturn:
        raise UserError("A mixer has no exact mean over a policy. Take .of(policy.sample(noise)).")

    def describe(self) -> dict[str, Any]:
        """An option's joint value is the team's, with all other actions at their best."""
        branches, scores = self._branches, self._scores
        taken = self._taken(self.best())
        is_same_branch = (branches.owner[:, None] == branches.owner).astype(np.float32)
        gains = scores - tf.einsum("noq,op->npq", scores * taken[..., None], is_same_branch)
        values = self._by_slot(taken)[:, None] + gains[..., None] * self._owners
        _, options, quantiles, slots = values.shape
        joint = self._mix(tf.reshape(values, (-1, options * quantiles, slots)))
        shown = {
            "q_values": tf.reduce_mean(tf.reshape(joint, (-1, options, quantiles)), axis=2),
            "slot_values": self._means(),
        }
        return {
            name: actions.nest_options(
                self._layout, branches.best_by_option(rule_out(scores, self._illegal, -math.inf))
            )
            for name, scores in shown.items()
        }

    def _by_slot(self, taken: tf.Tensor) -> tf.Tensor:
        """[N, quantiles, slots]."""
        return tf.reduce_sum((self._scores * taken[..., None])[..., None] * self._owners, axis=1)
