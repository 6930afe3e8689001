"""`cost_limits`: the greedy policy keeps a budget, on a task whose optimum is known."""

import functools
import statistics

import gymnasium as gym
import numpy as np
import pytest

import tfagents_lite as tfl
from tests.tasks import same_weights, spaces_of
from tfagents_lite.bin.setting_flags import parse
from tfagents_lite.environments.examples.offers import Offers
from tfagents_lite.evaluation.episodes import Evaluation, over_limits
from tfagents_lite.training import cost_limits
from tfagents_lite.training.run_specs import as_text

SMALL = {"hidden": (16,), "learning_rate": 5e-3}
QUICK = {
    "PPO": SMALL | {"rollout_steps": 200, "epochs": 4, "batch_size": 64, "discount": 0.0},
    "DQN": SMALL | {"warmup_steps": 200, "discount": 0.0, "n_step": 1},
    "SAC": SMALL | {"warmup_steps": 200, "discount": 0.0, "n_step": 1},
    "TD3": SMALL | {"warmup_steps": 200, "discount": 0.0, "n_step": 1, "train_every": 4},
}
train = functools.partial(tfl.train, progress=False)


def agent_for(kind, limits, env=Offers):
    return getattr(tfl, kind)(*spaces_of(env), QUICK[kind] | {"cost_limits": limits})


@pytest.fixture
def short_checks(monkeypatch):
    monkeypatch.setattr(cost_limits, "CHECKS", 5)
    monkeypatch.setattr(cost_limits, "MIN_FINAL_STEPS", 1)
    monkeypatch.setattr(cost_limits, "MIN_FINAL_EPISODES", 2)


@pytest.mark.parametrize("kind", QUICK)
@pytest.mark.slow(but=["PPO"])
def test_the_greedy_policy_keeps_the_limit_and_spends_it_well(kind, tmp_path, caplog):
    env = functools.partial(Offers, continuous=kind in ("SAC", "TD3"))
    agent = agent_for(kind, {"fuel": 6}, env)
    run = train(agent, env, steps=10_000, root_dir=tmp_path, eval_every=500, eval_episodes=20)
    result = tfl.evaluate(tfl.load(tmp_path).policy, env, episodes=200, seed=9)
    assert statistics.fmean(result.infos["fuel"]) < 6 * 1.05
    assert result.mean_return > 0.85 * Offers.best_return(6)
    logged = {name for row in run.history for name in row}
    assert {"episode/fuel", "eval/fuel", "greedy/fuel", "multiplier/fuel"} <= logged
    assert run.history[-1]["final/fuel"] <= 6 and run.history[-1]["final/over_limit"] == 0
    assert "not met" not in caplog.text and "run away" not in caplog.text

    # The highest return is that of a policy beyond the limit.
    assert max(run.history, key=lambda row: row.get("eval/return", 0))["eval/fuel"] > 6 * 1.1
    best = tfl.evaluate(tfl.load(tmp_path, best=True), env, episodes=100, seed=9)
    assert 4.5 < statistics.fmean(best.infos["fuel"]) < 6 * 1.1


def test_a_stopped_run_resumes_bit_for_bit(tmp_path, short_checks):
    def stop_midway(run):
        if 600 <= run.steps < 800:
            run.stop()

    unbroken, resumed = (agent_for("DQN", {"fuel": 6}) for _ in range(2))
    train(unbroken, Offers, steps=1_000)
    train(
        agent_for("DQN", {"fuel": 6}),
        Offers,
        steps=1_000,
        root_dir=tmp_path,
        callbacks=[stop_midway],
    )
    train(resumed, Offers, steps=1_000, root_dir=tmp_path)
    assert same_weights(unbroken, resumed)
    assert unbroken.state()["cost_penalty"] == resumed.state()["cost_penalty"]


class Reporting(gym.Wrapper):
    """Adds `report(time)` to each step's info."""

    def __init__(self, report):
        super().__init__(Offers())
        self.report = report

    def step(self, action):
        *outcome, info = super().step(action)
        return *outcome, info | self.report(self.unwrapped._time)


def test_of_several_limits_the_one_that_cannot_be_met_is_named(caplog, short_checks):
    env = functools.partial(Reporting, lambda time: {"rent": 1.0})
    train(agent_for("DQN", {"fuel": 20, "rent": 5}), env, steps=500)
    assert "not met" in caplog.text and "rent = 20 an episode" in caplog.text
    assert "fuel" not in caplog.text


def test_a_trial_beyond_its_limit_cannot_win_a_search(tmp_path, short_checks):
    make_agent = functools.partial(tfl.DQN, *spaces_of(Offers))
    config = tfl.DQNConfig(hidden=(), cost_limits={"fuel": -1})
    options = {"steps": 100, "trials": 1, "check_seeds": 0, "eval_episodes": 1, "progress": False}
    with pytest.raises(tfl.UserError, match=r"Every trial failed.*cost_limits"):
        tfl.tune(make_agent, Offers, config=config, root_dir=tmp_path, **options)


@pytest.mark.parametrize("seventh", [{}, {"wear": np.nan}], ids=["missing", "nan"])
def test_a_cost_that_is_missing_or_nan_names_its_step(seventh):
    env = functools.partial(Reporting, lambda time: seventh if time == 7 else {"wear": 1.0})
    with pytest.raises(tfl.UserError, match=r"(?s)(?=.*wear)(?=.*step [67]\b)"):
        train(agent_for("DQN", {"wear": 5}), env, steps=100)


def test_where_costs_cannot_be_measured_they_are_refused():
    agent, data = agent_for("DQN", {"fuel": 6}), tfl.record("random", Offers, episodes=2)
    with pytest.raises(tfl.UserError, match="cost_limits needs an environment"):
        tfl.train_offline(agent, data, updates=1, progress=False)
    with pytest.raises(tfl.UserError, match=r"cost_limits needs tfl\.train"):
        agent.train(data)
    with pytest.raises(tfl.UserError, match="cannot follow"):
        tfl.LinearBandit(*spaces_of(Offers), {"cost_limits": {"fuel": 6}})
    for wrong in (30, {"fuel": np.nan}, {"fuel": "30"}, ["fuel"]):
        with pytest.raises(tfl.UserError, match="cost_limits takes"):
            tfl.PPOConfig(cost_limits=wrong)


def test_limits_survive_being_written_as_a_flag():
    limits = {"fuel": 30.0, "a:b": -0.5}
    assert parse(as_text(limits), dict[str, float] | None) == limits


def test_the_excess_is_the_largest_share_over_any_limit():
    result = Evaluation([0, 0], [1, 1], {}, [], {"fuel": [9, 11], "wear": [3, 3]})
    assert over_limits(result, {"fuel": 10, "wear": 3}, standard_errors=0) == 0
    assert over_limits(result, {"fuel": 10, "wear": 3}, standard_errors=1) == 0.1
    assert over_limits(result, {"fuel": 10, "wear": 2}, standard_errors=1) == 0.5


def test_the_final_search_bisects_towards_the_limit():
    def confirm(weights):
        cost = float(weights[0])
        return cost_limits.Confirmed(max(cost - 6, 0), -cost, None, weights)

    best = cost_limits._search(confirm, [[np.float32(cost)] for cost in (0, 8.5, 0.5, 20)])
    assert best.weights == [5.5]  # After 4.5 and 6.5.


def test_any_entry_of_info_can_be_summed():
    result = tfl.evaluate(lambda _: 1, Offers, episodes=2, info_sums=["fuel"])
    assert result.infos["fuel"] == [20, 20]
