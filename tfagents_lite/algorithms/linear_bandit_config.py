"""The settings of the linear bandit, and their defaults."""

import dataclasses
from typing import Literal

from tfagents_lite.errors import UserError
from tfagents_lite.settings.base import unset, with_default, with_help
from tfagents_lite.settings.configs import (
    AgentConfig,
    ReplaySettings,
    agent_setting,
)
from tfagents_lite.settings.defaults import Default

HAS_NETWORK = Default(
    "true with hidden layers or a network",
    lambda problem: bool(problem["hidden"]) or "network" in problem.factories,
)


@with_help
@dataclasses.dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class LinearBanditConfig(AgentConfig):
    """The settings of `LinearBandit`. Only learned features use gradients and a replay buffer."""

    learning_rate: float = agent_setting("learning_rate", 1e-3)
    discount: float = agent_setting("discount", 0.0)
    normalize_observations: bool = agent_setting("normalize_observations", HAS_NETWORK)
    hidden: tuple[int, ...] = agent_setting("hidden", ())
    replay_size: int = with_default(ReplaySettings, "replay_size", 50_000)
    warmup_steps: int = with_default(ReplaySettings, "warmup_steps", 0)
    train_every: int = with_default(ReplaySettings, "train_every", 256)
    gradient_steps: int = with_default(ReplaySettings, "gradient_steps", 64)
    collect_steps: int | None = with_default(ReplaySettings, "collect_steps", 16)
    strategy: Literal["ucb", "thompson"] = unset("ucb", "How uncertain arms are explored.")
    exploration_scale: float = unset(1.0, "Multiplies the uncertainty of each arm's reward.")
    epsilon: float = unset(
        0.0, "Probability of a random legal arm, so that logged data covers them all.", 0, 1
    )
    ridge: float = unset(1.0, "Weight of the prior of the linear model, in rounds.", 1e-9)
    standardize_prior: bool = unset(
        True, "Fit the prior to the sizes of rewards and features, so that units don't matter."
    )
    half_life: float | None = unset(None, "If set, rounds this old count half.", 1)
    interactions: bool = unset(True, "Multiply each arm's features with those of the context.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.discount:
            raise UserError("A bandit ignores later rewards, so discount must be 0. Use DQN.")
