import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces

import tfagents_lite as tfl

SPACES = (spaces.Box(-1, 1, ()), spaces.Discrete(2))


@pytest.fixture
def logs(tmp_path):
    seen = np.linspace(-1, 1, 40)
    table = pd.DataFrame({"episode": np.arange(40) % 10, "observation": seen, "action": seen > 0})
    batch = tfl.SequenceBatch.from_table(table, *SPACES, reward=None, terminated=True)
    batch.save(tmp_path / "logs.zip")
    return tfl.SequenceBatch.load(tmp_path / "logs.zip").shuffle(0)


def test_what_needs_rewards_refuses_logs_without_them(logs, tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    assert logs.steps == 40 and np.isnan(logs.rewards).all()
    with pytest.raises(tfl.UserError, match="IQL needs rewards"):
        tfl.train_offline(tfl.IQL(*SPACES, {"hidden": ()}), logs, updates=1)
    with pytest.raises(tfl.UserError, match="evaluate_offline needs rewards"):
        tfl.evaluate_offline("random", logs)
    with pytest.raises(tfl.UserError, match="Minari needs rewards"):
        logs.to_minari("unpaid-v0")


def test_a_users_own_loop_is_refused_likewise(logs):
    replay = tfl.ReplayBuffer(100)
    replay.add(logs)
    for agent, experience in [(tfl.PPO, logs), (tfl.DQN, logs), (tfl.DQN, replay.sample(4))]:
        with pytest.raises(tfl.UserError, match=f"{agent.__name__} needs rewards"):
            agent(*SPACES, {"hidden": ()}).train(experience)
    remembering = tfl.BC(*SPACES, {"hidden": (), "memory": "gru", "feed_previous": True})
    with pytest.raises(tfl.UserError, match="feed_previous needs rewards"):
        remembering.train(logs)


def test_bc_learns_and_resumes_without_rewards(logs, tmp_path):
    for updates in (100, 200):
        agent = tfl.BC(*SPACES, {"hidden": (), "learning_rate": 0.05, "batch_size": 16})
        options = {"root_dir": tmp_path / "run", "validation_share": 0.2, "log_every": 100}
        run = tfl.train_offline(agent, logs, updates=updates, **options)
    assert run.history[-1]["validation/loss"] < 0.3
    assert np.isfinite(agent.train(logs).loss)
