"""The settings of SAC, and their defaults."""

import dataclasses

from tfagents_lite.algorithms.dqn_config import DQNConfig
from tfagents_lite.errors import UserError
from tfagents_lite.settings import defaults
from tfagents_lite.settings.base import unset, with_default, with_help
from tfagents_lite.settings.configs import (
    ACTOR_DELAY,
    LAYER_NORM,
    NOISE_COLOR,
    OffPolicyConfig,
    OnlineOffPolicyConfig,
    ReplaySettings,
    agent_setting,
)
from tfagents_lite.settings.defaults import Default, Problem


def _batch_norm(problem: Problem) -> bool:
    gives_way = problem.has_custom_values or problem.given.get("layer_norm")
    return problem.is_continuous and not gives_way


def _policy_delay(problem: Problem) -> int:
    return 1 if problem.has_custom_values else 3 if problem["batch_norm"] else 2


def _quantiles(problem: Problem) -> int | None:
    if problem.is_discrete or problem.has_custom_values:
        return None
    return max(8, 4 * problem.given.get("dropped_quantiles", 0))


def _dropped_quantiles(problem: Problem) -> int:
    quantiles = problem["quantiles"] or 8
    return min(defaults.clipped(quantiles // 8, 1, 2), quantiles - 1)


LAYER_NORM_WITHOUT_BATCH_NORM = Default(
    "true without batch_norm and a critic_network",
    lambda problem: not problem["batch_norm"] and not problem.has_custom_values,
)
QUANTILES = Default("8, but none with discrete actions or a critic_network", _quantiles)
DROPPED_QUANTILES = Default("1 for each 8 quantiles, from 1 to 2", _dropped_quantiles)
INITIAL_TEMPERATURE = Default(
    "0.03, or 0.2 without normalize_rewards", lambda p: 0.03 if p["normalize_rewards"] else 0.2
)
BATCH_NORM = Default(
    "true with continuous actions, but not beside layer_norm or a critic_network", _batch_norm
)
TARGET_CRITICS = Default(
    "true, unless you give batch_norm and no tau",
    lambda problem: "tau" in problem.given or not problem.given.get("batch_norm"),
)
POLICY_DELAY = Default("3 with batch_norm, 1 with a critic_network, else 2", _policy_delay)


@with_help
@dataclasses.dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class SACConfig(OnlineOffPolicyConfig):
    """The settings of `SAC`."""

    batch_size: int = agent_setting("batch_size", 128)
    hidden: tuple[int, ...] = agent_setting("hidden", defaults.ACTOR_CRITIC_WIDTHS)
    warmup_steps: int = with_default(ReplaySettings, "warmup_steps", defaults.WARMUP_STEPS)
    layer_norm: bool = unset(LAYER_NORM_WITHOUT_BATCH_NORM, LAYER_NORM)
    tau: float = with_default(OffPolicyConfig, "tau", defaults.TAU)
    noise_color: float = unset(0.5, NOISE_COLOR, 0, 2)
    initial_temperature: float = unset(
        INITIAL_TEMPERATURE, "Initial entropy coefficient, alpha.", 1e-12
    )
    target_entropy: float = unset(
        -1.0, "Entropy to keep, per continuous action dimension.", -20, 20
    )
    choice_entropy: float = unset(
        0.3, "Share of the largest possible entropy that discrete actions keep.", 0, 1
    )
    share_network: bool = unset(False, "The critics train one encoder and memory for all.")
    actor_delay: int = unset(0, ACTOR_DELAY)
    critics: int = unset(2, "How many critics there are.", 1, 32)
    policy_delay: int = unset(
        POLICY_DELAY, "Gradient steps of the critics for each one of the actor.", 1
    )
    quantiles: int | None = with_default(DQNConfig, "quantiles", QUANTILES)
    dropped_quantiles: int = unset(
        DROPPED_QUANTILES, "The highest quantiles that targets drop, for each critic."
    )
    batch_norm: bool = unset(BATCH_NORM, "Batch-normalize the critics' hidden layers.")
    target_critics: bool = unset(
        TARGET_CRITICS,
        "Bootstrap from copies that follow by tau. CrossQ has batch_norm and none.",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.batch_norm and self.layer_norm:
            raise UserError("batch_norm and layer_norm exclude each other. Leave one out.")
        if self.quantiles and (self.dropped_quantiles or 0) >= self.quantiles:
            raise UserError(
                f"dropped_quantiles={self.dropped_quantiles} leaves none of the {self.quantiles} "
                "quantiles. Lower it."
            )
