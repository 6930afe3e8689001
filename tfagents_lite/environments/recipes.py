"""Environments by name, as `--env`, `--env_kwargs` and `--env_wrappers` give them."""

import dataclasses
import importlib
import importlib.util
import inspect
import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs import registration
from gymnasium.envs.registration import EnvSpec

from tfagents_lite.environments.py_environments import as_gymnasium
from tfagents_lite.environments.team import Team
from tfagents_lite.environments.tensorflow_envs import TensorFlowEnv
from tfagents_lite.environments.tf_agents import PyEnvironment
from tfagents_lite.errors import UserError, require
from tfagents_lite.importing import import_function, import_place

# Ids that exist only once a package is imported: a part of the id -> (package, its extra).
_PLUGINS = {
    "ALE/": ("ale_py", "atari"),
    "NoFrameskip-v": ("ale_py", "atari"),
    "MiniGrid-": ("minigrid", "minigrid"),
    **dict.fromkeys(
        ["FetchReach", "FetchPush", "FetchSlide", "FetchPickAndPlace"],
        ("gymnasium_robotics", "robotics"),
    ),
    "popgym-": ("popgym", "popgym"),
    "pettingzoo:mpe/": ("mpe2", "multiagent"),
}
# Imported for an id that is otherwise unknown, if they are installed.
_REGISTRARS = ("ale_py", "minigrid", "gymnasium_robotics")
_FAMILIES = ("pettingzoo:", "open_spiel:")
_DTYPES = tuple(np.sctypeDict)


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

    A wrapper is `Team`, a name in `gymnasium.wrappers` or `module:Class`, then any JSON arguments.
    """

    def __init__(
        self, name: str, kwargs: Mapping[str, Any] | None = None, wrappers: Sequence[str] = ()
    ) -> None:
        self.name = name
        self.kwargs = dict(kwargs or {})
        self.wrappers = list(wrappers)
        self._started_in = Path.cwd()  # An environment may change the working directory.
        # A worker has not seen what this process registered.
        self._spec = None if ":" in name else _registered(name)
        if self._spec and str(self._spec.entry_point).startswith("__main__:"):
            self._spec = dataclasses.replace(self._spec, entry_point=_creator(self._spec))

    def description(self) -> dict[str, Any]:
        return {"name": self.name, "kwargs": self.kwargs, "wrappers": self.wrappers}

    @property
    def wrappers_import_code(self) -> bool:
        return any(":" in own.partition("{")[0] for own in self.wrappers)

    @property
    def name_imports_code(self) -> bool:
        name = self.name.partition(":")[2] if self.name.startswith(_FAMILIES) else self.name
        return ":" in name.partition("{")[0]

    @property
    def _folder(self) -> Path | None:
        return self._started_in if self._started_in.is_dir() else None  # Not on another machine.

    def __call__(self) -> Any:
        env = self._unwrapped()
        for wrapper in self.wrappers:
            env = self._wrap(env, wrapper)
        return as_gymnasium(env)

    def _wrap(self, env: Any, text: str) -> Any:
        name, brace, rest = text.partition("{")
        name = name.strip()
        options = parse_options(brace + rest, f"The wrapper {name}") if brace else {}
        wrapper = import_function(name, self._folder) if ":" in name else None
        if not (isinstance(wrapper, type) and issubclass(wrapper, PyEnvironment)):
            env = as_gymnasium(env)
        wrapper = wrapper or (Team if name == "Team" else _gymnasium_wrapper(name, env))
        try:
            return wrapper(env, **_as_annotated(wrapper, options))
        except (TypeError, ValueError, AssertionError, gymnasium.error.Error) as error:
            cause = str(error) or type(error).__name__
            raise UserError(f"Cannot apply the wrapper {text}: {cause}") from error

    def _unwrapped(self) -> Any:
        family, _, rest = self.name.partition(":")
        if family == "open_spiel":
            return _open_spiel(rest, self.kwargs)
        for part, (package, extra) in _PLUGINS.items():
            if part in self.name and not self._spec and not self.name_imports_code:
                require(package, extra=extra)
        if family == "pettingzoo":
            return _pettingzoo(rest, self.kwargs)
        place, _, name = self.name.rpartition(":")
        if place:
            return self._from_place(place, name)
        for package in _REGISTRARS:
            if not self._spec and not _registered(name) and importlib.util.find_spec(package):
                importlib.import_module(package)
        return self._make(self._spec or _registered(name) or name)

    def _from_place(self, place: str, name: str) -> Any:
        """`name` is a function or class of the file or module, or an id that it registers."""
        function = getattr(import_place(place, self._folder), name, None)
        spec = _registered(name)
        if not callable(function):
            is_built_in = spec and str(spec.entry_point).startswith("gymnasium.")
            is_namesake = is_built_in and not place.startswith("gymnasium")
            if name.isidentifier() and (spec is None or is_namesake):
                raise UserError(
                    f"{place} has no function named {name!r}, and registers no such id."
                )
            return self._make(spec or name)
        if spec and _is_entry_point(function, spec):
            # Stored runs know it by the class's name, without a version.
            return self._make(dataclasses.replace(spec, id=name))
        options = _as_annotated(function, self.kwargs)
        if options.get("render_mode") == "rgb_array" and not _accepts(function, "render_mode"):
            del options["render_mode"]  # A video asks for it, but a PyEnvironment needs none.
        return function(**options)

    def _make(self, spec: EnvSpec | str) -> gymnasium.Env[Any, Any]:
        try:
            options = self.kwargs
            if isinstance(spec, EnvSpec) and spec.entry_point:
                options = _as_annotated(_creator(spec), options)
            return gymnasium.make(spec, disable_env_checker=True, **options)
        except (gymnasium.error.Error, ModuleNotFoundError, TypeError) as error:
            cause = " ".join(str(error).split())
            is_unknown = isinstance(error, gymnasium.error.UnregisteredEnv)
            if is_unknown and ":" not in self.name:
                cause += f" If a module registers it, write module:{self.name}."
            raise UserError(f"Cannot make {self.name}: {cause}") from error


def _registered(env_id: str) -> EnvSpec | None:
    """The spec of an id. As in `gymnasium.make`, no version means the latest."""
    if env_id in gymnasium.registry:
        return gymnasium.registry[env_id]
    specs = [s for s in gymnasium.registry.values() if s.id == f"{env_id}-v{s.version}"]
    return max(specs, key=lambda spec: spec.version or 0, default=None)


def _creator(spec: EnvSpec) -> Any:
    entry_point = spec.entry_point
    return (
        registration.load_env_creator(entry_point) if isinstance(entry_point, str) else entry_point
    )


def _is_entry_point(function: Callable[..., Any], spec: EnvSpec) -> bool:
    """False for a user's own `CartPole`, which only shares a registered id's name."""
    if isinstance(spec.entry_point, str):
        module, _, name = spec.entry_point.partition(":")
        if getattr(function, "__module__", None) == "<run_path>":  # A file that names itself.
            return name == function.__name__ and not module.startswith("gymnasium.")
        if name != getattr(function, "__name__", None):
            return False
    return _creator(spec) is function


def _parameters(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter] | None:
    try:
        return inspect.signature(function).parameters
    except ValueError:  # Compiled code may have no signature.
        return None


def _accepts(function: Callable[..., Any], name: str) -> bool:
    parameters = _parameters(function)
    if parameters is None or name in parameters:
        return True
    return any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())


def _as_annotated(function: Callable[..., Any], options: Mapping[str, Any]) -> dict[str, Any]:
    """JSON's lists become tuples or arrays, and text a dtype, where that is wanted."""
    converted = dict(options)
    for name, parameter in (_parameters(function) or {}).items():
        wanted = str(parameter.annotation).lower()
        if name == "dtype" and "str" not in wanted and options.get(name) in _DTYPES:
            converted[name] = np.dtype(options[name]).type
        elif isinstance(options.get(name), list) and "list" not in wanted:
            if "tuple" in wanted or isinstance(parameter.default, tuple):
                converted[name] = tuple(options[name])
            elif "ndarray" in wanted:
                converted[name] = np.array(options[name])
    return converted


def _gymnasium_wrapper(name: str, env: object) -> Callable[..., Any]:
    if isinstance(env, TensorFlowEnv):
        raise UserError(f"Gymnasium's {name} cannot wrap a TensorFlowEnv. Do its work in step.")
    module = gymnasium.wrappers
    if isinstance(env, gymnasium.vector.VectorEnv):
        module = importlib.import_module("gymnasium.wrappers.vector")
    if name not in module.__all__:
        raise UserError(f"{module.__name__} has no {name!r}. Name your own as module:Class.")
    return getattr(module, name)


def _pettingzoo(env_id: str, kwargs: dict[str, Any]) -> Any:
    zoo = require("pettingzoo", extra="multiagent")
    if env_id not in zoo.aec_registry and env_id not in zoo.parallel_registry:
        raise UserError(f"PettingZoo has no {env_id!r}. Its ids look like classic/chess-v6.")
    return zoo.make("parallel" if env_id in zoo.parallel_registry else "aec", env_id, **kwargs)


def _open_spiel(game: str, kwargs: dict[str, Any]) -> Any:
    from tfagents_lite.environments.open_spiel import OpenSpielGame

    if "render_mode" in kwargs:
        raise UserError("OpenSpiel games draw no pictures, so they cannot be filmed.")
    return OpenSpielGame(game, kwargs)
