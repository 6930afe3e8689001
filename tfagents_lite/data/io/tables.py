"""Reads an offline dataset from a pandas table that has one row for each step."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from tfagents_lite.data.extras import PROPENSITY
from tfagents_lite.data.frame_filler import FrameFiller
from tfagents_lite.data.io.cells import Cells
from tfagents_lite.data.io.table_columns import Columns, NestColumns, fill_defaults
from tfagents_lite.data.io.table_episodes import Episodes, find_episodes
from tfagents_lite.data.sequences import TERMINATED, TRUNCATED, Sequences
from tfagents_lite.errors import UserError
from tfagents_lite.specs.frames import Frame, widen
from tfagents_lite.specs.interface import Interface
from tfagents_lite.specs.leaves import BoxSpec, DiscreteSpec
from tfagents_lite.specs.masks import illegal_rows

NUMBERS_PER_CHUNK = 2**19  # Reading in chunks keeps temporary copies small beside the result.
MIN_ROWS_PER_CHUNK = 2048  # For a wide table. A chunk costs one call of pandas for each column.
BOUND_TOLERANCE = 1e-5


class TableReader:
    """Converts a DataFrame to sequences, and checks every cell against the spaces."""

    def __init__(self, table: Any, interface: Interface, columns: Columns) -> None:
        self.cells = cells = Cells(table)
        self.interface = interface
        self.columns, self._splits_at_flags = fill_defaults(cells, columns)
        observation = interface.observation_spec
        mask = DiscreteSpec([2] * interface.action.mask_size)
        self.observation = NestColumns(cells, observation, columns.observation, "observation")
        self.action = NestColumns(cells, interface.action.spec, columns.action, "action")
        self.next_observation = self._optional(observation, "next_observation")
        self.mask = self._optional(mask, "mask")
        self.next_mask = self._optional(mask, "next_mask")

    def _optional(self, spec: Any, role: str) -> NestColumns | None:
        given = getattr(self.columns, role)
        if given is not None and role.endswith("mask") and not self.interface.action.num_options:
            raise UserError(f"{role}= is for discrete actions, and this action space has none.")
        return None if given is None else NestColumns(self.cells, spec, given, role)

    def read(self) -> Sequences:
        interface = self.interface
        episodes = find_episodes(self.cells, self.columns, self.action.names, self._splits_at_flags)
        splits = np.append(0, np.cumsum(episodes.lengths))
        steps = int(splits[-1])
        count = len(episodes.lengths)
        frames = FrameFiller(interface, steps + count)
        actions = np.empty((steps, interface.action.size), np.float32)
        rewards = np.full(steps, np.nan, np.float32)
        extras = {} if self.columns.propensity is None else {PROPENSITY: np.empty_like(rewards)}
        for chunk in self._chunks(count):
            self._put_final_observations(frames, splits[chunk + 1] + chunk, episodes.pick(chunk))
        for chunk in self._chunks(steps):
            sequence = np.searchsorted(splits, chunk, side="right") - 1
            position = episodes.starts[sequence] + chunk - splits[sequence]
            rows = episodes.order[position]
            observed = self._frames(self.observation, self.mask, rows, final=False)
            frames.put(chunk + sequence, observed)
            actions[chunk] = self._actions(rows, observed.illegal)
            if self.columns.reward is not None:
                rewards[chunk] = self.cells.numbers(self.columns.reward, rows)
            if extras:
                extras[PROPENSITY][chunk] = self._propensities(rows)
            continues = chunk + 1 < splits[sequence + 1]
            self._check_continuity(rows[continues], episodes.order[position[continues] + 1])
        ends = np.where(episodes.terminated, TERMINATED, TRUNCATED)
        ids = np.arange(count)
        offsets = np.zeros(count, np.int64)
        return Sequences(
            interface, frames.whole, actions, rewards, splits, ids, offsets, ends, extras
        )

    def _chunks(self, count: int) -> Iterator[np.ndarray]:
        numbers = sum(column.zeros(1).size for column in self.interface.columns().columns())
        named = len(self.observation.names) + len(self.action.names)
        size = max(max(NUMBERS_PER_CHUNK, MIN_ROWS_PER_CHUNK * named) // numbers, 1)
        return (np.arange(start, min(start + size, count)) for start in range(0, count, size))

    def _frames(
        self, nest: NestColumns, mask: NestColumns | None, rows: np.ndarray, final: bool
    ) -> Frame:
        interface = self.interface
        frames: Frame = nest.read(rows, lambda values: interface.frames(values, None, final))
        if mask is None:
            return frames
        known = ~self.cells.are_empty(mask.names, rows) if final else np.ones(len(rows), bool)
        if known.any():
            frames.illegal[known] = mask.read(
                rows[known],
                lambda legal: illegal_rows(interface.action, legal, len(legal), final=final),
            )
        return frames

    def _put_final_observations(
        self, frames: FrameFiller, places: np.ndarray, episodes: Episodes
    ) -> None:
        """After termination nothing is bootstrapped, so the last step's observation will do."""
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
        for chosen, nest, mask in sources:
            if nest and chosen.any():
                frames.put(places[chosen], self._frames(nest, mask, rows[chosen], final=True))

    def _actions(self, rows: np.ndarray, illegal: np.ndarray) -> np.ndarray:
        layout = self.interface.action

        def encode(action: Any) -> np.ndarray:
            vectors = layout.encode_rows(action)
            for position, leaf in enumerate(layout.leaves):
                if isinstance(leaf, BoxSpec):
                    _check_bounds(layout.labels[position], leaf, layout.pick(action, position))
            return vectors

        vectors: np.ndarray = self.action.read(rows, encode)
        is_illegal = self.interface.action.breaks_mask(vectors, illegal)
        if is_illegal.any():
            problem = "the row's mask rules this action out. In a mask, 1 marks a legal action."
            raise self.cells.error(rows[is_illegal].min(), self.action.names, problem)
        return vectors

    def _propensities(self, rows: np.ndarray) -> np.ndarray:
        name = self.columns.propensity
        values = self.cells.numbers(name, rows)
        problem = "is not the probability of the logged action: above 0, and at most 1."
        self.cells.raise_if_any((values <= 0) | (values > 1 + BOUND_TOLERANCE), rows, name, problem)
        return np.minimum(values, 1)

    def _check_continuity(self, rows: np.ndarray, following: np.ndarray) -> None:
        """Checks that no step in `rows` ends its episode, and that each leads to `following`."""
        cells = self.cells
        advice = "Rows may be missing or out of order (see step=), or episodes may share an id."
        for name in self.columns.end_flags:
            problem = f"ends an episode that has later rows. {advice}"
            cells.raise_if_any(cells.booleans(name, rows), rows, name, problem)
        if not self.next_observation or not len(rows):
            return
        claimed = self._frames(self.next_observation, None, rows, final=False)
        actual = self._frames(self.observation, None, following, final=False)
        for pair in zip(claimed.observation, actual.observation):
            shape = max(array.shape[1:] for array in pair)
            left, right = (widen(array, shape).reshape(len(rows), -1) for array in pair)
            differs = ~np.isclose(left, right, rtol=1e-4, atol=1e-6).all(axis=1)
            if differs.any():
                first = differs.argmax()
                later = cells.row_label(following[first])
                problem = f"this is not the observation of the next step, in row {later}. {advice}"
                raise cells.error(rows[first], self.next_observation.names, problem)


def _check_bounds(label: str, leaf: BoxSpec, values: np.ndarray) -> None:
    slack = BOUND_TOLERANCE * (1 + np.abs(values))
    is_outside = (values < leaf.low - slack) | (values > leaf.high + slack)
    if is_outside.any():
        raise UserError(
            f"{label} holds {values[is_outside][0]:g}, outside {leaf}. Clip it as the environment "
            "did, or widen the space."
        )
