"""What goes into run.json. Runs with equal settings there are seeds of one experiment."""

import functools
from collections.abc import Iterable, Mapping
from typing import Any

from tfagents_lite.agents.agent import Agent
from tfagents_lite.environments.making import EnvRecipe


def summarize(
    identity: dict[str, Any], agents: Mapping[str, Agent], env: Any, callbacks: Iterable[Any]
) -> dict[str, Any]:
    settings = {name: value for name, value in identity.items() if "seed" not in name}
    del settings["began_in"]
    if not isinstance(env, EnvRecipe) and callable(env):
        settings["env_function"] = _describe(env)
    settings["callbacks"] = ", ".join(map(_describe, callbacks)) or None  # Such as a curriculum.
    for name, agent in agents.items():
        prefix = f"{name}." if name else ""
        settings |= {prefix + key: value for key, value in agent.summary().items()}
    kinds = "+".join(dict.fromkeys(agent.name for agent in agents.values()))
    label = f"{kinds} {identity['environment']}"
    return {"seed": identity["seed"], "label": label, "settings": settings}


def _describe(function: Any) -> str:
    """Its name, and a partial's plain arguments but a seed."""
    if not isinstance(function, functools.partial):
        return getattr(function, "__name__", type(function).__name__)
    plain = bool | int | float | str
    arguments = [repr(value) for value in function.args if isinstance(value, plain)]
    for name, value in sorted(function.keywords.items()):
        if isinstance(value, plain) and "seed" not in name:
            arguments.append(f"{name}={value!r}")
    return f"{_describe(function.func)}({', '.join(arguments)})"
