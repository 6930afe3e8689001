"""Every field of a settings class is a flag of the same name."""

import ast
import dataclasses
import re
import types
import typing
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from absl import flags as absl_flags

from tfagents_lite.errors import UserError
from tfagents_lite.settings.base import default_of
from tfagents_lite.settings.defaults import Default
from tfagents_lite.training.run_specs import as_text

_THOUSANDS = re.compile(r"\d{1,3}\.\d{3}")


def _kind_of(field: dataclasses.Field[Any]) -> Any:
    """A user's module may hold its annotations as text."""
    if not isinstance(field.type, str):
        return field.type
    try:
        return eval(field.type, vars(typing).copy())  # From the user's own code, as dataclasses do.
    except NameError:
        return type(field.default)


def parse(text: str, kind: Any) -> Any:
    origin, options = typing.get_origin(kind), typing.get_args(kind)
    if origin in (types.UnionType, typing.Union):
        return None if text.lower() in ("", "none") else parse(text, options[0])
    if kind is tuple:
        return tuple(map(ast.literal_eval, filter(None, text.split(","))))
    if origin is tuple:
        separator = ";" if typing.get_origin(options[0]) is tuple else ","
        return tuple(parse(part.strip(), options[0]) for part in text.split(separator) if text)
    if kind is bool:
        return absl_flags.BooleanParser().parse(text)
    if kind is int and _THOUSANDS.fullmatch(text):
        plain = text.replace(".", "")
        raise UserError(f"{text} may mean {plain} or {float(text):g}. Write it without the point")
    if kind is int and not text.isdigit() and float(text).is_integer():
        return int(float(text))  # As in --steps=1e6.
    return text if origin is Literal else kind(text)


def _default_of(field: dataclasses.Field[Any]) -> str:
    default = default_of(field)
    if isinstance(default, Default):
        return default.text
    return "needed" if default is dataclasses.MISSING else as_text(default)


class Described(NamedTuple):
    """A field that several classes may have. Its type and meaning are those of the first."""

    owners: list[str]
    kind: Any
    meaning: str
    default: str


def describe(classes: Mapping[str, type]) -> dict[str, Described]:
    fields: dict[str, dict[str, dataclasses.Field[Any]]] = {}
    for owner, settings in classes.items():
        for field in dataclasses.fields(settings):
            fields.setdefault(field.name, {})[owner] = field
    described = {}
    for name, by_owner in fields.items():
        first = next(iter(by_owner.values()))
        defaults = {owner: _default_of(field) or "empty" for owner, field in by_owner.items()}
        shown = "; ".join(f"{owner} {default}" for owner, default in defaults.items())
        if len(set(defaults.values())) == 1:
            shown = next(iter(defaults.values()))
        kind = _kind_of(first)
        literals = [t for t in (kind, *typing.get_args(kind)) if typing.get_origin(t) is Literal]
        choices = f" One of {', '.join(typing.get_args(literals[0]))}." if literals else ""
        meaning = first.metadata.get("help", "") + choices
        described[name] = Described(list(by_owner), kind, meaning, shown)
    return described


def define(flags: absl_flags.FlagValues, classes: Mapping[str, type]) -> None:
    """The help has a section for each set of classes that share a field."""
    for name, (owners, kind, meaning, default) in describe(classes).items():
        if name in flags:  # An algorithm of the user's shares it with the toolkit's.
            continue
        definer: Any = absl_flags.DEFINE_bool if kind is bool else absl_flags.DEFINE_string
        text = f"{meaning} Default: {default}."
        definer(name, None, text, flag_values=flags, module_name=", ".join(owners))


def given(flags: absl_flags.FlagValues, settings: type) -> dict[str, str]:
    """The flags of a class that were set, as text."""
    names = [field.name for field in dataclasses.fields(settings)]
    return {name: as_text(flags[name].value) for name in names if flags[name].present}


def build(settings: type, texts: Mapping[str, str]) -> Any:
    kinds = {field.name: _kind_of(field) for field in dataclasses.fields(settings)}
    values = {}
    for name, text in texts.items():
        try:
            values[name] = parse(text, kinds[name])
        except UserError as error:
            raise UserError(f"--{name}={error}.") from None
        except ValueError:
            kind = str(kinds[name]).removeprefix("<class '").removesuffix("'>")
            raise UserError(f"--{name} takes {kind}, but is {text!r}.") from None
    return settings(**values)
