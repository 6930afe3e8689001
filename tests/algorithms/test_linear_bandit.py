import math

import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from gymnasium import spaces
from scipy import stats

import tfagents_lite as tfl
from tests.tasks import UNIT, Quiz, spaces_of
from tfagents_lite.algorithms.linear_bandit_exploration import (
    thompson_probabilities,
    ucb_probabilities,
)

LINE, TWO = spaces.Box(-9, 9, (1,)), spaces.Discrete(2)


def rounds(seen, action, reward):
    ended = np.ones(len(reward), bool)
    return tfl.Experience(seen, np.array(action), reward, seen, ended, ~ended)


def test_means_bounds_and_choices_are_those_worked_by_hand():
    agent = tfl.LinearBandit(
        LINE, TWO, {"exploration_scale": 3.0, "epsilon": 0.2, "standardize_prior": False}
    )
    result = agent.train(rounds([[1.0], [-1.0], [0.0]], [0, 0, 1], [4.0, 1.0, 1.0]))
    shown = agent.policy.inspect([[1.0], [-2.0]])
    # The rewards have a mean of 2 and a variance of (1 + 6) / (1 + 3). The prior is (2, 0).
    # Arm 0: A = diag(3, 3), b = (5, 3) + prior. Arm 1: A = diag(2, 1), b = (1, 0) + prior.
    assert shown["q_values"] == pytest.approx(np.array([[10 / 3, 1.5], [1 / 3, 1.5]]))
    variances = 7 / 4 * np.array([[2 / 3, 1.5], [5 / 3, 4.5]])
    assert shown["uncertainty"] == pytest.approx(np.sqrt(variances))
    # At 1 the bounds are 6.57 and 6.36. At 2 they are 9.46 and 9.92, though arm 0 pays more.
    assert agent.policy.inspect([[1.0], [2.0]])["probabilities"] == pytest.approx(
        np.array([[0.9, 0.1], [0.1, 0.9]])
    )
    assert agent.policy.act([2.0])[0] == 0 and result.loss == pytest.approx(6)


@pytest.mark.parametrize("offline", [False, True])
def test_logs_longer_than_the_replay_are_fitted_whole(offline):
    config = {"normalize_observations": True, "replay_size": 50, "ridge": 1e-6, "warmup_steps": 0}
    agent = tfl.LinearBandit(LINE, TWO, config | {"train_every": 200, "gradient_steps": 1})
    logs = agent.transform(rounds([[0.0]] * 200, [0] * 200, [4.0] * 150 + [0.0] * 50))
    if offline:
        tfl.train_offline(agent, logs, updates=2, progress=False)
    else:
        assert agent.train(logs).gradient_steps == 2
    assert agent.policy.inspect([[0.0]])["q_values"][0, 0] == pytest.approx(3, abs=1e-3)


def test_old_rounds_fade_by_their_half_life():
    agent = tfl.LinearBandit(LINE, TWO, {"half_life": 1.0, "ridge": 1e-6})
    agent.train(rounds([[0.0]] * 2, [0, 0], [7.0, 0.0]))
    agent.train(rounds([[0.0]], [0], [0.0]))
    assert agent.policy.inspect([[0.0]])["q_values"][0, 0] == pytest.approx(7 / 4 / 1.75)


def test_tied_bounds_share_the_chance_among_legal_arms():
    mean, deviation = tf.constant([[1.0, 2, 0, 9]]), tf.constant([[2.0, 1, 1, 9]])
    legal = tf.constant([[True, True, True, False]])
    assert ucb_probabilities(mean, deviation, legal).numpy().tolist() == [[0.5, 0.5, 0, 0]]


@pytest.mark.parametrize(
    ("gap", "first", "second"), [(1, 3, 4), (0, 1, 1e-3), (2, 1e-3, 1), (1e-3, 1e-3, 1e-3)]
)
def test_thompsons_chances_are_those_of_the_highest_draw(gap, first, second):
    mean = tf.constant([[1.0 + gap, 1, 50]])
    deviation = tf.constant([[first, second, 1.0]])
    chances = thompson_probabilities(mean, deviation, tf.constant([[True, True, False]]))[0].numpy()
    wins = stats.norm.cdf(gap / math.hypot(first, second))
    assert chances == pytest.approx([wins, 1 - wins, 0], abs=3e-3)


def test_late_batches_logs_and_a_resumed_study_all_give_the_same_sums(tmp_path):
    logs = tfl.record("random", signs, steps=120)
    agent = tfl.LinearBandit(*spaces_of(signs))
    untrained = agent.get_weights()
    for part in (logs[50:], logs[:7], logs[7:50]):
        agent.train(part)
    late = agent.get_weights()
    agent.set_weights(untrained)
    for updates in (1, 2):
        tfl.train_offline(agent, logs, updates=updates, root_dir=tmp_path, progress=False)
    for ours, theirs in zip(late, tfl.load(tmp_path).get_weights(), strict=True):
        assert ours == pytest.approx(theirs, abs=1e-5)
    assert agent.algorithm.totals[0] == 120 and not len(agent.replay)


def signs():
    def ask(rng):
        seen = rng.uniform(-1, 1, 2).astype(np.float32)
        return seen, lambda action: 1000 + 100 * seen[0] * (action - 1)

    return Quiz(UNIT, spaces.Discrete(3), ask)


def test_thompson_learns_at_any_scale_and_acts_by_the_probabilities_that_it_reports(caplog):
    agent = tfl.LinearBandit(*spaces_of(signs), {"strategy": "thompson"})
    tfl.train(agent, signs, steps=256, progress=False)
    assert agent.policy.act_batch([[-0.5, 0], [0.5, 0]])[0].tolist() == [0, 2]
    reported = agent.policy.inspect([[0.05, 1]])["probabilities"][0]
    drawn = [agent.policy.act([0.05, 1], greedy=False)[0] for _ in range(2000)]
    assert np.bincount(drawn) / 2000 == pytest.approx(reported, abs=0.04) and reported.min() > 0.02
    logs = tfl.record(agent, signs, steps=20, greedy=False, propensities=True)
    shown = agent.policy.inspect(logs.observation.flat_values)["probabilities"]
    taken = shown[np.arange(20), logs.action.flat_values]
    assert logs.extras["propensity"] == pytest.approx(taken)
    assert "does not convert" not in caplog.text


def shop():
    """The items are new in every round, and the best one depends on the user."""

    def ask(rng):
        user = rng.uniform(-1, 1, 2).astype(np.float32)
        items = rng.uniform(-1, 1, (rng.integers(2, 7), 2)).astype(np.float32)
        mask = np.arange(6) != 0
        seen = {"user": user, "items": items, "action_mask": mask.astype(np.int8)}
        return seen, lambda action: items[action] @ user + (0 if mask[action] else np.nan)

    items = spaces.Sequence(UNIT, stack=True)
    seen = spaces.Dict(user=UNIT, items=items, action_mask=spaces.MultiBinary(6))
    return Quiz(seen, spaces.Discrete(6), ask)


def test_arms_with_features_share_a_model_in_which_they_meet_the_context():
    agent = tfl.LinearBandit(*spaces_of(shop), {"point_at": ("action:items",)})
    tfl.train(agent, shop, steps=256, progress=False)
    seen = {
        "user": [[1, 0], [0, -1]],
        "items": [[[1, 1], [0.5, 0], [-0.5, -0.8]]] * 2,
        "action_mask": [[0, 1, 1, 1, 1, 1]] * 2,
    }
    shown = agent.policy.inspect(seen)
    assert shown["q_values"][:, 1:3] == pytest.approx(np.array([[0.5, -0.5], [0, 0.8]]), abs=0.05)
    assert np.isinf(shown["q_values"][:, [0, 3, 4, 5]]).all()
    assert shown["probabilities"].tolist() == [[0, 1, 0, 0, 0, 0], [0, 0, 1, 0, 0, 0]]


def exclusive_or():
    def ask(rng):
        seen = rng.choice([-1, 1], 2).astype(np.float32)
        return seen, lambda action: action == (seen[0] == seen[1])

    return Quiz(UNIT, TWO, ask)


def test_the_standardised_prior_on_numbers_worked_by_hand():
    agent = tfl.LinearBandit(LINE, TWO)
    agent.train(rounds([[12.0], [8.0]], [0, 0], [5.0, 1.0]))
    shown = agent.policy.inspect([[12.0]])
    # Standardised, x is 1 and -1. The rewards have a mean of 3 and a variance of (4 + 8) / (1 + 2).
    # Arm 0: A = diag(3, 3), b = (6, 4) + (3, 0). Arm 1 has the prior alone.
    assert shown["q_values"] == pytest.approx(np.array([[3 + 4 / 3, 3]]), rel=1e-5)
    assert shown["uncertainty"] == pytest.approx(np.sqrt([[4 * 2 / 3, 4 * 2]]), rel=1e-5)


def test_a_network_learns_features_and_the_sums_follow_them():
    def network():
        return tf_keras.Sequential([tf_keras.layers.Dense(8, "tanh") for _ in range(2)])

    # Without `epsilon`, the bad arms leave so short a replay and their values drift.
    config = {"learning_rate": 0.02, "train_every": 64, "replay_size": 128, "epsilon": 0.5}
    config["normalize_observations"] = False
    agent = tfl.LinearBandit(*spaces_of(exclusive_or), config, network=network)
    agent.train(tfl.record("random", exclusive_or, steps=64, propensities=True))
    tfl.train(agent, exclusive_or, steps=448, progress=False)
    corners = np.float32([[1, 1], [1, -1], [-1, 1], [-1, -1]])
    paid = np.array([[0, 1], [1, 0], [1, 0], [0, 1]])
    assert agent.policy.inspect(corners)["q_values"] == pytest.approx(paid, abs=0.25)
    held = agent.replay
    seen = held.read_frames(held.read(np.arange(384, 512)).frame).observation[0]
    features = agent.networks["encoder"](seen).numpy()
    gram = agent.algorithm.ridges[0].gram.numpy().sum(axis=0)
    assert gram[1:, 1:] == pytest.approx(features.T @ features, abs=1e-2)


@pytest.mark.parametrize(
    ("seen", "acted", "config", "message"),
    [
        (UNIT, UNIT, {}, "needs discrete actions"),
        (UNIT, TWO, {"memory": "lstm"}, "no memory"),
        (UNIT, TWO, {"discount": 0.9}, "discount must be 0"),
        (spaces.Discrete(5000), TWO, {}, "too large.*hidden="),
    ],
)
def test_what_a_bandit_cannot_do_is_refused(seen, acted, config, message):
    with pytest.raises(tfl.UserError, match=message):
        tfl.LinearBandit(seen, acted, config)
