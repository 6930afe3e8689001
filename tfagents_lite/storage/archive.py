"""A tree of plain values and arrays in one zip file."""

import json
import math
import os
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tfagents_lite.errors import UserError

FORMAT = 1
AGENT_FILE = "agent.zip"


class DamagedError(UserError):
    """A stored file is missing, cut short or changed."""


class Chunk(NamedTuple):
    """Arrays that never change while `key` stays the same, so checkpoints write them once."""

    key: str
    read: Callable[[], list[np.ndarray]]


def write(
    path: str | os.PathLike[str],
    tree: Any,
    store_chunk: Callable[[str, Chunk], str] | None = None,
) -> None:
    """Leaves either the whole new file or what was there before."""
    arrays: list[np.ndarray] = []
    size = 0

    def plain(value: Any, place: str) -> Any:
        nonlocal size
        if isinstance(value, np.ndarray):
            arrays.append(value)
            size += value.nbytes
            return {"$array": [value.dtype.str, value.shape, size - value.nbytes]}
        if isinstance(value, Chunk) and store_chunk:
            key = f"{place.rpartition('/')[0]}/{value.key}"
            return {"$chunk": [key, store_chunk(key, value)]}
        if isinstance(value, dict):
            return {key: plain(item, f"{place}/{key}") for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [plain(item, f"{place}/{i}") for i, item in enumerate(value)]
        return value.item() if isinstance(value, np.generic) else value

    text = json.dumps({"format": FORMAT, "content": plain(tree, "")})
    path = Path(path)
    partial = path.with_name(path.name + ".tmp")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with open(partial, "wb") as file:
            with zipfile.ZipFile(file, "w") as archive:
                archive.writestr("tree.json", text)
                with archive.open("arrays.bin", "w", force_zip64=True) as member:
                    for array in arrays:
                        member.write(array.tobytes())
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        if partial.is_file():
            partial.unlink()
        raise UserError(
            f"Cannot write {path}: {error.strerror}. Earlier files are intact."
        ) from error


def read(path: str | os.PathLike[str], open_chunk: Callable[[str, str], Any] | None = None) -> Any:
    """Tuples come back as lists. `open_chunk(key, file)` stands in for each chunk."""

    def revive(value: dict[str, Any]) -> Any:
        if isinstance(value.get("$array"), list):
            dtype, shape, offset = value["$array"]
            return np.frombuffer(data, dtype, math.prod(shape), offset).reshape(shape)
        if isinstance(value.get("$chunk"), list):
            return open_chunk(*value["$chunk"]) if open_chunk else None
        return value

    try:
        with zipfile.ZipFile(path) as archive:
            text = archive.read("tree.json")
            version = json.loads(text)["format"]
            if version <= FORMAT:
                data = archive.read("arrays.bin")
                return json.loads(text, object_hook=revive)["content"]
    except (
        *(OSError, EOFError, zipfile.BadZipFile, zlib.error),
        *(KeyError, ValueError, TypeError, RuntimeError),
    ) as error:
        raise DamagedError(f"{path} is damaged: {error}") from error
    raise UserError(
        f"{path} has format {version}, but this release reads up to {FORMAT}. Upgrade it."
    )
