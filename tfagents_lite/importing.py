"""Imports the code that a user names as `file.py:name` or `module:name`."""

import importlib
import runpy
import sys
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tfagents_lite.errors import UserError
from tfagents_lite.storage.paths import local_path


def import_file_or_module(source: str, folder: Path | None = None) -> object:
    """Runs a file or imports a module, and returns an object whose attributes are its names.

    Both are looked for in `folder`, which is the working directory by default.
    """
    folder = folder or Path.cwd()
    file = None
    if source.endswith(".py"):
        is_relative = not source.startswith("~") and ":/" not in source
        file = local_path(folder / source if is_relative else source, "The file to import")
        folder = file.resolve().parent
    # As with `python file.py` and `python -m module`, the user's other modules can be imported.
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
    try:
        if file:
            return types.SimpleNamespace(**runpy.run_path(str(file)))
        return importlib.import_module(source)
    except Exception as error:
        raise UserError(f"Cannot import {source}: {type(error).__name__}: {error}") from error


def import_function(reference: str, folder: Path | None = None) -> Callable[..., Any]:
    """Returns the function or class that `file.py:name` or `module:name` refers to."""
    return import_with_globals(reference, folder)[0]


def import_with_globals(
    reference: str, folder: Path | None = None
) -> tuple[Callable[..., Any], dict[str, Any]]:
    """Like `import_function`, but also returns the global names of the file or module."""
    source, _, name = reference.rpartition(":")
    if not source or not name.isidentifier():
        raise UserError(f"{reference!r} is neither file.py:function nor module:function.")
    module = import_file_or_module(source, folder)
    function = getattr(module, name, None)
    if not callable(function):
        raise UserError(f"{source} has no function named {name!r}.")
    return function, vars(module)
