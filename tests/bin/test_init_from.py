"""--init_from reads stored weights as they were trained, or refuses."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import tfagents_lite as tfl
from tests.tasks import UNIT, Sampled

SEEN = {"price": np.float32([[0.5, -1]]), "stock": np.float32([[1, 0.2]])}


def shop(key="stock") -> gym.Env:
    return Sampled(spaces.Dict({"price": UNIT, key: UNIT}), spaces.Discrete(2))


@pytest.fixture
def start(call, tmp_path):
    """Starts a run that learns nothing from a stored agent, and returns any error."""

    def run(source, *flags):
        source.save(tmp_path / "source")
        common = ["--env=tests.bin.test_init_from:shop", "--steps=4", "--warmup_steps=1e6"]
        folders = [f"--init_from={tmp_path}/source", f"--root_dir={tmp_path}/run"]
        return call("train", *common, "--collect_steps=4", *folders, *flags)

    return run


def agent(kind, **config):
    return kind(shop().observation_space, spaces.Discrete(2), {"hidden": (5,)} | config, seed=4)


def test_settings_that_are_not_given_come_from_the_source(start, tmp_path):
    source = agent(tfl.DQN, activation="tanh", layer_norm=False, learning_rate=0.5)
    for _ in range(2):  # The second time, it resumes.
        assert not start(source, "--agent=dqn")
    started = tfl.load(tmp_path / "run")
    values = (each.policy.inspect(SEEN)["q_values"] for each in (source, started))
    np.testing.assert_array_equal(*values)
    assert started.config.learning_rate != 0.5  # It gives no weight its meaning.


def test_a_setting_that_contradicts_the_weights_is_refused(start):
    error = start(agent(tfl.DQN, activation="tanh"), "--agent=dqn", "--activation=relu")
    assert "activation is 'relu', but the stored agent was trained with 'tanh'" in error


@pytest.mark.parametrize(("source", "kind"), [(tfl.DQN, "dqn"), (tfl.BC, "sac")])
def test_a_renamed_key_is_refused(start, source, kind):
    error = start(agent(source), f"--agent={kind}", '--env_kwargs={"key": "available"}')
    assert '["stock"]' in error and '["available"]' in error


def test_moved_says_where_a_key_went(start, tmp_path):
    source = agent(tfl.DQN)
    flags = ["--agent=dqn", '--env_kwargs={"key": "left"}', '--moved={"stock": "left"}']
    assert "has no best agent" in start(source, *flags, "--best")
    assert not start(source, *flags)
    values = tfl.load(tmp_path / "run").policy.inspect(
        {"price": SEEN["price"], "left": SEEN["stock"]}
    )
    np.testing.assert_allclose(
        values["q_values"], source.policy.inspect(SEEN)["q_values"], atol=1e-5
    )
