"""Takes from each step's `info` the values that travel with the step, as a batch's extras."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from tfagents_lite.data import infos
from tfagents_lite.data.extras import ENV_DISCOUNT, ENV_INFO, Extras
from tfagents_lite.environments.vector_envs import VectorInfo, read_info
from tfagents_lite.errors import UserError
from tfagents_lite.storage.migrations import LegacyBehavior
from tfagents_lite.user_warnings import warn_once


class ExtrasRequest(NamedTuple):
    """What is recorded besides the environment's discount."""

    keys: tuple[str, ...] = ()  # Of one number in every step's info. Each becomes an extra.
    whole_info: bool = False


class ExtrasReader:
    """Checks and converts the entries of `info` that become extras. A runner's drivers share it.

    Attributes:
        keys: Those of the request.
        names: The extras that every step must have. If there are none, only an info with the key
            `ENV_DISCOUNT` has to be read.
    """

    def __init__(self, legacy: LegacyBehavior) -> None:
        self._legacy = legacy
        self._has_discounts = False
        self.request = ExtrasRequest()
        self.keys: tuple[str, ...] = ()
        self.names: tuple[str, ...] = ()

    def ask(self, request: ExtrasRequest) -> None:
        self.request = request
        self.keys = request.keys
        whole_info = request.whole_info and not self._legacy.goals_without_info
        self.names = (*self.keys, ENV_INFO) if whole_info else self.keys

    def _takes_discount(self) -> bool:
        if self._legacy.ignores_discounts:
            warn_once(
                "The environment gives discounts of its own. This run began in a release that "
                "ignored them, and goes on ignoring them. A new run would use them."
            )
            return False
        self._has_discounts = True
        return True

    def _keys_in(self, info: Mapping[str, Any]) -> list[str]:
        keys = [key for key in self.keys if key in info]
        return [*keys, ENV_DISCOUNT] if ENV_DISCOUNT in info and self._takes_discount() else keys

    def read(self, info: Mapping[str, Any]) -> dict[str, object]:
        """Returns the extras of one step."""
        found = {key: _numbers(key, info[key], 1)[0] for key in self._keys_in(info)}
        return found | {ENV_INFO: infos.encode(info)} if ENV_INFO in self.names else found

    def read_arrays(self, info: Mapping[str, np.ndarray], count: int) -> Extras:
        """`read` for all the steps of a `TensorFlowEnv`'s collection."""
        return {key: _numbers(key, info[key], count) for key in self._keys_in(info)}

    def read_rows(self, info: VectorInfo, count: int) -> Extras:
        """`read` for one step of a vector environment. NaN stands for a number that a row lacks."""
        is_bare = isinstance(info, dict) and ENV_DISCOUNT not in info
        if is_bare and not (self.names or self._has_discounts):
            return {}
        found = {key: read_info(info, key, count) for key in self.keys}
        if (discounts := read_info(info, ENV_DISCOUNT, count)) and self._takes_discount():
            found[ENV_DISCOUNT] = discounts
        columns: Extras = {key: np.full(count, np.nan, np.float32) for key in self.keys}
        if self._has_discounts:
            columns[ENV_DISCOUNT] = np.ones(count, np.float32)
        for key, given in found.items():
            if given:
                columns[key][given.rows] = _numbers(key, given.values, len(given.rows))
        if ENV_INFO in self.names:
            columns[ENV_INFO] = np.array([infos.encode(_row(info, row)) for row in range(count)])
        return columns


def _numbers(key: str, values: object, count: int) -> np.ndarray:
    """A NaN in another extra than the discount is refused with the batch, which knows its step."""
    try:
        numbers = np.asarray(values, np.float32).reshape(count)
    except (TypeError, ValueError):
        numbers = None
    if key == ENV_DISCOUNT and (numbers is None or not ((numbers >= 0) & (numbers <= 1)).all()):
        raise UserError(f"the discount is {values!s:.60}, not a number from 0 to 1.")
    if numbers is None:
        raise UserError(f'info["{key}"] is {values!r:.60}, but an extra is one finite number.')
    return numbers


def _row(info: VectorInfo, row: int) -> Mapping[str, Any]:
    """One row's info, as its own environment gave it."""
    if not isinstance(info, Mapping):
        return info[row] or {}
    row_info = {}
    flags = {f"_{key}" for key in info}
    for key, values in info.items():
        if key in flags or (f"_{key}" in info and not info[f"_{key}"][row]):
            continue
        if isinstance(values, Mapping):
            row_info[key] = _row(values, row)
        else:
            has_rows = isinstance(values, list | tuple) or getattr(values, "ndim", 0) > 0
            row_info[key] = values[row] if has_rows and row < len(values) else values
    return row_info
