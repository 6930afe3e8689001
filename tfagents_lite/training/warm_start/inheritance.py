"""Decides how much a new agent takes from a trained one, and which settings come with that."""

import dataclasses
import enum
from collections.abc import Mapping
from typing import Any

from tfagents_lite.agents.agent import Agent
from tfagents_lite.agents.serialization import USERS_KIND, kind_of
from tfagents_lite.errors import UserError
from tfagents_lite.settings.resolution import completed
from tfagents_lite.training.run_specs import as_text
from tfagents_lite.training.warm_start.input_map import InputMap

DELAY_WITH_ROLLOUTS = 500
DELAY_WITH_A_REPLAY = 2_000

# The settings that give each part's weights their meaning.
_OF_ENCODER = (
    *("normalize_observations", "normalize_custom_inputs", "normalize_bytes"),
    *("encode_observations", "scale_bytes", "multiagent_networks"),
)
OF_MEMORY = ("memory", "memory_size", "feed_previous")
_OF_ACTIONS = ("point_at", "depends_on")
_OF_HEAD = ("hidden", "activation", "multiagent_hidden")
_OF_OTHER_NETWORKS = (
    *("layer_norm", "batch_norm", "dueling", "quantiles", "critics", "share_network", "mixer"),
    *("max_joint_actions", "normalize_rewards", "interactions", "target_critics"),
)
_NETWORKS = ("network", "cell", "q_network", "actor_network", "critic_network")


class Scope(enum.Enum):
    ALL = "all networks"
    ACTOR = "the actor"
    ENCODER = "the encoder"


def choose_scope(
    algorithm: Any, source: Agent, same_actions: bool, asked: Mapping[str, Any], options: Any
) -> Scope:
    """Returns the most that fits."""
    if not same_actions:
        return Scope.ENCODER
    has_actor = len(source.agent_core.built.actors) == 1
    trained = type(source.algorithm)
    is_related = issubclass(algorithm, trained) or issubclass(trained, algorithm)
    if is_related or algorithm.__name__ == trained.__name__:
        has_other_critic = _contradictions(asked, _settings(source, _OF_OTHER_NETWORKS)) or (
            options.get("critic_network") and not source.factories["critic_network"]
        )
        return Scope.ACTOR if has_actor and has_other_critic else Scope.ALL
    # Only building a custom algorithm would show whether it has an actor.
    may_have_actor = kind_of(algorithm) == USERS_KIND or bool(
        {"actor_delay", "squash_mean"} & _fields(algorithm).keys()
    )
    return Scope.ACTOR if has_actor and may_have_actor else Scope.ENCODER


def inherited_settings(
    algorithm: Any, source: Agent, scope: Scope, asked: Mapping[str, Any], inputs: InputMap
) -> dict[str, Any]:
    """Returns the settings that the user left to the warm start. It refuses a contradiction."""
    fields = _fields(algorithm)
    fixed = _settings(source, _OF_ENCODER)
    preferred: dict[str, Any] = {}  # These give way to what was asked.
    if scope is Scope.ENCODER:
        preferred = _settings(source, OF_MEMORY)
    else:
        fixed |= _settings(source, OF_MEMORY + _OF_ACTIONS)
        pairs = (pair.split(":") for pair in fixed["point_at"])
        fixed["point_at"] = tuple(f"{a}:{inputs.leaves.get(leaf, leaf)}" for a, leaf in pairs)
    if scope is Scope.ALL:
        fixed |= _settings(source, (*_OF_HEAD, *_OF_OTHER_NETWORKS, "squash_mean"))
        users_fields = [name for name, field in fields.items() if "range" not in field.metadata]
        preferred = _settings(source, ("discount", *users_fields))  # Any may shape a network.
        if "epsilon_start" in fields and hasattr(source.config, "epsilon_end"):
            preferred["epsilon_start"] = asked.get("epsilon_end", source.config.epsilon_end)
    if scope is Scope.ACTOR:
        if not source.factories["actor_network"]:
            fixed |= _settings(source, _OF_HEAD)
        if source.interface.action.bounded.any():
            fixed["squash_mean"] = source.agent_core.built.actors[0].module.form.has_tanh
        preferred["actor_delay"] = (
            DELAY_WITH_A_REPLAY if "replay_size" in fields else DELAY_WITH_ROLLOUTS
        )
    fixed = {name: value for name, value in fixed.items() if name in fields}
    if found := _contradictions(asked, fixed):
        name, what = found[0], "stored agent" if scope is Scope.ALL else scope.name.lower()
        raise UserError(
            f"{name} is {asked[name]!r}, but the {what} was trained with {fixed[name]!r}. "
            "Leave it out."
        )
    inherited = preferred | fixed
    return {name: inherited[name] for name in inherited if name in fields and name not in asked}


def inherited_code(source: Agent, scope: Scope, options: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the factories of the parts that are taken: the caller's, or else the source's."""
    roles: tuple[str, ...] = ("network", "cell")
    if scope is Scope.ALL:
        roles = _NETWORKS
    elif scope is Scope.ACTOR and source.factories["actor_network"]:
        roles = ("actor_network",)
    for role in roles:
        is_optional = scope is Scope.ENCODER and role == "cell"
        if options.get(role) and not source.factories[role] and not is_optional:
            raise UserError(f"The trained agent has no custom {role}. Leave out {role}=.")
    return {role: options.get(role) or source.factories[role] for role in roles}


def _fields(algorithm: Any) -> dict[str, dataclasses.Field[Any]]:
    fields = dataclasses.fields(completed(algorithm.config_type))
    return {field.name: field for field in fields if field.init}


def _settings(agent: Agent, names: tuple[str, ...]) -> dict[str, Any]:
    return {name: getattr(agent.config, name) for name in names if hasattr(agent.config, name)}


def _contradictions(asked: Mapping[str, Any], fixed: Mapping[str, Any]) -> list[str]:
    return [n for n in fixed if n in asked and as_text(asked[n]) != as_text(fixed[n])]
