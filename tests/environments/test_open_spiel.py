import numpy as np
import pyspiel
import pytest
from gymnasium import spaces
from pettingzoo.utils import BaseWrapper

import tfagents_lite as tfl
from tfagents_lite.environments.adapter_factory import make_adapter
from tfagents_lite.environments.factory import EnvFactory
from tfagents_lite.environments.open_spiel import OpenSpielGame
from tfagents_lite.specs.spaces import from_space
from tfagents_lite.storage.migrations import legacy_behavior

MEAN_FIELD = pyspiel.GameType.Dynamics.MEAN_FIELD
PLAYABLE = [
    kind.short_name
    for kind in pyspiel.registered_games()
    if kind.default_loadable and kind.dynamics != MEAN_FIELD and kind.short_name != "crossword"
]
WITH_PARAMETERS = [
    "kuhn_poker(players=3)",
    "goofspiel(num_cards=4,players=3)",
    "misere(game=tic_tac_toe())",
    "turn_based_simultaneous_game(game=matrix_rps())",
    "repeated_game(stage_game=matrix_pd(),num_repetitions=5)",
    "python_kuhn_poker",
]


def play(env, seed, choose=None):
    """Returns each player's rewards, and all that the players saw."""
    rng = np.random.default_rng(seed)
    rewards = [[] for _ in env.spec.players]
    seen = []
    events = env.reset(seed)
    while True:
        for event in events:
            rewards[event.player].append(event.reward)
        mover = events[-1]
        if mover.end:
            return rewards, seen
        seen.append(mover.observation)
        action = choose(mover) if choose else rng.choice(np.flatnonzero(mover.mask))
        events = env.step({mover.player: int(action)})


@pytest.mark.parametrize("game", PLAYABLE + WITH_PARAMETERS)
def test_random_play_earns_the_games_own_returns(game):
    env = make_adapter(EnvFactory(f"open_spiel:{game}"))
    rewards, seen = play(env, seed=0)
    assert env.env.game_state.is_terminal()
    np.testing.assert_allclose(list(map(sum, rewards)), env.env.game_state.returns(), atol=1e-9)
    spec = from_space(env.spec.spaces[0][0])
    spec.store(seen[0])
    spec.store(env.env.observe("player_0"))


def decisions(state):
    """Every state of a game in which a player must move."""
    if not state.is_terminal():
        if not state.is_chance_node():
            yield state
        for action in state.legal_actions():
            yield from decisions(state.child(action))


@pytest.mark.parametrize(
    ("name", "count"), [("leduc_poker", 936), ("liars_dice(dice_sides=3)", 192)]
)
def test_players_tell_all_their_information_states_apart(name, count):
    game = make_adapter(EnvFactory(f"open_spiel:{name}")).env
    seen = set()
    for state in decisions(game.game.new_initial_state()):
        game.game_state = state
        seen.add(game.observe(f"player_{state.current_player()}").tobytes())
    assert len(seen) == count


@pytest.mark.parametrize(
    ("source", "began_in"),
    [
        (EnvFactory("open_spiel:leduc_poker"), 3),
        (pyspiel.load_game("leduc_poker"), 3),
        (BaseWrapper(OpenSpielGame("leduc_poker")), 3),
        (EnvFactory("open_spiel:leduc_poker", {"information_state": False}), 4),
    ],
)
def test_an_older_run_keeps_the_observation_tensor_and_a_new_one_may_ask_for_it(source, began_in):
    env = make_adapter(source, legacy_behavior({"began_in": began_in}))
    assert env.spec.spaces[0][0] == spaces.Box(-np.inf, np.inf, (16,), float)
    assert env.reset(0)[0].observation.tolist() == env.env.game_state.observation_tensor(0)


def agent_for(name, information_state):
    game = OpenSpielGame(name, {"information_state": information_state})
    config = tfl.DQNConfig(hidden=(4,))
    return tfl.DQN(game.observation_space("player_0"), game.action_space("player_0"), config)


@pytest.mark.parametrize("name", ["leduc_poker", "liars_dice"])  # Its tensors have one shape.
def test_a_policy_is_evaluated_on_the_tensor_on_which_it_was_trained(name, tmp_path):
    agent_for(name, information_state=False).save(tmp_path / "agent.zip")
    old, new = tfl.load(tmp_path / "agent.zip"), agent_for(name, information_state=True)
    game = OpenSpielGame(name)
    for agent, tensor in [(old, "observation_tensor"), (new, "information_state_tensor")]:
        seen = []

        def witness(observation, mask, tensor=tensor, seen=seen):
            seen.append(observation.tolist() == getattr(game.game_state, tensor)())
            return int(np.flatnonzero(mask)[-1] if name == "leduc_poker" else mask.argmax())

        tfl.evaluate(agent, game, episodes=4, opponent=witness)
        assert seen
        assert all(seen)
    with pytest.raises(tfl.UserError, match="another its information state"):
        tfl.evaluate(new, game, episodes=1, opponent=old)


def test_two_tensors_of_one_shape_are_not_taken_for_each_other():
    old, new = (agent_for("liars_dice", information_state=flag) for flag in (False, True))
    with pytest.raises(tfl.UserError, match='"information_state": false'):
        tfl.Collector("open_spiel:liars_dice", old)
    with pytest.raises(tfl.UserError, match='"information_state": false'):
        tfl.Collector(EnvFactory("open_spiel:liars_dice", {"information_state": False}), new)
    assert new.interface.as_in_run(old.interface.observation_spec).difference(old.interface) is None
    assert new.interface.as_in_run(new.interface.observation_spec) is new.interface


def test_random_kuhn_poker_is_worth_an_eighth_to_the_first_player():
    returns = tfl.evaluate("random", "open_spiel:kuhn_poker", episodes=2000).player_returns
    assert set(returns["player_0"]) == {-2, -1, 1, 2}
    assert np.mean(returns["player_0"]) == pytest.approx(1 / 8, abs=0.1)


def test_simultaneous_moves_are_hidden_and_paid_once_as_they_happen():
    game = "repeated_game(stage_game=matrix_pd(),num_repetitions=3)"
    env = make_adapter(OpenSpielGame(game))
    rewards, seen = play(env, 0, choose=lambda event: event.player)  # Only the second defects.
    assert rewards == [[0, 0, 0, 0], [0, 10, 10, 10]]
    np.testing.assert_array_equal(seen[0], seen[1])


@pytest.mark.parametrize("game", ["leduc_poker", "negotiation"])
def test_chance_follows_the_seed(game):
    env = make_adapter(OpenSpielGame(game))
    first = [play(env, seed, lambda event: event.mask.argmax())[1][0].tolist() for seed in range(6)]
    assert len(set(map(str, first))) > 1
    assert play(env, 2)[1][0].tolist() == first[2]


@pytest.mark.parametrize(
    "source",
    [
        EnvFactory("open_spiel:connect_four(rows=5,columns=4)"),
        EnvFactory("open_spiel:connect_four", {"rows": 5, "columns": 4}),
        EnvFactory("open_spiel:connect_four(rows=5)", {"columns": 4}),
        pyspiel.load_game("connect_four(rows=5,columns=4)"),
    ],
)
def test_parameters_hold_in_every_form_and_outlive_a_reset(source):
    env = make_adapter(source)
    assert {seen.shape for seed in (0, 1) for seen in play(env, seed)[1]} == {(3, 5, 4)}


def test_stored_runs_find_the_names_and_spaces_that_they_know():
    info = make_adapter(EnvFactory("open_spiel:connect_four")).spec
    assert info.name == "OpenSpielCompatibilityV0"
    assert info.players == ["player_0", "player_1"]
    assert info.spaces[0] == (spaces.Box(-np.inf, np.inf, (3, 6, 7), float), spaces.Discrete(7))
    assert not info.simultaneous


@pytest.mark.parametrize(
    ("game", "parameters", "message"),
    [
        ("mfg_garnet", {}, "mean-field"),
        ("crossword", {}, "no fixed, numbered set of actions"),
        ("kuhn_poker", {"information_state": "no"}, "takes true or false"),
        ("misere", {}, "cannot set up misere"),
        ("kuhn_poker", {"player": 3}, r"no parameter 'player'. It has \['players'\]"),
        ("kuhn_poker", {"players": "three"}, "cannot set up kuhn_poker"),
        ("kuhn_poker(players=3)", {"players": 4}, "given twice"),
    ],
)
def test_a_game_that_cannot_be_played_is_refused(game, parameters, message):
    with pytest.raises(tfl.UserError, match=message):
        OpenSpielGame(game, parameters)
