"""The flags that name an environment."""

from typing import Any

from absl import flags as absl_flags

from tfagents_lite.environments.factory import EnvFactory
from tfagents_lite.environments.json_kwargs import parse_kwargs


def define(flags: absl_flags.FlagValues) -> None:
    """Adds --env, --env_kwargs and --env_wrappers."""
    section: dict[str, Any] = {"flag_values": flags, "module_name": "Environment"}
    absl_flags.DEFINE_string(
        "env",
        None,
        "A Gymnasium id, pettingzoo:ID, open_spiel:GAME, file.py:function or module:function.",
        **section,
    )
    absl_flags.DEFINE_string(
        "env_kwargs", None, "The environment's keyword arguments, as a JSON object.", **section
    )
    absl_flags.DEFINE_multi_string(
        "env_wrappers",
        [],
        "A wrapper: Team, a class in gymnasium.wrappers or module:Class, then any JSON arguments: "
        'TimeLimit {"max_episode_steps": 9}. Repeat for more.',
        **section,
    )


def env_factory(flags: absl_flags.FlagValues) -> EnvFactory:
    """Returns a function that makes the environment that the flags name."""
    kwargs = parse_kwargs(flags.env_kwargs, "--env_kwargs") if flags.env_kwargs else {}
    return EnvFactory(flags.env, kwargs, flags.env_wrappers)
