"""The spaces and settings that all of an agent's networks are built from."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from tfagents_lite import specs
from tfagents_lite.errors import UserError
from tfagents_lite.networks.encoders.default import Encoder
from tfagents_lite.networks.inputs import Inputs
from tfagents_lite.specs import previous_step
from tfagents_lite.specs.actions import ActionLayout
from tfagents_lite.specs.interface import Interface
from tfagents_lite.specs.layout import Layout, difference

T = TypeVar("T")


class Slot(NamedTuple):
    """One member of a team under `multiagent_networks`: its part of the observation and action.

    Any other agent has a single slot, which is everything.
    """

    position: int | None
    observation: Layout
    action: ActionLayout
    hidden: tuple[int, ...]
    options: slice  # Its share of the team's options, discrete actions and continuous actions.
    discrete: slice
    continuous: slice

    def select(self, observation: Any) -> Any:
        return observation if self.position is None else observation[self.position]


def make_slots(
    interface: Interface,
    sharing: str | None,
    hidden: tuple[int, ...],
    slot_hidden: tuple[tuple[int, ...], ...] | None,
) -> list[Slot]:
    if not sharing:
        everything = [slice(None)] * 3
        return [Slot(None, interface.observation, interface.action, hidden, *everything)]
    observations, actions = interface.observation.spec, interface.action.spec
    tuples = isinstance(observations, tuple) and isinstance(actions, tuple)
    if not tuples or len(observations) != len(actions):
        raise UserError(
            "multiagent_networks needs Tuple observations and Tuple actions of one length, "
            f"but they are {observations!s:.100} and {actions!s:.100}."
        )
    layout, dependencies = interface.action, interface.action.dependencies
    for leaf, parents in dependencies.parents.items() if dependencies else ():
        if others := [i for i in parents if layout.paths[i][0] != layout.paths[leaf][0]]:
            raise UserError(
                f"With multiagent_networks each slot acts alone, so {layout.labels[leaf]} cannot "
                f"depend on {layout.labels[others[0]]}."
            )
    widths = slot_hidden or (hidden,) * len(actions)
    if len(widths) != len(actions):
        raise UserError(f"multiagent_hidden has {len(widths)} entries for {len(actions)} slots.")
    slots = []
    starts = [0, 0, 0]
    for i, (observation, action) in enumerate(zip(observations, map(ActionLayout, actions))):
        ends = [
            a + b
            for a, b in zip(
                starts, (action.num_options, action.num_discrete, action.num_continuous)
            )
        ]
        observed = Layout(observation, "observation")
        slots.append(Slot(i, observed, action, widths[i], *map(slice, starts, ends)))
        starts = ends
        found = difference(slots[0].observation, observed) or difference(slots[0].action, action)
        if widths[i] != widths[0]:
            found = found or f"their widths are {widths[0]} against {widths[i]}"
        if sharing == "shared" and found:
            raise UserError(
                f"Slot 0 and slot {i} cannot share a network: {found}. "
                'Use multiagent_networks="separate".'
            )
    return slots


@dataclasses.dataclass(frozen=True)
class NetworkSpec:
    interface: Interface
    slots: list[Slot]
    shared: bool
    hidden: tuple[int, ...]
    activation: str
    encoder: Callable[[], Any] | None
    core: Callable[[], Any] | None  # Returns a new memory.
    feed_previous: bool
    point_at: dict[str, str]
    example: Callable[[int], Inputs]  # Two frames of zeros, with a memory of the given size.
    default_encoder: Callable[[Layout, dict[str, str]], Any] = Encoder

    @property
    def previous_size(self) -> int:
        """The end of the memory that holds the previous action, one-hot, and its reward."""
        return previous_step.size(self.interface.action) if self.feed_previous else 0

    def slot_of(self, leaf: int) -> int:
        """The slot that a leaf of the action belongs to."""
        return 0 if self.slots[0].position is None else self.interface.action.paths[leaf][0]

    def per_slot(self, build: Callable[[Slot], T]) -> list[T]:
        """Builds one part for each slot, or one for all if they share."""
        if self.shared:
            return [build(self.slots[0])] * len(self.slots)
        return [build(slot) for slot in self.slots]

    def pointers_of(self, slot: Slot) -> dict[str, str]:
        """The entries of `point_at` that concern a slot."""
        known = {name for other in self.slots for name in other.action.names}
        if unknown := self.point_at.keys() - known:
            raise UserError(f"point_at names {min(unknown)!r}; the actions are {sorted(known)}.")
        layout = slot.observation
        varying = specs.SequenceSpec | specs.GraphSpec
        sets = [n for n, leaf in zip(layout.names, layout.leaves) if isinstance(leaf, varying)]
        pointers = {a: target for a, target in self.point_at.items() if a in slot.action.names}
        if unknown := set(pointers.values()) - set(sets):
            raise UserError(f"point_at names {min(unknown)!r}; the sets and graphs are {sets}.")
        return pointers
