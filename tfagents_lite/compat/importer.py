"""Makes the modules that `paths` lists importable, and explains those that it lacks."""

import functools
import importlib
import importlib.abc
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from tfagents_lite.compat import paths

ROOT = "tfagents_lite.compat"
_REAL = ("_src", "importer", "paths")


def install() -> None:
    if not any(isinstance(finder, _Finder) for finder in sys.meta_path):
        sys.meta_path.insert(0, _Finder())


@functools.cache
def exports(path: str) -> dict[str, str]:
    """The names of the module at `path`, each with the module that defines it."""
    found: dict[str, str] = {}
    for other in paths.ALSO_EXPORTS.get(path, "").split():
        found |= exports(other)
    for entry in filter(None, paths.MODULES.get(path, "").split(";")):
        source, _, names = entry.strip().partition(": ")
        module = f"{ROOT}._src.{source}"
        if source.startswith("/"):
            module = f"tfagents_lite.environments.tf_agents.{source[1:]}"
        found |= dict.fromkeys(names.split(), module)
    return found


def submodules(path: str) -> set[str]:
    prefix = f"{path}." if path else ""
    below = (other for other in paths.MODULES | paths.ALSO_EXPORTS if other.startswith(prefix))
    return {other.removeprefix(prefix).partition(".")[0] for other in below}


def contents(path: str) -> list[str]:
    return sorted({*exports(path), *submodules(path)})


def attribute(path: str, name: str) -> Any:
    inner = f"{path}.{name}".lstrip(".")
    if name in submodules(path):
        return importlib.import_module(f"{ROOT}.{inner}")
    if name in exports(path):
        value = getattr(importlib.import_module(exports(path)[name]), name)
        setattr(sys.modules[f"{ROOT}.{path}"], name, value)
        return value
    raise AttributeError(_absence(inner))


def _absence(path: str) -> str:
    words = path.replace("_", "").lower() + "."
    advice = next((text for key, text in paths.INSTEAD.items() if key in words), "")
    parent, _, name = path.rpartition(".")
    homes = [f"{m}.{name}" for m in paths.MODULES if name in exports(m)]
    homes += [module for module in paths.MODULES if module.endswith(f".{name}")]
    if not advice and len(homes) == 1:  # Early releases of TF-Agents had other paths.
        advice = f"Use {homes[0]}."
    offered = f"{f'{ROOT}.{parent}'.rstrip('.')} has: {', '.join(contents(parent))}."
    return f"{ROOT} has no {path}. {advice or offered}"


class _Finder(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def find_spec(self, fullname: str, path: Any, target: Any = None) -> ModuleSpec | None:
        inner = fullname.removeprefix(f"{ROOT}.")
        if inner == fullname or inner.partition(".")[0] in _REAL:
            return None
        parent, _, name = inner.rpartition(".")
        if name not in submodules(parent):
            # `from package import name` would swallow a ModuleNotFoundError, and the advice.
            raise ImportError(_absence(inner), name=fullname)
        # All are packages, so that a missing class or function is explained here too.
        return ModuleSpec(fullname, self, is_package=True)

    def exec_module(self, module: ModuleType) -> None:
        path = module.__name__.removeprefix(f"{ROOT}.")
        vars(module).update(
            __doc__=f"Stands in for `{'reverb' if path == 'reverb' else f'tf_agents.{path}'}`.",
            __all__=contents(path),
            __getattr__=functools.partial(attribute, path),
            __dir__=functools.partial(contents, path),
        )
        if path in paths.MODULES:  # Importing a module may register environments.
            for name in exports(path):
                attribute(path, name)
