"""Turns each field of a settings dataclass into a flag of the same name, and back."""

import ast
import dataclasses
import re
import types
import typing
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

from absl import flags as absl_flags

from tfagents_lite.errors import UserError
from tfagents_lite.settings.base import default_of
from tfagents_lite.settings.defaults import Default
from tfagents_lite.training.run_specs import as_text

_THOUSANDS = re.compile(r"\d{1,3}\.\d{3}")
_SEQUENCES = (tuple, list, Sequence)


def parse(text: str, annotation: Any) -> Any:
    """Converts a flag's text to a value of the annotated type, or raises a `ValueError`."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (types.UnionType, typing.Union):
        first = next(option for option in arguments if option is not types.NoneType)
        return None if text.lower() in ("", "none") else parse(text, first)
    if origin is Literal:
        return text
    if (origin or annotation) in _SEQUENCES:
        return _parse_sequence(text, arguments[0] if arguments else ast.literal_eval)
    if origin is dict:
        return dict(_parse_entry(entry, arguments[1]) for entry in _parse_sequence(text, str))
    if annotation is bool:
        return absl_flags.BooleanParser().parse(text)
    if annotation is int:
        return _parse_int(text)
    return annotation(text)


def _parse_sequence(text: str, item_type: Any) -> tuple[Any, ...]:
    separator = ";" if typing.get_origin(item_type) in _SEQUENCES else ","
    items = text.removesuffix(separator).split(separator) if text else []
    return tuple(parse(item.strip(), item_type) for item in items)


def _parse_entry(text: str, value_type: Any) -> tuple[str, Any]:
    name, colon, value = text.rpartition(":")
    if not colon:
        raise UserError(f"{text!r} is not NAME:VALUE")
    return name.strip(), parse(value.strip(), value_type)


def _parse_int(text: str) -> int:
    if _THOUSANDS.fullmatch(text):
        plain = text.replace(".", "")
        raise UserError(f"{text} may mean {plain} or {float(text):g}. Write it without the point")
    if not text.isdigit() and float(text).is_integer():
        return int(float(text))  # As in --steps=1e6.
    return int(text)


def _default_text(field: dataclasses.Field[Any]) -> str:
    default = default_of(field)
    if isinstance(default, Default):
        return default.text
    return "required" if default is dataclasses.MISSING else as_text(default)


class SettingFlag(NamedTuple):
    """The flag for a field. If several classes have it, the first gives its type and help."""

    owners: list[str]  # The names of the classes that have the field.
    annotation: Any
    help_text: str
    default: str


def describe(classes: Mapping[str, type]) -> dict[str, SettingFlag]:
    """Returns the flag for each field of some settings classes, which are given by name."""
    fields: dict[str, dict[str, dataclasses.Field[Any]]] = {}
    for owner, settings in classes.items():
        for field in dataclasses.fields(settings):
            fields.setdefault(field.name, {})[owner] = field
    flags_by_name = {}
    for name, by_owner in fields.items():
        first = next(iter(by_owner.values()))
        defaults = {owner: _default_text(field) or "empty" for owner, field in by_owner.items()}
        default_text = "; ".join(f"{owner} {default}" for owner, default in defaults.items())
        if len(set(defaults.values())) == 1:
            default_text = next(iter(defaults.values()))
        annotation = first.type
        literals = [
            t for t in (annotation, *typing.get_args(annotation)) if typing.get_origin(t) is Literal
        ]
        choices = f" One of {', '.join(typing.get_args(literals[0]))}." if literals else ""
        help_text = first.metadata.get("help", "") + choices
        flags_by_name[name] = SettingFlag(list(by_owner), annotation, help_text, default_text)
    return flags_by_name


def define(flags: absl_flags.FlagValues, classes: Mapping[str, type]) -> None:
    """Adds a flag for each field. --help groups them by the classes that share them."""
    for name, (owners, annotation, help_text, default) in describe(classes).items():
        if name in flags:  # A user's algorithm shares it with a built-in one.
            continue
        define_flag: Any = (
            absl_flags.DEFINE_bool if annotation is bool else absl_flags.DEFINE_string
        )
        text = f"{help_text} Default: {default}."
        define_flag(name, None, text, flag_values=flags, module_name=", ".join(owners))


def given(flags: absl_flags.FlagValues, settings: type) -> dict[str, str]:
    """The flags of a class that were set, as text."""
    names = [field.name for field in dataclasses.fields(settings)]
    return {name: as_text(flags[name].value) for name in names if flags[name].present}


def build(settings: type, texts: Mapping[str, str]) -> Any:
    """Makes an instance of a settings class from its flags' texts."""
    annotations = {field.name: field.type for field in dataclasses.fields(settings)}
    values = {}
    for name, text in texts.items():
        try:
            values[name] = parse(text, annotations[name])
        except UserError as error:
            raise UserError(f"--{name}={error}.") from None
        except (ValueError, SyntaxError):
            annotation = str(annotations[name]).removeprefix("<class '").removesuffix("'>")
            raise UserError(f"--{name} takes {annotation}, but is {text!r}.") from None
    return settings(**values)
