"""A tree of plain values and arrays in one zip file."""

import json
import math
import time
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tfagents_lite.errors import UserError
from tfagents_lite.storage import files, migrations
from tfagents_lite.storage.migrations import FORMAT
from tfagents_lite.storage.paths import PathLike, local_path

_READ_ERRORS = (
    *(OSError, EOFError, zipfile.BadZipFile, zlib.error),
    *(KeyError, ValueError, TypeError, RuntimeError),
)


class DamagedError(UserError):
    """A stored file is missing, cut short or changed."""


class Chunk(NamedTuple):
    """Arrays that never change while `key` stays the same, so checkpoints write them once."""

    key: str
    read: Callable[[], list[np.ndarray]]


def write(
    path: PathLike,
    tree: Any,
    store_chunk: Callable[[str, Chunk], str] | None = None,
) -> None:
    """Writes a tree atomically. `store_chunk(key, chunk)` stores a chunk, and names its file."""
    arrays: list[np.ndarray] = []
    size = 0

    def encode(value: Any, place: str) -> Any:
        nonlocal size
        if isinstance(value, np.ndarray):
            arrays.append(value)
            size += value.nbytes
            return {"$array": [value.dtype.str, value.shape, size - value.nbytes]}
        if isinstance(value, Chunk) and store_chunk:
            key = f"{place.rpartition('/')[0]}/{value.key}"
            return {"$chunk": [key, store_chunk(key, value)]}
        if isinstance(value, dict):
            return {key: encode(item, f"{place}/{key}") for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [encode(item, f"{place}/{i}") for i, item in enumerate(value)]
        return value.item() if isinstance(value, np.generic) else value

    text = json.dumps({"format": FORMAT, "written": time.time(), "content": encode(tree, "")})
    path = local_path(path)
    if is_foreign(path):
        raise UserError(f"{path} was not written by tfagents_lite. Move it, or use another folder.")
    with files.replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr("tree.json", text)
        with archive.open("arrays.bin", "w", force_zip64=True) as member:
            for array in arrays:
                member.write(array.tobytes())


def check_storable(value: object, where: str) -> None:
    """Refuses a user's value that would not come back as it is, but for tuples as lists."""
    if isinstance(value, dict):
        for key, item in value.items():
            if not isinstance(key, str):
                raise UserError(f"{where} has the key {key!r}, but a checkpoint needs text keys.")
            check_storable(item, f"{where}[{key!r}]")
    elif isinstance(value, list | tuple):
        for position, item in enumerate(value):
            check_storable(item, f"{where}[{position}]")
    elif isinstance(value, np.ndarray | np.generic):
        if value.dtype.kind not in "biufU":
            raise UserError(f"{where} has the dtype {value.dtype}, which no checkpoint can hold.")
    elif not isinstance(value, int | float | str | None):
        raise UserError(
            f"{where} is a {type(value).__name__}, but a checkpoint holds only numbers, text, "
            "arrays, and lists and dicts of them."
        )


def is_foreign(path: Path) -> bool:
    """Whether this is a whole zip file of another program's. A damaged one may be ours."""
    try:
        with zipfile.ZipFile(path) as archive:
            return not {"tree.json", "arrays.bin"} & set(archive.namelist())
    except _READ_ERRORS:
        return False


def age_rank(path: Path) -> tuple[float, tuple[int, ...]]:
    """Sorts whole archives from oldest to newest. Unlike a file's own time, it survives a copy."""
    with zipfile.ZipFile(path) as archive:
        header = migrations.upgrade_header(json.loads(archive.read("tree.json")))
        return header["written"], archive.getinfo("tree.json").date_time


def read(path: PathLike, open_chunk: Callable[[str, str], Any] | None = None) -> Any:
    """Returns an archive's tree in the current format. Tuples come back as lists.

    Each chunk is replaced by `open_chunk(key, file)`, or by None without that function.
    """

    def decode(value: dict[str, Any]) -> Any:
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
                tree = json.loads(text, object_hook=decode)["content"]
                return migrations.upgrade(tree, Path(path))
    except _READ_ERRORS as error:
        raise DamagedError(f"{path} is damaged: {error}") from error
    raise UserError(
        f"{path} has format {version}, but this release reads up to {FORMAT}. Upgrade it."
    )
