"""Calls of the environments' own methods, kept so that new environments can get them too."""

import base64
import json
import logging
import zlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from tfagents_lite.errors import UserError

BLOCK_BYTES = 2**18
LARGE_HISTORY_BYTES = 100_000_000


class EnvCall(NamedTuple):
    """Arguments travel as text, so each environment gets a copy of its own, wherever it runs."""

    name: str
    encoded_arguments: str

    @classmethod
    def of(cls, name: str, arguments: Sequence[object]) -> Self:
        if not isinstance(name, str) or not name.isidentifier():
            raise UserError(f"call_envs takes the name of a method, not {name!r:.60}.")
        if name in ("reset", "step", "close"):
            raise UserError(
                f"call_envs cannot call {name}, which would break the running episodes."
            )
        return cls(name, json.dumps([_encode(argument) for argument in arguments]))

    def arguments(self) -> list[object]:
        return json.loads(self.encoded_arguments, object_hook=_decode)


def _encode(value: Any) -> object:
    """Keeps the types that JSON alone would lose: tuples, arrays, and keys other than text."""
    kind = type(value)
    if value is None or kind in (bool, int, float, str):
        return value
    if kind is list:
        return [_encode(item) for item in value]
    if kind is tuple:
        return {"tuple": [_encode(item) for item in value]}
    if kind is dict:
        return {"dict": [[_encode(key), _encode(item)] for key, item in value.items()]}
    if (kind is np.ndarray or isinstance(value, np.generic)) and value.dtype.kind in "biufcSUmM":
        array = np.asarray(value)
        content = [array.dtype.str, array.shape, base64.b64encode(array.tobytes()).decode()]
        return {"array" if kind is np.ndarray else "scalar": content}
    raise UserError(
        "call_envs takes only what a checkpoint can hold: None, numbers, text, NumPy arrays of "
        f"those, and lists, tuples and dicts. It was given {value!r:.60} ({kind.__name__})."
    )


def _decode(tagged: dict[str, Any]) -> object:
    ((tag, content),) = tagged.items()
    if tag == "tuple":
        return tuple(content)
    if tag == "dict":
        return dict(content)
    dtype, shape, text = content
    array = np.frombuffer(base64.b64decode(text), dtype).reshape(shape).copy()
    return array if tag == "array" else array[()]


class CallHistory:
    """Every call so far, since no call is known to undo another.

    Older calls are compressed in blocks, once, so a checkpoint only copies a few bytes for each.
    """

    def __init__(self) -> None:
        self._count = 0
        self._blocks: list[bytes] = []
        self._open_block = bytearray()
        self._has_warned = False

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[EnvCall]:
        for block in [*self._blocks, zlib.compress(self._open_block)]:
            for line in zlib.decompress(block).decode().splitlines():
                yield EnvCall(*line.split(" ", 1))

    def append(self, call: EnvCall) -> None:
        self._count += 1
        self._open_block += f"{call.name} {call.encoded_arguments}\n".encode()
        if len(self._open_block) < BLOCK_BYTES:
            return
        self._blocks.append(zlib.compress(self._open_block))
        self._open_block.clear()
        if not self._has_warned and sum(map(len, self._blocks)) > LARGE_HISTORY_BYTES:
            self._has_warned = True
            logging.getLogger("tfagents_lite").warning(
                f"The arguments of call_envs now take {LARGE_HISTORY_BYTES // 10**6} MB in every "
                "checkpoint. Pass a seed or a file's name, and build large data in the environment."
            )

    def state(self) -> dict[str, Any]:
        return {
            "count": self._count,
            "blocks": [np.frombuffer(block, np.uint8) for block in self._blocks],
            "open_block": np.frombuffer(bytes(self._open_block), np.uint8),
        }

    def restore(self, state: dict[str, Any]) -> None:
        self._count = state["count"]
        self._blocks = [block.tobytes() for block in state["blocks"]]
        self._open_block = bytearray(state["open_block"].tobytes())
