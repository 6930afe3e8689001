"""The players of a parallel PettingZoo environment as one Tuple agent."""

import copy
import inspect
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from tfagents_lite.data.batch import TRUNCATED
from tfagents_lite.environments.base import Event
from tfagents_lite.environments.pettingzoo_envs import ParallelEnvironment
from tfagents_lite.errors import UserError
from tfagents_lite.specs.actions import ActionLayout
from tfagents_lite.specs.interface import Interface
from tfagents_lite.specs.masks import MASK_KEY, MASK_NAMES, illegal_options


class Team(gymnasium.Env):
    """A Gymnasium environment in which slot i of the Tuples is player i of a team.

    The reward is the mean over the team. A player who is absent observes zeros, has only its first
    choice, and its action is dropped. The episode ends when the last of them has finished.

    Args:
        env: A parallel PettingZoo environment. Its `state()` stays in reach.
        players: The ids of the team's players. Unset: all.
        others: A function from another player's id and observation to its action. It also gets a
            flat `mask=` if it has that parameter.
    """

    def __init__(
        self,
        env: Any,
        players: Sequence[Hashable] | None = None,
        others: Callable[..., Any] | None = None,
    ) -> None:
        if isinstance(env, type) or not hasattr(env, "possible_agents") or hasattr(env, "last"):
            raise UserError(
                f"Team takes a parallel PettingZoo environment, whose players act at once, not "
                f"{env!s:.60}."
            )
        self.env = env
        self._game = ParallelEnvironment(env)
        self._others = others
        self._others_take_masks = (
            callable(others) and "mask" in inspect.signature(others).parameters
        )
        everyone = self._game.info.players
        self.players = list(everyone if players is None else players)
        if not self.players or len(set(self.players) & set(everyone)) < len(self.players):
            raise UserError(
                f"A team's players are distinct ones among {everyone}, not {players!r}."
            )
        if not callable(others) and len(self.players) < len(everyone):
            raise UserError("Some players are not in the team. Give others= a function for them.")
        self._seats = [everyone.index(player) for player in self.players]
        observations, actions = zip(*(self._game.info.spaces[seat] for seat in self._seats))
        self.observation_space = spaces.Tuple(observations)
        self.action_space = spaces.Tuple(actions)
        self.state_space = self._game.info.state_space
        self.metadata = {**getattr(env, "metadata", {}), "name": f"{self._game.info.name} team"}
        self.render_mode = getattr(env, "render_mode", None)
        self._interfaces = [Interface(*own) for own in self._game.info.spaces]
        self._blanks = [_blank(space) for space in observations]
        self._idle_masks = [_first_choices(self._interfaces[seat].action) for seat in self._seats]
        self._waiting: dict[int, Event] = {}  # By seat.
        self._finished: set[int] = set()

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._finished = set()
        return self._observe(
            self._game.reset(seed, **({} if options is None else {"options": options}))
        )

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        own = dict(zip(self._seats, action))
        events = self._game.step(
            {
                seat: own[seat] if seat in own else self._act_for(event)
                for seat, event in self._waiting.items()
            }
        )
        observation, info = self._observe(events)
        ours = [event for event in events if event.player in own]
        self._finished |= {event.player for event in ours if event.end}
        self._finished -= self._waiting.keys()
        is_over = not self._waiting or len(self._finished) == len(own)
        truncated = is_over and any(event.end == TRUNCATED for event in ours or events)
        reward = sum(float(event.reward) for event in ours) / len(own)
        return observation, reward, is_over and not truncated, truncated, info

    def _act_for(self, event: Event) -> Any:
        assert self._others
        player = self._game.info.players[event.player]
        if not self._others_take_masks:
            return self._others(player, event.observation)
        action = self._interfaces[event.player].action
        legal = illegal_options(action, self._mask_of(event)) == 0
        return self._others(player, event.observation, mask=legal)

    def _mask_of(self, event: Event) -> Any:
        if event.mask is not None:
            return event.mask
        return self._interfaces[event.player].masks.find(event.observation)

    def _observe(self, events: list[Event]) -> tuple[Any, dict[str, Any]]:
        self._waiting = {event.player: event for event in events if not event.end}
        # One who is cut short is still there, for the value that follows the last step.
        present = self._waiting | {
            event.player: event
            for event in events
            if event.end == TRUNCATED and event.observation is not None
        }
        observations = []
        masks = []
        info: dict[str, Any] = {}
        for seat, blank, idle_mask in zip(self._seats, self._blanks, self._idle_masks):
            event = present.get(seat)
            observations.append(event.observation if event else copy.deepcopy(blank))
            masks.append(self._mask_of(event) if event else idle_mask)
        for event in reversed(events):  # Of an entry that several have, the first player's counts.
            if event.player in self._seats:
                info |= event.info or {}
        info = {key: value for key, value in info.items() if key not in MASK_NAMES}
        if any(mask is not None for mask in masks):
            info[MASK_KEY] = tuple(masks)
        return tuple(observations), info

    def state(self) -> Any:
        """Returns the environment's `state()`."""
        return self.env.state()

    def render(self) -> Any:
        return self.env.render()

    def close(self) -> None:
        self.env.close()


def _first_choices(action: ActionLayout) -> np.ndarray | None:
    """A flat mask."""
    return np.isin(np.arange(action.num_options), action.offsets) if action.num_options else None


def _blank(space: spaces.Space) -> Any:
    match space:
        case spaces.Dict():
            return {key: _blank(child) for key, child in space.items()}
        case spaces.Tuple():
            return tuple(map(_blank, space))
        case spaces.Box():
            return np.clip(np.zeros(space.shape, space.dtype), space.low, space.high)
        case spaces.Discrete() | spaces.MultiDiscrete():
            return space.start
        case spaces.MultiBinary():
            return np.zeros(space.shape, space.dtype)
    # The other spaces have no zero, so any fixed value serves.
    space = copy.deepcopy(space)
    space.seed(0)
    return space.sample()
