"""What lies under an environment's wrappers, and the mistakes that show there."""

import collections
import sys
from collections.abc import Iterable

from gymnasium.vector import AsyncVectorEnv, VectorEnv

from tfagents_lite.advice import warn_once
from tfagents_lite.errors import UserError

# Where the wrappers of Gymnasium, PettingZoo and TF-Agents keep what they wrap.
_INNER_NAMES = ("env", "_env", "aec_env")

# Gymnasium's normalising wrappers and their imitations, by the attribute with their statistics.
_STATISTICS = {
    "obs_rms": (
        "observations by statistics of its own. Evaluations, checkpoints and exports don't get "
        "them, so the agent will do worse there. Remove it, and set normalize_observations=True."
    ),
    "return_rms": (
        "rewards by statistics of its own. Reported returns are then scaled too, and a resume "
        "loses the statistics. Remove it; PPO has normalize_rewards=True."
    ),
}


def layers(env: object) -> list[object]:
    """An environment and all that it wraps, outermost first."""
    found = [env]
    while (inner := _inner(found[-1])) is not None and not any(inner is seen for seen in found):
        found.append(inner)
    return found


def _inner(env: object) -> object | None:
    attributes = getattr(env, "__dict__", {})
    for name in _INNER_NAMES:
        if hasattr(attributes.get(name), "step") and hasattr(attributes[name], "reset"):
            return attributes[name]
    return getattr(env, "unwrapped", None)


def innermost(env: object) -> object:
    """The object that holds the episode. Two environments that share it disturb each other."""
    return layers(env)[-1]


def _members(env: object) -> list[object]:
    """The environments of a vector environment, if they are in this process."""
    core = innermost(env)
    return list(getattr(core, "envs", ())) if isinstance(core, VectorEnv) else []


def check_distinct(envs: Iterable[object]) -> None:
    """Refuses environments, or members of a vector one, that are one object underneath."""
    cores = [innermost(member) for env in envs for member in _members(env) or [env]]
    counts = collections.Counter(map(id, cores))
    for core in cores:
        if counts[id(core)] > 1:
            raise UserError(
                f"{counts[id(core)]} environments are the same {type(core).__name__} underneath, "
                "so their episodes would mix. The env function must return a new environment on "
                "every call, not a new wrapper around the same one."
            )


def warn_of_wrappers(env: object) -> None:
    """Names the wrappers with which a run would go wrong without an error."""
    shimmy = sys.modules.get("shimmy.openspiel_compatibility")
    for layer in [inner for outer in [env, *_members(env)[:1]] for inner in layers(outer)]:
        for attribute, consequence in _STATISTICS.items():
            if _keeps(layer, attribute):
                warn_once(f"{type(layer).__name__} scales {consequence}")
        if shimmy and isinstance(layer, shimmy.OpenSpielCompatibilityV0):
            warn_once(
                "Shimmy gives wrong returns for games with chance or simultaneous moves, and may "
                f'drop their parameters. Use the id "open_spiel:{layer.game_name}" instead.'
            )


def _keeps(layer: object, attribute: str) -> bool:
    """Whether a layer has running statistics that are not frozen."""
    if isinstance(layer, AsyncVectorEnv):
        return any(layer.call("has_wrapper_attr", attribute))
    has_them = attribute in getattr(layer, "__dict__", {})
    return has_them and getattr(layer, "update_running_mean", True)
