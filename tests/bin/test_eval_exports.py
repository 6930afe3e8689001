"""`tfagents-eval` scores an export as it does the run that it came from."""

import json
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces

import tfagents_lite as tfl
from tests.tasks import UNIT, Sampled, spaces_of
from tfagents_lite.environments.open_spiel import OpenSpielGame

STORED = Path(__file__).parents[1] / "storage"
HERE = f"--env={__file__}"
TICTACTOE = "pettingzoo:classic/tictactoe-v3"


class Paid(Sampled):
    """Pays by the action, so that equal returns mean equal actions."""

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, float(spaces.flatten(self.action_space, action) @ self.prices), *rest

    @property
    def prices(self):
        return np.arange(1, spaces.flatdim(self.action_space) + 1)


def mixed():
    action = spaces.Dict(gear=spaces.Discrete(3, start=2), push=spaces.Box(0, np.inf, (1,)))
    return Paid(spaces.Dict(x=UNIT, room=spaces.Discrete(3, start=5)), action, "info", (6, 12))


def unit():
    return Paid(UNIT, UNIT, lengths=(3, 4))


def scores(call, *flags):
    printed = call("eval", "--json", "--episodes=4", *flags)
    assert printed.startswith("{"), printed
    return json.loads(printed)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    config = tfl.PPOConfig(hidden=(), memory="lstm", memory_size=4, feed_previous=True)
    agent = tfl.PPO(*spaces_of(mixed), config)
    rng = np.random.default_rng(0)
    for variable in agent.trainable_variables:
        variable.assign_add(rng.normal(0, 0.3, variable.shape).astype(np.float32))
    folder = tmp_path_factory.mktemp("saved")
    agent.save(folder)
    return folder


@pytest.mark.parametrize("name", ["policy.onnx", "policy.tflite", "policy"])
@pytest.mark.slow(but=["policy.onnx"])
def test_an_export_gets_the_returns_of_its_agent(name, saved, call, tmp_path):
    path, env = tmp_path / name, f"{HERE}:mixed"
    assert call("export", f"--root_dir={saved}", f"--output={path}", "--masked") == f"{path}\n"
    expected = scores(call, f"--root_dir={saved}", env)
    assert min(expected["lengths"]) > 5
    for flags in ([f"--root_dir={path}"], [f"--export={path}", f"--root_dir={saved}"]):
        assert scores(call, *flags, env)["returns"] == pytest.approx(expected["returns"], rel=1e-5)
    assert scores(call, f"--export={path}", env, "--max_episode_steps=5")["lengths"] == [5] * 4

    assert "Add --env, or name its run" in call("eval", f"--root_dir={path}")
    assert "only the greedy policy" in call("eval", f"--export={path}", env, "--nogreedy")
    assert "does not fit" in call("eval", f"--export={path}", "--env=CartPole-v1")


@pytest.mark.parametrize("version", [1, 2, 3, 4])
def test_an_export_of_an_earlier_release_takes_its_spaces_from_the_environment(version, call):
    flag = f"--root_dir={STORED}/format_{version}/policy.tflite"
    assert scores(call, flag, f"{HERE}:unit")["lengths"] == [3] * 4
    assert "but the environment gives" in call("eval", flag, "--env=CartPole-v1")
    assert "name its run" in call("eval", flag, "--env=open_spiel:kuhn_poker")


def test_a_file_that_is_no_export_is_named(call, tmp_path):
    whole = (STORED / "format_4/policy.tflite").read_bytes()
    for name, content, message in [
        ("notes.onnx", b"notes", "is no SavedModel, LiteRT or ONNX export"),
        ("cut.onnx", b"\x08\x08\x12\x07tf2", "as ONNX"),
        ("cut.tflite", whole[:200], "as LiteRT"),
    ]:
        (tmp_path / name).write_bytes(content)
        assert message in call("eval", f"--export={tmp_path / name}", "--env=CartPole-v1")
    assert "does not exist" in call("eval", f"--export={tmp_path}/absent", "--env=CartPole-v1")


@pytest.mark.slow
def test_an_export_takes_one_policys_seats_or_the_opponents(call, tmp_path):
    run, path = f"--root_dir={tmp_path}/run", tmp_path / "second.onnx"
    flags = ["--agent=ppo", "--policy_for=each", "--hidden=8", "--steps=300", "--noprogress"]
    call("train", run, f"--env={TICTACTOE}", *flags)
    call("export", run, "--policy=player_2", f"--output={path}")
    assert "--policy must say" in call("eval", run, f"--export={path}")
    assert scores(call, run, f"--export={path}", "--policy=player_2") == scores(call, run)

    call("export", run, "--policy=player_1", f"--output={tmp_path}/first.tflite")
    duel = [f"--export={tmp_path}/first.tflite", f"--opponent={path}", "--seat=0"]
    played = scores(call, *duel, f"--env={TICTACTOE}")
    assert played["player_returns"] == scores(call, run)["player_returns"]


@pytest.mark.slow
def test_an_export_sees_the_tensor_of_a_game_that_it_was_made_for(call, tmp_path):
    game = OpenSpielGame("kuhn_poker", {"information_state": False})
    agent = tfl.DQN(game.observation_space("player_0"), game.action_space("player_0"))
    agent.save(tmp_path)
    tfl.export(agent, tmp_path / "policy.onnx")
    flags = ["--env=open_spiel:kuhn_poker", "--opponent=random"]
    expected = scores(call, f"--root_dir={tmp_path}", *flags)
    assert scores(call, f"--root_dir={tmp_path}/policy.onnx", *flags) == expected
