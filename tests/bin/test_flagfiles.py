"""Flagfiles as people write them, and those in specs/."""

import json
from pathlib import Path

import pytest

import tfagents_lite as tfl
from tfagents_lite.storage.stored_runs import read_run

SPECS = sorted(Path("specs").glob("*.flags"))


def test_a_flagfile_saved_by_windows_may_hold_spaces_and_json(call, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    lines = [
        "--agent = dqn ",
        "# A comment",
        "",
        "--env=CartPole-v1\t",
        '--env_kwargs={"render_mode": "a # b --c=d"}',
        "--root_dir=~/my runs - 2/run#1",
        "--steps=8  ",
        "--hidden=3, 5",
    ]
    text = "\r\n".join(lines) + "\r\n"
    (tmp_path / "a.flags").write_bytes(text.encode("utf-8-sig"))
    assert call("train", "--flagfile", "~/a.flags", "--collect_steps=4") == ""
    agent = tfl.load(tmp_path / "my runs - 2/run#1")
    assert (agent.steps, agent.config.hidden) == (8, (3, 5))
    (tmp_path / "a.flags").write_bytes(text.encode("utf-16"))
    assert "is not UTF-8" in call("train", "--flagfile=~/a.flags")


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


@pytest.mark.parametrize("spec", SPECS, ids=lambda path: path.stem)
@pytest.mark.slow(
    but=["dqn_cartpole", "ppo_cartpole_vector", "sac_hybrid", "selfplay_tictactoe"]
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
