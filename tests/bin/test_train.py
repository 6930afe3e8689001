import json
import signal
import subprocess
import sys
import time

import imageio.v3 as imageio
import pytest

import tfagents_lite as tfl
from tests.bin.flags import IDLE, SHOP
from tests.tasks import same_weights


def command(name, *arguments):
    return [sys.executable, "-m", f"tfagents_lite.bin.{name}", *map(str, arguments)]


def test_an_ordinary_run_is_quiet_and_can_be_evaluated(tmp_path):
    flags = ["--agent=ppo", "--env=CartPole-v1", "--steps=5000", f"--root_dir={tmp_path}"]
    done = subprocess.run(command("train", *flags, "--noprogress"), capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
    done = subprocess.run(command("eval", flags[-1], "--episodes=3", "--json"), capture_output=True)
    result = json.loads(done.stdout)
    assert (len(result["returns"]), done.stderr) == (3, b"")
    assert result["mean_return"] > 60


def test_seeds_equal_single_runs_and_can_be_compared(call, tmp_path):
    flags = ["--agent=dqn", "--env=tests.training.shop:Shop", "--steps=6", "--hidden="]
    flags += ["--info_keys=profit", "--eval_every=3", '--eval_env_kwargs={"lengths": [5]}']
    assert call("train", *flags, "--seeds=0,1", f"--root_dir={tmp_path}/both") == ""
    call("train", *flags, "--seed=1", f"--root_dir={tmp_path}/one")
    assert same_weights(tfl.load(tmp_path / "both/1"), tfl.load(tmp_path / "one"))
    table = call("compare", tmp_path / "both", "--metric=eval/profit")
    assert "2      50 [50, 50]" in table and "Too few seeds" in table
    assert "both/0" in call("eval", f"--root_dir={tmp_path}/both")
    evaluation = ["eval", f"--root_dir={tmp_path}/one", flags[1], "--info_keys=profit"]
    assert "mean profit 30 " in call(*evaluation)
    assert json.loads(call(*evaluation, "--json"))["infos"]["profit"] == [30] * 10


def test_a_run_without_a_root_dir_is_kept_in_a_new_folder(call, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    first, second = (tmp_path / f"runs/dqn-Shop-{number}" for number in (1, 2))
    score = "final episode/return 6, at step 6"
    assert call("train", SHOP, *IDLE) == f"The run is in {first}\n{score}\n"
    assert call("train", SHOP, *IDLE, "--seeds=4") == f"The run is in {second}\nseed 4: {score}\n"
    assert [tfl.load(run).steps for run in (first, second / "4")] == [6, 6]


def test_a_new_run_starts_from_saved_weights_and_can_be_filmed(call, tmp_path):
    flags = ["--agent=dqn", "--env=tfagents_lite/Catch-v0", "--steps=8"]
    call("train", *flags, f"--root_dir={tmp_path}/a")
    call("train", *flags, f"--root_dir={tmp_path}/b", "--seed=1", f"--init_from={tmp_path}/a")
    assert same_weights(tfl.load(tmp_path / "a"), tfl.load(tmp_path / "b"))
    for name in ("film.gif", "film.mp4"):
        call("eval", f"--root_dir={tmp_path}/b", f"--video={tmp_path}/{name}", "--episodes=1")
        assert len(imageio.imread(tmp_path / name, index=None)) > 5


@pytest.mark.parametrize(
    "flags",
    [
        "--agent=sac --env=Pendulum-v1 --hidden=8 --batch_size=8 --warmup_steps=50 --train_every=4",
        "--env=pettingzoo:classic/tictactoe-v3 --self_play --max_interval=300 --rollout_steps=32 "
        "--memory=lstm --memory_size=4 --epochs=1",
    ],
    ids=["sac", "self_play"],
)
@pytest.mark.slow
def test_a_killed_run_ends_with_the_same_weights(flags, call, tmp_path):
    flags = [*flags.split(), "--steps=3000", "--checkpoint_every=100", "--noprogress"]
    killed = subprocess.Popen(command("train", *flags, f"--root_dir={tmp_path}/killed"))
    while killed.poll() is None and len(list(tmp_path.glob("killed/checkpoints/*.zip"))) < 3:
        time.sleep(0.005)
    killed.kill()
    assert killed.wait() == -signal.SIGKILL
    for root in ("killed", "unbroken"):
        assert call("train", *flags, f"--root_dir={tmp_path}/{root}") == ""
    assert same_weights(tfl.load(tmp_path / "unbroken"), tfl.load(tmp_path / "killed"))
