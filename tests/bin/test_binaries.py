import functools
import importlib
import json
import logging
import signal
import subprocess
import sys
import time
from pathlib import Path

import imageio.v3 as imageio
import pytest

import tfagents_lite as tfl
from tests.tasks import same_weights
from tests.training.shop import Shop
from tests.training.test_callbacks import idler
from tfagents_lite.storage.stored_runs import read_run

SPECS = sorted(Path("specs").glob("*.flags"))


def command(name, *arguments):
    return [sys.executable, "-m", f"tfagents_lite.bin.{name}", *map(str, arguments)]


@pytest.fixture
def call(monkeypatch, capsys):
    """Runs a binary in this process. Returns what it printed, or its error."""
    log = logging.getLogger("tfagents_lite")
    for name in ("handlers", "propagate", "level"):
        monkeypatch.setattr(
            log, name, list(log.handlers) if name == "handlers" else getattr(log, name)
        )

    def run(name, *arguments):
        binary = importlib.reload(importlib.import_module(f"tfagents_lite.bin.{name}"))
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        try:
            binary.main()
        except SystemExit as exit:
            return exit.code
        return capsys.readouterr().out

    return run


def test_an_ordinary_run_is_quiet_and_can_be_evaluated(tmp_path):
    flags = ["--agent=ppo", "--env=CartPole-v1", "--steps=5000", f"--root_dir={tmp_path}"]
    done = subprocess.run(command("train", *flags, "--noprogress"), capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
    done = subprocess.run(command("eval", flags[-1], "--episodes=3", "--json"), capture_output=True)
    result = json.loads(done.stdout)
    assert (len(result["returns"]), done.stderr) == (3, b"")
    assert result["mean_return"] > 60


@pytest.mark.parametrize("name", ["train", "eval", "export", "plot", "compare", "tune"])
def test_help_needs_no_tensorflow(name):
    arguments = command(name, "--help")
    done = subprocess.run(
        [arguments[0], "-X", "importtime", *arguments[1:]], capture_output=True, text=True
    )
    assert f"tfagents-{name} " in done.stdout
    assert " tensorflow." not in done.stderr


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--env=CartPole-v1 --stpes=3", "Unknown command line flag 'stpes'. Did you mean: steps"),
        ("--env=CartPol-v1", "Cannot make CartPol-v1"),
        ("--env=open_spiel:nothing", "OpenSpiel has no game"),
        ("--env=CartPole-v1 --discount=2", "discount takes a number from 0 to 1"),
        ("--env=CartPole-v1 --hidden=64,x", "--hidden takes"),
        ("--env=CartPole-v1 --tau=0.1", "--tau does not apply to --agent=ppo"),
        ("--env=CartPole-v1 --novelty_bins=3", "--novelty_bins needs --novelty_bonus"),
        ("--env=Pendulum-v1 --agent=dqn", "DQN needs discrete actions"),
        ("--env=CartPole-v1 --network=missing.py:build", "Cannot import missing.py"),
        ("--env=CartPole-v1 --env_kwargs=a=1", "--env_kwargs takes a JSON object"),
        ('--env=CartPole-v1 --env_kwargs={"a":1}', "unexpected keyword argument 'a'"),
        ("--env=CartPole-v1 --env_wrappers=TimeLimit", "Cannot apply the wrapper TimeLimit"),
        ("--env=CartPole-v1 --self_play", "Self-play needs several players"),
        ("--flagfile=missing.flags", "missing.flags"),
        ("--env=CartPole-v1 --seeds=0-4 --root_dir=x", "--seeds takes numbers"),
        ("--env=CartPole-v1 --parallel=2", "--parallel needs --seeds"),
        ("--steps=5", "--env is needed"),
        ("--env=CartPole-v1 --steps=100.000", "may mean 100000 or 100"),
    ],
)
def test_a_mistake_gives_one_line(flags, message, call, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    error = call("train", *flags.split())
    assert not list(tmp_path.glob("runs/*"))
    assert error.startswith("error: ")
    assert message in error
    assert "\n" not in error


def test_flagfiles_as_windows_saves_them(call, tmp_path):
    text = (
        "--agent=dqn \r\n# A comment\r\n\r\n--env=CartPole-v1\t\r\n--steps=8  \r\n--hidden=3, 5\r\n"
    )
    (tmp_path / "run.flags").write_bytes(text.encode("utf-8-sig"))
    assert call("train", "--flagfile", tmp_path / "run.flags", f"--root_dir={tmp_path}") == ""
    assert tfl.load(tmp_path).config.hidden == (3, 5)
    (tmp_path / "run.flags").write_bytes(text.encode("utf-16"))
    assert "is not UTF-8" in call("train", f"--flagfile={tmp_path}/run.flags")


@pytest.mark.parametrize(
    "line",
    [
        "--root_dir=runs/a --seed=3",
        "--root_dir=runs/a\t--noprogress",
        "--root_dir=runs/a  # note",
        "--noprogress # note",
        '--env_kwargs={"a": 1} // note',
        "--root_dir=runs/a \\",
        '--root_dir="my runs"',
        "--root_dir=$HOME/runs",
        "--root_dir runs/a",
        "--root_dir",
    ],
)
def test_a_shell_habit_in_a_flagfile_is_named_by_its_line(line, call, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("a.flags").write_text(f"--env=CartPole-v1\n{line}\n--steps=1\n")
    assert f"Line 2 of {tmp_path}/a.flags" in call("train", "--flagfile=a.flags")


def test_a_flagfile_at_home_may_hold_spaces_and_json(call, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    lines = [
        "--agent = dqn",
        "--env=CartPole-v1",
        '--env_kwargs={"render_mode": "a # b --c=d"}',
        "--root_dir=~/my runs - 2/run#1",
    ]
    (tmp_path / "a.flags").write_text("\n".join(lines))
    assert call("train", "--flagfile=~/a.flags", "--steps=8", "--collect_steps=4") == ""
    assert tfl.load(tmp_path / "my runs - 2/run#1").steps == 8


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


def test_stored_code_is_shown_and_never_imported(call, tmp_path):
    network, env = "--network=networks/deep_mlp.py:build", "--env=tests.tasks:Counter"
    root = f"--root_dir={tmp_path}/run"
    call("train", "--agent=dqn", "--steps=8", "--hidden=", root, network, env)
    assert env in call("eval", root)
    assert network in call("eval", root, env)
    assert network in call("export", root, f"--output={tmp_path}/policy")
    assert call("eval", root, env, network).startswith("mean return 6")
    call("export", root, network, f"--output={tmp_path}/policy.tflite")
    assert (tmp_path / "policy.tflite").read_bytes()[4:8] == b"TFL3"


SHOP = "--env=tests.training.shop:Shop"
IDLE = ["--agent=dqn", "--steps=6", "--hidden=", "--warmup_steps=1e6", "--collect_steps=6"]


def test_a_run_without_a_root_dir_is_kept_in_a_new_folder(call, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    first, second = (tmp_path / f"runs/dqn-Shop-{number}" for number in (1, 2))
    score = "final episode/return 6, at step 6"
    assert call("train", SHOP, *IDLE) == f"The run is in {first}\n{score}\n"
    assert call("train", SHOP, *IDLE, "--seeds=4") == f"The run is in {second}\nseed 4: {score}\n"
    assert [tfl.load(run).steps for run in (first, second / "4")] == [6, 6]


def test_a_search_takes_demonstrations(call, tmp_path):
    tfl.record("random", Shop, episodes=2).save(tmp_path / "logs.zip")
    shown = f"--demonstrations={tmp_path}/logs.zip"
    search = ["--trials=1", "--check_seeds=0", "--search=tau=0.5/1", f"--root_dir={tmp_path}/a"]
    assert "The winner is" in call("tune", SHOP, *IDLE, shown, *search)
    assert read_run(tmp_path / "a/trials/0")["identity"]["demonstrations"].startswith("6 steps")
    assert shown in (tmp_path / "a/best.flags").read_text()


def test_an_evaluation_takes_the_runs_arguments_and_wrappers(call, tmp_path):
    def profit(*flags):
        shown = call("eval", root, SHOP, "--info_keys=profit", "--episodes=1", "--json", *flags)
        return shown if shown.startswith("error") else json.loads(shown)["infos"]["profit"][0]

    root = f"--root_dir={tmp_path}/plain"
    kwargs = '--env_kwargs={"price": 100, "lengths": [5]}'
    call("train", SHOP, *IDLE, root, kwargs, '--env_wrappers=TimeLimit {"max_episode_steps": 4}')
    assert profit() == 400
    assert profit('--env_kwargs={"price": 2}') == 8
    assert profit("--env_wrappers=") == 500
    assert profit("--env_kwargs={}") == 30

    root = f"--root_dir={tmp_path}/code"
    wrapper = "--env_wrappers=gymnasium:Wrapper"
    call("train", SHOP, *IDLE, root, kwargs, wrapper)
    assert profit().endswith(f"add {wrapper}")
    assert profit(wrapper) == 500

    tfl.train(idler(), functools.partial(Shop, 7), steps=6, root_dir=tmp_path / "python")
    root = f"--root_dir={tmp_path}/python"
    assert "was Shop(price=7)" in profit()
    assert profit('--env_kwargs={"price": 7}') == 21
    assert "price is not given but was 7" in call("train", SHOP, *IDLE, root)


def test_a_new_run_starts_from_saved_weights_and_can_be_filmed(call, tmp_path):
    flags = ["--agent=dqn", "--env=tfagents_lite/Catch-v0", "--steps=8"]
    call("train", *flags, f"--root_dir={tmp_path}/a")
    call("train", *flags, f"--root_dir={tmp_path}/b", "--seed=1", f"--init_from={tmp_path}/a")
    assert same_weights(tfl.load(tmp_path / "a"), tfl.load(tmp_path / "b"))
    for name in ("film.gif", "film.mp4"):
        call("eval", f"--root_dir={tmp_path}/b", f"--video={tmp_path}/{name}", "--episodes=1")
        assert len(imageio.imread(tmp_path / name, index=None)) > 5


@pytest.mark.parametrize("spec", SPECS, ids=lambda path: path.stem)
@pytest.mark.slow(
    but=["dqn_cartpole", "dqn_pong", "ppo_cartpole_vector", "sac_hybrid", "selfplay_tictactoe"]
    + ["ppo_multiroom", "qmix_two_step"]
)
def test_every_run_spec_starts_and_its_run_can_be_evaluated(spec, call, tmp_path):
    if "fetch" in spec.stem:
        pytest.importorskip("gymnasium_robotics", reason="The robotics extra is not part of dev.")
    lines = spec.read_text().splitlines()
    short = ["--steps=1", "--rollout_steps=4" if "--agent=ppo" in lines else "--replay_size=99"]
    assert call("train", f"--flagfile={spec}", *short, f"--root_dir={tmp_path}") == ""
    code = [line for line in lines if line.startswith(("--env", "--network", "--override"))]
    limit = ['--env_wrappers=TimeLimit {"max_episode_steps": 5}'] * ("pong" in spec.stem)
    result = call("eval", f"--root_dir={tmp_path}", "--episodes=1", "--json", *code, *limit)
    assert len(json.loads(result)["returns"]) == 1
    stored = read_run(tmp_path)["agents"].popitem()[1]["description"]
    assert bool(stored["transforms"]) == ("--novelty_bonus" in "".join(lines))
    assert bool(stored["state"]) == bool({"--mixer=qmix", "--central_critic"} & set(lines))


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
def test_a_killed_run_ends_with_the_same_weights(flags, tmp_path):
    def train(root):
        run = ["--steps=3000", "--checkpoint_every=100", "--noprogress", f"--root_dir={root}"]
        return subprocess.Popen(command("train", *flags.split(), *run))

    assert train(tmp_path / "unbroken").wait() == 0
    killed = train(tmp_path / "killed")
    while killed.poll() is None and len(list(tmp_path.glob("killed/checkpoints/*.zip"))) < 3:
        time.sleep(0.005)
    killed.kill()
    assert killed.wait() == -signal.SIGKILL
    assert train(tmp_path / "killed").wait() == 0
    assert same_weights(tfl.load(tmp_path / "unbroken"), tfl.load(tmp_path / "killed"))
