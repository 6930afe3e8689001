"""The settings of BC, and their defaults."""

import dataclasses

from tfagents_lite.settings.base import unset, with_default, with_help
from tfagents_lite.settings.configs import (
    SQUASH_MEAN_UNLESS_CUSTOM,
    AgentConfig,
    ReplaySettings,
    agent_setting,
)


@with_help
@dataclasses.dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class BCConfig(AgentConfig):
    """The settings of `BC`."""

    learning_rate: float = agent_setting("learning_rate", 1e-3)
    batch_size: int = agent_setting("batch_size", 256)
    hidden: tuple[int, ...] = agent_setting("hidden", (128, 128))
    normalize_observations: bool = agent_setting("normalize_observations", True)
    burn_in: int = with_default(ReplaySettings, "burn_in", 16)
    squash_mean: bool | None = unset(None, SQUASH_MEAN_UNLESS_CUSTOM)
