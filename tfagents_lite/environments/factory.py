"""From what a user passes as `env` to an `Adapter`."""

import functools
import sys
from typing import Any

import gymnasium

from tfagents_lite.env_wrappers import layers
from tfagents_lite.environments.base import Adapter
from tfagents_lite.environments.gymnasium_envs import SingleEnvironment
from tfagents_lite.environments.pettingzoo_envs import ParallelEnvironment, TurnEnvironment
from tfagents_lite.environments.py_environments import as_gymnasium
from tfagents_lite.environments.recipes import EnvRecipe, parse_options
from tfagents_lite.environments.tensorflow_envs import CompiledEnvironment, TensorFlowEnv
from tfagents_lite.environments.vector_envs import VectorEnvironment
from tfagents_lite.environments.wrapper_checks import check_distinct, check_wrappers, refuse
from tfagents_lite.errors import EnvError, UserError
from tfagents_lite.storage.migrations import NO_LEGACY, LegacyBehavior

__all__ = ["EnvRecipe", "as_source", "is_ready_made", "open_environment", "parse_options"]

PolicySource = Any  # An environment of any library, or a function or class that makes one.


def as_source(env: PolicySource | str) -> PolicySource:
    """Turns an id into a recipe, and leaves functions and environments as they are."""
    return EnvRecipe(env) if isinstance(env, str) else env


def is_ready_made(source: PolicySource) -> bool:
    return not isinstance(source, type) and hasattr(source, "step")


def open_environment(source: PolicySource, legacy: LegacyBehavior | None = None) -> Adapter:
    """`legacy` says how the run reads its environment.

    Leave it out only to read the spaces. What a run may play is judged when the run opens it.
    """
    env = source
    if callable(source) and not is_ready_made(source):
        try:
            env = source()
        except UserError:
            raise
        except Exception as error:
            raise EnvError(f"Making the environment raised {error!r}.") from error
    if isinstance(env, Adapter):
        return env
    if "pyspiel" in sys.modules and isinstance(env, sys.modules["pyspiel"].Game):
        from tfagents_lite.environments.open_spiel import OpenSpielGame

        env = OpenSpielGame(env)
    if open_spiel := sys.modules.get("tfagents_lite.environments.open_spiel"):
        for layer in layers(env):
            if isinstance(layer, open_spiel.OpenSpielGame):
                layer.set_legacy(legacy or NO_LEGACY)
    opened = _adapt(as_gymnasium(env))
    check_distinct([opened.env])
    if legacy is not None:
        opened.legacy = legacy
        if isinstance(opened, SingleEnvironment | ParallelEnvironment | TurnEnvironment):
            opened._masks.refuse = functools.partial(refuse, legacy=legacy)
        check_wrappers(opened.env, legacy)
    return opened


def _adapt(env: Any) -> Adapter:
    if isinstance(env, TensorFlowEnv):
        return CompiledEnvironment(env)
    if isinstance(env, gymnasium.vector.VectorEnv):
        return VectorEnvironment(env)
    if isinstance(env, gymnasium.Env):
        return SingleEnvironment(env)
    if hasattr(env, "possible_agents"):
        return TurnEnvironment(env) if hasattr(env, "last") else ParallelEnvironment(env)
    kind = type(env).__name__
    packages = {base.__module__.partition(".")[0] for base in type(env).__mro__}
    if "gym" in packages:
        raise UserError(f"{kind} is for the old gym package. Port it to Gymnasium, or use Shimmy.")
    if "tf_agents" in packages:
        raise UserError(f"{kind} is built on tf_agents. Import from tfagents_lite.compat instead.")
    raise UserError(
        f"A {kind} is neither a gymnasium.Env (the old gym API does not work) nor a PettingZoo "
        "environment with possible_agents, nor a PyEnvironment of tfagents_lite.compat, nor a "
        "tfl.TensorFlowEnv."
    )
