"""A per-arm bandit's `num_actions` rules out the arms that do not exist."""

import contextlib
import functools

import numpy as np
import pytest

import tfagents_lite as tfl
from tfagents_lite.collectors.pool import RunnerPool
from tfagents_lite.compat import py_environment
from tfagents_lite.compat import time_step as ts
from tfagents_lite.compat.array_spec import ArraySpec, BoundedArraySpec
from tfagents_lite.storage.migrations import FORMAT_3


class Shelf(py_environment.PyEnvironment):
    def __init__(self, rows=(), most=3):
        self.rows, self.most = rows, most

    batched = property(lambda self: bool(self.rows))
    batch_size = property(lambda self: self.rows[0] if self.rows else None)

    def observation_spec(self):
        return {"per_arm": ArraySpec((5, 1), np.float32), "num_actions": ArraySpec((), np.int32)}

    def action_spec(self):
        return BoundedArraySpec((), np.int32, 0, 4)

    def _seen(self):
        count = np.int32(np.random.randint(1, self.most + 1, self.rows))
        return {"per_arm": np.zeros((*self.rows, 5, 1), np.float32), "num_actions": count}

    def _reset(self):
        return ts.restart(self._seen(), self.batch_size)

    def _step(self, action):
        return ts.termination(self._seen(), np.zeros(self.rows))


def choices(batch):
    counts = batch.observation["num_actions"].values.numpy().tolist()
    return set(zip(counts, batch.action.values.numpy().tolist()))


@pytest.mark.parametrize("rows", [(), (2,)])
def test_only_arms_that_exist_are_chosen(rows):
    batch = tfl.record("random", functools.partial(Shelf, rows), steps=100)
    assert choices(batch) == {(1, 0), (2, 0), (2, 1), (3, 0), (3, 1), (3, 2)}


def test_more_arms_than_the_action_has_are_refused():
    with pytest.raises(tfl.UserError, match="there are 5 arms"):
        tfl.record("random", functools.partial(Shelf, most=99), steps=9)


def test_a_run_of_format_3_goes_on_without_the_mask(caplog):
    with contextlib.closing(RunnerPool(Shelf, legacy=FORMAT_3)) as runners:
        runners.matchups = [[["own"]]]
        policy = tfl.RandomPolicy(Shelf().observation_spec(), Shelf().action_spec())
        runners.add_policy("own", policy, records=True)
        runners.start(100)
        assert (1, 4) in choices(runners.finish().batches["own"])
    assert "goes on choosing among all arms" in caplog.text
