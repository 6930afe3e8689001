"""The mistakes that show under an environment's wrappers."""

import collections
import sys
from collections.abc import Iterable

from gymnasium.vector import AsyncVectorEnv

from tfagents_lite.env_wrappers import innermost, layers_with_member, members
from tfagents_lite.environments.atari import may_clip_unasked
from tfagents_lite.errors import UserError
from tfagents_lite.storage.migrations import LegacyBehavior
from tfagents_lite.user_warnings import warn_once

_MOVING = "update_running_mean"
_FREEZING = f"Statistics that are fixed, with {_MOVING} = False, may stay."
# Gymnasium's normalising wrappers and their imitations, by the attribute with their statistics.
_STATISTICS = {
    "obs_rms": (
        "observations by statistics of its own. Evaluations, checkpoints and exports don't get "
        "them, so the agent will do worse there. Remove it, and set normalize_observations=True."
    ),
    "return_rms": (
        "rewards by statistics of its own. Reported returns are then scaled too, and a resume "
        "loses the statistics. Remove it. Set normalize_rewards=True if the agent has that, or "
        "scale the rewards in a transform."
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


def refuse(mistake: str, legacy: LegacyBehavior) -> None:
    """Raises, unless the run began under a release that let such mistakes pass."""
    if not legacy.only_warns:
        raise UserError(mistake)
    warn_once(mistake)


def check_wrappers(env: object, legacy: LegacyBehavior) -> None:
    """Refuses the wrappers and options with which a run would go wrong without an error."""
    shimmy = sys.modules.get("shimmy.openspiel_compatibility")
    for layer in layers_with_member(env):
        name = "A member's wrapper" if isinstance(layer, AsyncVectorEnv) else type(layer).__name__
        for attribute, consequence in _STATISTICS.items():
            if _keeps(layer, attribute):
                refuse(f"{name} scales {consequence} {_FREEZING}", legacy)
        if shimmy and isinstance(layer, shimmy.OpenSpielCompatibilityV0):
            refuse(
                "Shimmy gives wrong returns for games with chance or simultaneous moves, and may "
                f'drop their parameters. Use the id "open_spiel:{layer.game_name}" instead.',
                legacy,
            )
        if may_clip_unasked(layer):
            refuse(
                "ALE's vector environment clips rewards by default, so returns would not be the "
                "game's score. Make it with gym.make_vec(..., reward_clipping=False), or with "
                "reward_clipping=True to learn from and report clipped rewards.",
                legacy,
            )


def _keeps(layer: object, attribute: str) -> bool:
    """Whether a layer has running statistics that are not frozen."""
    if isinstance(layer, AsyncVectorEnv):
        if not any(layer.call("has_wrapper_attr", attribute)):
            return False
        # Asking for a name that is missing would end its processes.
        return not all(layer.call("has_wrapper_attr", _MOVING)) or any(layer.call(_MOVING))
    return attribute in getattr(layer, "__dict__", {}) and getattr(layer, _MOVING, True)
