"""Settings, written as the flags of a run spec."""

from collections.abc import Mapping
from typing import Any


def as_text(value: Any) -> str:
    """A setting's value as a flag takes it."""
    if isinstance(value, Mapping):
        return ",".join(f"{name}:{as_text(item)}" for name, item in value.items())
    if isinstance(value, tuple | list):
        separator = ";" if value and isinstance(value[0], tuple | list) else ","
        return separator.join(map(as_text, value))
    if value is None or isinstance(value, bool):
        return str(value).lower()
    return str(value)


def as_flags(values: Mapping[str, Any]) -> list[str]:
    return [f"--{name}={as_text(value)}" for name, value in values.items()]
