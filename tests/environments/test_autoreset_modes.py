import gymnasium as gym
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv

import tfagents_lite as tfl
from tests.tasks import Counter
from tfagents_lite.evaluation.episodes import evaluate
from tfagents_lite.storage.migrations import FORMAT_3


class Undeclared(VectorEnv):
    """Acts in a mode that it keeps to itself."""

    num_envs = 2

    def __init__(self, mode, length=3, wage=1, shows_info=False):
        self.inner = SyncVectorEnv([lambda: Counter((length,))] * 2, autoreset_mode=mode)
        self.single_observation_space = self.inner.single_observation_space
        self.single_action_space = self.inner.single_action_space
        self.wage, self.shows_info = wage, shows_info

    def reset(self, **options):
        return self.inner.reset(**options)

    def step(self, actions):
        observations, rewards, *flags, info = self.inner.step(actions)
        return observations, self.wage * rewards, *flags, info if self.shows_info else {}


@pytest.fixture(autouse=True)
def base_metadata_is_as_ale_leaves_it(monkeypatch):
    monkeypatch.setattr(VectorEnv, "metadata", {"autoreset_mode": AutoresetMode.NEXT_STEP})


@pytest.mark.parametrize(
    ("options", "sign"),
    [
        ({}, "gives a reward"),
        ({"wage": 0, "length": 1}, "ends an episode"),
        ({"wage": 0, "shows_info": True}, "final_obs"),
    ],
)
def test_acting_against_the_assumed_mode_is_refused_except_in_an_older_run(options, sign, caplog):
    env = Undeclared(AutoresetMode.SAME_STEP, **options)
    with pytest.raises(tfl.UserError, match=f"NEXT_STEP is assumed.*But it [^.]*{sign}"):
        tfl.evaluate("random", env, episodes=4)
    evaluate("random", env, episodes=4, legacy=FORMAT_3)
    assert sign in caplog.text


def test_acting_in_the_assumed_mode_needs_no_declaration():
    env = Undeclared(AutoresetMode.NEXT_STEP)
    assert tfl.evaluate("random", env, episodes=6).returns == [6] * 6


def test_a_declared_mode_is_believed():
    env = gym.wrappers.vector.TransformReward(
        SyncVectorEnv([lambda: Counter((2,))]), lambda r: r + 1
    )
    assert tfl.evaluate("random", env, episodes=3).returns == [5] * 3


def test_ales_info_keys_are_the_last_steps_or_refused():
    def evaluate(mode, keys):
        options = {"reward_clipping": False, "max_num_frames_per_episode": 40, "noop_max": 0}
        env = gym.make_vec("ale_py:ALE/Pong-v5", 1, autoreset_mode=mode, **options)
        return tfl.evaluate("random", env, episodes=2, info_keys=keys).infos

    assert min(evaluate("NextStep", ["episode_frame_number"])["episode_frame_number"]) >= 40
    assert not evaluate("SameStep", [])
    with pytest.raises(tfl.UserError, match='autoreset_mode="NextStep"'):
        evaluate("SameStep", ["episode_frame_number"])
