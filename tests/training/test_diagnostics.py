"""A run says when it is going wrong, once, and a sound one says nothing."""

import functools
import types

import numpy as np
import pytest

import tfagents_lite as tfl
from tests.tasks import Counter, spaces_of
from tests.training.test_resume import CART, idle, train
from tfagents_lite.training.diagnostics import Diagnostics

LEARNER = types.SimpleNamespace(
    counters=types.SimpleNamespace(gradient_steps=1_000),
    config=tfl.DQNConfig(discount=0.9),
    transforms=[],
    factories=dict.fromkeys(["q_network", "critic_network"]),
    agent_core=types.SimpleNamespace(
        hindsight=None, cost_penalty=None, seeks_rare_rewards=False, reward_scale=1.0
    ),
)


def test_a_run_shorter_than_its_warm_up(caplog):
    train(idle(), CART, steps=40, log_every=20)
    assert caplog.text.count("warmup_steps=1,000,000") == 1


def test_an_episode_that_never_ends_is_reported_once_across_resumes(tmp_path, caplog):
    endless = functools.partial(Counter, lengths=(10**9,))
    for steps in (2_000, 4_000):
        config = tfl.DQNConfig(hidden=(), warmup_steps=10**6, collect_steps=1_000)
        train(tfl.DQN(*spaces_of(Counter), config), endless, steps=steps, root_dir=tmp_path)
    assert caplog.text.count("No episode has finished in 2,000 steps") == 1
    assert caplog.text.count("No episode") == 1


def test_a_real_run_reports_runaway_values_and_a_constant_return(caplog):
    config = tfl.DQNConfig(
        hidden=(), dueling=False, discount=0.5, warmup_steps=100, collect_steps=400, batch_size=8
    )
    agent = tfl.DQN(*spaces_of(Counter), config)
    agent.set_weights([np.full_like(weights, 100) for weights in agent.get_weights()])
    train(agent, Counter, steps=3_200, log_every=400)
    assert caplog.text.count("allow only 0 to 6") == 1  # Rewards reach 3, and 3 / (1 - 0.5) = 6.
    assert caplog.text.count("all ended with a return of 6") == 1


@pytest.mark.parametrize(
    ("row", "is_reported"),
    [
        ({"train/q": 20}, False),
        ({"train/q": -10}, False),
        ({"train/q": 40}, True),
        ({"train/q": -30}, True),
        ({"train/q": 40, "train/temperature": 0.5, "train/entropy": 4}, False),
    ],
)
def test_values_are_bounded_by_the_rewards(row, is_reported, caplog):
    diagnostics = Diagnostics("", 0, 0)
    diagnostics.record_rewards(np.array([-1.0, 2.0]))  # So values lie from -10 to 20.
    diagnostics.check(LEARNER, row | {"step": 100}, 1, False)
    assert ("run away" in caplog.text) == is_reported


@pytest.mark.parametrize(
    ("returns", "is_reported"),
    [
        ([-200] * 100, True),
        ([9, 30] * 30 + [10] * 60, True),  # It collapsed.
        ([9, 30] * 30 + [500] * 60, False),  # It is solved.
        ([1, -1] * 30 + [0] * 60, False),  # Two good players draw.
        ([-200] * 99 + [-150], False),
    ],
)
def test_only_a_poor_constant_return_is_reported(returns, is_reported, caplog):
    diagnostics = Diagnostics("", 0, 0)
    for episode, total in enumerate(returns, start=1):
        diagnostics.record_returns([total], 200 * episode)
    diagnostics.check(LEARNER, {"step": 200 * len(returns)}, 1, False)
    assert ("all ended with" in caplog.text) == is_reported
