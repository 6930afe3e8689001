import functools

import numpy as np
import pytest
from gymnasium import spaces

import tfagents_lite as tfl
from tests.collectors.test_calls_and_infos import Walk, open_pool
from tests.tasks import UNIT, Counter, Sampled, ThreeMoves
from tfagents_lite.collectors import acting, unbatched_driver

NEST = spaces.Dict(a=spaces.Discrete(4, start=2), items=spaces.Sequence(UNIT), c=UNIT)
PIXELS = spaces.Box(0, 255, (2, 3), np.uint8)


class SometimesMasked(Sampled):
    """Gives a mask at every third observation, from the twelfth on."""

    count = 0

    def _observe(self):
        self.count += 1
        self.masks = "info" if self.count >= 12 and not self.count % 3 else None
        return super()._observe()


def outcomes(make, policy=None, num_envs=3):
    """Each collection's batches and episodes, and the checkpoint after it."""
    pool = open_pool(make, num_envs=num_envs)
    if policy:
        pool.add_policy("network", policy, records=True)
        pool.matchups = [[["network"]]]
    seen = []
    for ticks in (5, 1, 4, 29, 2, 37, 3):
        pool.start(ticks)
        batches, episodes, _ = pool.finish()
        seen += [{name: batch.state() for name, batch in batches.items()}, episodes, pool.state()]
    return seen


def assert_the_shortcut_changes_nothing(monkeypatch, *arguments):
    checked = []
    store = unbatched_driver.UnbatchedDriver._store
    monkeypatch.setattr(
        unbatched_driver.UnbatchedDriver, "_store", lambda *a: checked.append(1) or store(*a)
    )
    quick = outcomes(*arguments)
    with_shortcut = len(checked)
    monkeypatch.setattr(unbatched_driver, "make_shortcut", lambda *_: None)
    np.testing.assert_equal(quick, outcomes(*arguments))
    assert with_shortcut < 0.7 * (len(checked) - with_shortcut)


@pytest.mark.parametrize(
    "make, num_envs",
    [
        ("CartPole-v1", 35),
        (Walk, 2),  # Its info is read in one step of five.
        (lambda: Sampled(spaces.Box(-1, 1, (3,), np.float64), UNIT, lengths=(1, 40)), 2),
        (lambda: Sampled(PIXELS, spaces.Box(0, 1, ()), lengths=(1, 40)), 1),
        (lambda: SometimesMasked(UNIT, spaces.Discrete(3), lengths=(1, 40)), 3),
    ],
)
def test_the_shortcut_gives_the_same_batches_and_checkpoints(make, num_envs, monkeypatch):
    assert_the_shortcut_changes_nothing(monkeypatch, make, None, num_envs)


def test_it_does_so_with_a_memory(monkeypatch):
    policy = tfl.PPO(UNIT, UNIT, tfl.PPOConfig(memory="gru", memory_size=4, hidden=(4,))).policy
    make = functools.partial(Sampled, UNIT, UNIT, lengths=(1, 20))
    assert_the_shortcut_changes_nothing(monkeypatch, make, policy)


@pytest.mark.parametrize(
    "make",
    [
        ThreeMoves,
        lambda: Sampled(NEST, UNIT),
        lambda: SometimesMasked(UNIT, spaces.Discrete(3), lengths=(1, 40)),
    ],
)
def test_reusing_the_buffer_leaves_no_trace(make, monkeypatch):
    monkeypatch.setattr(acting, "FEWEST_SLOTS_TO_FREE", 0)
    reused = outcomes(make)
    monkeypatch.setattr(acting, "FEWEST_SLOTS_TO_FREE", 10**6)
    np.testing.assert_equal(reused, outcomes(make))


def test_a_bad_number_in_a_plain_array_names_its_environment_and_step():
    class Failing(Counter):
        def step(self, action):
            observation, reward, *rest = super().step(action)
            is_bad = self is envs[1] and self.episode == 1 and self.time == 2
            return observation * (np.nan if is_bad else 1e30), float(reward), *rest

    envs = [Failing(), Failing()]
    collector = tfl.Collector(iter(envs).__next__, "random", num_envs=2)
    message = r"\(environment 1\) at its step 5 \(step 2 of an episode\): observation holds NaN"
    with pytest.raises(tfl.EnvError, match=message):
        collector.collect(20)


def test_a_collection_that_was_interrupted_splices_no_episodes():
    class Interrupted(Walk):
        interruptions = 1

        def step(self, action):
            if self.time == 2 and self.interruptions:
                self.interruptions -= 1
                raise KeyboardInterrupt
            return super().step(action)

    collector = tfl.Collector(Interrupted, "random")
    with pytest.raises(KeyboardInterrupt):
        collector.collect(5)
    assert collector.collect(5).lengths.tolist() == [5]
