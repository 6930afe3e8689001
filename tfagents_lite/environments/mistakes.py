"""The mistakes that show under an environment's wrappers."""

import collections
import sys
from collections.abc import Iterable

from gymnasium.vector import AsyncVectorEnv

from tfagents_lite.advice import warn_once
from tfagents_lite.errors import UserError
from tfagents_lite.wrapping import innermost, layers_with_member, members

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


def check_distinct(envs: Iterable[object]) -> None:
    """Refuses environments, or members of a vector one, that are one object underneath."""
    cores = [innermost(member) for env in envs for member in members(env) or [env]]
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
    for layer in layers_with_member(env):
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
