"""A step's `info` as JSON, in which form it fits into an array and a checkpoint."""

import dataclasses
import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from tfagents_lite.errors import UserError
from tfagents_lite.user_warnings import warn_once

MOST_NUMBERS = 1_000  # In one entry. Pictures would fill the memory.


class NotRecorded(UserError):
    """Something read what a stored info does not hold."""


@dataclasses.dataclass(frozen=True)
class Withheld:
    """Stands in a decoded info for a value that must not be read."""

    reason: str


def encode(info: Mapping[Any, Any]) -> bytes:
    """Keeps numbers, text, small arrays, and lists and dicts of them. Of the rest, the keys."""
    return json.dumps(dict(info), default=_plain, skipkeys=True, separators=(",", ":")).encode()


def _plain(value: object) -> object:
    if isinstance(value, np.generic) and value.dtype.kind in "biuf":
        return value.item()
    if isinstance(value, np.ndarray) and value.dtype.kind in "biufU" and value.size <= MOST_NUMBERS:
        return {"$array": [value.tolist(), value.dtype.str]}
    return {"$dropped": type(value).__name__}


def decode(text: bytes) -> dict[str, Any]:
    """The result raises `NotRecorded` where a made-up value would else be read."""
    return json.loads(text, object_hook=_revive) if text else _UnknownInfo()  # type: ignore[no-any-return]


def _revive(entries: dict[str, Any]) -> object:
    if "$dropped" in entries:
        return Withheld(
            f"a {entries['$dropped']}, but steps keep only numbers, text and arrays of up to "
            f"{MOST_NUMBERS:,} entries. Put what it needs into the info as one of those."
        )
    return np.array(*entries["$array"]) if "$array" in entries else _Info(entries)


class _Info(dict[str, Any]):
    def __getitem__(self, key: str) -> Any:
        value = super().__getitem__(key)
        if isinstance(value, Withheld):
            raise NotRecorded(f"info[{key!r}], {value.reason}")
        if isinstance(value, bool):
            warn_once(
                f"hindsight gives the step's own info[{key!r}] for every goal. If that flag says "
                "whether the goal was reached, the copies are paid wrongly: compare the two goals."
            )
        return value

    def get(self, key: str, default: Any = None) -> Any:
        return self[key] if key in self else default  # noqa: SIM401


class _UnknownInfo(dict[str, Any]):
    def _refuse(self, *key: object) -> Any:
        what = f"info[{key[0]!r}]" if key else "info"
        raise NotRecorded(
            f"{what}, but these steps came without their infos. Gather them with tfl.record or a "
            "Collector, from an environment that is not a TensorFlowEnv."
        )

    __getitem__ = __contains__ = __iter__ = get = items = values = _refuse

    def __bool__(self) -> bool:
        return True  # Or `if info:` would pass it over.

    def __reduce__(self) -> tuple[Any, ...]:
        return _UnknownInfo, ()
