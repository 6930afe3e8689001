"""The examples play as the agent does: without TensorFlow or the toolkit, and in a browser.

The tests install onnxruntime and ONNX Runtime Web. The browser's needs npm and Chromium.
"""

import functools
import http.server
import json
import runpy
import shutil
import subprocess
import threading
import venv
from pathlib import Path

import numpy as np
import pyspiel
import pytest
from gymnasium import spaces

import tfagents_lite as tfl
from tests.tasks import UNIT, Sampled, spaces_of
from tfagents_lite.policies.export.exported_policy import ExportedPolicy

pytestmark = pytest.mark.slow

HERE = Path(__file__).parent
EXAMPLE = HERE.parents[2] / "examples/connect_four"
REPLAY = """
import importlib.util, json, sys
from policy import Policy

assert not any(map(importlib.util.find_spec, ["tensorflow", "tfagents_lite", "gymnasium"]))
policy, actions = Policy("recurrent.onnx"), []
for steps in json.load(sys.stdin):
    policy.reset()
    actions += [int(policy.act(**inputs)["action"]) for inputs in steps]
print(json.dumps(actions))
"""


def run(*command, folder, given=""):
    done = subprocess.run(command, cwd=folder, input=given, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    ignored = shutil.ignore_patterns("node_modules", "*.onnx")
    return shutil.copytree(EXAMPLE, tmp_path_factory.mktemp("example") / "site", ignore=ignored)


@pytest.fixture(scope="module")
def recurrent(folder):
    """The inputs of 500 steps, by episode, and what an agent with a mask and an LSTM chose."""
    observation = spaces.Dict(x=UNIT, room=spaces.Discrete(3, start=5), bits=spaces.MultiBinary(2))
    env = functools.partial(Sampled, observation, spaces.Discrete(5), "info", lengths=(20, 21))
    agent, game = tfl.PPO(*spaces_of(env), tfl.PPOConfig(hidden=(16,), memory="lstm")), env()
    rng = np.random.default_rng(0)
    for variable in agent.trainable_variables:
        variable.assign_add(rng.normal(0, 0.2, variable.shape).astype(np.float32))
    tfl.export(agent, folder / "recurrent.onnx", masked=True)
    episodes, actions, forgetful, unmasked = [], [], [], []
    for seed in range(25):
        (seen, info), state = game.reset(seed=seed), None
        episodes.append([])
        for _ in range(20):
            mask = info["action_mask"]
            inputs = {f"observation_{key}": value for key, value in seen.items()}
            inputs["action_mask"] = mask
            episodes[-1].append({name: value.tolist() for name, value in inputs.items()})
            forgetful.append(agent.policy.act(seen, mask=mask)[0])
            unmasked.append(agent.policy.act(seen, state, mask=True)[0])
            action, state = agent.policy.act(seen, state, mask=mask)
            actions.append(action)
            seen, *_, info = game.step(action)
    assert len(actions) == 500 and actions != forgetful and actions != unmasked
    return episodes, actions


@pytest.fixture(scope="module")
def games(folder):
    """Games in OpenSpiel, of the exported policy against a visitor who fills columns up."""
    script = runpy.run_path(str(folder / "train.py"))
    script["train"](4_000, folder / "policy.onnx")
    policy, rng = ExportedPolicy(folder / "policy.onnx", None), np.random.default_rng(0)
    played, masked_moves = [], 0
    for visitor in (0, 1, 0, 1):
        state, columns, last = pyspiel.load_game(script["GAME"]).new_initial_state(), [], 3
        discs = [[] for _ in range(7)]
        while not state.is_terminal():
            if is_visitors := state.current_player() == visitor:
                last = last if last in state.legal_actions() else rng.choice(state.legal_actions())
                columns.append(int(last))
            else:
                seen = np.reshape(state.observation_tensor(), (3, 6, 7))
                last = policy.act(seen, mask=state.legal_actions_mask())[0]
                masked_moves += last != policy.act(seen, mask=True)[0]
            discs[last].append("you" if is_visitors else "policy")
            state.apply_action(last)
        status = {1: "You win.", -1: "The policy wins.", 0: "A draw."}[state.returns()[visitor]]
        end = {"status": status, "discs": [column + [""] * (6 - len(column)) for column in discs]}
        played.append(({"starts": visitor == 0, "columns": columns}, end))
    assert masked_moves
    return played


def test_onnxruntime_and_numpy_alone_give_the_agents_actions(folder, recurrent, games, tmp_path):
    venv.create(tmp_path, with_pip=True)
    python = (str(tmp_path / "bin/python"), "-E")
    run(*python, "-m", "pip", "install", "--no-compile", "onnxruntime", "numpy", folder=folder)
    episodes, actions = recurrent
    replayed = run(*python, "-c", REPLAY, folder=folder, given=json.dumps(episodes))
    assert json.loads(replayed) == actions

    game, end = games[0]
    moves = "".join(f"nine\n{column + 1}\n" for column in game["columns"])
    *lines, _, status = run(*python, "play.py", folder=folder, given=moves).splitlines()
    owners = {"X": "you", "O": "policy", ".": ""}
    rows = [[owners[cell] for cell in row.split()] for row in reversed(lines[-6:])]
    assert {"status": status, "discs": np.transpose(rows).tolist()} == end


def test_the_browser_plays_connect_four_and_gives_the_agents_actions(folder, recurrent, games):
    chromium = next(filter(None, map(shutil.which, ["chromium", "google-chrome"])), None)
    if not chromium or not shutil.which("npm"):
        pytest.skip("It needs npm, and chromium or google-chrome, on the PATH.")
    run("npm", "install", "--no-audit", "--no-fund", "--no-save", "playwright-core", folder=folder)
    shutil.copy(HERE / "browser.mjs", folder)
    episodes, actions = recurrent
    job = json.dumps({"games": [game for game, _ in games], "episodes": episodes})
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            url = f"http://127.0.0.1:{server.server_port}/"
            result = json.loads(run("node", "browser.mjs", chromium, url, folder=folder, given=job))
        finally:
            server.shutdown()
    assert result == {"errors": [], "games": [end for _, end in games], "actions": actions}
