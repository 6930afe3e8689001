"""Picks the adapter for whatever a user passes as `env`."""

import sys
from typing import Any

import gymnasium

from tfagents_lite.env_wrappers import wrapper_chain
from tfagents_lite.environments.base import EnvAdapter
from tfagents_lite.environments.factory import EnvSource, is_ready_made
from tfagents_lite.environments.gymnasium_envs import GymnasiumAdapter
from tfagents_lite.environments.pettingzoo_envs import AECEnvAdapter, ParallelEnvAdapter
from tfagents_lite.environments.py_environments import as_gymnasium
from tfagents_lite.environments.tensorflow_envs import TensorFlowEnv, TensorFlowEnvAdapter
from tfagents_lite.environments.vector_envs import VectorEnvAdapter
from tfagents_lite.environments.wrapper_checks import check_distinct, check_wrappers
from tfagents_lite.errors import EnvError, UserError
from tfagents_lite.storage.migrations import NO_LEGACY, LegacyBehavior


def make_adapter(source: EnvSource, legacy: LegacyBehavior | None = None) -> EnvAdapter:
    """Makes the environment if `source` is a function, checks it, and returns its adapter.

    Args:
        source: An environment of any library, or a function that makes one.
        legacy: The behaviour of the release in which the run began. Leave it out only to read the
            spaces: wrappers then go unchecked.
    """
    env = source
    if callable(source) and not is_ready_made(source):
        try:
            env = source()
        except UserError:
            raise
        except Exception as error:
            raise EnvError(f"Making the environment raised {error!r}.") from error
    if isinstance(env, EnvAdapter):
        return env
    if "pyspiel" in sys.modules and isinstance(env, sys.modules["pyspiel"].Game):
        from tfagents_lite.environments.open_spiel import OpenSpielGame

        env = OpenSpielGame(env)
    if open_spiel := sys.modules.get("tfagents_lite.environments.open_spiel"):
        for wrapper in wrapper_chain(env):
            if isinstance(wrapper, open_spiel.OpenSpielGame):
                wrapper.set_legacy(legacy or NO_LEGACY)
    adapter = _adapt(as_gymnasium(env))
    check_distinct([adapter.env])
    if legacy is not None:
        adapter.legacy = legacy
        adapter.is_checked = True
        check_wrappers(adapter.env, legacy)
    return adapter


def _adapt(env: Any) -> EnvAdapter:
    if isinstance(env, TensorFlowEnv):
        return TensorFlowEnvAdapter(env)
    if isinstance(env, gymnasium.vector.VectorEnv):
        return VectorEnvAdapter(env)
    if isinstance(env, gymnasium.Env):
        return GymnasiumAdapter(env)
    if hasattr(env, "possible_agents"):
        return AECEnvAdapter(env) if hasattr(env, "last") else ParallelEnvAdapter(env)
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
