"""Exploration noise that is correlated in time."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import tfagents_lite as tfl
from tests.tasks import spaces_of
from tfagents_lite.policies.noise import draw_colored_noise, split_noise
from tfagents_lite.specs.actions import ActionLayout
from tfagents_lite.specs.interface import Interface

LAYOUT: ActionLayout = Interface(spaces.Discrete(2), spaces.Box(-1, 1, (2,))).action


@pytest.mark.parametrize(
    ("color", "low", "high"), [(0, -0.02, 0.02), (0.5, 0.3, 0.5), (1, 0.7, 0.9)]
)
def test_each_number_keeps_its_distribution_and_follows_the_one_before(color, low, high):
    noise = draw_colored_noise(np.random.default_rng(0), LAYOUT, (256, 2000), color)
    now, later = (split_noise(noise[tick : tick + 50].reshape(-1, 5), LAYOUT) for tick in (0, 1))
    assert now.normal.std() == pytest.approx(1, abs=0.05)
    assert np.histogram(now.uniform, 4, (-1, 1))[0] / now.uniform.size == pytest.approx(0.25, 0.1)
    assert low < np.corrcoef(now.normal[:, 0], later.normal[:, 0])[0, 1] < high
    assert abs(np.corrcoef(now.normal.T)[0, 1]) < 0.1


def collect(kind, config, steps, **options):
    make = lambda: gym.make("MountainCarContinuous-v0")  # noqa: E731
    agent = kind(*spaces_of(make), {"hidden": (), "warmup_steps": 10**6} | config)
    with tfl.Collector("MountainCarContinuous-v0", agent, num_envs=2, **options) as collector:
        return collector.collect(steps)


@pytest.mark.parametrize("kind", [tfl.SAC, tfl.TD3])
def test_only_correlated_noise_gets_up_the_mountain(kind):
    assert collect(kind, {}, 5_000).terminated.any()
    assert not collect(kind, {"noise_color": 0}, 5_000).terminated.any()


def test_it_is_the_same_in_workers():
    here, there = (collect(tfl.SAC, {}, 600, num_workers=workers) for workers in (0, 2))
    np.testing.assert_array_equal(here.actions, there.actions)
