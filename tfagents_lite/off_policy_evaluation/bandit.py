"""Off-policy evaluation for contextual bandits: one-step episodes with propensities."""

import dataclasses
from collections.abc import Callable

import numpy as np

from tfagents_lite.agents.agent import Agent
from tfagents_lite.data.batch import SequenceBatch
from tfagents_lite.data.extras import PROPENSITY
from tfagents_lite.off_policy_evaluation import importance_sampling
from tfagents_lite.off_policy_evaluation.estimate import Estimate
from tfagents_lite.policies.on_dataset import PolicyOnDataset


def bandit_estimate(
    policy: PolicyOnDataset, batch: SequenceBatch, make_model: Callable[[], Agent] | None, seed: int
) -> Estimate:
    """Returns the importance sampling estimate or, given a reward model, the doubly robust one."""
    drawn = policy.actions(batch.frame_of_step)
    probabilities = policy.probabilities()
    if probabilities is None:  # Whether one draw agrees has the probability as its mean.
        probabilities = (drawn == batch.actions).all(axis=1)
    weights = probabilities / batch.extras[PROPENSITY].astype(np.float64)
    rewards = batch.rewards.astype(np.float64)
    is_tried = np.all([np.isin(*pair) for pair in zip(drawn.T, batch.actions.T)], axis=0)
    estimate = Estimate(
        method="doubly_robust" if make_model else "importance",
        value=None,
        interval=None,
        logged_value=float(rewards.mean()),
        coverage=float(min(weights.mean(), is_tried.mean())),
        effective_rounds=importance_sampling.effective_sample_size(weights),
        problem=importance_sampling.problem_with(weights, 1 - is_tried.mean()),
    )
    if estimate.problem:
        return estimate
    predicted = np.zeros((2, batch.steps))
    if make_model:
        predicted = _cross_fitted(make_model(), batch, [batch.actions, drawn], seed)
    value, interval = importance_sampling.weighted_value(weights, rewards, *predicted)
    return dataclasses.replace(estimate, value=value, interval=interval)


def _cross_fitted(
    model: Agent, batch: SequenceBatch, actions: list[np.ndarray], seed: int
) -> np.ndarray:
    """Cross-fitting: predicts each half of the rounds by a model of the other half."""
    offsets = batch.interface.action.offsets[:-1]
    untrained = model.state()
    no_steps = model.held_steps()
    predicted = np.empty((len(actions), batch.steps))
    first, second = np.array_split(np.random.default_rng(seed).permutation(batch.steps), 2)
    for fitted_on, held_out in ((first, second), (second, first)):
        model.restore(untrained)
        model.restore_held_steps(no_steps)
        model.train(batch[fitted_on])
        values = PolicyOnDataset(model.policy, batch, True, seed).q_values(
            batch.frame_of_step[held_out]
        )
        for row, vectors in zip(predicted, actions):
            chosen = vectors[held_out].astype(np.int64) + offsets
            row[held_out] = np.take_along_axis(values, chosen, axis=1).mean(axis=1)
    return np.nan_to_num(predicted, neginf=0.0)  # A function may have ignored a mask.
