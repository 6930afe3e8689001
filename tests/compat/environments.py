"""Environments as TF-Agents' users write them, habits included."""

import collections
import random

import numpy as np

from tfagents_lite.compat import array_spec, py_environment
from tfagents_lite.compat import time_step as ts


class Cards(py_environment.PyEnvironment):
    """Draw (0) or stop (1), and get close to 21. It skips the constructor and resets itself."""

    def __init__(self, goal=21):
        self._goal = goal
        self._total = 0
        self._over = False

    def action_spec(self):
        return array_spec.BoundedArraySpec(shape=(), dtype=np.int32, minimum=0, maximum=1)

    def observation_spec(self):
        return array_spec.BoundedArraySpec(shape=(1,), dtype=np.int32, minimum=0, name="total")

    def _reset(self):
        self._total = 0
        self._over = False
        return ts.restart(np.array([0], np.int32))

    def _step(self, action):
        if self._over:
            return self.reset()
        if action.item() == 0:
            self._total += np.random.randint(1, 6) + random.randint(0, 5)
        seen = np.array([self._total], np.int32)
        self._over = action == 1 or self._total >= self._goal
        if not self._over:
            return ts.transition(seen, reward=0.0, discount=1.0)
        bust = self._total > self._goal
        return ts.termination(seen, -self._goal if bust else self._total - self._goal)


Order = collections.namedtuple("Order", ["side", "sizes", "extras"])
Quote = collections.namedtuple("Quote", ["price", "open"])


class Desk(py_environment.PyEnvironment):
    """Nests of every kind, a generator of its own, an info and a time limit."""

    def __init__(self):
        super().__init__(handle_auto_reset=True)
        self.rng = np.random.RandomState()
        self.orders = []

    def seed(self, seed):
        self.rng.seed(seed)

    def observation_spec(self):
        quote = Quote(array_spec.ArraySpec((2,), np.float32), array_spec.ArraySpec((), bool))
        return {"quote": quote, "day": [array_spec.BoundedArraySpec((), np.int64, 0, 3)]}

    def action_spec(self):
        return Order(
            side=array_spec.BoundedArraySpec((), np.int32, -1, 1),
            sizes=array_spec.BoundedArraySpec((2,), np.int32, [1, 10], [2, 12]),
            extras={"limit": [array_spec.BoundedArraySpec((1,), np.float32, 2, 5)]},
        )

    def get_info(self):
        return {"day": self.day}

    def render(self, mode="rgb_array"):
        return np.full((8, 8, 3), 60 * self.day, np.uint8)

    def _seen(self):
        quote = Quote(self.rng.rand(2).astype(np.float32), np.array(True))
        return {"quote": quote, "day": [np.array(self.day)]}

    def _reset(self):
        self.day = 0
        return ts.restart(self._seen())

    def _step(self, action):
        self.orders.append(action)
        self.day += 1
        return (ts.truncation if self.day == 3 else ts.transition)(self._seen(), action.side)


class Rows(py_environment.PyEnvironment):
    """A batch in which row i lasts `lengths[i]` steps, and pays its action."""

    def __init__(self, lengths=(1, 2, 3), restarts_rows=True):
        super().__init__()
        self._lengths = np.array(lengths)
        self._restarts_rows = restarts_rows

    @property
    def batched(self):
        return True

    @property
    def batch_size(self):
        return len(self._lengths)

    def observation_spec(self):
        return {"time": array_spec.ArraySpec((), np.float32)}

    def action_spec(self):
        return array_spec.BoundedArraySpec((), np.int32, 5, 6)

    def _reset(self):
        self._time = np.zeros(self.batch_size, np.float32)
        return ts.restart({"time": self._time}, batch_size=self.batch_size)

    def _step(self, action):
        assert action.dtype == np.int32
        first = (self._time == self._lengths) & self._restarts_rows
        self._time = np.where(first, 0, self._time + 1)
        last = self._time == self._lengths
        kind = np.select([first, last], [ts.StepType.FIRST, ts.StepType.LAST], ts.StepType.MID)
        reward = np.float32(action * ~first)
        return ts.TimeStep(kind, reward, np.float32(~last), {"time": self._time})
