"""Works out which of a table's columns hold what, from the arguments of `from_table`."""

import math
from collections.abc import Callable, Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np

from tfagents_lite.data.io.cells import Cells, Names
from tfagents_lite.errors import UserError
from tfagents_lite.specs.layout import Layout, children, label
from tfagents_lite.specs.leaves import BoxSpec, DiscreteSpec

_IF_ABSENT = {
    "reward": " If there are no rewards, pass reward=None.",
    "episode": " If episodes are consecutive, name their last rows with terminated= and "
    "truncated=, which is False if none was truncated. If the rows are unrelated, as a bandit's "
    "rounds are, pass episode=None.",
    "terminated": " Or pass terminated=True if all episodes terminated, and False if all were "
    "truncated.",
}


class Columns(NamedTuple):
    """The arguments of `SequenceBatch.from_table` that name columns."""

    observation: Any
    action: Any
    reward: Hashable | None
    episode: Hashable | None
    step: Hashable | bool | None
    terminated: Hashable | bool | None
    truncated: Hashable | bool | None
    next_observation: Any
    mask: Any
    next_mask: Any
    propensity: Hashable | None

    @property
    def end_flags(self) -> Names:
        """Those of `terminated` and `truncated` that name a column."""
        ends = (self.terminated, self.truncated)
        return [name for name in ends if not isinstance(name, bool | None)]


def fill_defaults(cells: Cells, given: Columns) -> tuple[Columns, bool]:
    """Fills in the default names. Also returns whether end flags, not ids, separate episodes.

    In the result, `step` and `truncated` are None if there is no such column.
    """
    columns = given
    for role in ("step", "truncated"):
        if (name := getattr(given, role)) is None and given.episode is not None and role in cells:
            name = role
        columns = columns._replace(**{role: None if name is False else name})
    # Without `truncated`, a truncated episode would run on into the next.
    is_split = columns.truncated is not None
    if given.episode is not None:
        is_split |= given.truncated is False and not isinstance(given.terminated, bool)
        is_split &= given.episode == "episode" and cells.closest("episode") is None
    if is_split:
        columns = columns._replace(episode=None)
    if given.terminated is None:
        are_one_step = given.episode is None and given.next_observation is None and not is_split
        has_no_ends = are_one_step and "terminated" not in cells
        columns = columns._replace(terminated=True if has_no_ends else "terminated")
    if given.terminated is True and (is_split or given.truncated not in (None, False)):
        raise UserError(
            f"terminated=True says that no episode was truncated, but {columns.truncated!r} marks "
            "those that were. Name a column as terminated=, or pass truncated=False."
        )
    for role in ("reward", "episode", "step", "terminated", "truncated", "propensity"):
        name = getattr(columns, role)
        if name is not None and not (role == "terminated" and isinstance(name, bool)):
            cells.check_present(name, f"{role}=", _IF_ABSENT.get(role, ""))
    if columns.next_mask is not None and columns.next_observation is None:
        raise UserError("next_mask= is the mask of next_observation=. Name that too.")
    return columns, is_split


class NestColumns:
    """The columns of one nest of values, such as the observation."""

    def __init__(self, cells: Cells, spec: Any, given: Any, role: str) -> None:
        self.cells = cells
        self.layout = layout = Layout(spec, role)
        self.by_leaf = [self._names(given, i, role) for i in range(len(layout.leaves))]
        self.names = [name for names in self.by_leaf for name in names]
        if given is not None:
            _check_all_used(layout.skeleton, given, role)

    def _names(self, given: Any, position: int, role: str) -> Names:
        layout = self.layout
        leaf = layout.leaves[position]
        place = layout.labels[position]
        size = math.prod(leaf.shape) if isinstance(leaf, BoxSpec | DiscreteSpec) else 1
        if given is None:
            given = layout.names[position]
        elif layout.paths[position]:
            if isinstance(given, str) or isinstance(layout.spec, dict) != isinstance(
                given, Mapping
            ):
                raise UserError(f"{role}= takes a nest like its space, but is {given!r:.60}.")
            given = layout.pick(given, position)
        if isinstance(given, set | frozenset | Mapping):
            raise UserError(
                f"{place} takes its columns in order, as a list, not the {type(given).__name__} "
                f"{given!r:.60}."
            )
        names = [given] if np.isscalar(given) else list(given)
        if len(names) not in (1, size):
            raise UserError(
                f"{place} is {leaf}, so it takes {size} columns or one that holds whole values, "
                f"not the {len(names)} columns {names!r:.120}."
            )
        for name in names:
            self.cells.check_present(name, place, f" Name the right ones with {role}=.")
        return names

    def read(self, rows: np.ndarray, convert: Callable[[Any], Any]) -> Any:
        """Returns `convert` of the rows' values. If that raises, bisects to name the row."""
        pairs = zip(self.layout.leaves, self.by_leaf)
        values = self.layout.pack([self.cells.leaf(leaf, names, rows) for leaf, names in pairs])
        try:
            return convert(values)
        except UserError as error:
            if len(rows) > 1:
                for half in np.array_split(rows, 2):
                    self.read(half, convert)
                raise
            problem = str(error).replace(" in row 0", "")
        raise self.cells.error(rows[0], self._columns_at_fault(problem), problem)

    def _columns_at_fault(self, problem: str) -> Names:
        named = list(zip(self.layout.labels, self.by_leaf))
        by_label = [names for label, names in named if problem.startswith(f"{label} ")]
        masks = [names for label, names in named if "action_mask" in label]
        return (by_label or masks or [self.names])[0]


def _check_all_used(skeleton: Any, given: Any, place: str) -> None:
    if not isinstance(skeleton, int):
        known = dict(children(skeleton))
        for key, child in children(given):
            if key not in known:
                raise UserError(f"{label(place, (key,))} has columns, but is not in the space.")
            _check_all_used(known[key], child, label(place, (key,)))
