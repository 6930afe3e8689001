"""Finds an environment's action mask, wherever outside the observation it is given."""

import inspect
from collections.abc import Callable, Hashable, Mapping
from typing import Any

import gymnasium

from tfagents_lite.env_wrappers import wrapper_chain
from tfagents_lite.environments.base import EnvAdapter, EnvironmentSpec
from tfagents_lite.environments.mask_look_alikes import observation_has_mask, warn_of_look_alikes
from tfagents_lite.environments.wrapper_checks import raise_or_warn
from tfagents_lite.specs.masks import (
    MASK_METHOD,
    MASK_NAMES,
    Mask,
    count_options,
    mask_entry,
)
from tfagents_lite.specs.observed_masks import ObservedMasks
from tfagents_lite.specs.spaces import from_space
from tfagents_lite.user_warnings import warn_once

_SEARCHES = 2  # Some environments have no mask until their first step.


class MaskFinder:
    """Reads the action masks of an unbatched environment.

    It prefers a Gymnasium environment's `action_masks()`, then the info, then the observation,
    which the policy reads for itself, and last any other method or attribute.
    """

    def __init__(self, adapter: EnvAdapter) -> None:
        env = adapter.env
        self._adapter = adapter
        self._has_players = not isinstance(env, gymnasium.Env)
        self._mask_method: Callable[[], Mask] | None = None
        if isinstance(env, gymnasium.Env) and env.has_wrapper_attr(MASK_METHOD):
            member = env.get_wrapper_attr(MASK_METHOD)
            if callable(member) and _accepts_positional(member, 0):
                self._mask_method = member
        self._readers: dict[int, Callable[[Hashable], Mask]] = {}
        self._searches_left = [_SEARCHES] * len(adapter.spec.players)

    @property
    def reads_only_info(self) -> bool:
        """Whether the search is over, and has found no method or attribute."""
        return not (self._mask_method or self._readers or any(self._searches_left))

    def find(self, player: int, observation: object, info: Mapping[str, Any]) -> Mask:
        """The mask of a player who must act, or None."""
        mask = None
        if self._mask_method:
            mask = self._mask_method()
        elif info:
            mask = mask_entry(info)
        if self._searches_left[player]:
            is_settled = self._search(player, observation, info, mask)
            self._searches_left[player] = 0 if is_settled else self._searches_left[player] - 1
        if mask is None and player in self._readers:
            return self._readers[player](self._adapter.spec.players[player])
        return mask

    def _search(
        self, player: int, observation: object, info: Mapping[str, Any], mask: Mask
    ) -> bool:
        """Searches for a mask, and reports any that would go unused. True ends the search."""
        observation_space, action_space = self._adapter.spec.spaces[player]
        num_options = count_options(from_space(action_space, "action"))
        for message in unused_masks(self._adapter.spec, observation, mask is not None, player):
            if self._adapter.is_checked:
                raise_or_warn(message, self._adapter.legacy)
            else:
                warn_once(message)
        if mask is not None or self._mask_method or not num_options:
            return True
        if observation_has_mask(observation, observation_space):
            return True
        if reader := self._find_reader(action_space):
            self._readers[player] = reader
            return True
        return warn_of_look_alikes(
            self._adapter.env, self._adapter.spec, observation, info, player=player
        )

    def _find_reader(self, action_space: object) -> Callable[[Hashable], Mask] | None:
        """Returns a function from a player's id to the mask in a method or attribute."""
        for wrapper in wrapper_chain(self._adapter.env):
            inner_space = getattr(wrapper, "action_space", action_space)
            if not callable(inner_space) and inner_space != action_space:
                return None  # A wrapper has changed what the actions mean.
            for name in MASK_NAMES:
                if hasattr(wrapper, name) and (reader := self._reader(wrapper, name)):
                    return reader
        return None

    def _reader(self, wrapper: object, name: str) -> Callable[[Hashable], Mask] | None:
        member = getattr(wrapper, name)
        if isinstance(member, gymnasium.Space):
            return None
        if not callable(member):
            return lambda player: self._for_player(getattr(wrapper, name), player)
        if self._has_players and _accepts_positional(member, 1):
            return member
        if _accepts_positional(member, 0):
            return lambda player: self._for_player(member(), player)
        return None

    def _for_player(self, mask: Mask, player: Hashable) -> Mask:
        is_by_player = self._has_players and isinstance(mask, Mapping) and player in mask
        return mask[player] if is_by_player else mask


def unused_masks(
    spec: EnvironmentSpec, observation: object, has_other_mask: bool, player: int = 0
) -> list[str]:
    """Returns an error message for each action mask that the policy would ignore."""
    observation_space, action_space = spec.spaces[player]
    action = from_space(action_space, "action")
    observed = ObservedMasks(from_space(observation_space, "observation"), action)
    if count_options(action):
        return [] if has_other_mask else observed.unused(observation)
    if not has_other_mask and not observed.declared:
        return []
    if any(count_options(from_space(space, "action")) for _, space in spec.spaces):
        return []  # A game may give all players the entry that only some need.
    return [
        f"{spec.name} gives an action mask, but {action_space} has no discrete actions. "
        "Masks need Discrete, MultiDiscrete or MultiBinary. Remove or rename it."
    ]


def _accepts_positional(function: Callable[..., Any], arguments: int) -> bool:
    try:
        inspect.signature(function).bind(*[None] * arguments)
    except TypeError:
        return False
    except ValueError:  # Compiled code may have no signature.
        return arguments == 0
    return True
