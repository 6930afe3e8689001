import concurrent.futures
import functools
import sys
import threading
import time

import gymnasium as gym
import keras
import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from gymnasium import spaces

import tfagents_lite as tfl
from tests.networks.heads.test_custom import returning
from tests.tasks import RAW, UNIT, Party, Sampled, ThreeMoves, spaces_of
from tfagents_lite.policies.actors import Actor

TWO, THREE = spaces.Discrete(2), spaces.Discrete(3)
MIXED = spaces.Dict(gear=spaces.Discrete(3, start=4), push=spaces.Box(0, 9, (2,)))


class Endless(gym.Env):
    observation_space = spaces.Discrete(1)

    def __init__(self, action_space):
        self.action_space = action_space

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, 1.0, False, False, {}


REPLAY = {"warmup_steps": 64, "collect_steps": 256, "train_every": 1, "tau": 0.1}


@pytest.mark.parametrize(
    ("kind", "action", "steps", "options"),
    [
        ("DQN", TWO, 5000, REPLAY | {"target_update_interval": 1}),
        ("PPO", TWO, 20_000, {"rollout_steps": 100}),
        ("SAC", UNIT, 5000, REPLAY | {"initial_temperature": 1e-6}),
    ],
)
@pytest.mark.slow(but=["DQN-action0-5000-options0", "PPO-action1-20000-options1"])
def test_values_are_in_the_units_of_the_reward(kind, action, steps, options):
    def env():
        return gym.wrappers.TimeLimit(Endless(action), 40)

    shared = {"discount": 0.98, "hidden": (16,), "batch_size": 32, "learning_rate": 1e-2}
    agent = getattr(tfl, kind)(*spaces_of(env), shared | {"final_learning_rate": 0} | options)
    tfl.train(agent, env, steps=steps, progress=False)
    assert agent.policy.inspect([0])["value"] == pytest.approx([50], abs=1)


@functools.cache
def recurrent_ppo():
    config = tfl.PPOConfig(memory="gru", feed_previous=True, hidden=(8,), epochs=1)
    agent = tfl.PPO(spaces.Dict(x=UNIT, n=THREE), MIXED, config)
    env = functools.partial(Sampled, spaces.Dict(x=UNIT, n=THREE), MIXED, "info")
    agent.train(tfl.Collector(env, agent.policy).collect(32))
    return agent


def rows(count):
    rng = np.random.default_rng(count)
    seen = {"x": rng.normal(size=(count, 2)).astype(np.float32), "n": rng.integers(3, size=count)}
    return seen, np.arange(3) != rng.integers(3, size=(count, 1))


def test_a_batch_acts_as_its_rows_do_and_any_size_takes_one_graph(monkeypatch):
    policy, (seen, mask) = recurrent_ppo().policy, rows(5)
    _, state = policy.act_batch(seen, mask=mask)
    actions, later = policy.act_batch(seen, state, mask=mask, reward=np.arange(5))
    shown = policy.inspect(seen, state, mask=mask, reward=np.arange(5))
    for i in range(5):
        action, own = policy.act(
            {k: v[i] for k, v in seen.items()}, state[i], mask=mask[i], reward=i
        )
        assert (
            action["gear"] == actions["gear"][i] == 4 + shown["probabilities"]["gear"][i].argmax()
        )
        np.testing.assert_allclose(
            [actions["push"][i], shown["mean"]["push"][i]], [action["push"]] * 2, 1e-5
        )
        np.testing.assert_allclose(later[i], own, atol=1e-5)
    assert not shown["probabilities"]["gear"][~mask].any()
    monkeypatch.setattr(tf, "function", None)
    seen, mask = rows(10_000)
    explored, _ = policy.act_batch(seen, mask=mask, greedy=False)
    assert mask[np.arange(10_000), explored["gear"] - 4].all()
    assert policy.inspect(seen, mask=mask)["value"].shape == (10_000,)


@pytest.mark.parametrize("form", ["saved_model", "litert"])
def test_an_export_carries_the_same_values(form, tmp_path):
    agent, (seen, mask) = recurrent_ppo(), rows(1)
    tfl.export(agent, tmp_path / "policy", format=form, inspect=True)
    if form == "litert":
        act = Interpreter(str(tmp_path / "policy")).get_signature_runner()
    else:
        model = tf.saved_model.load(str(tmp_path / "policy"))
        act = model.signatures["serving_default"]
    memory = {
        "state": np.zeros((1, agent.policy.policy_spec.memory_size), "f"),
        "reward": np.zeros(1, "f"),
    }
    outputs = act(observation_x=seen["x"], observation_n=seen["n"], action_mask=mask, **memory)
    shown = agent.policy.inspect(seen, mask=mask)
    expected = {
        "value": shown["value"],
        "probabilities_gear": shown["probabilities"]["gear"],
        "mean_push": shown["mean"]["push"],
        "std_push": shown["std"]["push"],
    }
    assert outputs.keys() == {*expected, "action_gear", "action_push", "next_state"}
    for name, values in expected.items():
        np.testing.assert_allclose(outputs[name], values, atol=1e-5)


def test_joint_q_values_show_each_choice_with_the_others_at_their_best():
    agent = tfl.DQN(TWO, spaces.Tuple([TWO, THREE]), tfl.DQNConfig(hidden=(), dueling=False, **RAW))
    agent.set_weights([np.zeros((2, 6)), [1.0, 5, 2, 4, 3, 9]] * 2)
    first, second = agent.policy.inspect([0], mask=np.array([[1, 1, 1, 1, 0]]))["q_values"]
    assert (first.tolist(), second.tolist()) == ([[5, 4]], [[4, 5, -np.inf]])


def test_a_value_that_cannot_be_known_is_left_out():
    plain, central = tfl.PPO(TWO, TWO), tfl.PPO(TWO, TWO, state_space=Party.state_space)
    assert plain.policy.inspect([0]).keys() == {"probabilities", "value"}
    assert plain.policy.snapshot().inspect([0]).keys() == {"probabilities"}
    assert central.policy.inspect([0]).keys() == {"probabilities"}


@pytest.mark.parametrize("form", ["saved_model", "litert"])
def test_an_export_never_takes_a_forbidden_action(form, tmp_path):
    agent = tfl.DQN(spaces.Box(-1, 1, (3,)), THREE, q_network=returning(tf.identity))
    tfl.export(agent, tmp_path / "policy", format=form, masked=True)
    if form == "litert":
        act = Interpreter(str(tmp_path / "policy")).get_signature_runner()
    else:
        model = tf.saved_model.load(str(tmp_path / "policy"))
        act = model.signatures["serving_default"]
    for value in (np.nan, -np.inf, -1e30):
        outputs = act(observation=np.full((1, 3), value, "f"), action_mask=np.bool([[0, 1, 1]]))
        assert outputs["action"][0] != 0


@pytest.mark.parametrize("acting", ["litert", "tensorflow"])
def test_threads_share_a_policy_and_its_snapshots(acting):
    agent = tfl.DQN(UNIT, TWO, {"acting": acting}, q_network=lambda: keras.layers.Dense(2))
    agent.networks["q"].set_weights([1 - np.eye(2), np.zeros(2)])
    contrary = agent.policy.snapshot()
    agent.networks["q"].set_weights([np.eye(2), np.zeros(2)])

    def answers(policy, hot):
        return {policy.act(np.eye(2)[hot])[0] for _ in range(1500 if acting == "litert" else 100)}

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with concurrent.futures.ThreadPoolExecutor(3) as pool:
            found = list(pool.map(answers, [agent.policy, agent.policy, contrary], [0, 1, 0]))
    finally:
        sys.setswitchinterval(interval)
    assert found == [{0}, {1}, {1}]


def test_a_thread_gets_no_old_weights_while_another_reads_the_new(monkeypatch):
    agent = tfl.DQN(UNIT, TWO, tfl.DQNConfig(hidden=(), dueling=False, **RAW))
    weights, is_reading = agent.policy.graph.weights, threading.Event()
    weights.read()
    agent.variables[1].assign([7.0, 7.0])

    def read_slowly():
        is_reading.set()
        time.sleep(0.1)
        return weights.tensor()

    monkeypatch.setattr(weights, "_read", read_slowly)
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        pool.submit(weights.read)
        assert is_reading.wait(10)
        assert 7 in weights.read()


def test_holding_the_variables_costs_nothing_and_assignments_are_seen():
    agent = tfl.DQN(UNIT, TWO, tfl.DQNConfig(hidden=(), dueling=False, **RAW))
    bias = agent.variables[1]
    assert agent.policy.parameters().weights is agent.policy.parameters().weights
    in_a_graph = tf.function(bias.assign)
    writes = [bias.assign, lambda v: bias[:].assign(v), in_a_graph, in_a_graph]
    for i, write in enumerate(writes):
        write(tf.one_hot(i % 2, 2, 99.0))
        assert agent.policy.act([0.0, 0.0])[0] == i % 2


@pytest.mark.parametrize(("given", "share"), [({"snapshot_epsilon": 0}, 0.25), ({}, 0.325)])
def test_dqns_snapshots_in_self_play_move_at_random_by_snapshot_epsilon(given, share):
    moves = []

    class Watched(ThreeMoves):
        def step(self, action):
            moves.append((self.agent_selection, action))
            super().step(action)

    config = tfl.DQNConfig(warmup_steps=10**6, train_every=3)
    agent = tfl.DQN(spaces.Discrete(4), TWO, config, q_network=returning(lambda x: x[:, :2] * 0))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tfl.RandomPolicy, "actor", lambda _, rows: Zeros())
        tfl.train(
            agent,
            Watched,
            steps=3000,
            self_play=tfl.SelfPlay(max_interval=3, **given),
            progress=False,
        )
    # The learner plays half of the moves, at random. A snapshot's best action is 0.
    assert np.mean([action for _, action in moves if action is not None]) == pytest.approx(
        share, abs=0.03
    )


class Zeros(Actor):
    def decide(self, frames, noise, seen):
        return np.zeros((len(noise), 1), np.float32)
