"""Loads Gymnasium's environments as `PyEnvironment`s."""

import importlib.util
import sys
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gymnasium
from gymnasium.envs import registration

from tfagents_lite.compat._src.environments.gym_wrapper import GymWrapper
from tfagents_lite.compat._src.environments.wrappers import TimeLimit
from tfagents_lite.environments.tf_agents import PyEnvironment

Wrappers = Sequence[Callable[[Any], Any]]


def load(
    environment_name: str,
    discount: float = 1.0,
    max_episode_steps: int | None = None,
    gym_env_wrappers: Wrappers = (),
    env_wrappers: Wrappers = (),
    spec_dtype_map: Mapping[type, Any] | None = None,
    gym_kwargs: Mapping[str, Any] | None = None,
    render_kwargs: Mapping[str, Any] | None = None,
) -> PyEnvironment:
    """Makes an environment from its id. The other arguments are those of `wrap_env`.

    Args:
        max_episode_steps: By default the registered limit. 0 means none.
        gym_kwargs: For the environment's constructor.
    """
    env, limit = make(environment_name, gym_kwargs or {})
    return wrap_env(
        env,
        discount,
        limit if max_episode_steps is None else max_episode_steps,
        gym_env_wrappers,
        env_wrappers=env_wrappers,
        spec_dtype_map=spec_dtype_map,
        render_kwargs=render_kwargs,
    )


def wrap_env(
    gym_env: Any,
    discount: float = 1.0,
    max_episode_steps: int | None = None,
    gym_env_wrappers: Wrappers = (),
    time_limit_wrapper: Callable[[PyEnvironment, int], PyEnvironment] = TimeLimit,
    env_wrappers: Wrappers = (),
    spec_dtype_map: Mapping[type, Any] | None = None,
    auto_reset: bool = True,
    render_kwargs: Mapping[str, Any] | None = None,
) -> PyEnvironment:
    """Applies `gym_env_wrappers`, `GymWrapper`, any time limit and `env_wrappers`, in turn."""
    for wrap in gym_env_wrappers:
        gym_env = wrap(gym_env)
    env: PyEnvironment = GymWrapper(
        gym_env, discount, spec_dtype_map, auto_reset=auto_reset, render_kwargs=render_kwargs
    )
    if max_episode_steps and max_episode_steps > 0:
        env = time_limit_wrapper(env, max_episode_steps)
    for wrap in env_wrappers:
        env = wrap(env)
    return env


def make(name: str, options: Mapping[str, Any]) -> tuple[Any, int | None]:
    """The environment without its time limit, and that limit."""
    try:
        env = gymnasium.make(name, max_episode_steps=-1, disable_env_checker=True, **options)
        return env, gymnasium.spec(env.unwrapped.spec.id).max_episode_steps  # type: ignore[union-attr]
    except gymnasium.error.UnregisteredEnv:
        if "ale_py" not in sys.modules and importlib.util.find_spec("ale_py"):
            importlib.import_module("ale_py")  # It registers the Atari games.
            return make(name, options)
        if "gym" not in sys.modules:
            raise
        spec = sys.modules["gym"].spec(name)  # The program registered it with the older package.
        entry = spec.entry_point
        create = entry if callable(entry) else registration.load_env_creator(entry)
        return create(**spec.kwargs | dict(options)), spec.max_episode_steps
    except (gymnasium.error.DeprecatedEnv, ImportError):
        namespace, task, version = registration.parse_env_id(name)
        highest = registration.find_highest_version(namespace, task)
        if version is None or highest is None or highest <= version:
            raise
    latest = registration.get_env_id(namespace, task, highest)
    warnings.warn(f"Gymnasium no longer has {name}, so {latest} is loaded.", stacklevel=3)
    return make(latest, options)
