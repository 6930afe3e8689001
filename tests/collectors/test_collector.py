import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import tfagents_lite as tfl
from tests.tasks import UNIT, Counter, Party, Sampled, ThreeMoves, spaces_of


def collect(env, steps, **options):
    return tfl.Collector(env, "random", **options).collect(steps)


def test_one_seed_repeats_and_its_environments_differ():
    first, again, other = (collect("CartPole-v1", 10, num_envs=2, seed=s) for s in (3, 3, 4))
    assert first.observation.to_list() == again.observation.to_list()
    assert first.observation.to_list() != other.observation.to_list()
    assert first.observation[0, 0].numpy().tolist() != first.observation[1, 0].numpy().tolist()


def test_an_off_turn_reward_reaches_each_player_once():
    collector = tfl.Collector(ThreeMoves, {"a": "random", "b": "random"})
    parts = [collector.collect(1) for _ in range(3)]
    a, b = (tfl.SequenceBatch.concatenate([p[name] for p in parts]).stitch() for name in "ab")
    assert (a.reward.to_list(), b.reward.to_list()) == ([[0, 1]], [[-1]])
    assert (a.observation.to_list(), b.next_observation.to_list()) == ([[0, 2]], [[3]])
    assert a.terminated.all()
    assert b.terminated.all()


def test_open_spiel_pays_the_final_reward_once():
    result = tfl.evaluate("random", "open_spiel:connect_four", episodes=10)
    assert {tuple(sorted(pair)) for pair in zip(*result.player_returns.values())} == {(-1, 1)}


def test_players_may_join_late_and_leave_early():
    batches = tfl.Collector(Party, dict.fromkeys(Party.possible_agents, "random")).collect(8)
    lengths = {name: batch.lengths.tolist() for name, batch in batches.items()}
    assert lengths == {"early": [2, 2], "late": [3, 3], "host": [4, 4]}


def test_atari_comes_through_gymnasiums_own_wrappers():
    from tfagents_lite.environments.factory import EnvFactory

    wrappers = ["AtariPreprocessing", 'FrameStackObservation {"stack_size": 4}']
    batch, replay = (
        collect(EnvFactory("ALE/Pong-v5", {"frameskip": 1}, wrappers), 60),
        tfl.ReplayBuffer(60),
    )
    replay.add(batch)
    assert batch.observation.flat_values.shape == (60, 4, 84, 84)
    assert replay.nbytes < 1.2 * 60 * 84 * 84


class Faulty(gym.Wrapper):
    def __init__(self, fault):
        super().__init__(Sampled(spaces.Dict(at=UNIT, n=spaces.Discrete(2)), UNIT, lengths=(9, 10)))
        self.fault = fault

    def step(self, action):
        result = self.env.step(action)
        return self.fault(*result) if self.env.left == 6 else result


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda o, *r: (o | {"at": np.float32([0, np.nan])}, *r), r'observation\["at"\] holds NaN'),
        (lambda o, *r: (o | {"at": [0, np.inf]}, *r), r'observation\["at"\] holds an infinite'),
        (lambda o, *r: (o | {"at": 0.5}, *r), r'observation\["at"\] has shape \(\), not \(2,\)'),
        (lambda o, *r: (o | {"n": 2}, *r), r'observation\["n"\] is 2, outside Discrete\(2\)'),
        (lambda o, *r: ({"n": 0}, *r), r"observation\[\"at\"\] is missing; found keys \['n'\]"),
        (lambda o, _, *r: (o, float("nan"), *r), "reward is NaN"),
        (lambda o, _, *r: (o, [1, 2], *r), r"reward is \[1, 2\], not one number"),
        (lambda *r: r[:4], "step returned 4 values, not 5. Is it for the old gym"),
        (lambda *r: 1 / 0, r"it raised ZeroDivisionError"),
    ],
)
def test_a_bad_step_names_the_environment_the_step_and_the_leaf(fault, message):
    with pytest.raises(
        tfl.EnvError, match=rf"^Sampled \(environment 0\) at its step 3 .*: {message}"
    ):
        collect(lambda: Faulty(fault), 5)


def test_an_old_gym_environment_is_refused():
    old = type("Env", (), {"__module__": "gym.core", "step": None})
    with pytest.raises(tfl.UserError, match="old gym package"):
        collect(old(), 1)


def test_a_policy_for_other_spaces_is_refused():
    with pytest.raises(tfl.UserError, match=r"does not fit Acrobot-v1: observation is Box"):
        tfl.Collector("Acrobot-v1", tfl.RandomPolicy(*spaces_of("CartPole-v1")))


def test_evaluating_on_the_collectors_environment_splices_no_episodes():
    env = Counter((9,))
    collector = tfl.Collector(lambda: env, "random")
    collector.collect(3)
    tfl.evaluate("random", lambda: env, episodes=1)
    assert collector.collect(2).observation.to_list() == [[[0], [1]]]


def test_two_collectors_with_one_seed_keep_their_episodes_apart():
    first, second = (tfl.Collector(lambda: Counter((9,)), "random") for _ in range(2))
    second.collect(2)
    joined = tfl.SequenceBatch.concatenate([first.collect(2), second.collect(2)])
    assert len(joined.stitch()) == 2


def test_a_finished_player_that_is_never_removed_is_an_error():
    class Stuck(ThreeMoves):
        def _was_dead_step(self, action):
            pass

    with pytest.raises(tfl.EnvError, match="must remove the finished 'b'"):
        collect(Stuck, 3)
