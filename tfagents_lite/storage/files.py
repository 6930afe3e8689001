"""Atomic writing of files, and locking of folders."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import filelock

from tfagents_lite.errors import UserError

_WITHOUT_LOCK = "pass lock=False (--nolock), and start only one process there"


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Opens a file for writing. It takes the place of `path` only once it is whole and on disk."""
    partial = path.with_name(path.name + ".tmp")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with open(partial, "wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        if partial.is_file():
            partial.unlink()
        raise UserError(
            f"Cannot write {path}: {error.strerror}. Earlier files are intact."
        ) from error


def read_bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error


def write_text(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode())


@contextlib.contextmanager
def locked_folder(root: Path, lock: bool) -> Iterator[None]:
    """Makes a root_dir and, with `lock`, keeps other processes out of it."""
    try:
        root.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UserError(f"Cannot use {root} as root_dir: {error.strerror}.") from error
    if not lock:
        yield
        return
    path = root / "lock"
    if path.is_file() and path.stat().st_size:  # Locking may empty it.
        raise UserError(f"{path} is in the way. If no run uses it, move it or {_WITHOUT_LOCK}.")
    held = filelock.FileLock(path, blocking=False)
    try:
        held.acquire()
    except filelock.Timeout:
        raise UserError(
            f"Another process is training in {root}. If none is, its file system has no working "
            f"locks: {_WITHOUT_LOCK}."
        ) from None
    except (OSError, NotImplementedError) as error:
        raise UserError(
            f"Cannot lock {root}: {error}. If its file system has no locks, {_WITHOUT_LOCK}."
        ) from error
    try:
        yield
    finally:
        held.release()
