import numpy as np
import pytest
from gymnasium import spaces

import tfagents_lite as tfl
from tests.collectors.test_calls_and_infos import Walk, open_pool
from tests.tasks import UNIT, Counter, Sampled
from tfagents_lite.collectors import event_group, lockstep

NEST = spaces.Dict(a=spaces.Discrete(4, start=2), b=spaces.MultiDiscrete([2, 3]), c=UNIT)


def outcomes(make, policy, num_envs):
    """Short collections take the drivers' own way, so the two ways hand over to each other."""
    pool = open_pool(make, num_envs=num_envs, info_keys=["profit"])
    if policy:
        pool.add_policy("network", policy, records=True)
        pool.seating = [[["network"]]]
    seen = []
    for ticks in (5, 1, 4, 19, 2, 7):
        pool.start(ticks)
        batches, episodes, _ = pool.finish()
        seen += [{name: batch.state() for name, batch in batches.items()}, episodes, pool.state()]
    return seen


def assert_both_ways_agree(monkeypatch, make, policy=None, num_envs=3):
    used = []
    collect = lockstep.Lockstep.collect
    monkeypatch.setattr(lockstep.Lockstep, "collect", lambda *a: used.append(1) or collect(*a))
    quick = outcomes(make, policy, num_envs)
    monkeypatch.setattr(event_group, "FEWEST_LOCKSTEP_STEPS", 100)
    np.testing.assert_equal(quick, outcomes(make, policy, num_envs))
    assert len(used) == 4


@pytest.mark.parametrize("num_envs", [1, 35])
@pytest.mark.parametrize(
    "make",
    [
        Walk,
        "CartPole-v1",
        lambda: Sampled(spaces.Discrete(5), spaces.Box(0, 1, ()), lengths=(1, 40)),
        lambda: Sampled(UNIT, spaces.Discrete(3), "info", lengths=(1, 40)),
        lambda: Sampled(NEST, NEST, "observation"),
    ],
)
def test_lockstep_gives_the_steps_and_checkpoints_of_the_drivers(make, num_envs, monkeypatch):
    assert_both_ways_agree(monkeypatch, make, num_envs=num_envs)


def test_it_does_so_with_a_memory(monkeypatch):
    config = tfl.PPOConfig(memory="gru", memory_size=4, hidden=(4,), feed_previous=True)
    policy = tfl.PPO(UNIT, UNIT, config).policy
    assert_both_ways_agree(monkeypatch, lambda: Sampled(UNIT, UNIT, lengths=(1, 20)), policy)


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
