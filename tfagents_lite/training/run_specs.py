"""Settings, written as the flags of a run spec."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from tfagents_lite.settings.unset import is_unset


def as_text(value: Any) -> str:
    """A setting's value as a flag takes it."""
    if isinstance(value, tuple | list):
        separator = ";" if value and isinstance(value[0], tuple | list) else ","
        return separator.join(map(as_text, value))
    if value is None or isinstance(value, bool):
        return str(value).lower()
    return str(value)


def as_flags(values: Mapping[str, Any]) -> list[str]:
    return [f"--{name}={as_text(value)}" for name, value in values.items()]


def changed(settings: Any) -> dict[str, Any]:
    """The fields of a dataclass that were given: they are not unset, nor at a plain default."""
    values = {field: getattr(settings, field.name) for field in dataclasses.fields(settings)}
    return {
        field.name: value
        for field, value in values.items()
        if not is_unset(value) and (is_unset(field.default) or value != field.default)
    }
