"""Finds the function that a user names as `file.py:function` or `module:function`."""

import importlib
import runpy
import sys
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tfagents_lite.errors import UserError
from tfagents_lite.storage.paths import local_path


def import_place(place: str, folder: Path | None = None) -> object:
    """Runs a file or imports a module, and returns an object whose attributes are its names.

    Both are looked for in `folder`, which is the working directory by default.
    """
    folder = folder or Path.cwd()
    file = None
    if place.endswith(".py"):
        is_relative = not place.startswith("~") and ":/" not in place
        file = local_path(folder / place if is_relative else place, "The file to import")
        folder = file.resolve().parent
    # As with `python file.py` and `python -m module`, the user's other modules can be imported.
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
    try:
        if file:
            return types.SimpleNamespace(**runpy.run_path(str(file)))
        return importlib.import_module(place)
    except Exception as error:
        raise UserError(f"Cannot import {place}: {type(error).__name__}: {error}") from error


def import_function(reference: str, folder: Path | None = None) -> Callable[..., Any]:
    place, _, name = reference.rpartition(":")
    if not place or not name.isidentifier():
        raise UserError(f"{reference!r} is neither file.py:function nor module:function.")
    function = getattr(import_place(place, folder), name, None)
    if not callable(function):
        raise UserError(f"{place} has no function named {name!r}.")
    return function
