"""The errors that users are meant to read."""

import importlib
import numbers
from types import ModuleType
from typing import Any


class UserError(ValueError):
    """Bad input. The message names the cause, and the binaries print it without a traceback."""

    def unexpected_cause(self) -> BaseException | None:
        """An exception from the user's own code, whose traceback is worth showing."""
        return None


class EnvError(UserError):
    """An environment raised, or gave a value that does not fit its spaces."""

    def unexpected_cause(self) -> BaseException | None:
        return None if isinstance(self.__cause__, UserError) else self.__cause__


class DivergedError(UserError):
    """An update produced NaN or infinite numbers."""


def require(module: str, *, extra: str) -> ModuleType:
    """Imports an optional dependency, or says which extra brings it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise UserError(
            f'This needs {error.name}. In a clone of tfagents_lite, run: pip install ".[{extra}]"'
        ) from error


def check_count(name: str, value: Any, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, (int, numbers.Integral)) or value < least:
        raise UserError(f"{name} takes a whole number of at least {least}, but is {value!r}.")
    return int(value)
