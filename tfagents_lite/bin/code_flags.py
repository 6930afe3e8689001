"""The flags that name the user's networks, optimizers and algorithms, and --override."""

import dataclasses
import functools
import typing
from pathlib import Path
from typing import Any

from absl import flags as absl_flags

import tfagents_lite as tfl
from tfagents_lite.errors import UserError
from tfagents_lite.importing import import_function, import_with_globals
from tfagents_lite.runtime import quiet
from tfagents_lite.settings.configs import FACTORIES


def define_factories(flags: absl_flags.FlagValues) -> None:
    """Adds a flag for each kind of factory, such as --network, and --override."""
    section: dict[str, Any] = {"flag_values": flags, "module_name": "Your own code"}
    for name in FACTORIES:
        help_text = f"file.py:function or module:function that returns a new {name}."
        absl_flags.DEFINE_string(name, None, help_text, **section)
    absl_flags.DEFINE_multi_string(
        "override",
        [],
        "POLICY.FLAG=VALUE sets the agent, a factory or a setting for one of "
        "several policies. Repeat for more.",
        **section,
    )


def overrides(flags: absl_flags.FlagValues, names: list[str]) -> dict[str, dict[str, str]]:
    """Returns the flags that --override sets for each of the named policies, as text."""
    found: dict[str, dict[str, str]] = {name: {} for name in names}
    for text in flags.override:
        target, equals, value = text.partition("=")
        policy, dot, flag = target.rpartition(".")
        if not equals or not dot or policy not in names:
            raise UserError(f"--override={text} must be POLICY.FLAG=VALUE, for one of {names}.")
        found[policy][flag] = value
    return found


class NamedFactory:
    """A user's function with its `file.py:name`, which a run stores and a worker imports again."""

    def __init__(self, reference: str, folder: Path | None = None) -> None:
        self.reference = reference
        self._folder = folder or Path.cwd()  # An environment may change the working directory.
        quiet.tensorflow()
        self._function = import_function(reference, self._folder)

    def __call__(self) -> Any:
        try:
            return self._function()
        except Exception as error:
            raise UserError(f"{self.reference} raised {error!r}.") from error

    def __reduce__(self) -> tuple[Any, ...]:
        return NamedFactory, (self.reference, self._folder)


def factories(flags: absl_flags.FlagValues, override: dict[str, str]) -> dict[str, NamedFactory]:
    """Imports the factories that the flags, or one policy's overrides, name."""
    references = {name: override.get(name, flags[name].value) for name in FACTORIES}
    return {name: NamedFactory(reference) for name, reference in references.items() if reference}


@functools.cache
def algorithm(reference: str) -> Any:
    """Imports the class that `file.py:Class` names, and notes that name for the run to store."""
    base = tfl.Algorithm
    found, file_globals = import_with_globals(reference)
    if not isinstance(found, type) or not issubclass(found, base):
        raise UserError(f"{reference} is not a subclass of tfagents_lite.Algorithm.")
    found.reference = reference  # type: ignore[attr-defined]
    _resolve_annotations(found.config_type, file_globals)
    return found


def _resolve_annotations(config_type: type, file_globals: dict[str, Any]) -> None:
    """Replaces the fields' types that are text, as under `from __future__ import annotations`.

    It can only be done now: a file that was run is no module in which to look names up later.
    """
    if not dataclasses.is_dataclass(config_type):
        return
    try:
        types = typing.get_type_hints(config_type, localns=vars(typing) | file_globals)
    except NameError as error:
        raise UserError(
            f"The annotations of {config_type.__name__} give its flags their types, but {error}. "
            "Import it at the top of the file, outside `if TYPE_CHECKING`."
        ) from None
    for field in dataclasses.fields(config_type):
        field.type = types[field.name]
