"""Hindsight replay (Andrychowicz et al. 2017): episodes again, with goals that they did reach."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from tfagents_lite.data.batch import SequenceBatch
from tfagents_lite.data.extras import ENV_INFO, numeric
from tfagents_lite.data.sequences import RUNNING, TERMINATED, TRUNCATED, ranges
from tfagents_lite.errors import UserError
from tfagents_lite.specs import previous_step
from tfagents_lite.specs.frames import PolicySpec
from tfagents_lite.specs.interface import Interface
from tfagents_lite.transforms.goal_columns import GoalColumns
from tfagents_lite.transforms.goal_ends import GoalEnds
from tfagents_lite.transforms.goal_functions import GoalRewardFunction
from tfagents_lite.transforms.transform import Transform
from tfagents_lite.user_warnings import warn_once

LONGEST_WAIT = 1_000  # Steps. An episode that goes on for longer is relabelled in parts.
PAIRS_TO_CHECK = 2_000


class Hindsight(Transform):
    """Passes real steps on at once, and adds `copies` of each episode when it has ended.

    A copy keeps a goal until it gets there, and then draws another from its future. Each step's
    goal is thus uniform over its future, as in the paper, and yet n steps in a row share theirs.
    Each stretch with one goal is an episode of its own, with an id below zero.
    """

    def __init__(
        self, copies: int, interface: Interface, policy_spec: PolicySpec, seed: int
    ) -> None:
        self.reward_function: GoalRewardFunction | None = (
            None  # Whoever has the environment lends it.
        )
        self._copies = copies
        self._interface = interface
        self._policy_spec = policy_spec
        self._seed = seed
        self._goals = GoalColumns(interface.observation)
        self._held: list[SequenceBatch] = []
        self._unchecked_steps = 0
        self._stretches = 0
        self._goal_ends = GoalEnds()
        self._goals_matter = False  # Whether any copied step has been paid other than its original.
        self._pairs_seen = 0

    @property
    def is_unused(self) -> bool:
        return not self._held

    def __call__(self, batch: SequenceBatch) -> SequenceBatch:
        if self.reward_function is None:
            raise UserError(
                "hindsight needs the environment's compute_reward. In your own loop, fill a replay "
                "with agent.transform(batch, env). Offline, give train_offline an eval_env."
            )
        batch = batch.adapted_to(self._interface, self._policy_spec.memory_size)
        episodes = self._take_finished(batch)
        if ENV_INFO in batch.extras:
            batch = dataclasses.replace(batch, extras=numeric(batch.extras))
        if episodes is None:
            return batch
        return SequenceBatch.concatenate([batch, self._relabel(episodes, self.reward_function)])

    def _take_finished(self, batch: SequenceBatch) -> SequenceBatch | None:
        self._held.append(batch)
        self._unchecked_steps += int(batch.lengths.max())
        if (batch.ends == RUNNING).all() and self._unchecked_steps < LONGEST_WAIT:
            return None
        self._unchecked_steps = 0
        held = SequenceBatch.concatenate(self._held).stitch()
        is_abandoned = ~np.isin(held.episodes, batch.episodes)
        is_finished = (held.ends != RUNNING) | (held.lengths >= LONGEST_WAIT) | is_abandoned
        self._held = [held[~is_finished]]
        return held[is_finished] if is_finished.any() else None

    def _relabel(
        self, episodes: SequenceBatch, reward_function: GoalRewardFunction
    ) -> SequenceBatch:
        goals = self._goals
        after = [column[episodes.frame_of_step + 1] for column in episodes.frames.observation]
        achieved = goals.values(after, goals.achieved)
        infos = episodes.extras[ENV_INFO].tolist() if ENV_INFO in episodes.extras else []
        infos = infos or [b""] * episodes.steps
        episodes = dataclasses.replace(episodes, extras=numeric(episodes.extras))
        real_reward, real_end = self._real_goal_rewards(
            episodes, achieved, infos, reward_function
        ).T
        terminated = np.zeros(episodes.steps, bool)
        terminated[episodes.row_splits[1:][episodes.terminated] - 1] = True
        at_goal = None  # What each step would pay if its outcome were the goal.
        if np.isnan(real_end).any():
            at_goal = reward_function(list(zip(achieved, achieved, infos)))[:, 0]
            self._goal_ends.observe(_shortfalls(at_goal, real_reward), terminated)
            real_end = self._goal_ends(_shortfalls(at_goal, real_reward))
        # What the goal does not explain stays: a cost of acting, or a fall.
        other_reward = _unexplained(episodes.rewards, real_reward)
        other_end = terminated & (real_end == 0)

        rng = np.random.default_rng([self._seed, 3, self._stretches])
        starts = np.tile(episodes.row_splits[:-1], self._copies)
        stops = np.tile(episodes.row_splits[1:], self._copies)
        stretches = []
        while len(starts):
            targets = rng.integers(starts, stops)  # The steps whose outcomes become the goals.
            lengths = targets + 1 - starts
            steps = ranges(starts, lengths)
            pairs = zip(steps.tolist(), np.repeat(targets, lengths).tolist())
            reward, end = reward_function(
                [(achieved[s], achieved[t], infos[s]) for s, t in pairs]
            ).T
            self._check_goals_matter(reward, real_reward[steps], has_infos=any(infos))
            if at_goal is not None:
                end = self._goal_ends(_shortfalls(at_goal[steps], reward))
            ends = (end > 0) | other_end[steps]
            kept_lengths = _lengths_to_first(ends, lengths)
            kept = ranges(np.cumsum(lengths) - lengths, kept_lengths)
            stretches.append(
                self._with_goals(
                    episodes.slices(starts, kept_lengths),
                    [after[position][targets] for position in goals.achieved],
                    (reward + other_reward[steps])[kept],
                    terminated=ends[kept[np.cumsum(kept_lengths) - 1]],
                )
            )
            starts = starts + kept_lengths
            starts, stops = starts[starts < stops], stops[starts < stops]
        return SequenceBatch.concatenate(stretches)

    def _real_goal_rewards(
        self,
        episodes: SequenceBatch,
        achieved: list[Any],
        infos: list[bytes],
        reward_function: GoalRewardFunction,
    ) -> np.ndarray:
        """Where a goal changes within a step, environments differ in which of the two they pay."""
        goals, here = self._goals, episodes.frame_of_step
        desired = goals.values(episodes.frames.observation, goals.desired)
        outcomes = reward_function(
            list(zip(achieved, [desired[frame + 1] for frame in here], infos))
        )
        unclear = np.flatnonzero(_differ(episodes.rewards, outcomes[:, 0]))
        if unclear.size:
            earlier = reward_function([(achieved[s], desired[here[s]], infos[s]) for s in unclear])
            paid = episodes.rewards[unclear]
            is_nearer = np.abs(paid - earlier[:, 0]) < np.abs(paid - outcomes[unclear, 0])
            outcomes[unclear[is_nearer]] = earlier[is_nearer]
        return outcomes

    def _check_goals_matter(self, rewards: np.ndarray, real: np.ndarray, has_infos: bool) -> None:
        self._goals_matter = self._goals_matter or bool((rewards != real).any())
        self._pairs_seen += len(rewards)
        if self._goals_matter or self._pairs_seen < PAIRS_TO_CHECK:
            return
        problem = (
            "compute_reward pays the same for every goal, reached or not, so hindsight teaches "
            "nothing. It must tell success from the two goals, and not from info."
        )
        if has_infos:  # A run with `goals_without_info` must go on.
            raise UserError(problem)
        warn_once(problem)

    def _with_goals(
        self,
        stretches: SequenceBatch,
        goals: Sequence[np.ndarray],
        rewards: np.ndarray,
        terminated: np.ndarray,
    ) -> SequenceBatch:
        """A memory stays as it was, as if the goal had changed at the stretch's start."""
        observation, memory = list(stretches.frames.observation), stretches.frames.memory
        for position, goal in zip(self._goals.desired, goals):
            observation[position] = np.repeat(goal, stretches.lengths + 1, axis=0)
        if self._policy_spec.feeds_reward and memory.size:
            previous_step.set_reward(memory, rewards, stretches.frame_of_step + 1)
        self._stretches += len(stretches)
        return dataclasses.replace(
            stretches.with_rewards(rewards),
            frames=stretches.frames._replace(observation=observation),
            episodes=np.arange(len(stretches)) - self._stretches,
            offsets=np.zeros_like(stretches.offsets),
            ends=np.where(terminated, TERMINATED, TRUNCATED),
        )

    def state(self) -> dict[str, Any]:
        return {
            "held": [SequenceBatch.concatenate(self._held).state()] if self._held else [],
            "unchecked_steps": self._unchecked_steps,
            "stretches": self._stretches,
            "goal_ends": self._goal_ends.state(),
            "goals_matter": self._goals_matter,
        }

    def restore(self, state: dict[str, Any]) -> None:
        self._held = [SequenceBatch.from_state(self._interface, each) for each in state["held"]]
        self._unchecked_steps = state["unchecked_steps"]
        self._stretches = state["stretches"]
        self._goal_ends.restore(state["goal_ends"] or GoalEnds().state())
        self._goals_matter = state["goals_matter"]


def _shortfalls(at_goal: np.ndarray, rewards: np.ndarray) -> np.ndarray:
    return np.abs(at_goal - rewards).round(5)  # A cost in both must cancel exactly.


def _differ(paid: np.ndarray, computed: np.ndarray) -> np.ndarray:
    return ~np.isclose(paid, computed, rtol=1e-4, atol=1e-4)


def _unexplained(paid: np.ndarray, computed: np.ndarray) -> np.ndarray:
    differs = _differ(paid, computed)
    if differs.sum() > 1:  # A goal that is stored as float32 may, rarely, cross a threshold.
        warn_once(
            "Some steps paid other than compute_reward says. hindsight takes the difference to be "
            "the same for any goal, as a cost of acting is. If it is not, the copies are paid "
            "wrongly."
        )
    return np.where(differs, paid - computed, 0)


def _lengths_to_first(ends: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Cuts each of the stretches, which lie end to end, after its first step that `ends`."""
    counts = ranges(np.ones_like(lengths), lengths)
    limits = np.where(ends, counts, np.repeat(lengths, lengths))
    return np.minimum.reduceat(limits, np.cumsum(lengths) - lengths)
