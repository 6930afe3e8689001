"""From what the user gave to a config in which every setting has a value."""

import dataclasses
import functools
from collections.abc import Collection, Mapping
from typing import Any

from tfagents_lite.errors import UserError
from tfagents_lite.settings.base import checked, default_of, with_default
from tfagents_lite.settings.configs import AgentConfig
from tfagents_lite.settings.defaults import NO_RUN, Default, Problem, RunFacts
from tfagents_lite.settings.unset import given_values, is_unset
from tfagents_lite.specs.interface import Interface


@functools.cache
def completed(config_type: type) -> type:
    """Returns a subclass of a user's dataclass that also has the settings of every agent."""
    if not dataclasses.is_dataclass(config_type):
        raise UserError(f"config_type must be a dataclass, but {config_type.__name__} is none.")
    declared = {field.name for field in dataclasses.fields(config_type)}
    added = [
        (field.name, field.type, with_default(AgentConfig, field.name, default_of(field)))
        for field in dataclasses.fields(AgentConfig)
        if field.name not in declared
    ]
    if not added:
        return config_type
    frozen = vars(config_type)["__dataclass_params__"].frozen
    return dataclasses.make_dataclass(
        config_type.__name__, added, bases=(config_type,), frozen=frozen, kw_only=True
    )


def given_settings(config_type: Any, config: Any, owner: str) -> dict[str, Any]:
    """The settings that are not unset, checked. Takes None, a dict or a config of that type."""
    if isinstance(config, config_type):
        derived = {field.name for field in dataclasses.fields(config) if not field.init}
        config = {n: value for n, value in given_values(config).items() if n not in derived}
    if config is not None and not isinstance(config, Mapping):
        wanted = f"{config_type.__name__}(...)"
        raise UserError(f"{owner} takes a {wanted} or a dict, not {config!r:.40}.")
    kind = completed(config_type)
    fields = {field.name: field for field in dataclasses.fields(kind)}
    given = {name: value for name, value in (config or {}).items() if not is_unset(value)}
    for name, value in given.items():
        if name not in fields:
            raise UserError(f"{owner} has no setting {name!r}.")
        if isinstance(value, list) and isinstance(fields[name].default, tuple):  # From a file.
            given[name] = tuple(value)
        if "range" in fields[name].metadata:
            given[name] = checked(fields[name], value)
    return given


def stored_settings(config_type: type, description: dict[str, Any]) -> dict[str, Any]:
    """A stored agent's settings, and its release's behaviour for those that came later."""
    fields = [field for field in dataclasses.fields(completed(config_type)) if field.init]
    implied = description["implied_settings"]
    lacking = {}
    for field in fields:
        default = default_of(field)
        if field.name in implied and "range" in field.metadata:  # A user's field is the user's.
            lacking[field.name] = implied[field.name]
        elif default is not dataclasses.MISSING and not isinstance(default, Default):
            lacking[field.name] = default
    return lacking | description["config"]


def resolve(
    config_type: type,
    known: Mapping[str, Any],
    interface: Interface,
    factories: Collection[str],
    run: RunFacts = NO_RUN,
) -> Any:
    """Returns the config that has the known settings, and the defaults of all others."""
    kind = completed(config_type)
    known = given_settings(config_type, known, config_type.__name__)
    defaults = {field.name: default_of(field) for field in dataclasses.fields(kind)}
    problem = Problem(interface, factories, known, defaults, run)
    unset = [field.name for field in dataclasses.fields(kind) if is_unset(field.default)]
    return kind(**{name: problem[name] for name in unset} | known)


def settings_of_run(config: Any) -> set[str]:
    """The names of the settings whose defaults read the run, and which shape no network."""
    defaults = {field.name: default_of(field) for field in dataclasses.fields(config)}
    return {name for name, rule in defaults.items() if isinstance(rule, Default) and rule.of_run}
