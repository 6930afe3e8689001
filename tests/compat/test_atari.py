"""The Atari suite and its wrappers."""

import functools
import subprocess
import sys

import numpy as np
import pytest

from tfagents_lite.compat.environments import atari_preprocessing, atari_wrappers, suite_atari

pytest.importorskip("ale_py")
pytest.importorskip("cv2")
GAME = "BreakoutNoFrameskip-v4"
FIRE = 1


def test_frames_are_skipped_and_stacked_until_the_limit():
    class Serving(atari_preprocessing.AtariPreprocessing):
        def reset(self, **options):
            super().reset(**options)
            frame, _reward, _done, _info = super().step(FIRE)
            return frame

    wrappers = [Serving, atari_wrappers.FrameStack4]
    env = suite_atari.load(GAME, max_episode_steps=2, gym_env_wrappers=wrappers)
    first, second, last = env.reset(), env.step(2), env.step(2)
    assert env.observation_spec().shape == last.observation.shape == (84, 84, 4)
    assert env.ale.getEpisodeFrameNumber() == 12
    np.testing.assert_array_equal(last.observation[..., 0], first.observation[..., 3])
    np.testing.assert_array_equal(last.observation[..., 2], second.observation[..., 3])
    assert (last.observation[..., 3] != last.observation[..., 2]).any()
    assert last.is_last()
    assert last.discount == 1
    assert env.step(0).is_first()


def test_a_lost_life_ends_an_episode_but_not_the_game():
    wrap = functools.partial(atari_preprocessing.AtariPreprocessing, terminal_on_life_loss=True)
    env = suite_atari.load(GAME, gym_env_wrappers=[wrap])
    env.reset()
    lives = []
    while not (step := env.step(FIRE)).is_first():
        if step.is_last():
            lives.append(env.ale.lives())
    assert lives == [4, 3, 2, 1, 0]


def test_the_gym_suite_finds_a_game_without_an_import():
    code = (
        "from tfagents_lite.compat.environments import suite_gym\n"
        "print(suite_gym.load('Breakout-v4').reset().observation.shape)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "(210, 160, 3)\n"
