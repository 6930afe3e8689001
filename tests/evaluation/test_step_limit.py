"""`max_episode_steps` ends episodes in every kind of environment."""

import functools

import gymnasium as gym
import pytest

import tfagents_lite as tfl
from tests.tasks import Counter, ThreeMoves
from tfagents_lite.environments.examples.compiled_control import Pendulum


def test_a_long_episode_counts_with_its_return_so_far(caplog):
    result = tfl.evaluate("random", Counter((2, 9, 4)), episodes=3, max_episode_steps=4)
    assert (result.lengths, result.returns) == ([2, 4, 4], [3, 10, 10])
    assert not caplog.text


def test_in_a_turn_based_game_each_move_is_a_step():
    result = tfl.evaluate("random", ThreeMoves, episodes=2, max_episode_steps=2)
    assert result.player_returns == {"a": [0, 0], "b": [0, 0]}


def test_a_cut_in_one_row_of_a_vector_drops_no_episode_of_another():
    def make_env():
        return gym.vector.SyncVectorEnv([functools.partial(Counter, (n,)) for n in (3, 9)])

    result = tfl.evaluate("random", make_env, episodes=5, max_episode_steps=7)
    assert (result.lengths, result.returns) == ([3, 7, 3, 7, 3], [6, 28, 6, 28, 6])


def test_a_compiled_environment_stops_at_the_very_step():
    assert tfl.evaluate("random", Pendulum, episodes=2, max_episode_steps=62).lengths == [62, 62]


def test_the_limit_is_a_count():
    with pytest.raises(tfl.UserError, match="max_episode_steps takes a whole number"):
        tfl.evaluate("random", Counter, episodes=1, max_episode_steps=0)
