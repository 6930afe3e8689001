"""From what a user passes as `env` to an `Environment`."""

import dataclasses
import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gymnasium
from gymnasium.envs.registration import load_env_creator

from tfagents_lite.environments.base import Environment
from tfagents_lite.environments.gymnasium_envs import SingleEnvironment
from tfagents_lite.environments.pettingzoo_envs import ParallelEnvironment, TurnEnvironment
from tfagents_lite.environments.vector_envs import VectorEnvironment
from tfagents_lite.errors import EnvError, UserError, require
from tfagents_lite.importing import import_function

# Ids that exist only once a package is imported: prefix -> (package, the extra that brings it).
_PLUGINS = {
    "ALE/": ("ale_py", "atari"),
    "popgym-": ("popgym", "popgym"),
    "pettingzoo:mpe/": ("mpe2", "multiagent"),
}
_FAMILIES = ("pettingzoo:", "open_spiel:")


def parse_options(text: str, what: str) -> dict[str, Any]:
    try:
        options = json.loads(text)
    except ValueError:
        options = None
    if not isinstance(options, dict):
        raise UserError(f'{what} takes a JSON object such as {{"size": 4}}, but is {text!r}.')
    return options


class EnvRecipe:
    """Makes an environment from its name, here or in a worker.

    A wrapper is a name in `gymnasium.wrappers` or `module:Class`, then optional JSON arguments.
    """

    def __init__(
        self, name: str, kwargs: Mapping[str, Any] | None = None, wrappers: Sequence[str] = ()
    ) -> None:
        self.name, self.kwargs, self.wrappers = name, dict(kwargs or {}), list(wrappers)
        # A worker has not seen what this process registered.
        self._spec = gymnasium.registry.get(name)
        if self._spec and str(self._spec.entry_point).startswith("__main__:"):
            creator: Any = load_env_creator(str(self._spec.entry_point))
            self._spec = dataclasses.replace(self._spec, entry_point=creator)

    def description(self) -> dict[str, Any]:
        return {"name": self.name, "kwargs": self.kwargs, "wrappers": self.wrappers}

    @property
    def imports_code(self) -> bool:
        name = self.name.partition(":")[2] if self.name.startswith(_FAMILIES) else self.name
        return any(":" in part.partition("{")[0] for part in (name, *self.wrappers))

    def __call__(self) -> Any:
        env = self._unwrapped()
        for wrapper in self.wrappers:
            name, brace, rest = wrapper.partition("{")
            options = parse_options(brace + rest, f"The wrapper {name.strip()}") if brace else {}
            try:
                env = _wrapper_class(name.strip())(env, **options)
            except TypeError as error:
                raise UserError(f"Cannot apply the wrapper {wrapper}: {error}") from error
        return env

    def _unwrapped(self) -> Any:
        for prefix, (package, extra) in _PLUGINS.items():
            if self.name.startswith(prefix):
                require(package, extra=extra)
        family, colon, rest = self.name.partition(":")
        if family == "open_spiel":
            return _open_spiel(rest, self.kwargs)
        if family == "pettingzoo":
            zoo = require("pettingzoo", extra="multiagent")
            if rest not in zoo.aec_registry and rest not in zoo.parallel_registry:
                raise UserError(f"PettingZoo has no {rest!r}. Its ids look like classic/chess-v6.")
            return zoo.make(
                "parallel" if rest in zoo.parallel_registry else "aec", rest, **self.kwargs
            )
        if colon and self.name.rpartition(":")[2].isidentifier():
            return import_function(self.name)(**self.kwargs)
        try:
            return gymnasium.make(self._spec or self.name, disable_env_checker=True, **self.kwargs)
        except (gymnasium.error.Error, ModuleNotFoundError, TypeError) as error:
            raise UserError(f"Cannot make {self.name}: {' '.join(str(error).split())}") from error


def _wrapper_class(name: str) -> Callable[..., Any]:
    if ":" in name:
        return import_function(name)
    if name not in gymnasium.wrappers.__all__:
        raise UserError(f"gymnasium.wrappers has no {name!r}. Name your own as module:Class.")
    return getattr(gymnasium.wrappers, name)


def _open_spiel(game: str, kwargs: dict[str, Any]) -> Any:
    if game.partition("(")[0] not in require("pyspiel", extra="multiagent").registered_names():
        raise UserError(f"OpenSpiel has no game named {game!r}.")
    if "render_mode" in kwargs:
        raise UserError("OpenSpiel games draw no pictures, so they cannot be filmed.")
    shimmy = require("shimmy.openspiel_compatibility", extra="multiagent")
    return shimmy.OpenSpielCompatibilityV0(game_name=game, config=kwargs or None)


def as_source(env: Any) -> Any:
    """Turns an id into a recipe, and leaves functions and environments as they are."""
    return EnvRecipe(env) if isinstance(env, str) else env


def is_ready_made(source: Any) -> bool:
    return not isinstance(source, type) and hasattr(source, "step")


def open_environment(source: Any) -> Environment:
    env = source
    if callable(source) and not is_ready_made(source):
        try:
            env = source()
        except UserError:
            raise
        except Exception as error:
            raise EnvError(f"Making the environment raised {error!r}.") from error
    if isinstance(env, Environment):
        return env
    if isinstance(env, gymnasium.vector.VectorEnv):
        return VectorEnvironment(env)
    if isinstance(env, gymnasium.Env):
        return SingleEnvironment(env)
    if hasattr(env, "possible_agents"):
        return TurnEnvironment(env) if hasattr(env, "last") else ParallelEnvironment(env)
    kind = type(env).__name__
    if any(base.__module__.partition(".")[0] == "gym" for base in type(env).__mro__):
        raise UserError(f"{kind} is for the old gym package. Port it to Gymnasium, or use Shimmy.")
    raise UserError(
        f"A {kind} is neither a gymnasium.Env (the old gym API does not work) nor a PettingZoo "
        "environment with possible_agents."
    )
