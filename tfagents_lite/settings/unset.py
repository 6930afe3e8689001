"""The value of a setting that the user did not give. None is a value, and means off.

Being unset belongs to the value, not to the config, so `dataclasses.replace` and `asdict` keep it.
"""

import dataclasses
from typing import Any


class Unset:
    """An unset number still reads as its usual value, as a user's own loop needs."""


class _UnsetInt(int, Unset):
    pass


class _UnsetFloat(float, Unset):
    pass


class _NoValue(Unset):
    def __repr__(self) -> str:
        return "UNSET"

    def __bool__(self) -> bool:
        return False

    def __reduce__(self) -> str:
        return "UNSET"  # Copies are this very object.


UNSET: Any = _NoValue()


def unset_value(usual: Any) -> Any:
    kind = {int: _UnsetInt, float: _UnsetFloat}.get(type(usual))
    return kind(usual) if kind else UNSET


def is_unset(value: Any) -> bool:
    return isinstance(value, Unset)


def given_values(settings: Any) -> dict[str, Any]:
    """Returns the fields of a dataclass that are not unset."""
    values = {field.name: getattr(settings, field.name) for field in dataclasses.fields(settings)}
    return {name: value for name, value in values.items() if not is_unset(value)}


def changed_values(settings: Any) -> dict[str, Any]:
    """Returns `given_values`, less those at a plain default, which may not have been given."""
    defaults = {field.name: field.default for field in dataclasses.fields(settings)}
    return {
        name: value
        for name, value in given_values(settings).items()
        if is_unset(defaults[name]) or value != defaults[name]
    }
