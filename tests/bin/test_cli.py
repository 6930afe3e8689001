"""--help and one-line errors."""

import subprocess
import sys

import pytest

PROGRAMS = ["train", "eval", "export", "plot", "compare", "tune"]


def test_help_needs_no_tensorflow():
    code = f"""
import runpy, sys
sys.argv[1:] = ["--help"]
for name in {PROGRAMS}:
    runpy.run_module("tfagents_lite.bin." + name, run_name="__main__", alter_sys=True)
    assert "tensorflow" not in sys.modules, name
    print("END OF HELP")
"""
    helps = subprocess.check_output([sys.executable, "-c", code], text=True).split("END OF HELP")
    for name, text in zip(PROGRAMS, helps[:-1], strict=True):
        assert f"tfagents-{name} " in text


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
