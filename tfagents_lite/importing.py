"""Finds the function that a user names as `file.py:function` or `module:function`."""

import importlib
import runpy
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tfagents_lite.errors import UserError


def import_function(reference: str) -> Callable[..., Any]:
    place, _, name = reference.rpartition(":")
    if not place or not name.isidentifier():
        raise UserError(f"{reference!r} is neither file.py:function nor module:function.")
    is_file = place.endswith(".py")
    # As with `python file.py` and `python -m module`, the user's other modules can be imported.
    folder = str(Path(place).resolve().parent if is_file else Path.cwd())
    if folder not in sys.path:
        sys.path.append(folder)
    try:
        names = runpy.run_path(place) if is_file else vars(importlib.import_module(place))
    except Exception as error:
        raise UserError(f"Cannot import {place}: {type(error).__name__}: {error}") from error
    if not callable(names.get(name)):
        raise UserError(f"{place} has no function named {name!r}.")
    return names[name]
