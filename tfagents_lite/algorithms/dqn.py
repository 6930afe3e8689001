"""Deep Q-learning (Mnih et al. 2015), with double Q, dueling, n steps, quantiles and QMIX."""

import tensorflow as tf

from tfagents_lite import Algorithm, DQNConfig, parts

CUSTOM_LOOP_EPSILON_STEPS = 10_000  # For a loop that never says how long it will run.
MIXED_VALUE_SIZE = 30.0  # On small values a mixer is nearly linear, and no better than a sum.


class DQN(Algorithm):
    config_type = DQNConfig

    def __init__(self, build: parts.Builder, config: DQNConfig) -> None:
        super().__init__(build, config)
        self.q = build.q_values(
            dueling=config.dueling,
            quantiles=config.quantiles,
            max_joint_actions=config.max_joint_actions,
            mixer=config.mixer,
            layer_norm=config.layer_norm,
        )
        self.target_q = build.target(self.q)
        size = MIXED_VALUE_SIZE if config.mixer else 1.0
        self.reward_scale = build.reward_scale(config.normalize_rewards, size=size)
        self.optimizer = build.optimizer(self.q)

    def feed(self) -> parts.Feed:
        return parts.Replay.of(self.config)

    def act(self, inputs: parts.Inputs, noise: parts.Noise) -> parts.Decision:
        q = self.q(inputs)
        best = q.best()
        return parts.Decision(best, lambda: q.describe() | {"value": q.of(best)})

    def exploration(self, schedule: parts.Schedule) -> float:
        config = self.config
        default_steps = schedule.length / 5 if schedule.length else CUSTOM_LOOP_EPSILON_STEPS
        steps = config.epsilon_steps or default_steps
        return schedule.linear(config.epsilon_start, config.epsilon_end, steps)

    def update(self, steps: parts.Steps, context: parts.Context) -> parts.Update:
        config = self.config
        steps = self.reward_scale.normalize(steps)
        next_q = self.target_q(steps.next_inputs)
        chooser = self.q(steps.next_inputs) if config.double else next_q
        next_value = next_q.quantiles_of(chooser.best())
        target = parts.td_target(steps.reward[:, None], steps.discount[:, None], next_value)

        q = self.q(steps.inputs).quantiles_of(steps.action)
        errors = tf.reduce_mean(target - q, axis=1)
        if config.quantiles:
            losses = parts.quantile_huber(q, target, config.huber_delta)
        else:
            losses = parts.huber(errors, config.huber_delta)
        self.optimizer.minimize(steps.mean(losses * steps.importance), context)

        is_due = self.optimizer.steps % config.target_update_interval == 0
        self.target_q.update(config.tau, when=is_due)
        mean_q = self.reward_scale.unit() * steps.mean(tf.reduce_mean(q, axis=1))
        return parts.Update({"q": mean_q}, errors)
