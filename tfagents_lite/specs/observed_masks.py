"""Finds the action masks that an observation holds."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from tfagents_lite.errors import UserError
from tfagents_lite.specs.layout import Path, children, label
from tfagents_lite.specs.leaves import BoxSpec, DiscreteSpec, Spec, SpecNest
from tfagents_lite.specs.masks import (
    MASK_KEY,
    MASK_NAMES,
    Mask,
    count_options,
    is_one_per_bit,
    mask_entry,
)
from tfagents_lite.user_warnings import warn_once


def _has_mask(spec: SpecNest) -> bool:
    return isinstance(spec, dict) and MASK_KEY in spec


def _without_mask(spec: SpecNest) -> SpecNest:
    if isinstance(spec, dict):
        return {key: child for key, child in spec.items() if key != MASK_KEY}
    return spec


class _Place(NamedTuple):
    """A dict within an observation, and the part of the action that a mask there would be for."""

    path: Path
    target: Path
    misfit: str = ""  # Why the mask that the space declares there cannot be used.


class ObservedMasks:
    """Where an observation holds masks. `rest` is the spec of what is left for networks.

    Only an "action_mask" at the top of the space, or of a slot, is kept from networks. A mask
    anywhere else applies too, but stays an input, which stored networks expect.
    """

    def __init__(self, spec: SpecNest, action: SpecNest) -> None:
        self._action = action
        self._whole = _has_mask(spec)
        self._slots: list[bool] = []
        self.rest = _without_mask(spec)
        action_slots = len(action) if isinstance(action, tuple) else None
        if isinstance(spec, tuple) and len(spec) == action_slots:
            self._slots = [_has_mask(slot) for slot in spec]
            self.rest = tuple(map(_without_mask, spec))
        self.declared = self._whole or any(self._slots)
        self._places: list[_Place] = []
        if count_options(action) and not self.declared:
            self._places = list(_places(spec, action, _Place((), ())))

    def find(self, observation: Any, final: np.ndarray | bool = False) -> Mask:
        """Returns the mask of an observation, or of a nest of batched ones, or None.

        A `final` one follows an episode's last step, where a mask from elsewhere may be absent.
        """
        if not self.declared:
            if not self._places:
                return None
            masks, unused = self._search(observation)
            if unused and not np.all(final):  # A new run has refused its environment by now.
                warn_once(unused[0])
            return _assemble(self._action, masks, ()) if masks else None
        try:
            if self._whole:
                return observation[MASK_KEY]
            return tuple(o[MASK_KEY] if has else None for o, has in zip(observation, self._slots))
        except KeyError:
            raise UserError(f'observation["{MASK_KEY}"] is missing.') from None

    def unused(self, observation: Any) -> list[str]:
        """Says of each mask that `find` cannot use why that is, and what to do."""
        try:
            return self._search(observation)[1]
        except (LookupError, TypeError):  # It lacks a part, which is named when it is stored.
            return []

    def _search(self, observation: Any) -> tuple[dict[Path, Mask], list[str]]:
        """Returns the masks by the part of the action that they are for, and `unused`."""
        found: dict[Path, list[tuple[Path, Mask]]] = {}
        faults: dict[Path, str] = {}
        for place in self._places:
            if place.misfit:
                faults[place.target] = place.misfit
                continue
            entries = observation
            for key in place.path:
                entries = entries[key]
            if hasattr(entries, "get") and (mask := mask_entry(entries)) is not None:
                found.setdefault(place.target, []).append((place.path, mask))
        masks = {}
        for target, rivals in found.items():
            (outer_path, mask), *others = rivals
            if all(path[: len(outer_path)] == outer_path for path, _ in others):
                masks[target] = mask
            else:
                names = " and ".join(label("observation", path) for path, _ in rivals)
                faults[target] = (
                    f"{names} each hold a mask for {label('action', target)}, so none can be used. "
                    f'Put the one that applies in info["{MASK_KEY}"].'
                )
        unused = []
        for target, fault in faults.items():
            if not any(target[: len(masked)] == masked for masked in masks):
                unused.append(fault)
        return masks, unused


def _places(spec: SpecNest, action: Any, place: _Place) -> Iterator[_Place]:
    """Outermost first. A key that the action has too leads into that part of the action."""
    if isinstance(spec, Spec):
        return
    if isinstance(spec, dict):
        name = next((name for name in MASK_NAMES if name in spec), None)
        if name is None or _could_mask(spec[name], action):
            yield place
        elif options := count_options(action):  # Beside a Box it is only an input.
            yield place._replace(
                misfit=f"{label('observation', (*place.path, name))} cannot be used as a mask: "
                f"{label('action', place.target)} has {options} choices, and it has another size. "
                f'Rename it, or put the mask that applies in info["{MASK_KEY}"].'
            )
    is_alike = type(spec) is type(action) and (isinstance(spec, dict) or len(spec) == len(action))
    parts = dict(children(action)) if is_alike else {}
    for key, child in children(spec):
        target = (*place.target, key) if key in parts else place.target
        yield from _places(child, parts.get(key, action), _Place((*place.path, key), target))


def _could_mask(spec: SpecNest, action: SpecNest) -> bool:
    if not isinstance(spec, BoxSpec | DiscreteSpec):
        return not isinstance(spec, Spec)  # A nest is checked when it is read.
    size = math.prod(spec.shape)
    return size == count_options(action) or is_one_per_bit(action, size)


def _assemble(action: SpecNest, masks: dict[Path, Mask], path: Path) -> Mask:
    if path in masks or isinstance(action, Spec):
        return masks.get(path)
    parts = {key: _assemble(child, masks, (*path, key)) for key, child in children(action)}
    return parts if isinstance(action, dict) else tuple(parts.values())
