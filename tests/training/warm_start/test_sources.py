"""A warm start from a run's files, and its first steps."""

import numpy as np
import pytest

import tfagents_lite as tfl
from tests.tasks import spaces_of
from tests.training.shop import Shop
from tests.training.test_callbacks import idler
from tests.training.test_resume import train


def test_it_starts_from_the_last_the_best_or_any_checkpoint(tmp_path):
    def mark(run):
        run.agents[""].algorithm.q.variables[0].assign_add(ones)
        run.log({"score": -abs(run.steps - 12)})

    agent = idler()
    start = agent.algorithm.q.variables[0].numpy()
    ones = np.ones_like(start)
    options = {"callbacks": [mark], "best_metric": "score", "checkpoint_every": 6}
    train(agent, Shop, steps=18, root_dir=tmp_path, **options)
    first = tmp_path / "checkpoints/step-000000000006.zip"
    for source, best, marks in ((first, False, 1), (tmp_path, True, 2), (str(tmp_path), False, 3)):
        started = tfl.warm_start(tfl.DQN, source, best=best)
        np.testing.assert_allclose(started.algorithm.q.variables[0], start + marks, atol=1e-5)
    with pytest.raises(tfl.UserError, match="needs a run's folder"):
        tfl.warm_start(tfl.DQN, agent, best=True)


def test_a_dqn_collects_with_its_policy_from_the_first_step(tmp_path):
    old = tfl.DQN(*spaces_of(Shop), {"hidden": ()})
    assert old.exploration() == 1
    tfl.warm_start(tfl.DQN, old).save(tmp_path)
    assert tfl.load(tmp_path).exploration() == pytest.approx(0.02)
    assert tfl.warm_start(tfl.DQN, old, {"epsilon_start": 0.5}).exploration() == 0.5
