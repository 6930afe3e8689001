"""Business figures, what callbacks see and keep, and curricula."""

import functools

import gymnasium as gym
import numpy as np
import pytest

import tfagents_lite as tfl
from tests.tasks import spaces_of
from tests.training.shop import Shop
from tests.training.test_resume import CART, crash_at, idle, rows, train

CORRIDOR = "tfagents_lite/Corridor-v0"


def idler(env=Shop):
    config = tfl.DQNConfig(hidden=(), warmup_steps=10**6, collect_steps=6)
    return tfl.DQN(*spaces_of(env), config)


def test_info_keys_become_metrics_and_a_missing_one_is_named_once(caplog):
    run = train(idler(), Shop, steps=18, info_keys=("profit", "proft"), eval_every=6)
    for prefix in ("episode", "eval"):
        assert [row[f"{prefix}/profit"] for row in run.history] == [30, 30, 30]
        assert run.history[-1][f"{prefix}/is_success"] == 1
    assert caplog.text.count("'proft'") == 1


def test_a_missing_key_is_named_without_evaluations(caplog):
    train(idler(), Shop, steps=6, info_keys=["proft"])
    assert "'proft'" in caplog.text


@pytest.mark.parametrize(("lower_is_better", "best_step"), [(False, 12), (True, 18)])
def test_the_best_agent_follows_any_evaluated_metric(lower_is_better, best_step, tmp_path):
    eval_env = Shop(price=5)
    options = {"best_metric": "eval/profit", "lower_is_better": lower_is_better}
    options |= {"info_keys": ["profit"], "eval_every": 6, "eval_env": eval_env}
    prices = iter([9, 2, 4, None])
    callbacks = [lambda _: eval_env.set_price(next(prices))]
    train(idler(), Shop, steps=24, root_dir=tmp_path, callbacks=callbacks, **options)
    assert tfl.load(tmp_path, best=True).steps == best_step


def test_the_best_agent_follows_a_metric_that_a_callback_logs_also_after_a_resume(tmp_path, caplog):
    def log_risk(run):
        for risk in {6: [5], 12: [1, 5], 24: [4], 30: [2]}.get(run.steps, []):
            run.log({"risk": risk})

    options = {"root_dir": tmp_path, "callbacks": [log_risk], "lower_is_better": True}
    for steps, best_step in ((18, 12), (24, 12), (36, 30)):
        train(idler(), Shop, steps=steps, best_metric="risk", **options)
        assert tfl.load(tmp_path, best=True).steps == best_step
    assert "No callback has logged" not in caplog.text
    train(idler(), Shop, steps=6, best_metric="rsik", callbacks=[log_risk])
    assert "No callback has logged best_metric='rsik'" in caplog.text


def test_callbacks_see_each_evaluation_and_episode_as_it_happens():
    seen = []

    def watch(run):
        episodes = [(each.total, each.length, each.infos["profit"]) for each in run.episodes]
        assert episodes == [(6, 3, 30)] * 2
        seen.append(run.evaluation and run.evaluation.infos["profit"])

    options = {"info_keys": ["profit"], "eval_every": 12, "eval_episodes": 1}
    train(idler(), Shop, steps=24, callbacks=[watch], **options)
    assert seen == [None, [30], None, [30]]


@pytest.mark.parametrize("workers", [{}, {"num_workers": 2, "overlap": True}])
def test_a_run_with_calls_and_callback_state_resumes_exactly(workers, tmp_path):
    def raise_prices(run):
        price = run.callback_state.setdefault("price", np.array([10]))
        price += 1
        assert run.call_envs("set_price", int(price[0])) == [price[0]] * 2

    def run(root, *crash):
        options = {"info_keys": ["profit"], "log_every": 6, "checkpoint_every": 12, "num_envs": 2}
        options |= {"root_dir": tmp_path / root, "callbacks": [raise_prices, *crash], **workers}
        return train(idler(), Shop, steps=36, **options)

    run("unbroken")
    with pytest.raises(KeyboardInterrupt):
        run("broken", crash_at(18, KeyboardInterrupt))
    resumed = run("broken")
    assert resumed.exact and resumed.callback_state["price"] == [16]
    assert rows(tmp_path / "broken") == rows(tmp_path / "unbroken")
    # With overlap, the next collection is already done when a callback calls.
    prices = [10, 10, 11, 12, 13, 14] if workers else [10, 11, 12, 13, 14, 15]
    assert [row["episode/profit"] for row in resumed.history] == [3 * p for p in prices]


@pytest.mark.parametrize("value", [{1, 2}, {3: "a"}, np.array([None]), [print]])
def test_state_that_would_not_come_back_is_refused_and_the_agent_kept(value, tmp_path):
    callbacks = [lambda run: run.callback_state.update(mine=value)]
    with pytest.raises(tfl.UserError, match=r"run.callback_state\['mine'\]"):
        train(idle(), CART, steps=20, root_dir=tmp_path, callbacks=callbacks)
    assert tfl.load(tmp_path).steps == 20


@pytest.mark.slow
def test_a_curriculum_learns_what_is_not_learned_without_it():
    def curriculum(run):
        distance = run.callback_state.setdefault("distance", 1)
        if run.episodes and np.mean([each.infos["is_success"] for each in run.episodes]) > 0.5:
            run.callback_state["distance"] = distance + 1
        run.call_envs("set_distance", run.callback_state["distance"])

    def success_rate(*callbacks):
        config = tfl.PPOConfig(rollout_steps=256, learning_rate=3e-3, hidden=(32,))
        agent = tfl.PPO(*spaces_of(CORRIDOR), config)
        train(agent, functools.partial(gym.make, CORRIDOR), steps=16_000, callbacks=callbacks)
        return np.mean(tfl.evaluate(agent, CORRIDOR, episodes=1).infos["is_success"])

    assert (success_rate(), success_rate(curriculum)) == (0, 1)
