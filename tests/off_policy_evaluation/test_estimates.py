import re

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces

import tfagents_lite as tfl
from tests.data.io.samples import ODD_ACTIONS, ODD_OBSERVATIONS
from tests.tasks import UNIT, Quiz, Sampled, spaces_of
from tfagents_lite.off_policy_evaluation import importance_sampling
from tfagents_lite.policies.on_dataset import PolicyOnDataset
from tfagents_lite.policies.policy import ScriptedPolicy


def test_the_estimates_are_those_worked_by_hand():
    weights, rewards, zeros = np.array([2.0, 0, 4]), np.array([1.0, 5, 4]), np.zeros(3)
    assert importance_sampling.weighted_value(weights, rewards, zeros, zeros)[0] == pytest.approx(
        18 / 6
    )
    # The model expects 2 of the policy, and its errors on the logs are -1, 5 and 2.
    robust, _ = importance_sampling.weighted_value(
        weights, rewards, np.array([2, 0, 2]), np.array([1, 2, 3])
    )
    assert robust == pytest.approx(2 + 6 / 6)
    assert importance_sampling.effective_sample_size(weights) == pytest.approx(36 / 20)


@pytest.mark.parametrize("click_rate", [0.5, 0.01])
def test_intervals_cover_the_truth_and_are_not_much_wider_than_the_errors(click_rate):
    rng, zeros, results = np.random.default_rng(0), np.zeros(1000), []
    for _ in range(200):
        propensities = rng.choice([0.05, 0.5], 1000)
        weights = (rng.random(1000) < propensities) / propensities
        rewards = rng.random(1000) < click_rate * np.where(propensities < 0.1, 1.5, 0.5)
        value, interval = importance_sampling.weighted_value(weights, 1.0 * rewards, zeros, zeros)
        results.append((value, *interval))
    value, low, high = np.transpose(results)
    assert ((low <= click_rate) & (click_rate <= high)).mean() >= 0.92
    assert (high - low).mean() < 10 * value.std()


def offers():
    def ask(rng):
        seen = rng.uniform(-1, 1, 2).astype(np.float32)
        return seen, lambda action: 3 * seen[1] + seen[0] * (action - 1)

    return Quiz(UNIT, spaces.Discrete(3), ask)


def best_offer(seen):
    return 2 * int(seen[0] > 0)


def test_both_one_step_methods_find_the_truth_and_a_model_narrows_the_interval():
    logs = tfl.record("random", offers, steps=900, propensities=True)
    assert logs.extras["propensity"] == pytest.approx(1 / 3)
    robust = tfl.evaluate_offline(best_offer, logs)
    plain = tfl.evaluate_offline(best_offer, logs, method="importance")
    assert robust.method == "doubly_robust" and "doubly_robust" in str(robust)
    assert plain.interval[0] < 0.5 < plain.interval[1]
    assert robust.interval[0] < 0.5 < robust.interval[1]
    assert np.ptp(robust.interval) < 0.8 * np.ptp(plain.interval)
    itself = tfl.evaluate_offline("random", logs, method="importance")
    assert itself.value == pytest.approx(itself.logged_value)


@pytest.mark.parametrize(
    ("logger", "propensity", "steps", "message"),
    [
        (lambda seen: 1, 1, 300, "about 100% of the rounds"),
        (lambda seen: 2 * int(seen[0] > 0.4), 1, 600, r"about \d\d% of the rounds"),
        ("random", 1 / 3, 40, "worth"),
        ("random", 0.1, 600, "propensities are too small"),
    ],
)
def test_logs_that_cannot_tell_give_no_number(logger, propensity, steps, message):
    logs = tfl.record(logger, offers, steps=steps).with_extras(propensity=[propensity] * steps)
    estimate = tfl.evaluate_offline(best_offer, logs)
    assert estimate.value is None and estimate.interval is None
    assert re.search(message, str(estimate))


def test_a_method_that_the_logs_do_not_allow_is_refused():
    rounds, episodes = tfl.record("random", offers, steps=5), tfl.record("random", Walk, episodes=5)
    for logs, options, message in [
        (rounds, {"method": "importance"}, "needs propensities"),
        (rounds, {"method": "snips"}, "one of"),
        (rounds.with_extras(propensity=[1, 1, 0, 1, 1]), {}, "step 2 is 0"),
        (episodes, {"method": "doubly_robust"}, "after one step"),
        (episodes, {}, "at least 10"),
        (episodes[[0] * 10], {"config": {"discount": 0.5}}, "cannot set discount"),
        (episodes[[0] * 10], {"config": {"critics": 1}}, "critics takes .* at least 2"),
    ]:
        with pytest.raises(tfl.UserError, match=message):
            tfl.evaluate_offline("random", logs, **options)
    with pytest.raises(tfl.UserError, match="does not say how likely"):
        tfl.record(best_offer, offers, steps=5, propensities=True)


def test_dqns_propensities_follow_its_epsilon():
    config = {"warmup_steps": 0, "epsilon_start": 0.3, "hidden": ()}
    agent = tfl.DQN(*spaces_of(offers), config)
    logs = tfl.record(agent, offers, steps=50, greedy=False, propensities=True)
    is_best = agent.policy.act_batch(logs.observation.flat_values)[0] == logs.actions[:, 0]
    assert logs.extras["propensity"] == pytest.approx(np.where(is_best, 0.8, 0.1))


@pytest.mark.parametrize("masks", ["observation", "info"])
def test_a_function_sees_the_logs_as_the_environment_gave_them(masks):
    odd = {"map": spaces.Graph(UNIT, spaces.Discrete(2)), "either": spaces.OneOf([UNIT, UNIT])}
    odd["list"] = spaces.Sequence(spaces.Dict(at=UNIT, kind=spaces.Discrete(2)))
    env = Sampled(spaces.Dict(dict(ODD_OBSERVATIONS) | odd), ODD_ACTIONS, masks, lengths=(9, 10))
    logs, seen = tfl.record("random", env, steps=5), []

    def watch(observation, mask):
        seen.append((observation, mask))
        return env.action_space.sample()

    policy = ScriptedPolicy(watch, env.observation_space, env.action_space)
    PolicyOnDataset(policy, logs, True, 0).actions(np.arange(5))
    for step, (observation, mask) in enumerate(seen):
        assert env.observation_space.contains(observation)
        frame = logs.interface.frame(observation, mask if masks == "info" else None, np.zeros(0))
        for ours, theirs in zip(frame.columns(), logs.frames.columns()):
            assert np.array_equal(ours, theirs[step][: len(ours)] if ours.ndim else theirs[step])


def test_a_memory_follows_the_logged_actions_and_rewards():
    env = Sampled(UNIT, UNIT, lengths=(2, 6))
    config = {"memory": "gru", "memory_size": 4, "feed_previous": True}
    policy = tfl.PPO(UNIT, UNIT, config).policy
    logs = tfl.record("random", env, episodes=3)
    expected = []
    for episode in zip(logs.observation.to_list(), logs.action.to_list(), logs.reward.to_list()):
        state = reward = None
        for seen, logged, paid in zip(*episode):
            action, state = policy.act(seen, state, reward=reward)
            state[-3:-1], reward = logged, paid
            expected.append(action)
    found = PolicyOnDataset(policy, logs, True, 0).actions(logs.frame_of_step)
    assert found == pytest.approx(np.array(expected), abs=1e-6)


class Walk(gym.Env):
    """Three steps, each of which pays its push. Only a right step at the start is paid again."""

    observation_space = spaces.MultiDiscrete([4, 2])
    action_space = spaces.Dict(side=spaces.Discrete(2), push=spaces.Box(0, 1, (1,)))

    def reset(self, *, seed=None, options=None):
        self.seen = np.zeros(2, np.int64)
        return self.seen, {}

    def step(self, action):
        time, side = self.seen
        self.seen = np.array([time + 1, side if time else action["side"]])
        return self.seen, action["push"][0] + 4 * side * (time == 2), time == 2, False, {}


def walker(side, push):
    return lambda seen: {"side": side, "push": [push]}


def judged(side, push, logs):
    config = {"hidden": (32,), "critics": 2}
    return tfl.evaluate_offline(walker(side, push), logs, discount=0.5, updates=600, config=config)


def test_fitted_q_finds_the_value_of_a_policy_that_the_logs_never_followed():
    estimate = judged(1, 0.8, tfl.record("random", Walk, episodes=150))
    assert estimate.value == pytest.approx(0.8 * (1 + 0.5 + 0.25) + 4 * 0.25, abs=0.1)
    assert estimate.logged_value == pytest.approx(0.5 * 1.75 + 0.5, abs=0.1)
    assert estimate.interval[0] < estimate.value < estimate.interval[1]


def test_fitted_q_gives_no_number_for_actions_that_the_logs_lack():
    rng = np.random.default_rng(0)
    logs = tfl.record(lambda seen: walker(0, rng.random())(seen), Walk, episodes=50)
    estimate = judged(1, 0.5, logs)
    assert estimate.value is None and estimate.coverage < 0.5 and "hardly ever" in estimate.problem


def corridor(**options):
    """Three steps, each of which pays 1."""
    place = np.tile(np.arange(3), 20)
    table = pd.DataFrame({"observation": place, "next": place + 1, "terminated": place == 2})
    table = table.assign(action=0, reward=1, truncated=False)
    both = (spaces.Discrete(4), spaces.Discrete(2))
    return tfl.SequenceBatch.from_table(table, *both, next_observation="next", **options)


def test_fitted_q_gives_no_number_for_single_transitions():
    estimate = tfl.evaluate_offline(lambda seen: 0, corridor(episode=None))
    assert estimate.value is None and "where episodes start" in estimate.problem


def test_fitted_q_counts_from_the_starts_and_with_the_environments_discounts():
    logs = corridor().with_extras(env_discount=np.tile([0.5, 1, 1], 20))
    config = {"hidden": (16,), "critics": 2}
    estimate = tfl.evaluate_offline(lambda seen: 0, logs, discount=0.9, updates=600, config=config)
    assert estimate.logged_value == pytest.approx(1 + 0.45 + 0.405)
    assert estimate.value == pytest.approx(1 + 0.45 + 0.405, abs=0.1)
