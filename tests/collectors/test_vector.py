import sys

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from gymnasium.wrappers.vector import DictInfoToList

import tfagents_lite as tfl
from tests.collectors.test_calls_and_infos import Walk, open_pool
from tests.tasks import UNIT, Counter, Sampled

MODES = pytest.mark.parametrize("mode", list(AutoresetMode))
LISTED = pytest.mark.parametrize("listed", [False, True])


def vector(makers, mode, listed=False):
    env = SyncVectorEnv(makers, autoreset_mode=mode, copy=False)
    return DictInfoToList(env) if listed else env


def counters(mode):
    return vector([lambda: Counter((2,)), lambda: Counter((3,), truncates=True)], mode)


def whole_episodes(collector, sizes):
    batch = tfl.SequenceBatch.concatenate([collector.collect(size) for size in sizes]).stitch()
    return batch[batch.terminated | batch.truncated]


@MODES
def test_no_step_spans_a_reset_and_episodes_go_on_between_collections(mode):
    batch = whole_episodes(tfl.Collector(counters(mode), "random"), [2] * 7 + [4, 6, 8])
    assert not batch.offsets.any()
    assert len(batch) == (5 + 4 if mode == AutoresetMode.NEXT_STEP else 8 + 5)
    for episode in map(batch.__getitem__, range(len(batch))):
        expected = [1, 2] if episode.terminated[0] else [1, 2, 3]
        assert episode.rewards.tolist() == expected
        assert episode.frames.observation[0].ravel().tolist() == [0, *expected]
    result = tfl.evaluate("random", counters(mode), episodes=4)
    assert sorted(zip(result.lengths, result.returns)) == [(2, 3), (2, 3), (3, 6), (3, 6)]


def test_a_collection_may_hold_nothing_but_resets():
    collector = tfl.Collector(vector([lambda: Counter((1,))], AutoresetMode.NEXT_STEP), "random")
    assert [collector.collect(1).steps for _ in range(3)] == [1, 0, 1]


@MODES
@LISTED
@pytest.mark.parametrize("masks", ["observation", "info", "method"])
def test_masks_pass(masks, mode, listed):
    action = spaces.Dict(a=spaces.Discrete(4), b=spaces.MultiDiscrete([2, 3]), c=UNIT)
    env = vector([lambda: Sampled(UNIT, action, masks)] * 3, mode, listed)
    batch = tfl.Collector(env, "random").collect(90)  # The environment refuses illegal actions.
    assert batch.frames.illegal.any()


@MODES
def test_a_mask_that_only_some_rows_give_leaves_the_others_free(mode):
    action = spaces.Discrete(4)
    env = vector([lambda: Sampled(UNIT, action, "info"), lambda: Sampled(UNIT, action)], mode)
    batches = tfl.Collector(env, {"0": "random", "1": "random"}).collect(60)
    assert batches["0"].frames.illegal.any()
    assert not batches["1"].frames.illegal.any()


@MODES
def test_sets_and_text_pass(mode):
    seen = spaces.Dict(set=spaces.Sequence(UNIT), text=spaces.Text(3), n=spaces.Discrete(3))
    env = vector([lambda: Sampled(seen, UNIT)] * 3, mode)
    assert tfl.Collector(env, "random").collect(90).observation["set"]["mask"].numpy().size


@MODES
@LISTED
def test_info_keys_belong_to_their_own_episodes(mode, listed):
    class Rare(Walk):
        episodes = 0

        def reset(self, **options):
            self.episodes += 1
            observation, _ = super().reset(**options)
            return observation, {"first": 1} if self.episodes == 1 else {"profit": np.float32([0])}

    keys = ("profit", "early", "first")
    result = tfl.evaluate("random", vector([Rare] * 2, mode, listed), episodes=4, info_keys=keys)
    expected = {"profit": [50] * 4, "early": [7] * 4, "first": [1] * 2, "is_success": [1] * 4}
    assert result.infos == expected


def test_memory_is_as_in_a_plain_environment_in_every_mode():
    def make():
        env = Counter((3,))
        env.action_space = spaces.Discrete(1)
        return env

    config = tfl.PPOConfig(memory="gru", memory_size=4, hidden=(4,), feed_previous=True)
    agent = tfl.PPO(make().observation_space, make().action_space, config)
    expected = tfl.Collector(make, agent).collect(3).frames.memory
    assert expected[2:].all()
    for mode in AutoresetMode:
        batch = whole_episodes(tfl.Collector(vector([make] * 2, mode), agent), [4] * 4)
        memories = batch.frames.memory.reshape(4, *expected.shape)
        np.testing.assert_allclose(memories, [expected] * 4, atol=1e-5)


def test_a_script_sees_each_row_and_a_new_lineup_waits_for_the_next_episode():
    pool = open_pool(vector([lambda: Counter((3,))] * 2, AutoresetMode.NEXT_STEP))
    script = tfl.Collector(Counter, lambda seen: int(seen[0]) % 2)._runners.policies[""]
    pool.start(1)
    pool.finish()
    pool.add_policy("script", script, records=True)
    pool.matchups = [[["", "script"]]]
    pool.start(6)
    batches = pool.finish().batches
    assert batches[""].lengths.tolist() == [2, 3, 2]
    assert batches["script"].action.to_list() == [[0, 1, 0]]


def test_calls_reach_each_member_and_are_made_again_on_a_resume():
    def make():
        return vector([Walk] * 2, AutoresetMode.NEXT_STEP)

    pool = open_pool(make)
    pool.start(2)
    pool.finish()
    assert pool.call_envs("lengthen", 2) == [(3, 2), (3, 2)]
    resumed = open_pool(make)
    assert "vector environment" in resumed.restore(pool.state())
    assert resumed.call_envs("lengthen", 1) == [(4, 0), (4, 0)]


def test_python_does_nothing_for_each_row():
    def calls(rows):
        collector = tfl.Collector(gym.make_vec("CartPole-v1", rows), "random")
        collector.collect(rows)
        events = []
        sys.setprofile(lambda frame, event, argument: events.append(event))
        collector.collect(4 * rows)  # Too few ticks for a pole to fall.
        sys.setprofile(None)
        return len(events)

    assert calls(1000) < 1.1 * calls(10)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda o, r, *rest: (o, r * [1, np.nan], *rest), "reward is NaN in row 1"),
        (lambda o, r, *rest: (o, 1.0, *rest), "reward is 1.0, not a number for each of 2 rows"),
        (lambda o, *rest: (o * np.nan, *rest), "observation holds NaN"),
        (lambda o, *rest: (o[:1], *rest), "observation has 1 rows, not 2"),
        (lambda o, r, _, *rest: (o, r, False, *rest), r"terminated has shape \(\), not \(2,\)"),
    ],
)
def test_a_bad_step_is_named(fault, message):
    class Faulty(gym.vector.VectorWrapper):
        def step(self, actions):
            return fault(*self.env.step(actions))

    with pytest.raises(tfl.EnvError, match=f"at its step 1: {message}"):
        tfl.Collector(Faulty(gym.make_vec("CartPole-v1", 2)), "random").collect(2)
