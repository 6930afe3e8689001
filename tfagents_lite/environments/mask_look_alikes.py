"""Warns of entries and methods that look like an action mask, but are not used as one."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tfagents_lite.env_wrappers import wrapper_chain
from tfagents_lite.environments.base import EnvironmentSpec
from tfagents_lite.specs.layout import children, label
from tfagents_lite.specs.masks import (
    MASK_KEY,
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
_MAX_DEPTH = 4  # Of the nested dicts that are searched.


def warn_of_look_alikes(
    env: object,
    spec: EnvironmentSpec,
    observation: object,
    info: Mapping[str, Any],
    *,
    player: int = 0,
    rows: int = 1,
) -> bool:
    """Warns if an environment without a mask has something like one. Returns whether it has."""
    observation_space, action_space = spec.spaces[player]
    size = rows * count_options(from_space(action_space, "action"))
    if not size or observation_has_mask(observation, observation_space):
        return False
    suspects = [
        *_look_alike_entries(observation, "observation", size),
        *_look_alike_entries(info, "info", size),
        *_look_alike_attributes(env),
    ]
    if suspects:
        warn_once(
            f"{suspects[0]} of {spec.name} looks like an action mask, but is not used as one. "
            f'If it is, put it in info["{MASK_KEY}"]: a 0 or 1 for each action, with 1 for legal.'
        )
    return bool(suspects)


def _look_alike_attributes(env: object) -> Iterator[str]:
    for wrapper in wrapper_chain(env):
        for name in filter(_LOOK_ALIKE.fullmatch, dir(wrapper)):
            if callable(getattr(type(wrapper), name, None)):
                yield f"The method {name}"
            elif "mask" in name.lower():  # A plain `valid_actions` is mostly a fixed list.
                yield f"The attribute {name}"


def observation_has_mask(observation: Any, space: Any) -> bool:
    """Whether a mask lies in one of the dicts that the space declares."""
    if isinstance(space, Mapping) and hasattr(observation, "get"):
        if mask_entry(observation) is not None:
            return True
        return any(observation_has_mask(observation.get(key), part) for key, part in space.items())
    if isinstance(space, Sequence) and isinstance(observation, Sequence):
        return any(map(observation_has_mask, observation, space))
    return False


def _look_alike_entries(nest: Any, name: str, size: int, depth: int = 0) -> Iterator[str]:
    if depth > _MAX_DEPTH or not isinstance(nest, Mapping | tuple):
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
