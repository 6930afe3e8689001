"""The settings of TD3, and their defaults."""

import dataclasses

from tfagents_lite.algorithms.sac_config import SACConfig
from tfagents_lite.settings import defaults
from tfagents_lite.settings.base import unset, with_default, with_help
from tfagents_lite.settings.configs import (
    ACTOR_DELAY,
    NOISE_COLOR,
    SQUASH_MEAN_UNLESS_CUSTOM,
    OffPolicyConfig,
    OnlineOffPolicyConfig,
    ReplaySettings,
    agent_setting,
)


@with_help
@dataclasses.dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class TD3Config(OnlineOffPolicyConfig):
    """The settings of `TD3`. With one critic, no policy delay and no target noise, it is DDPG."""

    batch_size: int = agent_setting("batch_size", 128)
    hidden: tuple[int, ...] = agent_setting("hidden", defaults.ACTOR_CRITIC_WIDTHS)
    warmup_steps: int = with_default(ReplaySettings, "warmup_steps", defaults.WARMUP_STEPS)
    tau: float = with_default(OffPolicyConfig, "tau", defaults.TAU)
    noise_color: float = unset(0.5, NOISE_COLOR, 0, 2)
    critics: int = with_default(SACConfig, "critics", 2)
    policy_delay: int = with_default(SACConfig, "policy_delay", 2)
    action_noise: float = unset(
        0.5, "Standard deviation of exploration noise, where the bounds are -1 and 1."
    )
    target_noise: float = unset(0.2, "Standard deviation of target policy smoothing.")
    target_noise_clip: float = unset(0.5, "The largest size of that noise.")
    epsilon: float | None = unset(
        None,
        "Probability of a random legal action. None: 0.1 with discrete actions, else 0.",
        0,
        1,
    )
    squash_mean: bool | None = unset(None, SQUASH_MEAN_UNLESS_CUSTOM)
    share_network: bool = with_default(SACConfig, "share_network", False)
    actor_delay: int = unset(0, ACTOR_DELAY)
