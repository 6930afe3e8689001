"""Says where each input of a trained agent is in a new observation space."""

import math
import numbers
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from tfagents_lite import specs
from tfagents_lite.errors import UserError
from tfagents_lite.networks.encoders.leaves import height_axis, spans_bytes
from tfagents_lite.specs.layout import Layout, difference

_IGNORED = ("low", "high", "dtype")  # Of a spec. They change nothing that a network reads.


class Entry(NamedTuple):
    """One number that a network reads."""

    root: str  # "observation" or "state".
    leaf: str
    number: int  # Within the flattened leaf, or among the features that its encoder makes.
    value: int | None = None  # For one place of a one-hot vector.


def is_flat(leaf: Any) -> bool:
    """Whether the default encoder passes a leaf on entry by entry, without weights."""
    return isinstance(leaf, specs.BoxSpec | specs.DiscreteSpec) and height_axis(leaf) is None


class InputMap:
    """Matches leaves by name, and refuses to guess where `moved` would have to say.

    Args:
        old: The trained agent's layout.
        new: The new agent's.
        moved: As for `warm_start`.
        lenient: Drop what is ambiguous, in place of refusing it.
    """

    def __init__(self, old: Layout, new: Layout, moved: Any = None, lenient: bool = False) -> None:
        self._old = dict(zip(old.names, old.leaves))
        self._new = dict(zip(new.names, new.leaves))
        self._labels = dict(zip(new.names, new.labels)) | dict(zip(old.names, old.labels))
        self.leaves: dict[str, str] = {}  # Those that are kept whole, from old name to new.
        self.entries: dict[tuple[str, int], tuple[str, int]] = {}  # Of all other flat leaves.
        moved = self._by_name(moved)
        for name, place in moved.items():
            self._move(name, place)
        taken = {*self.leaves.values(), *(name for name, _ in self.entries.values())}
        gone = []
        for name, path in zip(old.names, old.paths):
            if name in moved:
                continue
            if name not in self._new or name in taken:
                gone.append(name)
            elif not (problem := self._ambiguity(name, path, old.spec, new.spec)):
                self.leaves[name] = name
            elif not lenient:
                raise UserError(problem)
        come = [name for name in self._new if name not in {*taken, *self.leaves.values()}]
        if gone and come and not lenient:
            raise UserError(
                f"The trained agent has {self._list(gone)} where the new one has "
                f"{self._list(come)}. Say where each went, such as moved={{{gone[0]!r}: "
                f"{come[0]!r}}}, or drop it with moved={{{gone[0]!r}: None}}."
            )
        self._check_distinct()
        is_in_place = list(self.leaves.items()) == [(name, name) for name in self._new]
        self.is_identity = is_in_place and not difference(old, new, _IGNORED)

    def locate(self, leaf: str, number: int) -> tuple[str, int] | None:
        """Returns the new leaf and position of an old entry, or None if it is dropped."""
        if leaf in self.leaves:
            return self.leaves[leaf], number
        return self.entries.get((leaf, number))

    def dropped(self) -> list[str]:
        """Names the old inputs that the new agent lacks."""
        return self._without(self._old, self.leaves.keys(), self.entries.keys())

    def added(self) -> list[str]:
        """Names the inputs that only the new agent has."""
        return self._without(self._new, self.leaves.values(), self.entries.values())

    def _without(
        self, side: dict[str, Any], leaves: Iterable[str], entries: Iterable[tuple[str, int]]
    ) -> list[str]:
        whole, single = set(leaves), set(entries)
        partly = {name for name, _ in single}
        found = []
        for name, leaf in side.items():
            if name in partly:
                if rest := [i for i in range(math.prod(leaf.shape)) if (name, i) not in single]:
                    found.append(f"entries {rest} of {self._labels[name]}")
            elif name not in whole:
                found.append(self._labels[name])
        return found

    def _list(self, names: Iterable[str]) -> str:
        return ", ".join(self._labels[name] for name in names)

    def _by_name(self, moved: Any) -> Mapping[str, Any]:
        if moved is None:
            return {}
        if not isinstance(moved, Mapping):
            if len(self._old) > 1:
                raise UserError(f"moved takes a dict from old leaves to places, not {moved!r:.60}.")
            return dict.fromkeys(self._old, moved)
        if unknown := [name for name in moved if name not in self._old]:
            raise UserError(f"moved names {unknown[0]!r}; the old leaves are {list(self._old)}.")
        return moved

    def _ambiguity(self, name: str, path: tuple[Any, ...], old: Any, new: Any) -> str | None:
        """Says why a leaf that has kept its name may not have kept its meaning."""
        label, before, now = self._labels[name], self._old[name], self._new[name]
        for key in path:
            if not isinstance(new, dict | tuple) or isinstance(new, dict) != isinstance(old, dict):
                break
            if isinstance(old, tuple) and len(old) != len(new):
                return (
                    f"{label} is in a Tuple of {len(new)} that had {len(old)}. Say where each old "
                    f"leaf is, such as moved={{{name!r}: {name!r}}}."
                )
            old, new = old[key], new[key]
        if _is_same(before, now):
            return None
        example: Any = None
        if _is_same_kind(before, now):
            example = name if before.shape == now.shape else range(math.prod(before.shape))
        advice = "Say where its old entries are" if example else "Its weights cannot be kept"
        return f"{label} was {before} and is {now}. {advice}: moved={{{name!r}: {example!r}}}."

    def _move(self, name: str, place: Any) -> None:
        if place is None:
            return
        leaf = self._old[name]
        if isinstance(place, str):
            now = self._new_leaf(place)
            if not (_is_same(leaf, now) or (_is_same_kind(leaf, now) and leaf.shape == now.shape)):
                raise UserError(
                    f"moved sends {name!r}, {leaf}, to {place!r}, {now}, which does not hold it "
                    "whole. For a Box, give the new position of each entry."
                )
            self.leaves[name] = place
            return
        target, positions = place if _is_pair(place) else (name, place)
        size = math.prod(leaf.shape) if is_flat(leaf) else None
        if not isinstance(positions, Iterable) or len(positions := list(positions)) != size:
            wanted = f", or a position for each of its {size} entries" if size else ""
            raise UserError(f"moved[{name!r}] takes a leaf's name{wanted}, but is {place!r:.60}.")
        for number, position in enumerate(positions):
            if position is not None:
                self.entries[name, number] = self._checked_entry(
                    name, *(position if _is_pair(position) else (target, position))
                )

    def _checked_entry(self, name: str, target: str, position: Any) -> tuple[str, int]:
        now = self._new_leaf(target)
        if not _is_same_kind(self._old[name], now):
            raise UserError(f"moved sends {name!r}, {self._old[name]}, to {target!r}, {now}.")
        size = math.prod(now.shape)
        if not isinstance(position, numbers.Integral) or not 0 <= int(position) < size:
            raise UserError(
                f"moved[{name!r}] holds {position!r}, but {target!r} has entries 0 to {size - 1}."
            )
        return target, int(position)

    def _new_leaf(self, name: str) -> Any:
        if name not in self._new:
            raise UserError(f"moved leads to {name!r}; the new leaves are {list(self._new)}.")
        return self._new[name]

    def _check_distinct(self) -> None:
        whole, single = list(self.leaves.values()), list(self.entries.values())
        twice = [name for name in whole if whole.count(name) > 1]
        twice += [name for name, _ in single if name in whole]
        if len(set(single)) < len(single):
            twice += [place[0] for place in single if single.count(place) > 1]
        if twice:
            raise UserError(f"moved sends two old inputs to one place in {twice[0]!r}.")


def _is_pair(place: Any) -> bool:
    return isinstance(place, tuple | list) and len(place) == 2 and isinstance(place[0], str)


def _encoding(leaf: Any) -> Any:
    if isinstance(leaf, specs.BoxSpec):
        return "box", bool(spans_bytes(leaf))
    return type(leaf), getattr(leaf, "binary", None)


def _is_same_kind(old: Any, new: Any) -> bool:
    """Whether an entry of one flat leaf is encoded as an entry of the other is."""
    return is_flat(old) and is_flat(new) and _encoding(old) == _encoding(new)


def _is_same(old: Any, new: Any) -> bool:
    found = difference(Layout(old, "leaf"), Layout(new, "leaf"), _IGNORED)
    return not found and _encoding(old) == _encoding(new)
