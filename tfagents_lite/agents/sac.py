"""Soft actor-critic (Haarnoja et al. 2018), for continuous, discrete and mixed actions.

Numbers are sampled and differentiated through. Choices are summed over exactly (Christodoulou
2019). Each kind has a temperature of its own.
"""

import math
from typing import Any, NamedTuple

import tensorflow as tf

from tfagents_lite.agents.configs import SACConfig
from tfagents_lite.agents.off_policy import OffPolicyAgent
from tfagents_lite.agents.transitions import Transitions
from tfagents_lite.losses.objectives import masked_mean
from tfagents_lite.losses.returns import td_target
from tfagents_lite.networks.distributions import Choices
from tfagents_lite.networks.heads import CriticHead, PolicyHead, make_branches
from tfagents_lite.networks.torso import Features, Torso
from tfagents_lite.networks.tracking import Target, Tracked
from tfagents_lite.policies.noise import Noise


class Proposal(NamedTuple):
    """What the policy would do. Entropies are [N, 2]: of the choices, and of the numbers."""

    numbers: Any
    probabilities: Any
    entropies: tf.Tensor


class SAC(OffPolicyAgent):
    """Takes any nest of actions."""

    config: SACConfig
    config_type = SACConfig

    def _build(self) -> tuple[list[Tracked], Tracked, list[Tracked]]:
        config, shared = self.config, self.config.share_network

        def twin_critics() -> tuple[list[Tracked], list[Tracked]]:
            torsos = [self._track(Torso, self._blueprint, i) for i in ([0] if shared else [1, 2])]
            self._branches = make_branches(torsos[0].network, config.max_joint_actions)
            heads = [self._track(CriticHead, torsos[i].network, self._branches) for i in (0, -1)]
            return torsos, heads

        own = [] if shared else [self._track(Torso, self._blueprint)]
        (torsos, heads), (target_torsos, target_heads) = twin_critics(), twin_critics()
        actor = self._track(PolicyHead, (own + torsos)[0].network)
        start = tf.fill([2], math.log(config.initial_temperature))
        temperature = self._track(lambda: tf.Variable(start, name="log_temperature"))
        self._target = Target(torsos + heads, target_torsos + target_heads)
        self._actor, self._log_temperature = actor.network, temperature.network
        self._critics = [part.network for part in heads]
        self._target_torsos = [part.network for part in target_torsos]
        self._target_critics = [part.network for part in target_heads]
        self._critic_variables = [v for part in torsos + heads for v in part.trainable_variables]
        return own + torsos, actor, [*heads, temperature]

    def _choose(self, features: Features, noise: Noise) -> tf.Tensor:
        return self._actor(features).sample(noise.gumbel, noise.normal, squashed=True)

    def _noise_per_step(self) -> int:
        return 2 * self.interface.action.numbers

    def _propose(self, features: Features, normal: Any) -> Proposal:
        distribution = self._actor(features)
        numbers = probabilities = None
        entropies = [tf.zeros(features.vectors[0].shape[0])] * 2
        if distribution.logits is not None:
            probabilities = tf.exp(self._branches.combine(distribution.log_probabilities()))
            entropies[0] = distribution.choice_entropy()
        if distribution.mean is not None:
            numbers, log_density = distribution.squashed_numbers(normal)
            entropies[1] = -log_density
        return Proposal(numbers, probabilities, tf.stack(entropies, axis=1))

    def _soft_value(self, critics: Any, features: list[Features], proposal: Proposal) -> tf.Tensor:
        """Returns min Q(s, pi) + temperature * entropy."""
        twins = zip(critics, (features[0], features[-1]))
        q = [critic(own, proposal.numbers, proposal.probabilities) for critic, own in twins]
        temperature = tf.stop_gradient(tf.exp(self._log_temperature))
        return tf.minimum(*q) + tf.reduce_sum(temperature * proposal.entropies, axis=1)

    def _target_entropies(self, features: Features) -> tf.Tensor:
        layout, config = self.interface.action, self.config
        zero = tf.zeros(features.vectors[0].shape[0])
        most = zero + sum(map(math.log, layout.sizes))
        if features.illegal is not None:
            legal = Choices(layout.sizes).total(1 - features.illegal)
            most = tf.reduce_sum(tf.math.log(tf.maximum(legal, 1.0)), axis=1)
        targets = [config.choice_entropy * most, zero + config.target_entropy * layout.numbers]
        return tf.stack(targets, axis=1)

    def _gradient_step(
        self, batch: Transitions, learning_rate: tf.Tensor
    ) -> tuple[dict[str, tf.Tensor], tf.Tensor]:
        layout, real = self.interface.action, batch.real
        noise = tf.split(batch.noise, 2, axis=1) if layout.numbers else [None, None]
        numbers, taken = batch.action[:, layout.components :], None
        if layout.sizes:
            taken = self._branches.one_hot(
                self._branches.from_components(batch.action[:, : layout.components])
            )
        target_features = [batch.features(torso)[1] for torso in self._target_torsos]
        with tf.GradientTape(persistent=True) as tape:
            pairs = [batch.features(torso, training=True) for torso in self._torsos]
            (now, later), features = pairs[0], [pair[0] for pair in pairs[-2:]]
            value = self._soft_value(
                self._target_critics, target_features, self._propose(later, noise[1])
            )
            target = td_target(batch.reward, batch.discount, value)
            twins = zip(self._critics, (features[0], features[-1]))
            errors = [critic(own, numbers, taken) - target for critic, own in twins]
            squares = 0.5 * (tf.square(errors[0]) + tf.square(errors[1]))
            critic_loss = masked_mean(squares * batch.importance, real) + self._penalty()

            proposal = self._propose(now, noise[0])
            actor_loss = -masked_mean(self._soft_value(self._critics, features, proposal), real)
            surplus = tf.stop_gradient(proposal.entropies - self._target_entropies(now))
            temperature_loss = masked_mean(tf.reduce_sum(self._log_temperature * surplus, 1), real)
            policy_loss = actor_loss + temperature_loss + self._penalty()
        # The critics, and an encoder shared with them, learn from the critic loss alone.
        learned, of_critic = self._optimizer.learned, set(map(id, self._critic_variables))
        gradients: dict[int, Any] = {}
        for loss, is_critic in ((critic_loss, True), (policy_loss, False)):
            variables = [v for v in learned if (id(v) in of_critic) == is_critic]
            gradients.update(zip(map(id, variables), tape.gradient(loss, variables)))
        norm = self._optimizer.apply([gradients[id(v)] for v in learned], learning_rate)
        self._target.update(self.config.tau)
        metrics = {
            "loss": critic_loss + actor_loss,
            "critic_loss": critic_loss,
            "actor_loss": actor_loss,
            "entropy": masked_mean(tf.reduce_sum(proposal.entropies, axis=1), real),
            "gradient_norm": norm,
        }
        for i, name in enumerate(("choice_temperature", "temperature")):
            if (layout.components, layout.numbers)[i]:
                metrics[name] = tf.exp(self._log_temperature[i])
        return metrics, 0.5 * (tf.abs(errors[0]) + tf.abs(errors[1]))
