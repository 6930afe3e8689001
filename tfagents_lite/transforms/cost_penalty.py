"""`cost_limits` as a Lagrangian relaxation: each cost is a penalty with an adaptive multiplier.

An algorithm only sees rewards r - sum of multiplier * cost (Tessler et al. 2019).
"""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from tfagents_lite.data.batch import SequenceBatch
from tfagents_lite.errors import UserError
from tfagents_lite.transforms.transform import Transform

MIN_LOG_WEIGHT, MAX_LOG_WEIGHT = -4.0, 9.0
MIN_STEP, MAX_STEP = 0.05, 1.0
FULL_STEP_ERROR = 0.25  # A cost that is this share off its limit moves the weight a whole step.
MAX_FALL = 0.3


@dataclasses.dataclass
class Multiplier:
    """One cost's Lagrange multiplier, in a form that no unit of cost or reward changes.

    At a weight of 1, a step that costs something loses as much as a typical step pays. The weight
    follows a PI controller (Stooke et al. 2020) on a log scale. Its step grows while the error
    keeps its sign and shrinks when that flips, so it needs no tuning.

    It starts high, falls slowly, and leaps far over the limit. A policy that has learned its task
    by breaking the limit seldom finds another way, whereas a careful one grows bolder by itself.
    """

    log_weight: float = 1.5
    step: float = 0.1
    error: float = 0.0
    cost_total: float = 0.0
    costly_steps: int = 0

    def value(self, typical_reward: float) -> float:
        if not self.costly_steps:
            return 0.0
        weight = math.exp(self.log_weight + 0.5 * self.step * self.error)
        return weight * typical_reward * self.costly_steps / self.cost_total

    def update(self, cost: float, limit: float) -> None:
        share = (cost - limit) / (max(abs(cost), abs(limit)) or 1)
        error = float(np.clip(share / FULL_STEP_ERROR, -1, 1))
        if error * self.error:
            factor = 1.2 if error * self.error > 0 else 0.5
            self.step = float(np.clip(self.step * factor, MIN_STEP, MAX_STEP))
        self.error = error
        leap = min(math.log(cost / (2 * limit)), MAX_STEP) if cost > 2 * limit > 0 else 0.0
        moved = self.log_weight + max(self.step * error, -MAX_FALL) + leap
        self.log_weight = float(np.clip(moved, MIN_LOG_WEIGHT, MAX_LOG_WEIGHT))


class CostPenalty(Transform):
    """Measures the size of rewards and costs, and penalizes a rollout as it arrives.

    A replay buffer keeps the environment's rewards. Its learner calls `penalized` on each sample,
    so that old steps get today's multipliers.
    """

    def __init__(self, limits: Mapping[str, float], is_on_policy: bool) -> None:
        self.limits = dict(limits)
        self.info_extras = tuple(limits)
        self._is_on_policy = is_on_policy
        self._multipliers = {name: Multiplier() for name in limits}
        self._reward_total = 0.0
        self._steps = 0

    @property
    def multipliers(self) -> dict[str, float]:
        """The reward that each unit of a cost now takes away."""
        typical_reward = self._reward_total / max(self._steps, 1)
        return {name: each.value(typical_reward) for name, each in self._multipliers.items()}

    def __call__(self, batch: SequenceBatch) -> SequenceBatch:
        self._reward_total += float(np.abs(batch.rewards).sum(dtype=np.float64))
        self._steps += batch.steps
        for name, multiplier in self._multipliers.items():
            costs = _costs(name, batch.extras)
            multiplier.cost_total += float(np.abs(costs).sum(dtype=np.float64))
            multiplier.costly_steps += int(np.count_nonzero(costs))
        if not self._is_on_policy:
            return batch
        return batch.with_rewards(self.penalized(batch.rewards, batch.extras))

    def penalized(self, rewards: np.ndarray, extras: Mapping[str, np.ndarray]) -> np.ndarray:
        for name, multiplier in self.multipliers.items():
            rewards = rewards - np.float32(multiplier) * _costs(name, extras)
        return rewards

    def update(self, costs: Mapping[str, float]) -> None:
        """Moves the multipliers, given the mean of each cost's sum over some episodes."""
        for name, multiplier in self._multipliers.items():
            multiplier.update(costs[name], self.limits[name])

    def state(self) -> dict[str, Any]:
        multipliers = {name: dataclasses.asdict(each) for name, each in self._multipliers.items()}
        return {"multipliers": multipliers, "rewards": self._reward_total, "steps": self._steps}

    def restore(self, state: dict[str, Any]) -> None:
        stored = state["multipliers"]
        self._multipliers = {name: Multiplier(**stored.get(name, {})) for name in self.limits}
        self._reward_total, self._steps = state["rewards"], state["steps"]


def _costs(name: str, extras: Mapping[str, np.ndarray]) -> np.ndarray:
    if name not in extras:
        raise UserError(
            f"cost_limits names {name!r}, but these steps have no such extra. Demonstrations need "
            "it too, and a transform must pass it on."
        )
    return extras[name]
