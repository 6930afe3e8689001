"""Searches that no evaluation scores."""

import functools

import pytest

import tfagents_lite as tfl
from tests.experiments.tuning.test_search import IDLE
from tests.tasks import Counter, spaces_of

QUICK = {"check_seeds": 0, "progress": False}


def test_a_metric_that_a_callback_logs(tmp_path):
    def log(run):
        run.log({"patience": run.agents[""].config.discount})

    make = functools.partial(tfl.DQN, *spaces_of(Counter))
    options = {"space": {"discount": (0.0, 1.0)}, "best_metric": "patience", "callbacks": [log]}
    options |= {"steps": 9, "eval_episodes": 1, "trials": 2, **QUICK}
    search = tfl.tune(make, Counter, config=IDLE, root_dir=tmp_path, **options)
    assert search.best.score == pytest.approx(max(t.settings["discount"] for t in search.trials))
    assert search.best.evaluations


def test_a_dataset_and_its_validation_loss(tmp_path):
    def search(data, **changes):
        options = {"updates": 20, "validation_share": 0.3, "best_metric": "validation/loss"}
        options |= {"space": {"learning_rate": [0.0001, 0.2]}, "trials": 3, **QUICK} | changes
        make = functools.partial(tfl.BC, *spaces_of(Counter))
        return tfl.tune(make, data, config=tfl.BCConfig(hidden=()), root_dir=tmp_path, **options)

    data = tfl.record(lambda _: 1, Counter, episodes=6)
    with pytest.raises(tfl.UserError, match="Nothing would score"):
        search(data, best_metric="eval/return")
    result = search(data)
    assert {trial.settings["learning_rate"] for trial in result.trials} == {"0.0001", "0.2"}
    assert result.config.learning_rate == 0.2 and len(result.best.evaluations) > 1
    assert "--updates=20\n" in result.spec.read_text() and "--steps" not in result.spec.read_text()
    with pytest.raises(tfl.UserError, match="not the search"):
        search(data[:5])
