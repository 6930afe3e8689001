"""The interface between collectors and environments. One player is a special case of several."""

import abc
from collections.abc import Mapping
from typing import Any, NamedTuple

from tfagents_lite.env_wrappers import wrapper_chain
from tfagents_lite.errors import UserError
from tfagents_lite.storage.migrations import NO_LEGACY


class PlayerStep(NamedTuple):
    """One player's time step: it must act on this observation, or its episode has ended."""

    player: int  # An index into `EnvironmentSpec.players`.
    observation: Any  # May be None once the episode has ended.
    mask: Any  # The action mask, if there is one outside the observation.
    reward: Any  # The sum since the player's last action.
    end: int  # RUNNING, TERMINATED or TRUNCATED.
    info: Mapping[str, Any] | None = None  # The environment's info for this player and step.


class EnvironmentSpec(NamedTuple):
    """An environment's name, players and spaces."""

    name: str
    players: list[Any]  # Their ids.
    spaces: list[tuple[Any, Any]]  # Each player's observation space and action space.
    state_space: Any = None  # Of the global `state()`, if there is one.
    simultaneous: bool = True  # False if players take turns.
    is_vector: bool = False  # If so, its "players" are independent environments.


class EnvAdapter:
    """Holds a user's environment, of any library, as `env`, and describes it in `spec`."""

    spec: EnvironmentSpec
    legacy = NO_LEGACY  # The behaviour of an older release, which a resume keeps.
    is_checked = False  # Whether a run has opened it, and so may refuse it. If not, it only warns.

    def __init__(self, env: Any) -> None:
        self.env = env

    def call(self, name: str, *arguments: Any) -> Any:
        """Calls a method of the user's environment, through any wrappers."""
        for wrapper in wrapper_chain(self.env):
            if hasattr(wrapper, name):
                method = getattr(wrapper, name)
                if not callable(method):
                    raise UserError(
                        f"{name} of {self.spec.name} is {method!r:.40}, not a method. Give the "
                        "environment a method that reads or sets it."
                    )
                return method(*arguments)
        raise UserError(f"{self.spec.name} and its wrappers have no method named {name!r}.")


class UnbatchedAdapter(EnvAdapter, abc.ABC):
    """Steps one environment, with one player or several.

    `reset` and `step` return a time step for each player who must act next or has just finished.
    The episode is over when none of them is RUNNING.
    """

    @abc.abstractmethod
    def reset(self, seed: int) -> list[PlayerStep]:
        """Starts an episode."""

    @abc.abstractmethod
    def step(self, actions: dict[int, Any]) -> list[PlayerStep]:
        """Takes an action, by player index, for each player who must act."""

    def state(self) -> Any:
        """The global state, for a central critic or a mixer. Needs `spec.state_space`."""
        return self.env.state()


def name_of(env: object) -> str:
    """An environment's registered id, the name in its metadata, or else that of its class."""
    registered = getattr(getattr(env, "spec", None), "id", None)
    metadata = getattr(env, "metadata", None) or {}
    return registered or metadata.get("name") or type(getattr(env, "unwrapped", env)).__name__
