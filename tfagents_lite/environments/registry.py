"""Look-ups in Gymnasium's registry of environment ids."""

from collections.abc import Callable
from typing import Any

import gymnasium
from gymnasium.envs import registration
from gymnasium.envs.registration import EnvSpec


def find_spec(env_id: str) -> EnvSpec | None:
    """The spec of an id, or None. As in `gymnasium.make`, no version means the latest."""
    if env_id in gymnasium.registry:
        return gymnasium.registry[env_id]
    specs = [s for s in gymnasium.registry.values() if s.id == f"{env_id}-v{s.version}"]
    return max(specs, key=lambda spec: spec.version or 0, default=None)


def entry_point_of(spec: EnvSpec) -> Any:
    """Imports the class or function that makes a registered environment."""
    entry_point = spec.entry_point
    return (
        registration.load_env_creator(entry_point) if isinstance(entry_point, str) else entry_point
    )


def is_entry_point(function: Callable[..., Any], spec: EnvSpec) -> bool:
    """Whether `function` is what `spec` registers, and not, say, a user's own `CartPole`."""
    if isinstance(spec.entry_point, str):
        module, _, name = spec.entry_point.partition(":")
        if getattr(function, "__module__", None) == "<run_path>":  # A file that names itself.
            return name == function.__name__ and not module.startswith("gymnasium.")
        if name != getattr(function, "__name__", None):
            return False
    return entry_point_of(spec) is function
