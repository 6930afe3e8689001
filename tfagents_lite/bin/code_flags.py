"""The flags that name an environment or the user's code."""

import functools
from pathlib import Path
from typing import Any

from absl import flags as absl_flags

import tfagents_lite as tfl
from tfagents_lite.environments.factory import EnvRecipe, parse_options
from tfagents_lite.errors import UserError
from tfagents_lite.importing import import_function
from tfagents_lite.runtime import quiet
from tfagents_lite.settings.configs import FACTORIES


def define_env(flags: absl_flags.FlagValues) -> None:
    where: dict[str, Any] = {"flag_values": flags, "module_name": "Environment"}
    absl_flags.DEFINE_string(
        "env",
        None,
        "A Gymnasium id, pettingzoo:ID, open_spiel:GAME, file.py:function or module:function.",
        **where,
    )
    absl_flags.DEFINE_string(
        "env_kwargs", None, "Its keyword arguments, as a JSON object.", **where
    )
    absl_flags.DEFINE_multi_string(
        "env_wrappers",
        [],
        "Team, a class in gymnasium.wrappers or module:Class, then any arguments: "
        'TimeLimit {"max_episode_steps": 9}. Repeat for more.',
        **where,
    )


def define_factories(flags: absl_flags.FlagValues) -> None:
    where: dict[str, Any] = {"flag_values": flags, "module_name": "Your own code"}
    for name in FACTORIES:
        meaning = f"file.py:function or module:function that returns a new {name}."
        absl_flags.DEFINE_string(name, None, meaning, **where)
    absl_flags.DEFINE_multi_string(
        "override",
        [],
        "POLICY.FLAG=VALUE sets the agent, a factory or a setting for one of "
        "several policies. Repeat for more.",
        **where,
    )


def recipe(flags: absl_flags.FlagValues) -> EnvRecipe:
    kwargs = parse_options(flags.env_kwargs, "--env_kwargs") if flags.env_kwargs else {}
    return EnvRecipe(flags.env, kwargs, flags.env_wrappers)


def overrides(flags: absl_flags.FlagValues, names: list[str]) -> dict[str, dict[str, str]]:
    found: dict[str, dict[str, str]] = {name: {} for name in names}
    for text in flags.override:
        target, equals, value = text.partition("=")
        policy, dot, flag = target.rpartition(".")
        if not equals or not dot or policy not in names:
            raise UserError(f"--override={text} must be POLICY.FLAG=VALUE, for one of {names}.")
        found[policy][flag] = value
    return found


class NamedFactory:
    """A factory that a run can record by name, and that a worker imports for itself."""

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
    references = {name: override.get(name, flags[name].value) for name in FACTORIES}
    return {name: NamedFactory(reference) for name, reference in references.items() if reference}


@functools.cache
def algorithm(reference: str) -> Any:
    """Imports the class that `file.py:Class` names, and notes that name for the run's files."""
    base = tfl.Algorithm
    found: Any = import_function(reference)
    if not isinstance(found, type) or not issubclass(found, base):
        raise UserError(f"{reference} is not a subclass of tfagents_lite.Algorithm.")
    found.reference = reference  # type: ignore[attr-defined]
    return found
