"""The players of a parallel PettingZoo environment as one Tuple agent."""

import copy
import inspect
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from tfagents_lite.data.sequences import TRUNCATED
from tfagents_lite.environments.base import PlayerStep
from tfagents_lite.environments.pettingzoo_envs import ParallelEnvAdapter
from tfagents_lite.errors import UserError
from tfagents_lite.specs.actions import ActionLayout
from tfagents_lite.specs.interface import Interface
from tfagents_lite.specs.masks import MASK_KEY, MASK_NAMES, illegal_options


class Team(gymnasium.Env):
    """A Gymnasium environment in which slot i of the Tuples is player i of a team.

    The reward is the mean over the team. A player who is absent observes zeros, has only its first
    action unmasked, and is not stepped. The episode ends when the last player has finished.

    Args:
        env: A parallel PettingZoo environment. Its `state()` is passed through.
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
        self._adapter = ParallelEnvAdapter(env)
        self._others = others
        self._others_take_masks = (
            callable(others) and "mask" in inspect.signature(others).parameters
        )
        everyone = self._adapter.spec.players
        self.players = list(everyone if players is None else players)
        if not self.players or len(set(self.players) & set(everyone)) < len(self.players):
            raise UserError(
                f"A team's players are distinct ones among {everyone}, not {players!r}."
            )
        if not callable(others) and len(self.players) < len(everyone):
            raise UserError("Some players are not in the team. Give others= a function for them.")
        self._indices = [everyone.index(player) for player in self.players]
        observations, actions = zip(*(self._adapter.spec.spaces[index] for index in self._indices))
        self.observation_space = spaces.Tuple(observations)
        self.action_space = spaces.Tuple(actions)
        self.state_space = self._adapter.spec.state_space
        self.metadata = {**getattr(env, "metadata", {}), "name": f"{self._adapter.spec.name} team"}
        self.render_mode = getattr(env, "render_mode", None)
        self._interfaces = [Interface(*pair) for pair in self._adapter.spec.spaces]
        self._zero_observations = [_zero_observation(space) for space in observations]
        self._idle_masks = [
            _first_action_mask(self._interfaces[index].action) for index in self._indices
        ]
        self._acting: dict[int, PlayerStep] = {}  # The players who must act, by index.
        self._finished: set[int] = set()

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._finished = set()
        return self._observe(
            self._adapter.reset(seed, **({} if options is None else {"options": options}))
        )

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        team_actions = dict(zip(self._indices, action))
        steps = self._adapter.step(
            {
                index: team_actions[index] if index in team_actions else self._action_of_other(step)
                for index, step in self._acting.items()
            }
        )
        observation, info = self._observe(steps)
        team_steps = [step for step in steps if step.player in team_actions]
        self._finished |= {step.player for step in team_steps if step.end}
        self._finished -= self._acting.keys()
        is_over = not self._acting or len(self._finished) == len(team_actions)
        truncated = is_over and any(step.end == TRUNCATED for step in team_steps or steps)
        reward = sum(float(step.reward) for step in team_steps) / len(team_actions)
        return observation, reward, is_over and not truncated, truncated, info

    def _action_of_other(self, step: PlayerStep) -> Any:
        assert self._others
        player = self._adapter.spec.players[step.player]
        if not self._others_take_masks:
            return self._others(player, step.observation)
        action = self._interfaces[step.player].action
        legal = illegal_options(action, self._mask_of(step)) == 0
        return self._others(player, step.observation, mask=legal)

    def _mask_of(self, step: PlayerStep) -> Any:
        if step.mask is not None:
            return step.mask
        return self._interfaces[step.player].masks.find(step.observation)

    def _observe(self, steps: list[PlayerStep]) -> tuple[Any, dict[str, Any]]:
        self._acting = {step.player: step for step in steps if not step.end}
        # A truncated player keeps its observation, from which its value is bootstrapped.
        present = self._acting | {
            step.player: step
            for step in steps
            if step.end == TRUNCATED and step.observation is not None
        }
        observations = []
        masks = []
        info: dict[str, Any] = {}
        for index, zeros, idle_mask in zip(
            self._indices, self._zero_observations, self._idle_masks
        ):
            step = present.get(index)
            observations.append(step.observation if step else copy.deepcopy(zeros))
            masks.append(self._mask_of(step) if step else idle_mask)
        for step in reversed(steps):  # For a shared key, the first player's value wins.
            if step.player in self._indices:
                info |= step.info or {}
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


def _first_action_mask(action: ActionLayout) -> np.ndarray | None:
    """A flat mask that allows only the first value of each discrete action."""
    return np.isin(np.arange(action.num_options), action.offsets) if action.num_options else None


def _zero_observation(space: spaces.Space) -> Any:
    match space:
        case spaces.Dict():
            return {key: _zero_observation(child) for key, child in space.items()}
        case spaces.Tuple():
            return tuple(map(_zero_observation, space))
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
