"""Makes environments from their names, as `--env` and `--env_wrappers` give them."""

import dataclasses
import importlib
import importlib.util
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec

from tfagents_lite.environments.json_kwargs import accepts_keyword, convert_kwargs, parse_kwargs
from tfagents_lite.environments.py_environments import as_gymnasium
from tfagents_lite.environments.registry import entry_point_of, find_spec, is_entry_point
from tfagents_lite.environments.team import Team
from tfagents_lite.environments.tensorflow_envs import TensorFlowEnv
from tfagents_lite.environments.tf_agents import PyEnvironment
from tfagents_lite.errors import UserError, require
from tfagents_lite.importing import import_file_or_module, import_function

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
_LIBRARY_PREFIXES = ("pettingzoo:", "open_spiel:")

EnvSource = Any  # An environment of any library, or a function or class that makes one.


def as_source(env: EnvSource | str) -> EnvSource:
    """Turns an id into a factory, and leaves functions and environments as they are."""
    return EnvFactory(env) if isinstance(env, str) else env


def is_ready_made(source: EnvSource) -> bool:
    """Whether `source` is an environment, and not a class or function that makes one."""
    return not isinstance(source, type) and hasattr(source, "step")


class EnvFactory:
    """A picklable function that makes an environment from its name, arguments and wrappers.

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
        self._spec = None if ":" in name else find_spec(name)
        if self._spec and str(self._spec.entry_point).startswith("__main__:"):
            self._spec = dataclasses.replace(self._spec, entry_point=entry_point_of(self._spec))

    def description(self) -> dict[str, Any]:
        """The constructor's arguments, as a run stores them."""
        return {"name": self.name, "kwargs": self.kwargs, "wrappers": self.wrappers}

    @property
    def wrappers_import_code(self) -> bool:
        """Whether any wrapper names a file or module, which making the environment runs."""
        return any(":" in wrapper.partition("{")[0] for wrapper in self.wrappers)

    @property
    def name_imports_code(self) -> bool:
        """Whether the name includes a file or module, which making the environment runs."""
        name = self.name.partition(":")[2] if self.name.startswith(_LIBRARY_PREFIXES) else self.name
        return ":" in name.partition("{")[0]

    @property
    def _folder(self) -> Path | None:
        return self._started_in if self._started_in.is_dir() else None  # Not on another machine.

    def __call__(self) -> Any:
        env = self._make_unwrapped()
        for wrapper in self.wrappers:
            env = self._wrap(env, wrapper)
        return as_gymnasium(env)

    def _wrap(self, env: Any, text: str) -> Any:
        name, brace, rest = text.partition("{")
        name = name.strip()
        kwargs = parse_kwargs(brace + rest, f"The wrapper {name}") if brace else {}
        wrapper = import_function(name, self._folder) if ":" in name else None
        if not (isinstance(wrapper, type) and issubclass(wrapper, PyEnvironment)):
            env = as_gymnasium(env)
        wrapper = wrapper or (Team if name == "Team" else _gymnasium_wrapper(name, env))
        try:
            return wrapper(env, **convert_kwargs(wrapper, kwargs))
        except (TypeError, ValueError, AssertionError, gymnasium.error.Error) as error:
            cause = str(error) or type(error).__name__
            raise UserError(f"Cannot apply the wrapper {text}: {cause}") from error

    def _make_unwrapped(self) -> Any:
        library, _, rest = self.name.partition(":")
        if library == "open_spiel":
            return _open_spiel(rest, self.kwargs)
        for part, (package, extra) in _PLUGINS.items():
            if part in self.name and not self._spec and not self.name_imports_code:
                require(package, extra=extra)
        if library == "pettingzoo":
            return _pettingzoo(rest, self.kwargs)
        module, _, name = self.name.rpartition(":")
        if module:
            return self._make_from_code(module, name)
        for package in _REGISTRARS:
            if not self._spec and not find_spec(name) and importlib.util.find_spec(package):
                importlib.import_module(package)
        return self._make(self._spec or find_spec(name) or name)

    def _make_from_code(self, module: str, name: str) -> Any:
        """`name` is a function or class of the file or module, or an id that it registers."""
        function = getattr(import_file_or_module(module, self._folder), name, None)
        spec = find_spec(name)
        if not callable(function):
            is_built_in = spec and str(spec.entry_point).startswith("gymnasium.")
            is_namesake = is_built_in and not module.startswith("gymnasium")
            if name.isidentifier() and (spec is None or is_namesake):
                raise UserError(
                    f"{module} has no function named {name!r}, and registers no such id."
                )
            return self._make(spec or name)
        if spec and is_entry_point(function, spec):
            # Stored runs know it by the class's name, without a version.
            return self._make(dataclasses.replace(spec, id=name))
        kwargs = convert_kwargs(function, self.kwargs)
        if kwargs.get("render_mode") == "rgb_array" and not accepts_keyword(
            function, "render_mode"
        ):
            del kwargs["render_mode"]  # A video asks for it, but a PyEnvironment needs none.
        return function(**kwargs)

    def _make(self, spec: EnvSpec | str) -> gymnasium.Env[Any, Any]:
        try:
            kwargs = self.kwargs
            if isinstance(spec, EnvSpec) and spec.entry_point:
                kwargs = convert_kwargs(entry_point_of(spec), kwargs)
            return gymnasium.make(spec, disable_env_checker=True, **kwargs)
        except (gymnasium.error.Error, ModuleNotFoundError, TypeError) as error:
            cause = " ".join(str(error).split())
            is_unknown = isinstance(error, gymnasium.error.UnregisteredEnv)
            if is_unknown and ":" not in self.name:
                cause += f" If a module registers it, write module:{self.name}."
            raise UserError(f"Cannot make {self.name}: {cause}") from error


def _gymnasium_wrapper(name: str, env: object) -> Callable[..., Any]:
    if isinstance(env, TensorFlowEnv):
        raise UserError(f"Gymnasium's {name} cannot wrap a TensorFlowEnv. Do its work in step.")
    module = gymnasium.wrappers
    if isinstance(env, gymnasium.vector.VectorEnv):
        module = importlib.import_module("gymnasium.wrappers.vector")
    if name not in module.__all__:
        raise UserError(f"{module.__name__} has no {name!r}. Name your wrapper as module:Class.")
    return getattr(module, name)


def _pettingzoo(env_id: str, kwargs: dict[str, Any]) -> Any:
    zoo = require("pettingzoo", extra="multiagent")
    if env_id not in zoo.aec_registry and env_id not in zoo.parallel_registry:
        raise UserError(f"PettingZoo has no {env_id!r}. Its ids look like classic/chess-v6.")
    return zoo.make("parallel" if env_id in zoo.parallel_registry else "aec", env_id, **kwargs)


def _open_spiel(game: str, kwargs: dict[str, Any]) -> Any:
    from tfagents_lite.environments.open_spiel import OpenSpielGame

    if "render_mode" in kwargs:
        raise UserError("OpenSpiel games render no images, so no video can be recorded.")
    return OpenSpielGame(game, kwargs)
