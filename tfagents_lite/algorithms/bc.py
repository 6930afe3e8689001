"""Behaviour cloning (Pomerleau 1988): maximize the likelihood of a dataset's actions."""

from tfagents_lite import Algorithm, BCConfig, parts

MIN_LOG_STD = -5.0  # The likelihood of an action that never varies would grow without end.


class BC(Algorithm):
    config_type = BCConfig
    needs_rewards = False

    def __init__(self, build: parts.Builder, config: BCConfig) -> None:
        super().__init__(build, config)
        self.actor = build.policy(squash_mean=config.squash_mean, least_log_std=MIN_LOG_STD)
        self.optimizer = build.optimizer(self.actor)

    def feed(self) -> parts.Feed:
        return parts.Replay.of(self.config)

    def act(self, inputs: parts.Inputs, noise: parts.Noise) -> parts.Decision:
        policy = self.actor(inputs)
        return parts.Decision(policy.sample(noise), policy.describe)

    def update(self, steps: parts.Steps, context: parts.Context) -> parts.Update:
        policy = self.actor(steps.inputs)
        self.optimizer.minimize(-steps.mean(policy.log_prob(steps.action)), context)
        return parts.Update({"entropy": steps.mean(policy.entropy())})
