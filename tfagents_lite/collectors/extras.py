"""Takes from each step's `info` the values that travel with the step, as a batch's extras."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from tfagents_lite.data import infos
from tfagents_lite.data.batch import SequenceBatch
from tfagents_lite.data.extras import ENV_DISCOUNT, ENV_INFO, Extras
from tfagents_lite.environments.vector_envs import VectorInfo, read_info
from tfagents_lite.errors import UserError
from tfagents_lite.storage.migrations import LegacyBehavior
from tfagents_lite.user_warnings import warn_once

StepExtras = dict[str, Any]  # Of one step.


class ExtrasRequest(NamedTuple):
    """What is recorded besides the environment's discount."""

    keys: tuple[str, ...] = ()  # Of one number in every step's info. Each becomes an extra.
    whole_info: bool = False


class ExtrasReader:
    """The drivers of one runner share it. They gather what it reads, and `finish` checks that.

    Until `is_used`, they need only show it the infos that have the key `ENV_DISCOUNT`.
    """

    def __init__(self, legacy: LegacyBehavior) -> None:
        self._legacy = legacy
        self._has_discounts = False
        self.ask(ExtrasRequest())

    def ask(self, request: ExtrasRequest) -> None:
        self.keys = request.keys
        self._whole_info = request.whole_info and not self._legacy.goals_without_info
        self.is_used = bool(self.keys) or self._whole_info or self._has_discounts

    def _takes_discount(self) -> bool:
        if self._legacy.ignores_discounts:
            warn_once(
                "The environment gives discounts of its own. This run began in a release that "
                "ignored them, and goes on ignoring them. A new run would use them."
            )
            return False
        self._has_discounts = self.is_used = True
        return True

    def read(self, info: Mapping[str, Any]) -> StepExtras:
        keys = [key for key in self.keys if key in info]
        if ENV_DISCOUNT in info and self._takes_discount():
            keys.append(ENV_DISCOUNT)
        found: StepExtras = {key: _numbers(key, info[key], 1)[0] for key in keys}
        if self._whole_info:
            found[ENV_INFO] = infos.encode(info)
        return found

    def columns(self, steps: Mapping[int, StepExtras], count: int) -> Extras:
        """Makes arrays of `count` steps, of which some have been `read`."""
        columns = self.blank(count)
        texts = [b"{}"] * count if self._whole_info else []
        for step, found in steps.items():
            for name, value in found.items():
                if name == ENV_INFO:
                    texts[step] = value
                else:
                    columns[name][step] = value
        return columns | {ENV_INFO: np.array(texts, bytes)} if self._whole_info else columns

    def blank(self, count: int) -> Extras:
        """For steps that report nothing. NaN stands for a number that is missing."""
        columns = {key: np.full(count, np.nan, np.float32) for key in self.keys}
        if self._has_discounts:
            columns[ENV_DISCOUNT] = np.ones(count, np.float32)
        return columns

    def read_rows(self, info: VectorInfo, count: int) -> Extras:
        """`read` for one step of a vector environment."""
        found = {key: read_info(info, key, count) for key in self.keys}
        if (discounts := read_info(info, ENV_DISCOUNT, count)) and self._takes_discount():
            found[ENV_DISCOUNT] = discounts
        columns = self.blank(count)
        for key, given in found.items():
            if given:
                columns[key][given.rows] = _numbers(key, given.values, len(given.rows))
        if self._whole_info:
            columns[ENV_INFO] = np.array([infos.encode(_row(info, row)) for row in range(count)])
        return columns

    def read_arrays(self, info: Mapping[str, np.ndarray], count: int) -> Extras:
        """`read` for all the steps of a `TensorFlowEnv`'s collection."""
        keys = [key for key in self.keys if key in info]
        if ENV_DISCOUNT in info and self._takes_discount():
            keys.append(ENV_DISCOUNT)
        return self.blank(count) | {key: _numbers(key, info[key], count) for key in keys}

    def finish(self, batch: SequenceBatch) -> SequenceBatch:
        """Refuses steps that lack a number, and drops discounts that are all 1."""
        for key in self.keys:
            if missing := np.isnan(batch.extras[key]).sum():
                raise UserError(
                    f'info_extras names "{key}", which the info of {missing:,} of {batch.steps:,} '
                    "steps lacks. Check the spelling, and report it in every step."
                )
        if ENV_DISCOUNT in batch.extras and (batch.extras[ENV_DISCOUNT] == 1).all():
            rest = {name: values for name, values in batch.extras.items() if name != ENV_DISCOUNT}
            return dataclasses.replace(batch, extras=rest)
        return batch


def _numbers(key: str, values: object, count: int) -> np.ndarray:
    try:
        numbers = np.asarray(values, np.float32).reshape(count)
    except (TypeError, ValueError):
        numbers = np.full(1, np.nan, np.float32)
    if key == ENV_DISCOUNT and not ((numbers >= 0) & (numbers <= 1)).all():
        raise UserError(f"the discount is {values!s:.60}, not a number from 0 to 1.")
    if not np.isfinite(numbers).all():
        raise UserError(f'info["{key}"] is {values!r:.60}, but an extra is one finite number.')
    return numbers


def _row(info: VectorInfo, row: int) -> Mapping[str, Any]:
    """One row's info, as its own environment gave it."""
    if not isinstance(info, Mapping):
        return info[row] or {}
    own = {}
    flags = {f"_{key}" for key in info}
    for key, values in info.items():
        if key in flags or (f"_{key}" in info and not info[f"_{key}"][row]):
            continue
        if isinstance(values, Mapping):
            own[key] = _row(values, row)
        else:
            has_rows = isinstance(values, list | tuple) or getattr(values, "ndim", 0) > 0
            own[key] = values[row] if has_rows and row < len(values) else values
    return own
