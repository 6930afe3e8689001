"""What a new run refuses in an environment, a run of format 3 goes on with."""

import gymnasium as gym
import numpy as np
import pytest

import tfagents_lite as tfl
from tests.collectors.test_tensorflow_envs import Frozen
from tests.environments.test_open_spiel import agent_for
from tfagents_lite.storage.migrations import FORMAT_3
from tfagents_lite.training import prior_run


def normalised():
    return gym.wrappers.NormalizeObservation(gym.make("CartPole-v1"))


def frozen():
    return Frozen(lambda env: np.random.uniform())


@pytest.mark.parametrize("is_offline", [False, True])
@pytest.mark.parametrize(("make", "text"), [(normalised, "statistics"), (frozen, "traced once")])
def test_an_older_run_trains_and_evaluates_with_a_warning(
    make, text, is_offline, monkeypatch, caplog
):
    env = make()
    agent = tfl.DQN(env.observation_space, env.action_space, {"hidden": (), "batch_size": 2})
    options = {"eval_env": lambda: make(), "eval_episodes": 1, "progress": False}

    def train():
        if not is_offline:
            return tfl.train(agent, make, steps=4, eval_every=4, **options)
        plain = "CartPole-v1" if make is normalised else Frozen(lambda env: 0)
        return tfl.train_offline(agent, tfl.record("random", plain, steps=9), updates=1, **options)

    with pytest.raises(tfl.UserError, match=text):
        train()
    monkeypatch.setattr(prior_run, "NONE", prior_run.PriorRun(FORMAT_3, {}))
    assert "eval/return" in train().history[-1]
    assert text in caplog.text


@pytest.mark.parametrize("game", ["leduc_poker", "liars_dice"])
def test_an_older_run_resumes_on_the_observation_tensor(game, tmp_path, monkeypatch):
    options = {"env": f"open_spiel:{game}", "root_dir": tmp_path, "progress": False}
    with monkeypatch.context() as patch:
        patch.setattr(prior_run, "NONE", prior_run.PriorRun(FORMAT_3, {}))
        tfl.train(agent_for(game, information_state=False), steps=4, **options)
    agent = agent_for(game, information_state=True)  # What the same program now builds.
    assert tfl.train(agent, steps=200, **options).exact
    assert agent.policy.interface.observation_spec.dtype == np.float64
