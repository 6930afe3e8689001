import json
import shutil

import numpy as np
import pytest

from tests.experiments.test_plot import write_run
from tfagents_lite.errors import UserError
from tfagents_lite.experiments import bootstrap
from tfagents_lite.experiments.comparison import compare
from tfagents_lite.experiments.grouping import find_experiments
from tfagents_lite.experiments.plot import plot


def test_statistics_worked_by_hand():
    result = compare({"a": [1, 2, 3, 4, 100], "b": np.array([0, 0, 1, 3, 6])})
    assert result.scores["a"].mean.value == 22
    assert result.scores["a"].interquartile_mean.value == 3
    contest = result.contests["a", "b"]
    assert contest.chance == pytest.approx((2.5 + 3 + 3.5 + 4 + 5) / 25)
    assert (contest.gain.value, contest.verdict) == (20, "no clear difference")
    assert result.contests["b", "a"].gain == (-20, -contest.gain.high, -contest.gain.low)


def test_a_clear_gain_a_cost_and_a_fixed_rule():
    scores = {"low": [1, 2, 3, 2, 1], "high": [11, 12, 13, 12, 11], "rule": 5}
    assert "high against low: better" in str(compare(scores))
    assert compare(scores).contests["rule", "high"].verdict == "worse"
    as_costs = compare(scores, lower_is_better=True).contests["low", "high"]
    assert (as_costs.verdict, as_costs.chance) == ("better", 1)


@pytest.mark.parametrize("seeds", [1, 4])
def test_too_few_seeds_give_no_verdict(seeds):
    text = str(compare({"a": [100] * seeds, "b": [1, 2, 3, 4, 5]}))
    assert "a against b: too few seeds to tell" in text
    assert "nan" not in text


def test_intervals_of_five_seeds_hold_the_truth_about_as_often_as_they_claim():
    samples = np.random.default_rng(0).normal(size=(300, 5))
    estimates = [bootstrap.bootstrap(np.mean, sample) for sample in samples]
    assert 0.89 < np.mean([low < 0 < high for _, low, high in estimates]) < 0.98


def test_runs_are_grouped_and_scored_by_their_ends(tmp_path):
    for seed in range(2):
        write_run(tmp_path / f"a/{seed}", {10: -99, 95: seed, 100: seed + 2}, epochs=1)
    write_run(tmp_path / "b", {50: 7}, epochs=2)
    result = compare(tmp_path)
    values = {label: own.values for label, own in result.scores.items()}
    assert values == {"PPO, epochs=1": [1, 2], "PPO, epochs=2": [7]}
    assert "is scored at step 50" in str(result)
    assert compare({"a": tmp_path / "a"}, last=0).scores["a"].values == [2, 3]


def test_copies_of_a_seed_count_once(tmp_path):
    for seed in range(2):
        run = write_run(tmp_path / f"a/{seed}", {1: 0, 2: 10 + seed})
        for copy in range(4):
            shutil.copytree(run, tmp_path / f"a/copy {copy}/{seed}")
    write_run(tmp_path / "a/a backup/0", {1: 0})
    assert compare(tmp_path / "a", last=0).scores["PPO"].values == [10, 11]
    result = compare({"a": tmp_path / "a", "rule": 5})
    assert result.contests["a", "rule"].verdict == "too few seeds to tell"
    assert plot(tmp_path).legends[0].get_texts()[0].get_text() == "PPO (2 runs)"


def test_a_seed_with_two_results_is_refused_unless_a_dict_groups_them(tmp_path):
    write_run(tmp_path / "cheap/0", {1: 1})
    write_run(tmp_path / "dear/0", {1: 100})
    for use in (compare, plot):
        with pytest.raises(UserError, match=r"cheap/0 and .*dear/0 have the same seed"):
            use(tmp_path)
    assert "counts a seed more than once" in str(compare({"both": tmp_path}))


@pytest.mark.parametrize(
    ("metric", "options", "verdict"),
    [
        ("validation/loss", {}, "worse"),
        ("left/train/value_loss", {}, "worse"),
        ("validation/loss", {"lower_is_better": False}, "better"),
        ("eval/profit_and_loss", {}, "better"),
    ],
)
def test_a_loss_is_a_cost(metric, options, verdict):
    result = compare({"high": [8, 9, 8, 9, 8], "low": 0.005}, metric=metric, **options)
    assert result.contests["high", "low"].verdict == verdict
    assert ("lower is better" in str(result)) == (verdict == "worse")


def test_a_seed_from_an_older_release_joins_its_experiment(tmp_path):
    write_run(tmp_path / "0", {1: 1})
    path = write_run(tmp_path / "1", {1: 1}) / "run.json"
    description = json.loads(path.read_text()) | {"format": 2}
    description["settings"]["added"] = 1
    path.write_text(json.dumps(description))
    assert len(find_experiments(tmp_path)) == 1


def test_a_confidence_band_narrows_with_the_seeds(tmp_path):
    for seed in range(36):
        write_run(tmp_path / str(seed), {10: (-1) ** seed, 20: 0})
    band = plot(tmp_path, smooth=0, band="confidence").axes[0].collections[0].get_paths()[0]
    edges = sorted({value for step, value in band.vertices if step == 10})
    assert edges == pytest.approx([-2 / 6, 2 / 6], abs=0.06)  # Two standard errors.


@pytest.mark.parametrize("runs", [{}, {"a": []}, {"a": [1, np.nan]}, {"a": [1, "x"]}, {"a": None}])
def test_bad_input_is_explained(runs):
    with pytest.raises(UserError):
        compare(runs)
