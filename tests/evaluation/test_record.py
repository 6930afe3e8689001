import zipfile

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import tfagents_lite as tfl
from tests.data.io.samples import ODD_ACTIONS, ODD_OBSERVATIONS, assert_same
from tests.tasks import UNIT, Counter, Sampled, ThreeMoves, spaces_of


def test_a_function_is_recorded_for_exactly_the_steps_asked():
    batch = tfl.record(lambda seen: int(seen[0]) % 2, lambda: Counter((3, 300)), steps=305)
    assert batch.lengths.tolist() == [3, 300, 2]
    assert batch.terminated.tolist() == [True, True, False] and batch.truncated[-1]
    assert batch.action.to_list()[0] == [0, 1, 0] and batch.reward.to_list()[2] == [1, 2]
    assert batch.next_observation.to_list()[2] == [[1], [2]]


def test_the_episodes_kept_are_the_first_to_begin_and_not_the_shortest():
    lengths = iter([(100,), (1,)])
    batch = tfl.record("random", lambda: Counter(next(lengths)), episodes=3, num_envs=2)
    assert batch.lengths.tolist() == [100, 1, 1] and batch.terminated.all()


def test_vectors_and_games_are_recorded():
    vector = tfl.record("random", gym.make_vec("CartPole-v1", 7), steps=100)
    assert vector.steps == 100 and not vector.offsets.any()
    game = tfl.record("random", ThreeMoves, episodes=4)
    assert sorted(game.reward.to_list()) == [[-1], [-1], [0, 1], [0, 1]]


def test_a_network_repeats_by_its_seed_and_leaves_no_memory_or_unclipped_action():
    def env():
        return Sampled(UNIT, UNIT)

    agent = tfl.PPO(*spaces_of(env), {"memory": "gru", "initial_log_std": 1.0})
    drawn = tfl.record(agent, env, steps=40, greedy=False, seed=1)
    assert_same(drawn, tfl.record(agent, env, steps=40, greedy=False, seed=1))
    assert np.abs(drawn.actions).max() == 1 > np.abs(tfl.record(agent, env, steps=40).actions).max()
    assert not drawn.initial_state.size and agent.steps == 0


@pytest.mark.parametrize("counts", [{}, {"steps": 1, "episodes": 1}, {"steps": 0}])
def test_one_count_is_needed(counts):
    with pytest.raises(tfl.UserError, match="steps"):
        tfl.record("random", Counter, **counts)


@pytest.mark.parametrize("masks", [None, "observation", "info"])
def test_a_saved_batch_comes_back_whole_with_its_spaces(tmp_path, masks):
    batch = tfl.record("random", Sampled(ODD_OBSERVATIONS, ODD_ACTIONS, masks), steps=31)
    batch = batch.with_extras(cost=np.arange(31))
    batch.save(tmp_path / "new" / "logs.zip")
    loaded = tfl.SequenceBatch.load(tmp_path / "new" / "logs.zip")
    assert_same(loaded, batch)
    assert np.array_equal(loaded.episodes, batch.episodes)
    assert all(a.flags.aligned for a in (*loaded.frames.columns(), loaded.actions, loaded.ends))


def test_other_files_are_refused_by_what_they_are(tmp_path):
    (tmp_path / "logs.csv").write_text("episode,reward\n")
    with zipfile.ZipFile(tmp_path / "other.zip", "w") as other:
        other.writestr("logs.csv", "")
    tfl.PPO(UNIT, spaces.Discrete(2)).save(tmp_path)
    tfl.record("random", Counter, steps=9).save(tmp_path / "cut.zip")
    (tmp_path / "cut.zip").write_bytes((tmp_path / "cut.zip").read_bytes()[:-40])
    expected = dict.fromkeys(["logs.csv", "other.zip", "agent.zip"], "not written by")
    expected |= {"cut.zip": "damaged", "none.zip": "does not exist", "": "is a folder"}
    for name, message in expected.items():
        with pytest.raises(tfl.UserError, match=message):
            tfl.SequenceBatch.load(tmp_path / name)
