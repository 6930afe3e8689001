import functools
import json
import subprocess
import sys

import numpy as np
import pytest
from gymnasium import spaces

import tfagents_lite as tfl
from tests.tasks import UNIT, Sampled, flat_mask, inputs_of, spaces_of
from tests.test_conformance import NETWORKS

PLAYER = """
import json, sys
import numpy as np

kind, path = sys.argv[1:]
if kind == "litert":
    from ai_edge_litert.interpreter import Interpreter
    act = Interpreter(model_path=path).get_signature_runner()
else:
    import tensorflow as tf
    model = tf.saved_model.load(path)
    act = model.signatures["serving_default"]
actions = []
for episode in json.load(sys.stdin):
    state = episode["state"] and {"state": np.zeros((1, episode["state"]), np.float32)}
    for step in episode["steps"]:
        inputs = {name: np.array([value], dtype) for name, (value, dtype) in step.items()}
        outputs = {name: np.asarray(value) for name, value in act(**inputs, **state or {}).items()}
        state = state and {"state": outputs.pop("next_state")}
        actions.append({name: value[0].tolist() for name, value in outputs.items()})
assert "tfagents_lite" not in sys.modules
assert kind != "litert" or "tensorflow" not in sys.modules
print(json.dumps(actions))
"""


def play_export(agent, episodes, form, folder):
    tfl.export(agent, folder / "policy", format=form)
    command = [sys.executable, "-c", PLAYER, form, str(folder / "policy")]
    done = subprocess.run(command, input=json.dumps(episodes), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@functools.cache
def played(kind):
    """A briefly trained agent, the inputs of whole episodes, and its greedy actions."""
    observation = spaces.Dict(at=spaces.Discrete(3, start=5), items=spaces.Sequence(UNIT), x=UNIT)
    action = {"gear": spaces.MultiDiscrete([3, 2], start=[-1, 4])}
    if kind != "DQN":
        action["push"] = spaces.Box(np.float32([0, 1]), np.float32([9, np.inf]))
    env = functools.partial(Sampled, observation, spaces.Dict(action), "info", lengths=(4, 9))
    recurrent = kind == "PPO"
    options = {"memory": "lstm", "feed_previous": True, "epochs": 1} if recurrent else {}
    config = getattr(tfl, f"{kind}Config")(hidden=(8,), normalize_observations=True, **options)
    network = NETWORKS["keras3"] if kind == "SAC" else None
    agent, game = getattr(tfl, kind)(*spaces_of(env), config, network=network), env()
    agent.train(tfl.Collector(env, agent.policy).collect(32))
    episodes, actions = [], []
    for seed in range(4):
        (seen, info), state, reward, over = game.reset(seed=seed), None, 0.0, False
        episodes.append({"state": agent.policy.policy_spec.memory_size, "steps": []})
        while not over:
            items = np.zeros((max(8, 2 ** (len(seen["items"]) - 1).bit_length()), 2))
            items[: len(seen["items"])] = np.reshape(seen["items"], (-1, 2))
            inputs = {
                "observation_at": (int(seen["at"]), "int64"),
                "observation_items_element": (items.tolist(), "float32"),
                "observation_items_mask": (items.any(axis=1).tolist(), "uint8"),
                "observation_x": (seen["x"].tolist(), "float32"),
                "action_mask": (flat_mask(game.action_space, game.legal).tolist(), "bool"),
            }
            episodes[-1]["steps"].append(
                inputs | ({"reward": (reward, "float32")} if recurrent else {})
            )
            chosen, state = agent.policy.act(seen, state, mask=info["action_mask"], reward=reward)
            actions.append(chosen)
            seen, reward, _, over, info = game.step(chosen)
    return agent, episodes, actions


@pytest.mark.parametrize("form", ["saved_model", "litert"])
@pytest.mark.parametrize("kind", ["DQN", "PPO", "SAC"])
@pytest.mark.slow(but=["DQN-litert", "PPO-saved_model"])
def test_an_export_acts_like_the_agent_without_the_toolkit(kind, form, tmp_path):
    agent, episodes, expected = played(kind)
    for ours, theirs in zip(expected, play_export(agent, episodes, form, tmp_path), strict=True):
        assert theirs.keys() == {f"action_{name}" for name in ours}
        for name, value in ours.items():
            np.testing.assert_allclose(theirs[f"action_{name}"], value, atol=1e-4)


def test_the_normaliser_is_the_same_in_training_after_loading_and_in_an_export(tmp_path):
    wide = spaces.Box(-np.inf, np.inf, (1,))
    observation = spaces.Dict(x=wide, action_mask=spaces.MultiBinary(1))
    agent = tfl.PPO(observation, wide, tfl.PPOConfig(hidden=(), learning_rate=0))
    for value in (90.0, 110.0):
        seen = {"x": [[value]] * 3, "action_mask": [[1]] * 3}
        agent.train(tfl.Experience(seen, [[0.0]] * 3, [0] * 3, seen, [1] * 3, [0] * 3))
    agent.trainable_variables[1].assign([[1.0]])  # The action is now what the network sees.
    agent.save(tmp_path)
    inputs = inputs_of(agent, {"x": [[110.0]], "action_mask": [[1]]})
    assert inputs.observation["x"].numpy() == pytest.approx(1.0)
    for policy in (agent.policy, tfl.load(tmp_path).policy):
        assert policy.act({"x": [110.0], "action_mask": [1]})[0] == pytest.approx([1.0])
    steps = [{"observation_x": ([110.0], "float32")}]
    (output,) = play_export(agent, [{"state": 0, "steps": steps}], "litert", tmp_path)
    assert output["action"] == pytest.approx([1.0])
