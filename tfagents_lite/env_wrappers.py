"""Looks through the wrappers of Gymnasium, PettingZoo and TF-Agents environments."""

from gymnasium.vector import VectorEnv

# Where the wrappers of Gymnasium, PettingZoo and TF-Agents keep what they wrap.
_INNER_NAMES = ("env", "_env", "aec_env")


def wrapper_chain(env: object) -> list[object]:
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
    """The environment under all wrappers, which holds the episode's state."""
    return wrapper_chain(env)[-1]


def wrapper_chain_with_sub_env(env: object) -> list[object]:
    """The `wrapper_chain` of `env`, then that of its first sub-environment if it is a vector."""
    return [inner for outer in [env, *sub_envs(env)[:1]] for inner in wrapper_chain(outer)]


def sub_envs(env: object) -> list[object]:
    """The sub-environments of a vector environment, if they are in this process."""
    unwrapped = innermost(env)
    return list(getattr(unwrapped, "envs", ())) if isinstance(unwrapped, VectorEnv) else []
