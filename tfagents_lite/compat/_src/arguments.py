"""Checks of arguments. One that cannot be honoured is refused by name."""

import numbers
from typing import Any

from tfagents_lite import UserError


def refuse(owner: object, name: str, is_given: Any, advice: str = "Leave it out.") -> None:
    if is_given:
        raise UserError(f"{type(owner).__name__} does not support {name} here. {advice}")


def count(name: str, value: Any, least: int = 1) -> int:
    """Returns `value` as an int. Programs also write counts as 1e5, or as NumPy scalars."""
    number = value.item() if hasattr(value, "item") else value
    is_number = isinstance(number, numbers.Real) and not isinstance(number, bool)
    if not is_number or number % 1 or number < least:
        raise UserError(f"{name} takes a whole number of at least {least}, but is {value!r}.")
    return int(number)
