"""The forms that the collector knows. A single player is the simplest case of several."""

import abc
from collections.abc import Mapping
from typing import Any, NamedTuple

from tfagents_lite.env_wrappers import layers
from tfagents_lite.errors import UserError
from tfagents_lite.storage.migrations import NO_LEGACY


class Event(NamedTuple):
    """A player must act, or has finished."""

    player: int
    observation: Any  # After the end, None if the environment gives none.
    mask: Any
    reward: Any  # Since the player's last action.
    end: int  # RUNNING, or how the player's episode ended.
    info: Mapping[str, Any] | None = None  # The environment's own, for this player and step.


class EnvironmentSpec(NamedTuple):
    """What is known of an environment before it is played."""

    name: str
    players: list[Any]  # Their ids.
    spaces: list[tuple[Any, Any]]  # Each player's observation space and action space.
    state_space: Any = None
    simultaneous: bool = True
    is_vector: bool = False  # If so, its "players" are independent environments.


class Adapter:
    """A user's environment, of any kind."""

    info: EnvironmentSpec
    legacy = NO_LEGACY

    def __init__(self, env: Any) -> None:
        self.env = env

    def call(self, name: str, *arguments: Any) -> Any:
        """Calls a method of the user's environment, through any wrappers."""
        for layer in layers(self.env):
            if hasattr(layer, name):
                method = getattr(layer, name)
                if not callable(method):
                    raise UserError(
                        f"{name} of {self.info.name} is {method!r:.40}, not a method. Give the "
                        "environment a method that reads or sets it."
                    )
                return method(*arguments)
        raise UserError(f"{self.info.name} and its wrappers have no method named {name!r}.")


class Environment(Adapter, abc.ABC):
    """Speaks in events. An episode is over when none of them asks anyone to act."""

    @abc.abstractmethod
    def reset(self, seed: int) -> list[Event]: ...

    @abc.abstractmethod
    def step(self, actions: dict[int, Any]) -> list[Event]: ...

    def state(self) -> Any:
        """What a central critic or a mixer reads, if `info` has a `state_space`."""
        return self.env.state()


def name_of(env: object) -> str:
    registered = getattr(getattr(env, "spec", None), "id", None)
    metadata = getattr(env, "metadata", None) or {}
    return registered or metadata.get("name") or type(getattr(env, "unwrapped", env)).__name__
