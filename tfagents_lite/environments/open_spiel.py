"""OpenSpiel's games as turn-based PettingZoo environments."""

import importlib
import string
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium import spaces

from tfagents_lite.errors import UserError, require
from tfagents_lite.specs.information_states import InformationStateSpace
from tfagents_lite.specs.masks import MASK_KEY
from tfagents_lite.storage.migrations import LegacyBehavior

if TYPE_CHECKING:
    import pyspiel
    from pettingzoo import AECEnv
else:
    pyspiel = require("pyspiel", extra="multiagent")
    AECEnv = require("pettingzoo", extra="multiagent").AECEnv

MAX_TEXT_LENGTH = 2**16
MAX_DEALS = 1_000
SEED_PARAMETER = "rng_seed"  # Of the games that draw their own chance outcomes.
OBSERVATION_PARAMETER = "information_state"  # Read here, and not passed to the game.


class OpenSpielGame(AECEnv):
    """An OpenSpiel game, in which each player's rewards add up to the game's `returns()`.

    Chance follows the seed of `reset`. In a simultaneous move the players choose in turn, and
    none sees another's choice.

    Args:
        game: A name such as "kuhn_poker", a name with parameters such as
            "kuhn_poker(players=3)", or a `pyspiel.Game`.
        parameters: More of the game's parameters, beside a name. With `"information_state": False`
            the players see the game's observation tensor in place of their information state.
    """

    agent_selection: str

    def __init__(
        self, game: "str | pyspiel.Game", parameters: Mapping[str, object] | None = None
    ) -> None:
        super().__init__()
        # Stored runs know every game by this name, and would not resume under another.
        self.metadata = {"name": "OpenSpielCompatibilityV0", "render_modes": []}
        self.render_mode = None
        self._parameters = None
        parameters = dict(parameters or {})
        self._requested = parameters.pop(OBSERVATION_PARAMETER, None)
        if self._requested not in (None, True, False):
            raise UserError(
                f"{OBSERVATION_PARAMETER} takes true or false, but is {self._requested!r}."
            )
        if isinstance(game, str):
            self._parameters = _parameters(game, parameters)
            game = _load(self._parameters)
        elif parameters:
            raise UserError("parameters go with a game's name, not with a game that is loaded.")
        self.game = game
        self._type = game.get_type()
        if self._type.dynamics == pyspiel.GameType.Dynamics.MEAN_FIELD:
            raise UserError(
                f"{self._type.short_name} is a mean-field game. It needs the distribution of a "
                "whole population, so it cannot be played one episode at a time."
            )
        try:
            if game.num_distinct_actions() < 1:
                raise UserError(f"{self._type.short_name} has no fixed, numbered set of actions.")
            self._action_space = spaces.Discrete(game.num_distinct_actions())
            self._choose_observation(information_state=True)
        except pyspiel.SpielError as error:
            raise _setup_error(self._type.short_name, error) from None
        self.possible_agents = [f"player_{i}" for i in range(game.num_players())]
        self._indices = {agent: i for i, agent in enumerate(self.possible_agents)}

    def set_legacy(self, legacy: LegacyBehavior) -> None:
        """Gives players the kind of observation that they had when the run began."""
        self._choose_observation(information_state=not legacy.observation_tensors)

    def _choose_observation(self, information_state: bool) -> None:
        if self._requested is not None:
            information_state = bool(self._requested)
        self._observation_method, self._observation_space = _observation_of(
            self.game, information_state
        )

    def observation_space(self, agent: str) -> spaces.Space[Any]:
        """The same for every player."""
        return self._observation_space

    def action_space(self, agent: str) -> spaces.Space[Any]:
        """The same for every player."""
        return self._action_space

    def observe(self, agent: str) -> np.ndarray | str:
        """What one player knows now."""
        observation = getattr(self.game_state, self._observation_method)(self._indices[agent])
        if isinstance(observation, str):
            return observation
        space = self._observation_space
        return np.array(observation, space.dtype).reshape(space.shape)

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> None:
        """Starts a game, and plays chance up to the first decision."""
        if seed is not None or not hasattr(self, "np_random"):
            self.np_random = np.random.default_rng(seed)
        if seed is not None and self._parameters and self._has_unseeded_generator():
            self.game = _load(self._parameters | {SEED_PARAMETER: seed % 2**31})
        self._deal()
        self.agents = list(self.possible_agents)
        self.rewards = dict.fromkeys(self.agents, 0.0)
        self._cumulative_rewards = dict.fromkeys(self.agents, 0.0)
        self.terminations = dict.fromkeys(self.agents, False)
        self.truncations = dict.fromkeys(self.agents, False)
        self.infos: dict[str, dict[str, Any]] = {agent: {} for agent in self.agents}
        self._returns_so_far = [0.0] * len(self.agents)
        self._begin_move()

    def step(self, action: int | None) -> None:
        """Takes the selected player's action, or None from a player who has finished."""
        agent = self.agent_selection
        if self.terminations[agent] or action is None:
            self._was_dead_step(action)
            return
        player = self._indices[agent]
        if int(action) not in self._legal[player]:  # Some games crash the process on such a move.
            raise UserError(f"{action} is not a legal action for {agent}.")
        self._cumulative_rewards[agent] = 0.0
        self._clear_rewards()
        self._chosen[player] = int(action)
        if waiting := [mover for mover in self._legal if mover not in self._chosen]:
            self.agent_selection = self.possible_agents[waiting[0]]
            return
        if self.game_state.is_simultaneous_node():
            players = range(len(self.possible_agents))
            joint = [self._chosen.get(i, pyspiel.INVALID_ACTION) for i in players]
            self.game_state.apply_actions(joint)
        else:
            self.game_state.apply_action(int(action))
        self._play_chance()
        self._assign_rewards()
        self._begin_move()

    def render(self) -> str:
        """The state of the game, as text."""
        return str(self.game_state)

    def _has_unseeded_generator(self) -> bool:
        """Whether the game has a generator of its own, whose seed the user left open."""
        has_generator = SEED_PARAMETER in self._type.parameter_specification
        return has_generator and SEED_PARAMETER not in (self._parameters or {})

    def _deal(self) -> None:
        for _ in range(MAX_DEALS):  # A game that chance alone decides is no episode.
            self.game_state = self.game.new_initial_state()
            self._play_chance()
            if not self.game_state.is_terminal():
                return
        raise UserError(f"{self.game} ends before any player has moved.")

    def _play_chance(self) -> None:
        while self.game_state.is_chance_node():
            outcomes, probabilities = zip(*self.game_state.chance_outcomes())
            self.game_state.apply_action(self.np_random.choice(outcomes, p=probabilities))

    def _assign_rewards(self) -> None:
        # From `returns()`, since `rewards()` misses the rewards before a chance move.
        has_step_rewards = self._type.reward_model == pyspiel.GameType.RewardModel.REWARDS
        if has_step_rewards or self.game_state.is_terminal():
            returns = self.game_state.returns()
            for agent, total, before in zip(self.possible_agents, returns, self._returns_so_far):
                self.rewards[agent] = total - before
            self._returns_so_far = returns
            self._accumulate_rewards()

    def _begin_move(self) -> None:
        state = self.game_state
        if state.is_terminal():
            movers = []
        elif state.is_simultaneous_node():
            movers = list(range(len(self.possible_agents)))
        else:
            movers = [state.current_player()]
        self._legal = {i: legal for i in movers if (legal := state.legal_actions(i))}
        self._chosen: dict[int, int] = {}
        for player, agent in enumerate(self.possible_agents):
            mask = np.zeros(self._action_space.n, np.int8)
            mask[self._legal.get(player, [])] = 1
            self.infos[agent] = {MASK_KEY: mask}
        if state.is_terminal():
            self.terminations = dict.fromkeys(self.agents, True)
        elif not self._legal:
            raise UserError(f"{self.game} is not over, but leaves no player a legal action.")
        self.agent_selection = self.possible_agents[min(self._legal, default=0)]


def _setup_error(name: str, error: Exception) -> UserError:
    return UserError(f"OpenSpiel cannot set up {name}: {' '.join(str(error).split()):.400}")


def _parameters(text: str, more: Mapping[str, object]) -> dict[str, Any]:
    """Joins the parameters in a game's text to those beside it. "name" holds the game."""
    name = text.partition("(")[0]
    if name not in pyspiel.registered_names():
        importlib.import_module("open_spiel.python.games")  # Registers the games written in Python.
    types = {kind.short_name: kind for kind in pyspiel.registered_games()}
    if name not in types:
        raise UserError(f"OpenSpiel has no game named {name!r}.")
    try:
        parameters = pyspiel.game_parameters_from_string(text)
    except pyspiel.SpielError as error:
        raise _setup_error(text, error) from None
    if twice := sorted(parameters.keys() & more.keys()):
        raise UserError(f"The parameter {twice[0]!r} of {text} is given twice.")
    parameters |= more
    defaults = types[name].parameter_specification
    for key, value in parameters.items():
        if key != "name" and key not in defaults:
            raise UserError(f"{name} has no parameter {key!r}. It has {sorted(defaults)}.")
        if type(value) is int and isinstance(defaults[key], float):
            parameters[key] = float(value)
        elif key == "game" and isinstance(value, str):
            parameters[key] = _parameters(value, {})
    return parameters


def _load(parameters: dict[str, Any]) -> "pyspiel.Game":
    name = parameters["name"]
    try:
        return pyspiel.load_game(name, {k: v for k, v in parameters.items() if k != "name"})
    except (pyspiel.SpielError, IndexError, TypeError) as error:
        raise _setup_error(name, error) from None


def _observation_of(game: "pyspiel.Game", information_state: bool) -> tuple[str, spaces.Space[Any]]:
    """The method of a state that gives a player's observation, and the space of its values."""
    kind = game.get_type()
    if kind.provides_observation_tensor:
        shape = game.observation_tensor_shape()
        if information_state and kind.provides_information_state_tensor:
            space = InformationStateSpace(game.information_state_tensor_shape(), shape)
            return "information_state_tensor", space
        return "observation_tensor", spaces.Box(-np.inf, np.inf, shape, np.float64)
    if kind.provides_information_state_tensor:
        shape = game.information_state_tensor_shape()
        return "information_state_tensor", spaces.Box(-np.inf, np.inf, shape, np.float64)
    text = spaces.Text(MAX_TEXT_LENGTH, min_length=0, charset=string.printable)
    if kind.provides_observation_string:
        return "observation_string", text
    if kind.provides_information_state_string:
        return "information_state_string", text
    raise UserError(f"{kind.short_name} gives its players no observations.")
