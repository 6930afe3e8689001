"""The settings of PPO, and their defaults."""

import dataclasses

from tfagents_lite.settings import defaults
from tfagents_lite.settings.base import unset, with_help
from tfagents_lite.settings.configs import (
    ACTOR_DELAY,
    SQUASH_MEAN,
    AgentConfig,
    agent_setting,
)
from tfagents_lite.settings.defaults import Default, Problem


def _long_run_factor(problem: Problem) -> float:
    """1 up to 100,000 steps, and then falls as a root: a longer run can afford smaller steps."""
    return min(max((100_000 / (problem.run.steps or 1)) ** 0.5, 0.25), 1.0)


def _learning_rate(problem: Problem) -> float:
    # An actor that waits for its critic has a skill to lose.
    return 3e-4 if problem["actor_delay"] else round(1e-3 * _long_run_factor(problem), 6)


def _entropy_cost(problem: Problem) -> float:
    if problem.is_continuous or problem["actor_delay"]:
        return 0.0
    return 0.15 if problem.run.is_self_play else round(0.05 * _long_run_factor(problem), 4)


def _rollout_steps(problem: Problem) -> int:
    """Short runs need frequent updates, and long ones gain from steadier gradients."""
    in_all = defaults.clipped(problem.run.steps // 100_000 * 1024, 512, 2048)
    return max(in_all // problem.run.num_envs, 32)


LEARNING_RATE = Default(
    "0.001, falling to 0.00025 for runs of 100,000 to 1.6 million steps",
    _learning_rate,
    of_run=True,
    usual=1e-3,
)
ENTROPY_COST = Default(
    "0.05, falling to 0.0125 for runs of 100,000 to 1.6 million steps; 0.15 in self-play; "
    "0 with continuous actions",
    _entropy_cost,
    of_run=True,
)
FINAL_ENTROPY_COST = Default(
    "0, unless you give entropy_cost", lambda p: None if "entropy_cost" in p.given else 0.0
)
ROLLOUT_STEPS = Default(
    "512 over all environments, 1,024 from 100,000 steps and 2,048 from 200,000; at least 32",
    _rollout_steps,
    of_run=True,
    usual=512,
)


@with_help
@dataclasses.dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class PPOConfig(AgentConfig):
    """The settings of `PPO`."""

    learning_rate: float = agent_setting("learning_rate", LEARNING_RATE)
    final_learning_rate: float | None = agent_setting(
        "final_learning_rate", defaults.FINAL_LEARNING_RATE
    )
    batch_size: int = agent_setting("batch_size", 128)
    hidden: tuple[int, ...] = agent_setting("hidden", (128, 128))
    max_gradient_norm: float | None = agent_setting("max_gradient_norm", 0.5)
    normalize_observations: bool = agent_setting("normalize_observations", True)
    sequence_length: int = agent_setting("sequence_length", 32)
    rollout_steps: int = unset(ROLLOUT_STEPS, "Steps per environment between updates.", 1)
    epochs: int = unset(10, "Passes over each rollout.", 1)
    gae_lambda: float = unset(0.92, "Lambda of generalized advantage estimation (GAE).", 0, 1)
    clip: float = unset(0.2, "How far the probability ratio may move from 1.", 1e-12)
    final_clip: float | None = unset(None, "If set, clip moves here linearly.")
    entropy_cost: float = unset(ENTROPY_COST, "Weight of the entropy bonus.")
    final_entropy_cost: float | None = unset(
        FINAL_ENTROPY_COST, "If set, entropy_cost moves here linearly."
    )
    value_cost: float = unset(0.5, "Weight of the squared value error.")
    target_kl: float | None = unset(None, "Stop an update once KL passes 1.5 times this.")
    normalize_advantages: bool = unset(True, "Standardize advantages in each minibatch.")
    normalize_rewards: bool = unset(
        True, "Divide rewards by the standard deviation of the discounted return."
    )
    initial_log_std: float = unset(
        -0.7, "Initial log standard deviation of continuous actions.", -20, 2
    )
    share_network: bool = unset(False, "Actor and critic use one encoder and memory.")
    squash_mean: bool = unset(False, SQUASH_MEAN)
    actor_delay: int = unset(0, ACTOR_DELAY)
