"""The multipliers of `cost_limits`, on numbers worked by hand."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tfagents_lite as tfl
from tests.tasks import Counter, spaces_of
from tfagents_lite.transforms.cost_penalty import CostPenalty, Multiplier


def steps(reward_unit=1.0, cost_unit=1.0):
    """Rewards of 1, 2 and 3, with costs of 0, 4 and 4."""
    with tfl.Collector(Counter, tfl.RandomPolicy(*spaces_of(Counter))) as collector:
        batch = collector.collect(3)
    fuel = np.float32([0, 4, 4]) * np.float32(cost_unit)
    return batch.with_rewards(batch.rewards * reward_unit).with_extras(fuel=fuel)


def test_a_rollout_is_penalised_at_once_and_a_replayed_step_when_it_is_sampled():
    on_policy, off_policy = (CostPenalty({"fuel": 2}, is_on) for is_on in (True, False))
    # A typical step pays 2 and a costly one costs 4, at a first weight of e ** 1.5.
    penalised = np.array([1, 2, 3]) - np.array([0, 4, 4]) * 0.5 * math.exp(1.5)
    np.testing.assert_allclose(on_policy(steps()).rewards, penalised, 1e-6)
    stored = off_policy(steps())
    assert stored.rewards.tolist() == [1, 2, 3]
    np.testing.assert_allclose(off_policy.penalized(stored.rewards, stored.extras), penalised, 1e-6)


def test_the_step_grows_while_the_error_keeps_its_sign_and_halves_when_it_flips():
    multiplier, weights = Multiplier(), []
    for cost in (20, 20, 9):
        multiplier.update(cost, limit=10)
        weights.append(multiplier.log_weight)
    assert weights == pytest.approx([1.6, 1.72, 1.72 - 0.06 * 0.4])


@pytest.mark.parametrize(
    ("cost", "limit", "move"),
    [(0, 10, -0.3), (20, 10, 0.5), (40, 10, 0.5 + math.log(2)), (1e6, 10, 1.5), (3, 0, 0.5)],
)
def test_the_weight_falls_slowly_and_leaps_far_over_the_limit(cost, limit, move):
    multiplier = Multiplier(log_weight=0, step=0.5)
    multiplier.update(cost, limit)
    assert multiplier.log_weight == pytest.approx(move)


@given(st.floats(-4, 4), st.floats(-4, 4))
def test_units_of_reward_and_cost_do_not_matter(log_reward_unit, log_cost_unit):
    def rewards(reward_unit, cost_unit):
        penalty = CostPenalty({"fuel": 2 * cost_unit}, is_on_policy=True)
        penalty.update({"fuel": 2.2 * cost_unit})
        return penalty(steps(reward_unit, cost_unit)).rewards / reward_unit

    np.testing.assert_allclose(rewards(10**log_reward_unit, 10**log_cost_unit), rewards(1, 1), 1e-4)
