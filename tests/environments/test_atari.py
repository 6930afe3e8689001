"""Seeded Atari resets without loading the ROM."""

import numpy as np
import pytest

from tfagents_lite.environments.adapter_factory import make_adapter
from tfagents_lite.environments.factory import EnvFactory


@pytest.mark.parametrize("name", ["ALE/Pong-v5", "BreakoutNoFrameskip-v4"])
def test_atari_loads_its_rom_once_and_plays_the_same_episodes(name, monkeypatch):
    ours = make_adapter(EnvFactory(name, {"repeat_action_probability": 0.5}))
    plain = EnvFactory(name, {"repeat_action_probability": 0.5})()
    actions = np.random.default_rng(0).integers(4, size=150).tolist()
    plain.reset(seed=7)
    expected = np.array([plain.step(action)[0] for action in actions])

    def frames(seed):
        ours.reset(seed)
        return np.array([ours.step({0: action})[0].observation for action in actions])

    assert (frames(1) != expected).any()
    monkeypatch.setattr(type(plain.unwrapped), "load_game", None)
    assert (frames(7) == expected).all()
