"""Plays a policy and keeps its steps, as an offline dataset."""

import contextlib
import dataclasses
import itertools
from collections.abc import Iterable

import numpy as np

from tfagents_lite.collectors.extras import ExtrasRequest
from tfagents_lite.collectors.policy_mapping import DEFAULT_POLICY, map_players, resolve_policies
from tfagents_lite.collectors.pool import RunnerPool
from tfagents_lite.collectors.results import check_info_keys
from tfagents_lite.data.batch import SequenceBatch
from tfagents_lite.data.extras import PROPENSITY
from tfagents_lite.data.sequences import RUNNING, TRUNCATED
from tfagents_lite.errors import UserError, check_count
from tfagents_lite.evaluation.episodes import MAX_EPISODE_STEPS
from tfagents_lite.policies.on_dataset import PolicyOnDataset
from tfagents_lite.transforms.goal_columns import has_goals

MAX_COLLECT_STEPS = 256  # Of each environment, in one collection.
COLLECT_STEPS_FOR_EPISODES = 32


def record(
    policy: object,
    env: object,
    *,
    steps: int | None = None,
    episodes: int | None = None,
    greedy: bool = True,
    seed: int = 0,
    num_envs: int = 1,
    propensities: bool = False,
    info_extras: Iterable[str] = (),
) -> SequenceBatch:
    """Records an offline dataset: a batch with one sequence for each episode that a policy plays.

    Args:
        policy: An agent, a policy, a function of the observation or "random". In a game it takes
            every seat, and each player's steps and episodes count.
        env: An id, a function or class that makes an environment, or a ready-made environment.
        steps: How many steps to keep. Episodes that are unfinished then count as cut short.
        episodes: How many whole episodes to keep, in place of `steps`.
        greedy: Whether a network takes its best action, or explores as in training.
        seed: Seeds the environment, and whatever the policy draws.
        num_envs: Environments that are stepped together. A vector environment has its own size.
        propensities: Keep the probability of each discrete action, for `evaluate_offline`.
        info_extras: Keys of one number in every step's `info`, to keep in `batch.extras`.
    """
    if (steps is None) == (episodes is None):
        raise UserError("record takes either steps= or episodes=.")
    count = check_count("episodes", episodes) if steps is None else check_count("steps", steps)
    runners = RunnerPool(env, num_envs, seed)
    with contextlib.closing(runners):
        mapping = map_players(runners.env_spec, [DEFAULT_POLICY], None)
        runners.matchups = [[mapping]]
        player = resolve_policies({DEFAULT_POLICY: policy}, runners.env_spec, [mapping])[
            DEFAULT_POLICY
        ]
        player.refresh()
        runners.add_policy(DEFAULT_POLICY, player, records=True, greedy=greedy)
        keys = check_info_keys(info_extras, "info_extras")
        runners.extras = ExtrasRequest(keys, whole_info=has_goals(player.interface))
        batch = _play_episodes(runners, count) if steps is None else _play_steps(runners, count)
    batch = _as_dataset(batch)
    if not propensities:
        return batch
    probabilities = PolicyOnDataset(player, batch, greedy, seed).probabilities()
    if probabilities is None:
        raise UserError(
            "This policy does not say how likely its actions are: it is a function, has continuous "
            "actions or draws by itself. Add the chances with batch.with_extras(propensity=...)."
        )
    return batch.with_extras(**{PROPENSITY: probabilities})


def _collect(runners: RunnerPool, steps_per_env: int) -> SequenceBatch:
    runners.start(steps_per_env)
    batch = runners.finish().batches[DEFAULT_POLICY]
    # Another network would take a memory of the same size for its own.
    return batch.adapted_to(batch.interface, 0)


def _play_steps(runners: RunnerPool, count: int) -> SequenceBatch:
    steps_per_env = -(-count // runners.num_envs)
    collections = -(-steps_per_env // MAX_COLLECT_STEPS)
    parts = []
    remaining = count
    while remaining > 0:
        parts.append(_collect(runners, -(-steps_per_env // collections)))
        remaining -= parts[-1].steps
    batch = _in_order_of_play(parts)
    last = int(np.searchsorted(batch.row_splits, count)) - 1
    rest = batch[last].split(count - batch.row_splits[last])[0]
    return SequenceBatch.concatenate([batch[:last], rest])


def _play_episodes(runners: RunnerPool, count: int) -> SequenceBatch:
    """Keeps the first to begin. The first to end would favour short ones."""
    parts = []
    has_ended: dict[int, bool] = {}
    while len(has_ended) < count or not all(itertools.islice(has_ended.values(), count)):
        parts.append(part := _collect(runners, COLLECT_STEPS_FOR_EPISODES))
        has_ended.update(zip(part.episodes.tolist(), part.ends != RUNNING))
        if (part.offsets + part.lengths).max(initial=0) > MAX_EPISODE_STEPS:
            raise UserError(
                f"An episode has lasted {MAX_EPISODE_STEPS:,} steps. Give it a time limit, or "
                "record steps= in place of episodes=."
            )
    return _in_order_of_play(parts)[:count]


def _in_order_of_play(parts: list[SequenceBatch]) -> SequenceBatch:
    batch = SequenceBatch.concatenate(parts)
    _, first_seen = np.unique(batch.episodes, return_index=True)
    return batch.stitch()[np.argsort(first_seen)]  # Both sort by the episodes' ids.


def _as_dataset(batch: SequenceBatch) -> SequenceBatch:
    """Keeps the actions as the environment got them: clipped and rounded."""
    layout = batch.interface.action
    taken = layout.encode_rows(layout.pack(layout.decode_leaves(batch.actions)))
    ends = np.where(batch.ends == RUNNING, TRUNCATED, batch.ends)
    return dataclasses.replace(batch, actions=taken, ends=ends)
