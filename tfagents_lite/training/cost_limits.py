"""Keeps an agent's greedy policy within its `cost_limits`.

Exploration changes what a policy costs, so the multipliers follow greedy episodes, which the run
plays at intervals. Lagrangian methods circle round a limit, and may end on its wrong side. So the
run also keeps the best weights that it has checked on either side, and ends on the best weights
within the limits that a longer check finds among and between those.
"""

import logging
import math
import statistics
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tfagents_lite.agents.agent import Agent
from tfagents_lite.evaluation.episodes import FINAL_OVER_LIMIT, Evaluation, over_limits
from tfagents_lite.transforms.cost_penalty import CostPenalty

CHECKS = 50  # In one run.
CHECK_SHARE = 0.2  # Steps of checks, for each step of training.
MIN_CHECK_EPISODES = 2
MIN_FINAL_EPISODES = 20
MIN_FINAL_STEPS = 4_000
# A short check is noisy, so the best weights are kept for each of these margins below the limits.
MARGINS = (-0.15, 0.0, 0.15, 0.6)
BISECTIONS = 3

Weights = list[np.ndarray]
# Plays a number of greedy episodes. Equal check numbers give equal episodes.
Play = Callable[[int, int], Evaluation]

_log = logging.getLogger("tfagents_lite")


class Candidate(NamedTuple):
    """Weights, and how they did against the limits less one margin. Lower `rank` is better."""

    rank: Sequence[float]
    steps: int
    weights: Weights


class Confirmed(NamedTuple):
    """Weights, and how they did in the final check."""

    over_limit: float
    loss: float  # The negative return.
    result: Evaluation
    weights: Weights


class CostControl:
    """Checks one agent's greedy policy during a run of `total_steps`."""

    def __init__(self, agent: Agent, penalty: CostPenalty, play: Play, total_steps: int) -> None:
        self._agent = agent
        self._penalty = penalty
        self._play = play
        self._total_steps = total_steps
        self._interval = math.ceil(total_steps / CHECKS)
        self._episode_length = math.inf
        self._candidates: list[Candidate | None] = [None] * len(MARGINS)

    def after_learning(self, before: int, steps: int) -> dict[str, float]:
        """Call when the run has gone from `before` to `steps`. Returns metrics."""
        metrics = {}
        if steps >= self._total_steps:
            stage, result = "final", self._choose_weights(steps)
            metrics[FINAL_OVER_LIMIT] = over_limits(result, self._penalty.limits, standard_errors=0)
        elif steps // self._interval > before // self._interval and self._has_learned:
            stage, result = "greedy", self._check(steps)
        else:
            return {}
        metrics |= {f"{stage}/{name}": cost for name, cost in self._mean_costs(result).items()}
        return metrics | {
            f"multiplier/{n}": value for n, value in self._penalty.multipliers.items()
        }

    @property
    def _has_learned(self) -> bool:
        return self._agent.counters.gradient_steps > 0

    def _episodes_for(self, steps: float, at_least: int) -> int:
        return max(round(steps / self._episode_length), at_least)

    def _mean_costs(self, result: Evaluation) -> dict[str, float]:
        return {name: statistics.fmean(result.infos[name]) for name in self._penalty.limits}

    def _check(self, steps: int) -> Evaluation:
        episodes = self._episodes_for(CHECK_SHARE * self._interval, MIN_CHECK_EPISODES)
        result = self._play(episodes, steps)
        self._episode_length = statistics.fmean(result.lengths)
        self._penalty.update(self._mean_costs(result))
        weights = self._agent.get_weights()
        for i, (margin, held) in enumerate(zip(MARGINS, self._candidates)):
            limits = {name: x - margin * abs(x) for name, x in self._penalty.limits.items()}
            rank = _rank(result, limits, standard_errors=0)
            if held is None or rank <= tuple(held.rank):
                self._candidates[i] = Candidate(rank, steps, weights)
        return result

    def _choose_weights(self, steps: int) -> Evaluation:
        """Gives the agent the best weights within the limits, and returns how they did."""
        agent, limits = self._agent, self._penalty.limits
        episodes = self._episodes_for(max(self._interval, MIN_FINAL_STEPS), MIN_FINAL_EPISODES)

        def confirm(weights: Weights) -> Confirmed:
            agent.set_weights(weights)
            result = self._play(episodes, steps)
            return Confirmed(*_rank(result, limits, standard_errors=1), result, weights)

        final = chosen = agent.get_weights()
        try:
            by_step = {held.steps: held.weights for held in self._candidates if held}
            best = _search(confirm, [final, *by_step.values()])
            chosen = best.weights
        finally:
            agent.set_weights(chosen)
        for name, cost in self._mean_costs(best.result).items():
            if over_limits(best.result, {name: limits[name]}, standard_errors=0):
                _log.warning(
                    f"cost_limits was not met: the policy that came nearest has {name} = "
                    f"{cost:.4g} an episode, over the limit of {limits[name]:g}. The limit may be "
                    "impossible. Raise it, or train for longer."
                )
        return best.result

    def state(self) -> dict[str, Any]:
        length = None if math.isinf(self._episode_length) else self._episode_length
        return {"episode_length": length, "candidates": self._candidates}

    def restore(self, state: dict[str, Any]) -> None:
        self._episode_length = state["episode_length"] or math.inf
        self._candidates = [held and Candidate(*held) for held in state["candidates"]]


def _search(confirm: Callable[[Weights], Confirmed], candidates: list[Weights]) -> Confirmed:
    """Bisects the line from the best candidate within the limits to a better one beyond them."""
    tried = [confirm(weights) for weights in candidates]
    within = min(tried, key=lambda each: each[:2])
    better = [each for each in tried if each.loss < within.loss]
    if better and not within.over_limit:
        beyond = min(better, key=lambda each: each.over_limit)
        for _ in range(BISECTIONS):
            pairs = zip(within.weights, beyond.weights)
            middle = confirm([(a + b) / 2 if a.dtype.kind == "f" else a for a, b in pairs])
            within, beyond = (within, middle) if middle.over_limit else (middle, beyond)
            tried.append(middle)
    return min(tried, key=lambda each: each[:2])


def _rank(
    result: Evaluation, limits: Mapping[str, float], standard_errors: float
) -> tuple[float, float]:
    return over_limits(result, limits, standard_errors), -result.mean_return
