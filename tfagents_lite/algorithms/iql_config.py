"""The settings of IQL, and their defaults."""

import dataclasses

from tfagents_lite.algorithms.ppo_config import PPOConfig
from tfagents_lite.settings.base import unset, with_default, with_help
from tfagents_lite.settings.configs import (
    NORMALIZE_REWARDS,
    SQUASH_MEAN_UNLESS_CUSTOM,
    OffPolicyConfig,
    ReplaySettings,
    agent_setting,
)


@with_help
@dataclasses.dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class IQLConfig(OffPolicyConfig):
    """The settings of `IQL`."""

    learning_rate: float = agent_setting("learning_rate", 1e-3)
    batch_size: int = agent_setting("batch_size", 256)
    hidden: tuple[int, ...] = agent_setting("hidden", (128, 128))
    normalize_observations: bool = agent_setting("normalize_observations", True)
    burn_in: int = with_default(ReplaySettings, "burn_in", 16)
    tau: float = with_default(OffPolicyConfig, "tau", 0.02)
    expectile: float = unset(
        0.7, "0.5 values the logged behaviour; nearer 1, the best of its actions.", 0.5, 0.999
    )
    inverse_temperature: float = unset(3.0, "How sharply advantages weight the logged actions.")
    max_weight: float = unset(100.0, "The largest weight of a logged action.", 1)
    normalize_advantages: bool = with_default(PPOConfig, "normalize_advantages", True)
    normalize_rewards: bool = unset(True, NORMALIZE_REWARDS)
    squash_mean: bool | None = unset(None, SQUASH_MEAN_UNLESS_CUSTOM)
