"""A config is plain data. Unset settings come from the stored run, or else from the defaults."""

import dataclasses
import functools
import logging
import pickle

import keras
import numpy as np
import pytest
from gymnasium import spaces

import tfagents_lite as tfl
from benchmarks.pinned import PINNED
from tests.parts.test_own_algorithms import Average
from tests.tasks import RAW, UNIT, Counter, Sampled, same_weights, spaces_of
from tfagents_lite.settings.defaults import RunFacts
from tfagents_lite.settings.resolution import resolve
from tfagents_lite.specs.interface import Interface

TWO = spaces.Discrete(2)
IDLE = {"warmup_steps": 10**6, "collect_steps": 6}
train = functools.partial(tfl.train, progress=False)


def resolved(kind, given=(), factories=()):
    return resolve(kind, dict(given), Interface(UNIT, UNIT), factories)


def test_configs_that_build_different_agents_differ_and_survive_copying():
    plain, asked = tfl.PPOConfig(), tfl.PPOConfig(normalize_observations=True)
    assert plain != asked and repr(asked) == "PPOConfig(normalize_observations=True)"
    for config, is_normalized in ((plain, False), (asked, True)):
        made = resolved(tfl.PPOConfig, dataclasses.asdict(config), factories=["actor_network"])
        for copy in (dataclasses.replace(config, clip=0.1), made):
            agent = tfl.PPO(UNIT, TWO, copy, actor_network=lambda: keras.layers.Dense(2))
            assert agent.agent_core.preprocessor.options.normalize_on_request == is_normalized


def test_an_unset_number_can_be_read_and_stays_unset():
    config = pickle.loads(pickle.dumps(dataclasses.replace(tfl.PPOConfig(), epochs=2)))
    assert config.rollout_steps == 512 and config != dataclasses.replace(config, rollout_steps=512)
    long_run = RunFacts(steps=10**6)
    for given, steps in ((config, 2048), (dataclasses.replace(config, rollout_steps=512), 512)):
        made = resolve(tfl.PPOConfig, dataclasses.asdict(given), Interface(UNIT, TWO), (), long_run)
        assert made.rollout_steps == steps and type(made.batch_size) is int


def test_none_is_a_value_and_not_unset():
    assert resolved(tfl.DQNConfig, {"learning_rate": 0.2}).final_learning_rate == 0.01
    assert resolved(tfl.DQNConfig, {"final_learning_rate": None}).final_learning_rate is None


@pytest.mark.parametrize(
    ("given", "factories", "expected"),
    [
        ({}, [], {"batch_norm": True, "target_critics": True, "quantiles": 8}),
        ({"layer_norm": True}, [], {"batch_norm": False}),
        ({"batch_norm": True}, [], {"layer_norm": False, "target_critics": False}),
        ({"train_every": 1000}, [], {"collect_steps": 1000}),
        ({"quantiles": 1}, [], {"dropped_quantiles": 0}),
        ({"dropped_quantiles": 9}, [], {"quantiles": 36}),
        ({"hindsight": 4}, [], {"n_step": 1}),
        ({}, ["optimizer"], {"final_learning_rate": None}),
        ({}, ["critic_network"], {"batch_norm": False, "layer_norm": False, "quantiles": None}),
        ({}, ["critic_network"], {"normalize_rewards": False, "normalize_custom_inputs": False}),
    ],
)
def test_a_default_gives_way_to_what_was_given(given, factories, expected):
    config = resolved(tfl.SACConfig, given, factories=factories)
    assert {name: getattr(config, name) for name in expected} == expected


def test_a_run_settles_what_follows_from_its_length_and_says_so(caplog):
    agent = tfl.PPO(*spaces_of(Counter), {"hidden": (), "epochs": 1})
    variables = agent.variables
    with caplog.at_level(logging.INFO, "tfagents_lite"):
        run = tfl.train(agent, Counter, steps=10**6, num_envs=8, callbacks=[lambda run: run.stop()])
    assert (run.steps, agent.config.rollout_steps) == (2048, 256)
    assert agent.config.learning_rate < 1e-3 and agent.variables is variables
    assert "rollout_steps=256" in caplog.text


def test_a_resume_takes_what_is_unset_from_the_run_and_rebuilds_in_place(tmp_path):
    first = tfl.DQN(*spaces_of(Counter), IDLE | {"hidden": (3,), "layer_norm": False})
    train(first, Counter, steps=6, root_dir=tmp_path)
    agent = tfl.DQN(*spaces_of(Counter))
    policy = agent.policy
    train(agent, Counter, steps=12, root_dir=tmp_path)
    assert agent.config == first.config and same_weights(agent, first)
    seen = [[1.0]]
    assert (policy.inspect(seen)["q_values"] == first.policy.inspect(seen)["q_values"]).all()


def test_a_refused_resume_leaves_the_agent_as_it_was(tmp_path):
    train(tfl.DQN(*spaces_of(Counter), IDLE | {"hidden": ()}), Counter, steps=6, root_dir=tmp_path)
    agent = tfl.DQN(*spaces_of(Counter), {"discount": 0.5})
    config, variables, values = agent.config, agent.variables, agent.policy.inspect([[1.0]])
    with pytest.raises(tfl.UserError, match=r"holds: discount is 0.5 but was 0.99\. "):
        train(agent, Counter, steps=12, root_dir=tmp_path)
    assert agent.config == config and agent.variables is variables
    assert agent.policy.inspect([[1.0]])["value"] == values["value"]


def test_a_replay_that_the_user_filled_is_kept():
    agent = tfl.DQN(*spaces_of(Counter), IDLE | {"hidden": ()})
    agent.replay.add(tfl.record("random", Counter, episodes=1))
    train(agent, Counter, steps=10**6, callbacks=[lambda run: run.stop()])
    assert len(agent.replay) == 3 + 6


def test_a_users_field_is_the_users():
    @dataclasses.dataclass
    class Config(Average.config_type):
        actor_delay: int = 5
        layer_norm: str = "mine"
        limit: float = float("nan")  # It never equals itself, which must not look like a change.

    agent = tfl.Agent(type("Own", (Average,), {"config_type": Config}), *spaces_of(Counter))
    assert agent.exploration() == 1  # It still warms up.
    assert agent.config.layer_norm == "mine"
    variables = agent.variables
    train(agent, Counter, steps=2)
    assert agent.variables is variables


@pytest.mark.parametrize("name", ["learning_rate", "final_learning_rate"])
def test_a_rate_that_an_optimizer_would_ignore_is_refused(name):
    config = {name: 0.5, "hidden": ()}
    agent = tfl.PPO(UNIT, TWO, config, optimizer=keras.optimizers.SGD)
    with pytest.raises(tfl.UserError, match=f"^{name} does not apply"):
        train(agent, Sampled(UNIT, TWO), steps=8)


@pytest.mark.parametrize("kind", PINNED)
def test_timed_workloads_leave_no_setting_unset(kind):
    fields = dataclasses.fields(getattr(tfl, f"{kind}Config"))
    assert PINNED[kind].keys() == {field.name for field in fields}, "See benchmarks/pinned.py."


@pytest.mark.parametrize(("given", "goes_on"), [({}, True), ({"schedule_steps": 60}, False)])
@pytest.mark.parametrize("how", ["folder", "again", "logs"])
def test_an_extended_run_learns_unless_its_schedule_was_given(how, given, goes_on, tmp_path):
    config = {"hidden": (), "final_learning_rate": 0, "warmup_steps": 0, "collect_steps": 12}
    agent = tfl.DQN(*spaces_of(Counter), config | given | {"normalize_observations": False})
    logs = tfl.record("random", Counter, episodes=2)
    weights = []
    for steps in (60, 120):
        if how == "logs":
            tfl.train_offline(agent, logs, updates=steps, root_dir=tmp_path, progress=False)
        else:
            train(agent, Counter, steps=steps, root_dir=tmp_path if how == "folder" else None)
        weights.append(agent.trainable_variables[0].numpy())
    assert np.array_equal(*weights) != goes_on
    if how != "logs":  # The other schedules keep their length.
        assert agent.counters.schedule_steps == 60


@pytest.mark.parametrize(("given", "n_steps"), [({}, [4, 1, 4]), ({"n_step": 2}, [2, 2, 2])])
def test_n_step_suits_each_runs_data_unless_it_was_given(given, n_steps, tmp_path):
    config = IDLE | RAW | {"hidden": (), "learning_rate": 0, "discount": 1, "huber_delta": 99}
    first = tfl.DQN(*spaces_of(Counter), config | given)
    first.set_weights([0 * weights for weights in first.get_weights()])
    train(first, Counter, steps=6, root_dir=tmp_path)
    agent, logs = tfl.load(tmp_path), tfl.record("random", Counter, episodes=1)
    # Its steps pay 1, 2 and 3, and all values are 0. Two-step returns are 3, 5 and 3.
    squares = [1, 4, 9] if n_steps[1] == 1 else [9, 25, 9]
    assert agent.train(logs).loss == pytest.approx(np.mean(squares) / 2)
    found = [agent.config.n_step]
    train(agent, Counter, steps=6)
    tfl.train_offline(agent, logs, updates=1, progress=False)
    found.append(agent.config.n_step)
    train(agent, Counter, steps=6)
    assert [*found, agent.config.n_step] == n_steps and len(agent.replay) == 12
