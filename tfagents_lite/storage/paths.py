"""Turns what a user gives as a file or folder into one place on this machine."""

import os
import re
from pathlib import Path

from tfagents_lite.errors import UserError

PathLike = str | os.PathLike[str]

# `Path("gs://bucket")` has already lost a slash. One letter alone is a Windows drive.
_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+:/")


def local_path(path: PathLike, what: str = "The path") -> Path:
    """Returns an absolute path with `~` expanded, which a later `os.chdir` cannot move.

    Args:
        path: A file or folder. It need not exist.
        what: What errors call it, such as "root_dir".
    """
    if not isinstance(path, str | os.PathLike):
        raise UserError(f"{what} takes the name of a file or folder, but is {path!r:.60}.")
    text = os.fspath(path)
    if not text:
        raise UserError(f"{what} is empty. Name a file or folder.")
    if _URL.match(text):
        raise UserError(
            f"{what} is the URL {text}, but only local paths work. Mount that storage, or use a "
            "local folder and copy it."
        )
    return Path(os.path.expanduser(text)).absolute()
