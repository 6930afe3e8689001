"""Finds the action mask that an environment offers beside its observation."""

import inspect
import math
import re
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any

import gymnasium

from tfagents_lite.env_wrappers import layers
from tfagents_lite.environments.base import EnvironmentSpec
from tfagents_lite.specs.layout import children, label
from tfagents_lite.specs.masks import (
    MASK_KEY,
    MASK_METHOD,
    MASK_NAMES,
    Mask,
    ObservedMasks,
    count_options,
    mask_entry,
)
from tfagents_lite.specs.spaces import from_space
from tfagents_lite.user_warnings import warn_once

# These may mean the opposite, or list the legal actions' numbers, so they are not guessed at.
_LOOK_ALIKE = re.compile(
    r"_?(get_?|compute_?)?"
    r"(((in)?valid|(il)?legal|avail(able)?|allowed)_?(actions?|moves?|(?=mask))(_?masks?)?"
    r"|actions?[ _-]?masks?(_?fn)?)",
    re.IGNORECASE,
)
_LOOKS = 2  # Some environments offer nothing until their first step.
_DEEPEST = 4  # Of the dicts that are searched for look-alikes.


class MaskFinder:
    """Finds masks in the order of the manual.

    First comes a Gymnasium environment's `action_masks()`, then the info, then the observation,
    which is left to the policy's `Interface`, and last any other method or attribute.
    """

    def __init__(self, env: object, info: EnvironmentSpec) -> None:
        self.refuse: Callable[[str], None] = warn_once  # Until a run says how strict it is.
        self._env = env
        self._info = info
        self._has_players = not isinstance(env, gymnasium.Env)
        self._first_method: Callable[[], Mask] | None = None
        if isinstance(env, gymnasium.Env) and env.has_wrapper_attr(MASK_METHOD):
            member = env.get_wrapper_attr(MASK_METHOD)
            self._first_method = member if callable(member) and _takes(member, 0) else None
        self._readers: dict[int, Callable[[Hashable], Mask]] = {}
        self._looks_left = [_LOOKS] * len(info.players)

    @property
    def reads_only_info(self) -> bool:
        """Whether the search is over, and has found no method or attribute."""
        return not (self._first_method or self._readers or any(self._looks_left))

    def find(self, player: int, observation: object, info: Mapping[str, Any]) -> Mask:
        """The mask of a player who must act, or None."""
        mask = None
        if self._first_method:
            mask = self._first_method()
        elif info:
            mask = mask_entry(info)
        if self._looks_left[player]:
            is_settled = self._look(player, observation, info, mask)
            self._looks_left[player] = 0 if is_settled else self._looks_left[player] - 1
        if mask is None and player in self._readers:
            return self._readers[player](self._info.players[player])
        return mask

    def _look(self, player: int, observation: object, info: Mapping[str, Any], mask: Mask) -> bool:
        """Searches for a mask, and names any that goes unused. Says if it found either."""
        observation_space, action_space = self._info.spaces[player]
        choices = count_options(from_space(action_space, "action"))
        for fault in unused_masks(self._info, observation, mask is not None, player):
            self.refuse(fault)
        if mask is not None or self._first_method or _holds_mask(observation, observation_space):
            return True
        if not choices:
            return True
        if reader := self._member(action_space):
            self._readers[player] = reader
            return True
        return warn_of_look_alikes(self._env, self._info, observation, info, player=player)

    def _member(self, action_space: object) -> Callable[[Hashable], Mask] | None:
        """Returns a function from a player's id to the mask in a method or attribute."""
        for layer in layers(self._env):
            own_space = getattr(layer, "action_space", action_space)
            if not callable(own_space) and own_space != action_space:
                return None  # A wrapper has changed what the actions mean.
            for name in MASK_NAMES:
                if hasattr(layer, name) and (reader := self._reader(layer, name)):
                    return reader
        return None

    def _reader(self, layer: object, name: str) -> Callable[[Hashable], Mask] | None:
        member = getattr(layer, name)
        if isinstance(member, gymnasium.Space):
            return None
        if not callable(member):
            return lambda player: self._own_part(getattr(layer, name), player)
        if self._has_players and _takes(member, 1):
            return member
        if _takes(member, 0):
            return lambda player: self._own_part(member(), player)
        return None

    def _own_part(self, mask: Mask, player: Hashable) -> Mask:
        is_by_player = self._has_players and isinstance(mask, Mapping) and player in mask
        return mask[player] if is_by_player else mask


def unused_masks(
    env_info: EnvironmentSpec, observation: object, has_other_mask: bool, player: int = 0
) -> list[str]:
    """Says of each mask that would be dropped why that is, and what to do."""
    observation_space, action_space = env_info.spaces[player]
    action = from_space(action_space, "action")
    observed = ObservedMasks(from_space(observation_space, "observation"), action)
    if count_options(action):
        return [] if has_other_mask else observed.unused(observation)
    if not has_other_mask and not observed.declared:
        return []
    if any(count_options(from_space(space, "action")) for _, space in env_info.spaces):
        return []  # A game may give all players the entry that only some need.
    return [
        f"{env_info.name} gives an action mask, but {action_space} has no choices to rule out. "
        "Masks need Discrete, MultiDiscrete or MultiBinary. Remove or rename it."
    ]


def warn_of_look_alikes(
    env: object,
    env_info: EnvironmentSpec,
    observation: object,
    info: Mapping[str, Any],
    *,
    player: int = 0,
    rows: int = 1,
) -> bool:
    """For an environment without a mask: names what looks like one, and says if anything did."""
    observation_space, action_space = env_info.spaces[player]
    size = rows * count_options(from_space(action_space, "action"))
    if not size or _holds_mask(observation, observation_space):
        return False
    suspects = [
        *_look_alike_entries(observation, "observation", size),
        *_look_alike_entries(info, "info", size),
        *_look_alike_members(env),
    ]
    if suspects:
        warn_once(
            f"{suspects[0]} of {env_info.name} looks like an action mask, but is not used as one. "
            f'If it is, put it in info["{MASK_KEY}"]: a 0 or 1 for each choice, with 1 for legal.'
        )
    return bool(suspects)


def _look_alike_members(env: object) -> Iterator[str]:
    for layer in layers(env):
        for name in filter(_LOOK_ALIKE.fullmatch, dir(layer)):
            if callable(getattr(type(layer), name, None)):
                yield f"The method {name}"
            elif "mask" in name.lower():  # A plain `valid_actions` is mostly a fixed list.
                yield f"The attribute {name}"


def _takes(function: Callable[..., Any], arguments: int) -> bool:
    try:
        inspect.signature(function).bind(*[None] * arguments)
    except TypeError:
        return False
    except ValueError:  # Compiled code may have no signature.
        return arguments == 0
    return True


def _holds_mask(observation: Any, space: Any) -> bool:
    """Whether a mask lies in one of the dicts that the space declares."""
    if isinstance(space, Mapping) and hasattr(observation, "get"):
        if mask_entry(observation) is not None:
            return True
        return any(_holds_mask(observation.get(key), part) for key, part in space.items())
    if isinstance(space, Sequence) and isinstance(observation, Sequence):
        return any(map(_holds_mask, observation, space))
    return False


def _look_alike_entries(nest: Any, name: str, size: int, depth: int = 0) -> Iterator[str]:
    if depth > _DEEPEST or not isinstance(nest, Mapping | tuple):
        return
    entries = nest._asdict() if hasattr(nest, "_asdict") else nest
    for key, value in children(entries):
        inner = label(name, (key,))
        is_plain_mask = key in ("mask", "masks") and _size(value) == size
        if is_plain_mask or _LOOK_ALIKE.fullmatch(str(key)):
            yield inner
        else:
            yield from _look_alike_entries(value, inner, size, depth + 1)


def _size(value: object) -> int:
    return len(value) if isinstance(value, list) else math.prod(getattr(value, "shape", ()))
