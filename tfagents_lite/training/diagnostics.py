"""Notices the common ways in which a run goes wrong without an error, and says each once."""

import dataclasses
import itertools
import logging
import math
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from tfagents_lite.training.observation_checks import ObservationChecks

if TYPE_CHECKING:
    from tfagents_lite.agents.agent import Agent

_LONG_EPISODE = 10_000  # Steps of one environment.
_FEW_REWARDS = 64
_MANY_EPISODES = 50
_MANY_STEPS = 10_000
_SHORT_RUN = 2_000  # Steps, below which a whole run shows nothing about its episodes.
_INITIAL_UPDATES = 500  # A new network's values say nothing about the rewards.
_VALUE_MARGIN = 0.25  # Of the width of the possible range.


@dataclasses.dataclass
class Diagnostics:
    """Watches one agent. The fields are plain data, and part of checkpoints."""

    name: str
    first_step: int
    first_gradient_step: int
    # An episode's end is followed by rewards of 0.
    lowest_reward: float = 0.0
    highest_reward: float = 0.0
    largest_entropy_bonus: float = 0.0
    episodes: int = 0
    early_return_sum: float = 0.0  # Of the first episodes, which are nearly random.
    worst_return: float = math.inf
    streak_return: float = 0.0  # The latest episodes all ended with this.
    streak_episodes: int = 0
    streak_from_step: int = 0
    said: list[str] = dataclasses.field(default_factory=list)  # The topics warned of.

    def __post_init__(self) -> None:
        self.observations = ObservationChecks()  # No field: it starts afresh after a resume.

    def record_rewards(self, rewards: np.ndarray) -> None:
        # Python is done with a few numbers before NumPy has started.
        is_few = rewards.size <= _FEW_REWARDS
        seen = rewards.tolist() if is_few else [float(rewards.min()), float(rewards.max())]
        self.lowest_reward = min([self.lowest_reward, *seen])
        self.highest_reward = max([self.highest_reward, *seen])

    def record_returns(self, totals: list[float], step: int) -> None:
        """Takes the returns of the episodes that ended in one collection."""
        self.early_return_sum += sum(totals[: max(_MANY_EPISODES - self.episodes, 0)])
        self.episodes += len(totals)
        self.worst_return = min([self.worst_return, *totals])
        equal = list(itertools.takewhile(lambda t: math.isclose(t, totals[-1]), reversed(totals)))
        if not equal:
            return
        goes_on = len(equal) == len(totals) and math.isclose(equal[0], self.streak_return)
        if not (goes_on and self.streak_episodes):
            self.streak_return = equal[0]
            self.streak_episodes = 0
            self.streak_from_step = step
        self.streak_episodes += len(equal)

    def check(
        self, agent: "Agent", row: Mapping[str, float], num_envs: int, is_finished: bool
    ) -> None:
        """Checks one row of metrics."""
        step = int(row["step"])
        updates = agent.counters.gradient_steps - self.first_gradient_step
        if is_finished and not updates:
            self._no_update(agent, step)
        self.check_values(agent, row)
        is_blind = self._check_observations(agent)
        steps_per_env = (step - self.first_step) // num_envs
        if not self.episodes and steps_per_env >= (_SHORT_RUN if is_finished else _LONG_EPISODE):
            self._warn_once(
                "no episode",
                f"No episode has finished in {steps_per_env:,} steps of each environment, so there "
                "is no return to show. Unless the task is endless, return terminated or truncated, "
                "or add gymnasium.wrappers.TimeLimit.",
            )
        # With a bonus or hindsight, it may learn for long before a return shows it.
        if updates and not is_blind and (is_finished or not agent.agent_core.seeks_rare_rewards):
            self._check_returns(step, is_finished)

    def check_bounds(self) -> None:
        if found := next(self.observations.far_outside(), None):
            self._warn_once(
                "outside", f"{found}. Give what the space declares, or widen the space."
            )

    def _check_observations(self, agent: "Agent") -> bool:
        """Returns whether the agent is blind, which explains any poor return."""
        seen = self.observations
        self.check_bounds()
        # One-step episodes need no observation, and a memory or a mask may stand in for one.
        needs_none = 2 * self.episodes > seen.steps
        if seen.steps < _SHORT_RUN or needs_none or agent.agent_core.policy_spec.memory_size:
            return False
        if agent.counters.saw_masks or seen.constant != list(agent.interface.observation.labels):
            return False
        self._warn_once(
            "constant",
            f"{' and '.join(seen.constant[:3])} has not changed in {seen.steps:,} steps, so the "
            "agent cannot tell its states apart. Return the new state from step().",
        )
        return True

    def _no_update(self, agent: "Agent", step: int) -> None:
        advice = "Train for longer."
        if warmup := getattr(agent.config, "warmup_steps", None):
            advice = f"Learning starts after warmup_steps={warmup:,}. Lower that, or train longer."
        self._warn_once(
            "no update",
            f"The run ended at step {step:,} without an update, so nothing was learned. {advice}",
        )

    def check_values(self, agent: "Agent", row: Mapping[str, float], advice: str = "") -> None:
        if agent.counters.gradient_steps - self.first_gradient_step < _INITIAL_UPDATES:
            return
        prefix = f"{self.name}/train/" if self.name else "train/"
        metrics = {name.removeprefix(prefix): value for name, value in row.items()}
        temperature = max(metrics.get("temperature", 0), metrics.get("choice_temperature", 0))
        bonus = abs(temperature * metrics.get("entropy", 0))  # Soft values count it as reward.
        bonus *= agent.agent_core.reward_scale if bonus else 1
        self.largest_entropy_bonus = max(self.largest_entropy_bonus, bonus)
        discount = getattr(agent.config, "discount", 1.0)
        has_rewards = self.lowest_reward < self.highest_reward
        # A transform may pay other rewards than the environment did.
        core = agent.agent_core
        is_transformed = agent.transforms or core.hindsight or core.cost_penalty
        if "q" not in metrics or discount == 1 or not has_rewards or is_transformed:
            return
        lowest = (self.lowest_reward - self.largest_entropy_bonus) / (1 - discount)
        highest = (self.highest_reward + self.largest_entropy_bonus) / (1 - discount)
        margin = _VALUE_MARGIN * (highest - lowest)
        if not lowest - margin <= metrics["q"] <= highest + margin:
            self._warn_once(
                "values",
                f"Q-values average {metrics['q']:.4g} at step {row['step']:,}, but these rewards "
                f"and discount={discount} allow only {lowest:.4g} to {highest:.4g}, so they have "
                f"run away. {advice or _cure_for_values(agent)}",
            )

    def _check_returns(self, step: int, is_finished: bool) -> None:
        is_long = step - self.streak_from_step >= (_SHORT_RUN if is_finished else _MANY_STEPS)
        if self.streak_episodes < _MANY_EPISODES or not is_long:
            return
        # A solved task has equal returns too, but higher ones than at its start.
        early_mean = self.early_return_sum / _MANY_EPISODES
        if math.isclose(self.streak_return, self.worst_return):
            how_poor = "no episode has done worse"
        elif self.streak_return < early_mean - 1e-9:
            how_poor = f"the first episodes averaged {early_mean:.4g}"
        else:
            return
        advice = "Check the reward, or explore more with NoveltyBonus or hindsight."
        if constant := self.observations.constant:
            advice = f"{', '.join(constant[:3])} never changed; check that first. {advice}"
        self._warn_once(
            "same return",
            f"The last {self.streak_episodes:,} episodes all ended with a return of "
            f"{self.streak_return:.6g}, and {how_poor}. The agent finds nothing better to learn "
            f"from. {advice}",
        )

    def _warn_once(self, topic: str, message: str) -> None:
        if topic not in self.said:
            self.said.append(topic)
            who = f"Policy {self.name!r}: " if self.name else ""
            logging.getLogger("tfagents_lite").warning(who + message)


def _cure_for_values(agent: "Agent") -> str:
    """Values run away by extrapolating to next states, which bounded features cannot do."""
    layer_norm = getattr(agent.config, "layer_norm", None)
    if agent.factories["q_network"] or agent.factories["critic_network"]:
        return "Add LayerNormalization after each hidden layer of your network, or lower discount."
    return (
        "Set layer_norm=True." if layer_norm is False and agent.config.hidden else "Lower discount."
    )
