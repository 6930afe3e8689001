"""What lies under an environment's wrappers."""

from gymnasium.vector import VectorEnv

# Where the wrappers of Gymnasium, PettingZoo and TF-Agents keep what they wrap.
_INNER_NAMES = ("env", "_env", "aec_env")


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


def layers_with_member(env: object) -> list[object]:
    """`layers`, and then those of a vector environment's first member."""
    return [inner for outer in [env, *members(env)[:1]] for inner in layers(outer)]


def members(env: object) -> list[object]:
    """The environments of a vector environment, if they are in this process."""
    core = innermost(env)
    return list(getattr(core, "envs", ())) if isinstance(core, VectorEnv) else []
