"""A table with one row for each step becomes a batch."""

import logging
import math
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from tfagents_lite.data.batch import PROPENSITY, TERMINATED, TRUNCATED, SequenceBatch
from tfagents_lite.data.frame_filler import FrameFiller, breaks_mask
from tfagents_lite.data.io import table_order
from tfagents_lite.data.io.cells import Cells, Names
from tfagents_lite.errors import UserError
from tfagents_lite.specs.frames import Frame, widen
from tfagents_lite.specs.interface import Interface
from tfagents_lite.specs.layout import Layout, children, label
from tfagents_lite.specs.leaves import BoxSpec, DiscreteSpec
from tfagents_lite.specs.masks import illegal_rows

NUMBERS_AT_A_TIME = 2**19  # Reading in parts keeps the copies small beside the batch.
ROWS_AT_A_TIME = 2048  # Of a wide table. Each part costs a call of pandas for each column.
BOUND_TOLERANCE = 1e-5
_IF_ABSENT = {
    "reward": " If there are no rewards, pass reward=None.",
    "episode": " If episodes lie end to end, name their last rows with terminated= and truncated=, "
    "which is False if none was cut short. If the rows are unrelated, as a bandit's rounds are, "
    "pass episode=None.",
    "terminated": " Or pass terminated=True if all episodes ended for good, and False if all were "
    "cut short.",
}


class Columns(NamedTuple):
    """The arguments of `SequenceBatch.from_table` that say what is where."""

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


def _resolved(cells: Cells, given: Columns) -> tuple[Columns, bool]:
    """Fills in the default names. Also returns whether flags, and not ids, part the episodes.

    In the result, `step` and `truncated` are None if there is no such column.
    """
    columns = given
    for role in ("step", "truncated"):
        if (name := getattr(given, role)) is None and given.episode is not None and role in cells:
            name = role
        columns = columns._replace(**{role: None if name is False else name})
    # Without `truncated`, an episode that was cut short would run on into the next.
    is_split = columns.truncated is not None
    if given.episode is not None:
        is_split |= given.truncated is False and not isinstance(given.terminated, bool)
        is_split &= given.episode == "episode" and cells.closest("episode") is None
    if is_split:
        columns = columns._replace(episode=None)
    if given.terminated is None:
        are_rounds = given.episode is None and given.next_observation is None and not is_split
        says_nothing = are_rounds and "terminated" not in cells
        columns = columns._replace(terminated=True if says_nothing else "terminated")
    if given.terminated is True and (is_split or given.truncated not in (None, False)):
        raise UserError(
            f"terminated=True says that no episode was cut short, but {columns.truncated!r} marks "
            "those that were. Name a column as terminated=, or pass truncated=False."
        )
    for role in ("reward", "episode", "step", "terminated", "truncated", "propensity"):
        name = getattr(columns, role)
        if name is not None and not (role == "terminated" and isinstance(name, bool)):
            cells.check_present(name, f"{role}=", _IF_ABSENT.get(role, ""))
    if columns.next_mask is not None and columns.next_observation is None:
        raise UserError("next_mask= is the mask of next_observation=. Name that too.")
    return columns, is_split


class _Field:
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
        """Returns `convert` of the rows' values. If that refuses them, finds the row to blame."""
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
        raise self.cells.fault(rows[0], self._blamed(problem), problem)

    def _blamed(self, problem: str) -> Names:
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


class _Episodes(NamedTuple):
    order: np.ndarray  # The table's rows, episode after episode.
    starts: np.ndarray  # Where each episode begins in `order`.
    lengths: np.ndarray  # Its steps.
    has_final_row: np.ndarray  # Whether a row after those holds its last observation.
    terminated: np.ndarray

    def pick(self, chosen: np.ndarray) -> "_Episodes":
        order, *per_episode = self
        return _Episodes(order, *(values[chosen] for values in per_episode))


class TableReader:
    def __init__(self, table: Any, interface: Interface, columns: Columns) -> None:
        self.cells = cells = Cells(table)
        self.interface = interface
        columns, self._splits_at_flags = _resolved(cells, columns)
        self.columns = columns
        seen = interface.observation_spec
        mask = DiscreteSpec([2] * interface.action.mask_size)
        self.observation = _Field(cells, seen, columns.observation, "observation")
        self.action = _Field(cells, interface.action.spec, columns.action, "action")
        self.next_observation = self._optional(seen, "next_observation")
        self.mask = self._optional(mask, "mask")
        self.next_mask = self._optional(mask, "next_mask")
        # The columns that are empty in a row which only says what followed an episode.
        self._outcome = ([] if columns.reward is None else [columns.reward]) + self.action.names
        ends = (columns.terminated, columns.truncated)
        self._flags = [name for name in ends if not isinstance(name, bool | None)]

    def _optional(self, spec: Any, role: str) -> _Field | None:
        given = getattr(self.columns, role)
        if given is not None and role.endswith("mask") and not self.interface.action.num_options:
            raise UserError(f"{role}= is for discrete actions, and this action space has none.")
        return None if given is None else _Field(self.cells, spec, given, role)

    def read(self) -> SequenceBatch:
        interface = self.interface
        episodes = self._episodes()
        splits = np.append(0, np.cumsum(episodes.lengths))
        steps = int(splits[-1])
        count = len(episodes.lengths)
        frames = FrameFiller(interface, steps + count)
        actions = np.empty((steps, interface.action.size), np.float32)
        rewards = np.full(steps, np.nan, np.float32)
        extras = {} if self.columns.propensity is None else {PROPENSITY: np.empty_like(rewards)}
        for own in self._parts(count):
            self._put_finals(frames, splits[own + 1] + own, episodes.pick(own))
        for own in self._parts(steps):
            sequence = np.searchsorted(splits, own, side="right") - 1
            position = episodes.starts[sequence] + own - splits[sequence]
            rows = episodes.order[position]
            seen = self._frames(self.observation, self.mask, rows, final=False)
            frames.put(own + sequence, seen)
            actions[own] = self._actions(rows, seen.illegal)
            if self.columns.reward is not None:
                rewards[own] = self.cells.numbers(self.columns.reward, rows)
            if extras:
                extras[PROPENSITY][own] = self._propensities(rows)
            goes_on = own + 1 < splits[sequence + 1]
            self._check_unbroken(rows[goes_on], episodes.order[position[goes_on] + 1])
        ends = np.where(episodes.terminated, TERMINATED, TRUNCATED)
        ids = np.arange(count)
        offsets = np.zeros(count, np.int64)
        return SequenceBatch(
            interface, frames.whole, actions, rewards, splits, ids, offsets, ends, extras
        )

    def _parts(self, count: int) -> Iterator[np.ndarray]:
        numbers = sum(column.zeros(1).size for column in self.interface.columns().columns())
        named = len(self.observation.names) + len(self.action.names)
        size = max(max(NUMBERS_AT_A_TIME, ROWS_AT_A_TIME * named) // numbers, 1)
        return (np.arange(start, min(start + size, count)) for start in range(0, count, size))

    def _episodes(self) -> _Episodes:
        cells = self.cells
        columns = self.columns
        order, sizes = self._in_order()
        starts = np.cumsum(sizes) - sizes
        last_rows = order[starts + sizes - 1]
        has_final_row = cells.are_empty(self._outcome, last_rows)
        has_final_row &= sizes > 1
        lengths = np.where(has_final_row, sizes - 1, sizes)
        if isinstance(columns.terminated, bool):
            terminated = np.full(len(sizes), columns.terminated)
        else:
            terminated = cells.flags(columns.terminated, order[starts + lengths - 1])
            says = has_final_row & ~cells.are_empty([columns.terminated], last_rows)
            terminated[says] |= cells.flags(columns.terminated, last_rows[says])
        is_open = ~terminated & ~has_final_row
        if self.next_observation is None and is_open.any():
            if columns.episode is None and not self._splits_at_flags:
                raise UserError(
                    f"Row {cells.place(last_rows[is_open].min())} did not terminate, and no row "
                    "says what followed it: episode=None makes each a whole episode. Name "
                    "next_observation=, or truncated= if episodes lie end to end, or pass "
                    "terminated=True if the rows are unrelated."
                )
            lengths[is_open] -= 1
            has_final_row |= is_open
            if not lengths.any():
                raise UserError("No row says what followed it. Name next_observation=.")
            self._report_lost_steps(order, last_rows[is_open])
        elif self.mask and not self.next_mask and is_open.any():
            raise UserError(
                f"The episode of row {cells.place(last_rows[is_open].min())} goes on in its "
                "next_observation, whose legal choices mask= does not give. Name next_mask=."
            )
        return _Episodes(order, starts, lengths, has_final_row, terminated).pick(lengths > 0)

    def _report_lost_steps(self, rows: np.ndarray, lost_rows: np.ndarray) -> None:
        found = (
            f"{len(lost_rows):,} episodes count as cut short, and the table lacks what followed. "
            "Their last rows serve as that, and not as steps"
        )
        cure = (
            "If they ended for good, say so with terminated=. Otherwise, name next_observation= "
            "to keep those rows."
        )
        if self.columns.reward is not None:
            lost_count, lost = self._paid(lost_rows)
            count, total = self._paid(rows)
            if lost_count and lost_count == count:
                raise UserError(f"{found}, but they hold every reward. {cure}")
            found += (
                f". That leaves out {lost_count:,} of the {count:,} rewards other than 0, worth "
                f"{lost:g} of a total of {total:g}"
            )
        logging.getLogger("tfagents_lite").warning(f"{found}. {cure}")

    def _paid(self, rows: np.ndarray) -> tuple[int, float]:
        """How many of these rows have a reward other than 0, and the sum of those."""
        name = self.columns.reward
        count, total = 0, 0.0
        for own in np.array_split(rows, -(-len(rows) // NUMBERS_AT_A_TIME)):
            rewards = self.cells.numbers(name, own[~self.cells.are_empty([name], own)])
            count += int(np.count_nonzero(rewards))
            total += float(rewards.sum(dtype=float))
        return count, total

    def _in_order(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns the rows episode after episode, and how many each episode has."""
        cells = self.cells
        columns = self.columns
        rows = np.arange(len(cells.table), dtype=np.int32 if len(cells.table) < 2**31 else np.int64)
        blank = rows[cells.column(self._outcome[0]).isna().to_numpy()]
        blank = blank[cells.table.iloc[blank].isna().all(axis=1).to_numpy()]
        rows = np.delete(rows, blank)  # Spreadsheets leave such rows.
        if not len(rows):
            raise UserError("The table has no rows.")
        if self._splits_at_flags:
            return table_order.by_flags(cells, rows, self._flags, columns.step, self._outcome)
        return table_order.by_ids(cells, rows, columns.episode, columns.step)

    def _frames(self, field: _Field, mask: _Field | None, rows: np.ndarray, final: bool) -> Frame:
        interface = self.interface
        frames: Frame = field.read(rows, lambda values: interface.frames(values, None, final))
        if mask is None:
            return frames
        known = ~self.cells.are_empty(mask.names, rows) if final else np.ones(len(rows), bool)
        if known.any():
            frames.illegal[known] = mask.read(
                rows[known],
                lambda legal: illegal_rows(interface.action, legal, len(legal), final=final),
            )
        return frames

    def _put_finals(self, frames: FrameFiller, places: np.ndarray, episodes: _Episodes) -> None:
        """After an end for good nothing is read, so the last step's observation may stand in."""
        last_steps = episodes.starts + episodes.lengths - 1
        rows = episodes.order[np.where(episodes.has_final_row, last_steps + 1, last_steps)]
        is_next = np.zeros(len(rows), bool)
        if self.next_observation:
            is_left_out = self.cells.are_empty(self.next_observation.names, rows)
            is_next = ~episodes.has_final_row & ~(episodes.terminated & is_left_out)
        sources = (
            (~is_next, self.observation, self.mask),
            (is_next, self.next_observation, self.next_mask),
        )
        for chosen, field, mask in sources:
            if field and chosen.any():
                frames.put(places[chosen], self._frames(field, mask, rows[chosen], final=True))

    def _actions(self, rows: np.ndarray, illegal: np.ndarray) -> np.ndarray:
        layout = self.interface.action

        def encode(action: Any) -> np.ndarray:
            vectors = layout.encode_rows(action)
            for position, leaf in enumerate(layout.leaves):
                if isinstance(leaf, BoxSpec):
                    _check_bounds(layout.labels[position], leaf, layout.pick(action, position))
            return vectors

        vectors: np.ndarray = self.action.read(rows, encode)
        is_illegal = breaks_mask(self.interface, vectors, illegal)
        if is_illegal.any():
            problem = "the row's mask rules this action out. In a mask, 1 marks a legal choice."
            raise self.cells.fault(rows[is_illegal].min(), self.action.names, problem)
        return vectors

    def _propensities(self, rows: np.ndarray) -> np.ndarray:
        name = self.columns.propensity
        values = self.cells.numbers(name, rows)
        problem = "is not the chance of the action that was taken: above 0, and at most 1."
        self.cells.refuse((values <= 0) | (values > 1 + BOUND_TOLERANCE), rows, name, problem)
        return np.minimum(values, 1)

    def _check_unbroken(self, rows: np.ndarray, following: np.ndarray) -> None:
        """`rows` are steps after which their episodes go on, with the rows `following`."""
        cells = self.cells
        cure = "Rows may be missing or out of order (see step=), or episodes may share an id."
        for name in self._flags:
            problem = f"ends an episode that has later rows. {cure}"
            cells.refuse(cells.flags(name, rows), rows, name, problem)
        if not self.next_observation or not len(rows):
            return
        said = self._frames(self.next_observation, None, rows, final=False)
        seen = self._frames(self.observation, None, following, final=False)
        for pair in zip(said.observation, seen.observation):
            shape = max(array.shape[1:] for array in pair)
            ours, theirs = (widen(array, shape).reshape(len(rows), -1) for array in pair)
            differs = ~np.isclose(ours, theirs, rtol=1e-4, atol=1e-6).all(axis=1)
            if differs.any():
                first = differs.argmax()
                later = cells.place(following[first])
                problem = f"this is not the observation of the next step, in row {later}. {cure}"
                raise cells.fault(rows[first], self.next_observation.names, problem)


def _check_bounds(label: str, leaf: BoxSpec, values: np.ndarray) -> None:
    slack = BOUND_TOLERANCE * (1 + np.abs(values))
    is_outside = (values < leaf.low - slack) | (values > leaf.high + slack)
    if is_outside.any():
        raise UserError(
            f"{label} holds {values[is_outside][0]:g}, outside {leaf}. Clip it as the environment "
            "did, or widen the space."
        )
