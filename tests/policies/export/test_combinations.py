"""Every kind of agent, space and network gives its own actions in every format."""

import functools

import keras
import numpy as np
import pytest
from gymnasium import spaces

import tfagents_lite as tfl
from tests.tasks import UNIT, Sampled, spaces_of
from tests.test_conformance import ACTIONS, NETWORKS, OBSERVATIONS, REINFORCE
from tfagents_lite.importing import import_function
from tfagents_lite.policies.export.exported_policy import ExportedPolicy

FOUR = spaces.Discrete(4)
PIXELS = spaces.Box(0, 255, (40, 40, 3), np.uint8)


def team(space):
    return spaces.Tuple([space, space])


def case(kind, observation, action, masks="info", factories=None, **config):
    observation = OBSERVATIONS[observation]() if isinstance(observation, str) else observation
    action = ACTIONS[action]() if isinstance(action, str) else action
    env = functools.partial(Sampled, observation, action, masks, lengths=(3, 6))
    return kind, env, config, factories or {}


def network(factory):
    if isinstance(factory, str):
        factory = import_function(f"networks/{factory}")
    return {"network": factory}


def activations():
    names = ("gelu", "silu", "elu", "selu", "softplus", "leaky_relu", "mish", "tanh")
    return keras.Sequential([keras.layers.Dense(8, name) for name in names])


ITEMS = spaces.Dict(items=spaces.Sequence(UNIT), Budget=UNIT)
KINDS = spaces.Dict(items=spaces.Sequence(spaces.Discrete(2)))  # Many elements are equal.
GRAPH = spaces.Graph(UNIT, UNIT)
PICK = spaces.Dict(item=spaces.Discrete(12), pace=UNIT)
CASES = {
    "nested": case(tfl.PPO, "nested", "choices", "observation", memory="lstm", feed_previous=True),
    "graph": case(tfl.DQN, "graph", "choices", quantiles=3),
    "sequence": case(tfl.SAC, "sequence", "mixed", memory="gru"),
    "text_one_of": case(tfl.TD3, "text_one_of", "box", None),
    "small_image": case(tfl.IQL, "image", "mixed"),
    "pixels": case(tfl.DQN, PIXELS, "discrete", None),
    "point_at_set": case(tfl.PPO, ITEMS, PICK, None, point_at=("item:items",)),
    "point_at_equals": case(tfl.DQN, KINDS, spaces.Discrete(6), None, point_at=("action:items",)),
    "point_at_node": case(tfl.BC, GRAPH, FOUR, None, point_at=("action:observation",)),
    "qmix": case(tfl.DQN, team(UNIT), team(FOUR), multiagent_networks="shared", mixer="qmix"),
    "team": case(tfl.PPO, team(UNIT), team(UNIT), None, multiagent_networks="separate"),
    "crossq": case(tfl.SAC, UNIT, "box", None, batch_norm=True),
    "ucb": case(tfl.LinearBandit, "nested", "choices", strategy="ucb"),
    "thompson": case(
        tfl.LinearBandit, ITEMS, FOUR, None, strategy="thompson", point_at=("action:items",)
    ),
    "own_algorithm": case(functools.partial(tfl.Agent, REINFORCE), UNIT, "mixed"),
    "keras3": case(tfl.PPO, "graph", "discrete", factories=network(NETWORKS["keras3"])),
    "tf_keras": case(tfl.SAC, "text_one_of", "mixed", factories=network(NETWORKS["tf_keras"])),
    "module": case(tfl.DQN, "nested", "discrete", factories=network(NETWORKS["module"])),
    "attention": case(tfl.PPO, "sequence", FOUR, factories=network("attention.py:build")),
    "graph_network": case(
        tfl.PPO,
        spaces.Dict(graph=GRAPH),
        FOUR,
        factories=network("graph_network.py:build"),
    ),
    "residual_cnn": case(tfl.DQN, PIXELS, FOUR, factories=network("residual_cnn.py:build")),
    "activations": case(tfl.PPO, UNIT, UNIT, None, factories=network(activations)),
}


def shaken(kind, env, config, factories):
    """An agent whose biases and last layers are not zero, as after training."""
    agent = kind(*spaces_of(env), {"hidden": (8,)} | config, **factories)
    rng = np.random.default_rng(0)
    for variable in agent.trainable_variables:
        variable.assign_add(rng.normal(0, 0.05, variable.shape).astype(np.float32))
    return agent


@pytest.mark.parametrize("format", ["onnx", "litert", "saved_model"])
@pytest.mark.parametrize("name", CASES)
@pytest.mark.slow(but=["graph-onnx", "point_at_set-onnx"])
def test_an_export_gives_the_agents_actions(name, format, tmp_path):
    env = CASES[name][1]
    agent = shaken(*CASES[name])
    tfl.export(agent, tmp_path / "policy", format=format, masked=bool(env().masks), inspect=True)
    exported = ExportedPolicy(tmp_path / "policy", None)
    game, state, reward = env(), None, 0.0
    observation, info = game.reset(seed=0)
    for _ in range(12):
        while isinstance(observation, dict) and observation.get("items") == ():
            observation, info = game.reset()  # There is nothing to point at.
        arguments = {"mask": info.get("action_mask"), "reward": reward}
        action, next_state = agent.policy.act(observation, state, **arguments)
        theirs, their_state = exported.act(observation, state, **arguments)
        flat = [spaces.flatten(game.action_space, each) for each in (theirs, action)]
        if name != "point_at_equals":
            np.testing.assert_allclose(*flat, atol=1e-4)
        else:
            assert observation["items"][theirs] == observation["items"][action]
        np.testing.assert_allclose(their_state, next_state, atol=1e-4)
        observation, reward, _, _, info = game.step(theirs)
        state = next_state
