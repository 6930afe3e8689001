"""The agents here never update. An environment pays by the config under trial, which is quick."""

import dataclasses
import functools
import json
import math

import pytest

import tfagents_lite as tfl
from tests.tasks import Counter, spaces_of
from tests.training.shop import Shop
from tfagents_lite.algorithms.configs import CONFIGS
from tfagents_lite.experiments.tuning.search import tune
from tfagents_lite.experiments.tuning.search_space import SearchSpace, default_space

IDLE = tfl.DQNConfig(hidden=(), warmup_steps=10**6, collect_steps=3, dueling=False)
SPACE = {"discount": (0.0, 1.0), "hidden": [(), (2,)]}


class Judge(Counter):
    """Its cost is least at a discount of 0.5, and not a number above 0.9."""

    discount = 0.0
    agents_until_kill = math.inf

    def step(self, action):
        *rest, _ = super().step(action)
        return *rest, {"cost": math.nan if 0.9 < self.discount < 0.99 else abs(self.discount - 0.5)}


def make_agent(config, seed):
    agent = tfl.DQN(*spaces_of(Counter), config, seed=seed)
    Judge.discount = agent.config.discount
    return agent


def kill(run):
    if run.steps == 9:
        Judge.agents_until_kill -= 1
        if Judge.agents_until_kill == 0:
            raise KeyboardInterrupt


def search(root, env=Judge, **changes):
    options = {"config": IDLE, "steps": 16, "eval_every": 3, "eval_episodes": 1, "space": SPACE}
    options |= {"info_keys": ["cost"], "best_metric": "eval/cost", "lower_is_better": True}
    options |= {"trials": 12, "check_seeds": 0, "progress": False, "checkpoint_every": 6}
    return tune(make_agent, env, root_dir=root, callbacks=[kill], **options | changes)


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    return search(tmp_path_factory.mktemp("search"), check_seeds=2)


def test_the_winner_is_the_best_complete_trial_and_is_checked_on_fresh_seeds(unbroken):
    complete = [trial for trial in unbroken.trials if trial.state == "complete"]
    closest = min(abs(trial.settings["discount"] - 0.5) for trial in complete)
    assert unbroken.best.score == pytest.approx(closest) == abs(unbroken.config.discount - 0.5)
    assert isinstance(unbroken.config.hidden, tuple)
    assert unbroken.check.scores["baseline"].values == pytest.approx([0.49, 0.49])
    assert unbroken.check.contests["winner", "baseline"].gain.value == pytest.approx(0.49 - closest)
    assert "too few seeds to show that anything beat the baseline" in repr(unbroken)
    checked = {int(path.name) for path in unbroken.spec.parent.glob("check/*/*")}
    assert len(checked) == 2 and not checked & {trial.seed for trial in unbroken.trials}
    assert f"--discount={unbroken.config.discount}\n" in unbroken.spec.read_text()


def test_poor_trials_are_pruned_and_diverged_ones_survived(unbroken):
    by_state = {trial.state: trial for trial in unbroken.trials}
    assert tfl.load(unbroken.spec.parent / by_state["pruned"].name).steps < 16
    assert "nan" in by_state["failed"].error


def test_a_killed_search_ends_as_an_unbroken_one(unbroken, tmp_path, monkeypatch):
    monkeypatch.setattr(Judge, "agents_until_kill", 7)
    with pytest.raises(KeyboardInterrupt):
        search(tmp_path, trials=10)
    with pytest.raises(tfl.UserError, match="steps is 17 but was 16"):
        search(tmp_path, steps=17)

    def plain(trials):
        return [(t.settings, t.state, t.score, dict(t.evaluations)) for t in trials]

    assert plain(search(tmp_path).trials) == plain(unbroken.trials)


@pytest.mark.slow
def test_searches_with_other_seeds_share_no_draw_and_no_seed(tmp_path):
    found = []
    for seed in (0, 1, 20_250_101):
        result = search(tmp_path / str(seed), seed=seed, trials=2, check_seeds=2, steps=3)
        found += [trial.settings["discount"] for trial in result.trials]
        found += [trial.seed for trial in result.trials]
        found += [int(run.name) for run in (tmp_path / f"{seed}/check/baseline").iterdir()]
    assert len(set(found)) == 3 * 6


def shop_search(root, price=1, **changes):
    options = {"info_keys": ["profit"], "best_metric": "eval/profit", "trials": 1, "steps": 3}
    return search(root, functools.partial(Shop, price=price), **options | changes)


def test_a_finished_search_refuses_other_inputs(tmp_path):
    flags = {"spec_flags": ["--network=a.py:build"]}
    shop_search(tmp_path / "named later")
    assert "--network=a.py" in shop_search(tmp_path / "named later", **flags).spec.read_text()
    shop_search(tmp_path, **flags)
    for changes, message in [
        ({"price": 100}, "holds: price is 100 but was 1. "),
        ({"eval_env": functools.partial(Shop, price=2)}, "for eval_env, price is 2 but was 1"),
        ({"demonstrations": tfl.record("random", Shop, episodes=1)}, "demonstrations is"),
        ({"spec_flags": ["--network=b.py:build"]}, "b.py:build.* but was .*a.py:build"),
    ]:
        with pytest.raises(tfl.UserError, match=message):
            shop_search(tmp_path, **flags | changes)


def test_a_search_of_format_3_keeps_its_seeds_and_only_warns(tmp_path, caplog):
    shop_search(tmp_path, seed=1)
    stored = json.loads((tmp_path / "search.json").read_text())
    del stored["began_in"], stored["inputs"]
    stored["identity"]["config"] = dataclasses.asdict(tfl.load(tmp_path / "trials/0").config)
    (tmp_path / "search.json").write_text(json.dumps(stored))
    shop_search(tmp_path, price=100, seed=1)
    assert 'is "Shop(price=100)" but was "Shop(price=1)"' in caplog.text
    assert shop_search(tmp_path, price=100, seed=1, trials=2).trials[1].seed == 2


def test_trials_get_the_demonstrations(tmp_path):
    logs = tfl.record("random", Shop, episodes=2)
    result = shop_search(tmp_path, demonstrations=logs, demonstration_share=0.5)
    settings = json.loads((tmp_path / "trials/0/run.json").read_text())["settings"]
    assert settings["demonstrations"].startswith("6 steps")
    assert settings["demonstration_share"] == 0.5
    assert "--demonstration_share=0.5\n" in result.spec.read_text()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"space": {"clip": (0.1, 0.3)}}, "no setting 'clip'"),
        ({"space": {"discount": (0.5, 2)}}, "discount takes a number from 0 to 1"),
        ({"space": {"discount": (0.9, 0.5)}}, "low below high"),
        ({"space": {"discount": (0, 1, "log")}}, "start above 0"),
        ({"space": {"hidden": (32, 64)}}, "hidden takes a tuple"),
        ({"space": {}}, "nothing to search"),
        ({"config": tfl.DQNConfig}, "config takes settings"),
        ({"info_keys": ["cots"], "best_metric": "eval/cots"}, "needs eval/cots"),
    ],
)
def test_a_mistake_is_explained_and_leaves_the_folder_usable(changes, message, tmp_path):
    with pytest.raises(tfl.UserError, match=message):
        search(tmp_path, **changes)
    if "info_keys" in changes:
        assert search(tmp_path, trials=1).best.state == "complete"


@pytest.mark.parametrize("kind", ["dqn", "ppo", "sac"])
def test_each_agent_has_a_space_that_leaves_given_settings_alone(kind):
    config = CONFIGS[kind]()
    assert len(SearchSpace(config, default_space(config)).distributions) >= 5
    changed = dataclasses.replace(config, discount=0.5)
    assert default_space(config).keys() - default_space(changed).keys() == {"discount"}


def test_a_range_of_a_users_own_config_follows_the_settings_type():
    config = dataclasses.make_dataclass("Own", [("rate", float, 0.5), ("size", int, 4)])()
    space = SearchSpace(config, {"rate": (0, 1), "size": (1, 9)})
    assert [type(each.low) for each in space.distributions.values()] == [float, int]


@pytest.mark.parametrize(("winner", "is_said"), [([1, 3, 2, 1, 3], True), ([7, 8, 9, 8, 7], False)])
def test_the_report_says_when_nothing_beat_the_baseline(unbroken, winner, is_said):
    check = tfl.compare({"winner": winner, "baseline": [2, 1, 3, 2, 2]})
    assert ("Nothing beat" in repr(dataclasses.replace(unbroken, check=check))) == is_said
