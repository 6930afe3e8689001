"""Checks for wrappers and options with which training would go wrong without an error."""

import collections
import sys
from collections.abc import Iterable

from gymnasium.vector import AsyncVectorEnv

from tfagents_lite.env_wrappers import innermost, sub_envs, wrapper_chain_with_sub_env
from tfagents_lite.errors import UserError
from tfagents_lite.storage.migrations import LegacyBehavior
from tfagents_lite.user_warnings import warn_once

_UPDATE_FLAG = "update_running_mean"
_FROZEN_IS_FINE = f"Statistics that are fixed, with {_UPDATE_FLAG} = False, may stay."
# Gymnasium's normalizing wrappers and their imitations, by the attribute with their statistics.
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
    """Refuses environments or sub-environments that wrap the same object."""
    unwrapped = [innermost(sub_env) for env in envs for sub_env in sub_envs(env) or [env]]
    counts = collections.Counter(map(id, unwrapped))
    for env in unwrapped:
        if counts[id(env)] > 1:
            raise UserError(
                f"{counts[id(env)]} environments are the same {type(env).__name__} underneath, "
                "so their episodes would mix. The env function must return a new environment on "
                "every call, not a new wrapper around the same one."
            )


def raise_or_warn(mistake: str, legacy: LegacyBehavior) -> None:
    """Raises a `UserError`, or only warns if the run began in a release that allowed this."""
    if not legacy.only_warns:
        raise UserError(mistake)
    warn_once(mistake)


def check_wrappers(env: object, legacy: LegacyBehavior) -> None:
    """Refuses running normalization, Shimmy's OpenSpiel wrapper and unasked reward clipping."""
    shimmy = sys.modules.get("shimmy.openspiel_compatibility")
    for wrapper in wrapper_chain_with_sub_env(env):
        is_remote = isinstance(wrapper, AsyncVectorEnv)
        name = "A sub-environment's wrapper" if is_remote else type(wrapper).__name__
        for attribute, consequence in _STATISTICS.items():
            if _has_running_statistics(wrapper, attribute):
                raise_or_warn(f"{name} scales {consequence} {_FROZEN_IS_FINE}", legacy)
        if shimmy and isinstance(wrapper, shimmy.OpenSpielCompatibilityV0):
            raise_or_warn(
                "Shimmy gives wrong returns for games with chance or simultaneous moves, and may "
                f'drop their parameters. Use the id "open_spiel:{wrapper.game_name}" instead.',
                legacy,
            )
        if _clips_rewards_by_default(wrapper):
            raise_or_warn(
                "ALE's vector environment clips rewards by default, so returns would not be the "
                "game's score. Make it with gym.make_vec(..., reward_clipping=False), or with "
                "reward_clipping=True to learn from and report clipped rewards.",
                legacy,
            )


def _has_running_statistics(wrapper: object, attribute: str) -> bool:
    """Whether a wrapper keeps running statistics that are not frozen."""
    if isinstance(wrapper, AsyncVectorEnv):
        if not any(wrapper.call("has_wrapper_attr", attribute)):
            return False
        # Asking for a name that is missing would end its processes.
        return not all(wrapper.call("has_wrapper_attr", _UPDATE_FLAG)) or any(
            wrapper.call(_UPDATE_FLAG)
        )
    return attribute in getattr(wrapper, "__dict__", {}) and getattr(wrapper, _UPDATE_FLAG, True)


def _clips_rewards_by_default(env: object) -> bool:
    """Whether this is ALE's vector environment, and `make_vec` got no `reward_clipping` for it.

    The environment itself does not tell what it was given.
    """
    module = sys.modules.get("ale_py.vector_env")
    if not module or not isinstance(env, module.AtariVectorEnv):
        return False
    return "reward_clipping" not in (env.spec.kwargs if env.spec else {})
