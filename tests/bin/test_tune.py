"""tfagents-tune."""

import json

import pytest

import tfagents_lite as tfl
from tests.bin.flags import IDLE, SHOP
from tests.training.shop import Shop
from tfagents_lite.storage.stored_runs import read_run


@pytest.mark.slow
def test_a_parallel_search_writes_a_spec_that_trains_its_winner(call, tmp_path):
    flags = ["--agent=dqn", "--env=CartPole-v1", "--steps=40", "--nodueling", "--eval_episodes=1"]
    flags += ['--env_wrappers=TimeLimit {"max_episode_steps": 50}', f"--root_dir={tmp_path}"]
    flags += ["--search=hidden=3,3/4", "--search=tau=log:0.1..1", "--check_seeds=1", "--trials=2"]
    report = call("tune", *flags, "--parallel=2")
    winner = report.partition("The winner is ")[2].partition(",")[0]
    assert call("train", f"--flagfile={tmp_path}/best.flags", f"--root_dir={tmp_path}/again") == ""
    runs = [json.loads((tmp_path / run / "run.json").read_text()) for run in (winner, "again")]
    assert runs[0]["settings"] | {"callbacks": None} == runs[1]["settings"]
    assert runs[1]["settings"]["hidden"] in ([3, 3], [4]) and runs[1]["settings"]["tau"] < 1
    assert "must be NAME=A/B/C" in call("tune", *flags, "--search=batch_size=32,64")


def test_a_search_takes_demonstrations(call, tmp_path):
    tfl.record("random", Shop, episodes=2).save(tmp_path / "logs.zip")
    shown = f"--demonstrations={tmp_path}/logs.zip"
    search = ["--trials=1", "--check_seeds=0", "--search=tau=0.5/1", f"--root_dir={tmp_path}/a"]
    assert "The winner is" in call("tune", SHOP, *IDLE, shown, *search)
    assert read_run(tmp_path / "a/trials/0")["identity"]["demonstrations"].startswith("6 steps")
    assert shown in (tmp_path / "a/best.flags").read_text()


def test_a_search_on_a_dataset_writes_a_spec_that_trains(call, tmp_path):
    tfl.record("random", Shop, episodes=4).save(tmp_path / "logs.zip")
    data = [f"--data={tmp_path}/logs.zip", "--updates=5", "--validation_share=0.5"]
    search = ["--trials=1", "--check_seeds=0", "--best_metric=validation/loss"]
    found = call("tune", "--agent=bc", "--hidden=", *data, *search, f"--root_dir={tmp_path}/a")
    assert "The winner is" in found
    assert not call("train", f"--flagfile={tmp_path}/a/best.flags", f"--root_dir={tmp_path}/b")
    assert tfl.load(tmp_path / "b", best=True).counters.gradient_steps
