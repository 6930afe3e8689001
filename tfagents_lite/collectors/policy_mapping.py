"""Maps an environment's players to named policies, and checks that their spaces fit."""

from collections.abc import Callable, Mapping
from typing import Any

from tfagents_lite.environments.base import EnvironmentSpec
from tfagents_lite.errors import UserError
from tfagents_lite.policies.policy import Policy, RandomPolicy, ScriptedPolicy
from tfagents_lite.specs.interface import Interface
from tfagents_lite.specs.layout import Layout, difference
from tfagents_lite.specs.spaces import from_space

PolicyFor = Callable[[Any], str] | Mapping[Any, str] | None
DEFAULT_POLICY = ""  # The name of a policy that was passed alone.


def name_policies(given: Any) -> dict[str, Any]:
    """Takes one policy or a dict of them, and returns a dict."""
    if not isinstance(given, Mapping):
        return {DEFAULT_POLICY: given}
    if not given or not all(isinstance(name, str) and name for name in given):
        raise UserError(f"Policies need names that are non-empty text, but they are {list(given)}.")
    return dict(given)


def map_players(env_spec: EnvironmentSpec, names: list[str], policy_for: PolicyFor) -> list[str]:
    """Returns each player's policy. Without `policy_for`, that is the only one or its namesake."""
    if policy_for is None:
        mapping = [names[0] if len(names) == 1 else str(player) for player in env_spec.players]
    else:
        choose = policy_for.get if isinstance(policy_for, Mapping) else policy_for
        mapping = [choose(player) for player in env_spec.players]  # type: ignore[misc]
    for player, name in zip(env_spec.players, mapping):
        if name not in names:
            raise UserError(
                f"policy_for must map each player to one of {names}, but {player!r} gets {name!r}."
            )
    return mapping


def as_policy(given: Any, spaces: tuple[Any, Any]) -> Policy:
    """Takes an agent, a policy, "random" or a function of the observation."""
    given = getattr(given, "policy", given)
    if isinstance(given, Policy):
        return given
    if given == "random":
        return RandomPolicy(*spaces)
    if callable(given):
        return ScriptedPolicy(given, *spaces)
    raise UserError(f'{given!r:.60} is not an agent, a policy, a function or "random".')


def resolve_policies(
    given: dict[str, Any], env_spec: EnvironmentSpec, mappings: list[list[str]]
) -> dict[str, Policy]:
    """Makes a `Policy` of each item, and checks it against the spaces of all its players."""
    policies = {}
    for name, item in given.items():
        players = sorted(
            {i for mapping in mappings for i, mapped in enumerate(mapping) if mapped == name}
        )
        policies[name] = policy = as_policy(item, env_spec.spaces[players[0] if players else 0])
        for i in players[:1] if env_spec.is_vector else players:
            who = (
                f"player {env_spec.players[i]!r} of {env_spec.name}"
                if env_spec.players[1:]
                else env_spec.name
            )
            found = policy.interface.difference(Interface(*env_spec.spaces[i]))
            if central := policy.interface.central:
                if env_spec.is_vector:
                    raise UserError("A vector environment's state() is not read. Use num_envs.")
                if env_spec.state_space is None:
                    raise UserError(
                        f"The agent reads state(), but {env_spec.name} has no state_space."
                    )
                found = found or difference(
                    central, Layout(from_space(env_spec.state_space), "state")
                )
            if found:
                advice = (
                    " Players whose spaces differ need policies of their own."
                    if players[1:]
                    else ""
                )
                raise UserError(
                    f"The policy{name and f' {name!r}'} does not fit {who}: {found}.{advice}"
                )
    return policies
