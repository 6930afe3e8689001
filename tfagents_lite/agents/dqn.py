"""Deep Q-learning (Mnih et al. 2015), with double Q, dueling, n steps and quantiles."""

import tensorflow as tf

from tfagents_lite.agents.configs import DQNConfig
from tfagents_lite.agents.off_policy import OffPolicyAgent
from tfagents_lite.agents.transitions import Transitions
from tfagents_lite.errors import UserError
from tfagents_lite.losses.objectives import huber, masked_mean, quantile_huber
from tfagents_lite.losses.returns import td_target
from tfagents_lite.networks.heads import QHead, make_branches
from tfagents_lite.networks.torso import Features, Torso
from tfagents_lite.networks.tracking import Target, Tracked
from tfagents_lite.policies.noise import Noise

OWN_LOOP_EPSILON_STEPS = 10_000  # For a loop that never says how long it will run.


class DQN(OffPolicyAgent):
    """Takes any nest of discrete actions."""

    config: DQNConfig
    config_type = DQNConfig

    def _build(self) -> tuple[list[Tracked], Tracked, list[Tracked]]:
        config, action = self.config, self.interface.action
        for name, leaf, is_box in zip(action.labels, action.leaves, action.scales):
            if is_box:
                raise UserError(
                    f"DQN needs discrete actions, but {name} is {leaf}. Use SAC or PPO."
                )

        def q_network() -> list[Tracked]:
            torso = self._track(Torso, self._blueprint)
            branches = make_branches(torso.network, config.max_joint_actions)
            depth = config.quantiles or 1
            return [torso, self._track(QHead, torso.network, branches, config.dueling, depth)]

        online, target = q_network(), q_network()
        self._target = Target(online, target)
        self._torso, self._q = (part.network for part in online)
        self._target_torso, self._target_q = (part.network for part in target)
        return online[:1], online[1], []

    def _choose(self, features: Features, noise: Noise) -> tf.Tensor:
        return self._q.branches.to_components(self._q(features).best())

    def exploration(self) -> float:
        config, schedule = self.config, self.counters.schedule_steps
        length = config.epsilon_steps or (schedule / 5 if schedule else OWN_LOOP_EPSILON_STEPS)
        epsilon = self._scheduled(config.epsilon_start, config.epsilon_end, length)
        return super().exploration() or float(epsilon)

    def _gradient_step(
        self, batch: Transitions, learning_rate: tf.Tensor
    ) -> tuple[dict[str, tf.Tensor], tf.Tensor]:
        config = self.config
        later_q = self._target_q(batch.features(self._target_torso)[1])
        with tf.GradientTape() as tape:
            now, later = batch.features(self._torso, training=True)
            best = (self._q(later) if config.double else later_q).best()
            target = td_target(batch.reward[:, None], batch.discount[:, None], later_q.of(best))
            q = self._q(now).of(self._q.branches.from_components(batch.action))
            errors = tf.reduce_mean(target - q, axis=1)
            if config.quantiles:
                losses = quantile_huber(q, target, config.huber_delta)
            else:
                losses = huber(errors, config.huber_delta)
            loss = masked_mean(losses * batch.importance, batch.real) + self._penalty()
        norm = self._optimizer.apply(tape.gradient(loss, self._optimizer.learned), learning_rate)
        is_due = self._optimizer.steps % config.target_update_interval == 0
        tf.cond(is_due, lambda: self._target.update(config.tau), lambda: None)
        mean_q = masked_mean(tf.reduce_mean(q, axis=1), batch.real)
        return {"loss": loss, "q": mean_q, "gradient_norm": norm}, tf.abs(errors)
