"""Dataclasses of settings, checked on construction. Flags and the manual derive from them."""

import dataclasses
import math
import numbers
import types
import typing
from collections.abc import Mapping
from typing import Any, Literal, Self, TypeVar

from tfagents_lite.errors import UserError
from tfagents_lite.settings.defaults import Default
from tfagents_lite.settings.unset import UNSET, given_values, is_unset, unset_value

SettingsType = TypeVar("SettingsType", bound=type)


def setting(default: Any, meaning: str, low: float = 0, high: float = math.inf) -> Any:
    return dataclasses.field(default=default, metadata={"help": meaning, "range": (low, high)})


def unset(default: Any, meaning: str, low: float = 0, high: float = math.inf) -> Any:
    """A setting that is unset unless given, and takes its default only when it is resolved."""
    metadata = {"help": meaning, "range": (low, high), "default": default}
    usual = default.usual if isinstance(default, Default) else default
    return dataclasses.field(default=unset_value(usual), metadata=metadata)


def with_default(config: type, name: str, default: Any) -> Any:
    """Another config's setting, with its help and range, and a default of its own."""
    metadata = vars(config)["__dataclass_fields__"][name].metadata
    return unset(default, metadata["help"], *metadata["range"])


def default_of(field: dataclasses.Field[Any]) -> Any:
    return field.metadata.get("default", field.default)


def checked(field: dataclasses.Field[Any], value: Any) -> Any:
    """Returns a setting's value in its plain form, if it fits the field's type and range."""
    try:
        return _checked(value, field.type, *field.metadata["range"])
    except ValueError as error:
        raise UserError(f"{field.name} takes {error}, but is {value!r}.") from None


def _checked(value: Any, kind: Any, low: float, high: float) -> Any:
    """Returns the value in its plain form, or raises a ValueError that says what it must be."""
    origin, options = typing.get_origin(kind), typing.get_args(kind)
    if origin in (types.UnionType, typing.Union):
        return None if value is None else _checked(value, options[0], low, high)
    if origin is Literal:
        if value not in options:
            raise ValueError(f"one of {', '.join(map(repr, options))}")
        return value
    if origin is tuple:
        if not isinstance(value, tuple | list):
            raise ValueError("a tuple")
        return tuple(_checked(item, options[0], low, high) for item in value)
    if origin is dict:
        if not isinstance(value, Mapping) or not all(isinstance(k, str) and k for k in value):
            raise ValueError('a dict by name, such as {"fuel": 30}')
        return {name: _checked(value[name], options[1], low, high) for name in sorted(value)}
    if kind in (bool, str):
        if not isinstance(value, kind):
            raise ValueError("True or False" if kind is bool else "text")
        return value
    fits = isinstance(value, numbers.Integral if kind is int else numbers.Real)
    if not fits or isinstance(value, bool) or not low <= value <= high or math.isinf(value):
        bounds = f"from {low:g} to {high:g}" if high < math.inf else f"of at least {low:g}"
        bounds = bounds if low > -math.inf else "that is finite"
        raise ValueError(f"{'a whole' if kind is int else 'a'} number {bounds}")
    return kind(value)


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Settings:
    """Checks each field against its type and range."""

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            # A field that a user's subclass added has no range.
            if "range" in field.metadata and not (is_unset(value) and is_unset(field.default)):
                object.__setattr__(self, field.name, checked(field, value))

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and given_values(self) == given_values(other)

    def __hash__(self) -> int:
        return hash(repr(self))

    def __repr__(self) -> str:
        shown = ", ".join(f"{name}={value!r}" for name, value in given_values(self).items())
        return f"{type(self).__name__}({shown})"

    @classmethod
    def taken_from(cls, config: Any) -> Self:
        """Copies and checks the settings that any other config has too. Others get defaults."""
        fields = dataclasses.fields(cls)
        values = {field: getattr(config, field.name, UNSET) for field in fields}
        return cls(**{f.name: default_of(f) if is_unset(v) else v for f, v in values.items()})


def with_help(config: SettingsType) -> SettingsType:
    """Lists a config's settings in its docstring, so that `help` shows them."""
    lines = [f"    {field.name}: {field.metadata['help']}" for field in dataclasses.fields(config)]
    config.__doc__ = "\n".join([f"{config.__doc__}\n\nArgs:", *lines])
    return config
