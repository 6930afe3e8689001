"""Fitted Q evaluation (Le et al. 2019), with an interval from an ensemble of critics."""

import dataclasses
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tfagents_lite.agents.agent import Agent
from tfagents_lite.data.batch import SequenceBatch
from tfagents_lite.data.extras import ENV_DISCOUNT, step_discounts
from tfagents_lite.errors import UserError, check_count
from tfagents_lite.losses.returns import discounted_sums
from tfagents_lite.networks import actions
from tfagents_lite.networks.inputs import Inputs
from tfagents_lite.off_policy_evaluation.estimate import Estimate, half_width
from tfagents_lite.policies.on_dataset import PolicyOnDataset
from tfagents_lite.runtime.seeding import SeedStream
from tfagents_lite.training.run import Run
from tfagents_lite.training.train_offline import train_offline

MIN_COVERAGE = 0.95
MIN_EPISODES = 10
MAX_STARTS = 4096
TYPICAL_VALUE = 3.0  # Rewards are scaled so that the dataset's returns are about this large.
UPDATES_PER_STEP_AHEAD = 100
MIN_UPDATES = 2_000
MAX_UPDATES = 50_000


def fitted_q_estimate(
    policy: PolicyOnDataset,
    batch: SequenceBatch,
    make_model: Callable[..., Agent],
    discount: float,
    updates: int | None,
    seed: int,
) -> Estimate:
    starts = np.flatnonzero(batch.offsets == 0)
    if len(starts) < MIN_EPISODES:
        raise UserError(
            f"The dataset holds the starts of {len(starts)} episodes, and an interval needs at "
            f"least {MIN_EPISODES}."
        )
    if discount == 1 and not batch.terminated.any():
        raise UserError("No logged episode terminates, so returns need a discount below 1.")
    rng = np.random.default_rng(seed)
    returns = discounted_returns(batch, discount)[starts]
    if discount and len(batch) == batch.steps and not batch.terminated.all():
        problem = (
            "the dataset has single transitions, which do not say where episodes start. Read them "
            "as episodes: give from_table their ids as episode=, or their ends as truncated=."
        )
        return Estimate("fitted_q", None, None, math.nan, math.nan, problem=problem)
    horizon = 1 / (1 - discount) if discount < 1 else math.inf
    if batch.terminated.all():  # A better policy may outlast the logged one, but hardly by more.
        horizon = min(horizon, 4 * batch.lengths.max())
    ahead = horizon if horizon < math.inf else batch.lengths.max()
    updates = updates or int(np.clip(UPDATES_PER_STEP_AHEAD * ahead, MIN_UPDATES, MAX_UPDATES))
    scale = float(np.sqrt(np.square(returns).mean()) or 1) / TYPICAL_VALUE
    model = make_model(discount=discount, **_bounds(batch.rewards / scale, discount))
    check_count("critics", model.config.critics, 2)  # Their spread is the interval.

    vectors = _policy_actions(policy, batch)
    weights = rng.exponential(size=(len(batch), model.config.critics)).astype(np.float32)
    extras = {"weights": weights.repeat(batch.lengths, axis=0)}
    if ENV_DISCOUNT in batch.extras:
        extras[ENV_DISCOUNT] = batch.extras[ENV_DISCOUNT]
    for name, positions in (("now", batch.frame_of_step), ("next", batch.frame_of_step + 1)):
        leaves = tf.nest.flatten(_as_nest(batch, vectors[positions]))
        extras |= {f"{name}/{i}": np.asarray(leaf, np.float32) for i, leaf in enumerate(leaves)}
    dataset = dataclasses.replace(batch, rewards=batch.rewards / np.float32(scale), extras=extras)

    starts = rng.permutation(starts)[:MAX_STARTS]
    firsts = batch.row_splits[starts] + starts
    quarter = -(-updates // 4)
    values: list[np.ndarray] = []  # Of each critic, after three quarters and at the end.

    def measure(run: Run) -> None:
        if run.steps >= (updates if values else updates - quarter):
            at_starts = _at_starts(model, model.algorithm.values, batch, vectors, firsts)
            values.append(scale * np.average(at_starts, axis=0, weights=weights[starts]))

    options: dict[str, Any] = {"log_every": quarter, "progress": False, "seed": seed}
    run = train_offline(model, dataset, updates=updates, callbacks=[measure], **options)
    # One action that the dataset lacks may decide a whole episode, if it comes first.
    first_covered = _at_starts(model, model.algorithm.is_covered, batch, vectors, firsts).mean()
    coverage = float(min(run.history[-1]["train/covered"], first_covered))
    estimate = Estimate("fitted_q", None, None, float(returns.mean()), coverage)
    if coverage < MIN_COVERAGE:
        problem = (
            f"at about {1 - coverage:.0%} of the logged steps or starts, the policy takes an "
            "action that the dataset hardly ever tries there. Log with more exploration."
        )
        return dataclasses.replace(estimate, problem=problem)
    value = float(values[-1].mean())
    critics = len(values[-1])
    drift = abs(value - float(values[0].mean()))
    margin = half_width(values[-1].std(ddof=1) * math.sqrt(1 + 1 / critics), critics - 1) + drift
    return dataclasses.replace(estimate, value=value, interval=(value - margin, value + margin))


def discounted_returns(batch: SequenceBatch, discount: float) -> np.ndarray:
    decays = step_discounts(batch.extras, discount, batch.steps)
    decays[batch.row_splits[1:] - 1] = 0
    return discounted_sums(batch.rewards, decays)[batch.row_splits[:-1]]


def _bounds(rewards: np.ndarray, discount: float) -> dict[str, float]:
    """No return of logged rewards lies beyond these, so values cannot run away."""
    if discount == 1:
        return {}
    return {
        "lowest_value": min(float(rewards.min()), 0) / (1 - discount),
        "highest_value": max(float(rewards.max()), 0) / (1 - discount),
    }


def _policy_actions(policy: PolicyOnDataset, batch: SequenceBatch) -> np.ndarray:
    """Returns the policy's action for each frame, and zeros for terminal ones."""
    is_asked = np.ones(batch.steps + len(batch), bool)
    is_asked[(batch.row_splits[1:] + np.arange(len(batch)))[batch.terminated]] = False
    vectors = np.zeros((len(is_asked), batch.interface.action.size), np.float32)
    vectors[is_asked] = policy.actions(np.flatnonzero(is_asked))
    return vectors


def _as_nest(batch: SequenceBatch, vectors: np.ndarray) -> Any:
    return actions.from_vectors(batch.interface.action, tf.constant(vectors))


def _at_starts(
    model: Agent,
    function: Callable[[Inputs, Any], tf.Tensor],
    batch: SequenceBatch,
    vectors: np.ndarray,
    positions: np.ndarray,
) -> np.ndarray:
    parts = []
    for rows in np.array_split(positions, -(-len(positions) // 512)):
        frames = batch.frames.map(operator.itemgetter(rows))
        memory = np.zeros((len(rows), model.policy.policy_spec.memory_size), np.float32)
        frames = frames._replace(memory=memory).map(tf.constant)
        action = _as_nest(batch, vectors[rows])
        parts.append(function(Inputs(frames, model.agent_core.preprocessor, SeedStream()), action))
    return np.concatenate(parts)
