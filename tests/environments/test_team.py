import numpy as np
import pytest
from gymnasium import spaces

import tfagents_lite as tfl
from tests.algorithms.test_learning import learned
from tests.tasks import Party, ThreeMoves
from tfagents_lite.environments.factory import EnvFactory


def masks_of(info):
    return [None if mask is None else np.int8(mask).tolist() for mask in info["action_mask"]]


def test_players_who_come_and_go_keep_their_slots_and_share_the_mean_reward():
    team = tfl.Team(Party())
    assert team.action_space == spaces.Tuple(map(spaces.Discrete, (2, 2, 3)))
    seen, info = team.reset(seed=1)
    assert masks_of(info) == [None, [1, 0], None]
    steps = []
    for _ in range(4):
        seen, reward, terminated, truncated, info = team.step(seen)
        assert seen in team.observation_space
        steps.append((reward, terminated, truncated, team.state()[0]))
        if len(steps) == 2:
            assert (seen[0], masks_of(info)) == (0, [[1, 0], None, None])
    assert steps == [(2 / 3, 0, 0, 1), (1, 0, 0, 2), (2 / 3, 0, 0, 3), (2 / 3, 1, 0, 4)]


def test_others_play_beside_a_team_whose_episode_ends_with_its_last_player():
    asked = []
    team = tfl.Team(Party(), ["early"], others=lambda player, seen: asked.append(player) or seen)
    seen, _ = team.reset(seed=0)
    seen, reward, terminated, _, _ = team.step((1 - seen[0],))
    assert (reward, terminated) == (0, False)
    assert team.step(seen)[1:3] == (1, True)
    assert asked == ["host", "host", "late"]


class MaskedParty(Party):
    """The number that a player must not say is in its observation, as a mask."""

    def observation_space(self, agent):
        size = int(self.action_space(agent).n)
        return spaces.Dict(seen=spaces.Discrete(size), action_mask=spaces.MultiBinary(size))

    def action_space(self, agent):
        return Party.observation_space(self, agent)

    def _deal(self, agents):
        return {
            agent: {"seen": seen, "action_mask": np.arange(self.action_space(agent).n) != seen}
            for agent, seen in super()._deal(agents).items()
        }


def test_the_players_masks_apply_while_others_are_absent():
    result = tfl.evaluate("random", lambda: tfl.Team(MaskedParty()), episodes=20)
    assert result.mean_return == 0


def test_others_get_their_masks_if_they_ask():
    def first_legal(player, observation, mask):
        assert mask.tolist() == observation["action_mask"].tolist()
        asked.append(player)
        return int(mask.argmax())

    asked = []
    tfl.evaluate("random", tfl.Team(MaskedParty(), ["late"], first_legal), episodes=1)
    assert sorted(asked) == ["early"] * 2 + ["host"] * 4


def test_a_time_limit_truncates_with_the_last_observations_and_the_flag_names_it():
    team = EnvFactory("pettingzoo:mpe/simple_spread-v4", {"max_cycles": 1}, ["Team"])()
    team.reset(seed=0)
    seen, _, terminated, truncated, _ = team.step((0, 0, 0))
    assert (terminated, truncated) == (False, True)
    assert np.any(seen, axis=1).all()
    assert team.state() in team.state_space


def test_a_mixer_teaches_every_player_from_the_teams_reward():
    def env():
        return tfl.Team(Party())

    agent = learned("DQN", env, 3000, mixer="qmix", multiagent_networks="separate", discount=0.5)
    assert tfl.evaluate(agent, env, episodes=20).mean_return == pytest.approx(3)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((ThreeMoves(),), "parallel PettingZoo"),
        ((Party(), ["guest"]), "among"),
        ((Party(), ["host"]), "Give others="),
        ((Party(), ["host"], "random"), "Give others="),
        ((Party(), ["host", "host"]), "distinct"),
        ((Party,), "parallel PettingZoo"),
    ],
)
def test_what_is_no_team_is_refused(arguments, cause):
    with pytest.raises(tfl.UserError, match=cause):
        tfl.Team(*arguments)
