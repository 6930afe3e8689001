"""Who plays whom."""

from collections.abc import Callable, Mapping
from typing import Any

from tfagents_lite.environments.base import EnvironmentSpec
from tfagents_lite.errors import UserError
from tfagents_lite.policies.policy import Policy, RandomPolicy, ScriptedPolicy
from tfagents_lite.specs.interface import Interface
from tfagents_lite.specs.layout import Layout, difference
from tfagents_lite.specs.spaces import from_space

PolicyFor = Callable[[Any], str] | Mapping[Any, str] | None
SOLE = ""  # The name of a policy that was passed alone.


def by_name(given: Any) -> dict[str, Any]:
    if not isinstance(given, Mapping):
        return {SOLE: given}
    if not given or not all(isinstance(name, str) and name for name in given):
        raise UserError(f"Policies need names that are non-empty text, but they are {list(given)}.")
    return dict(given)


def make_lineup(info: EnvironmentSpec, names: list[str], policy_for: PolicyFor) -> list[str]:
    """Returns each player's policy. Without `policy_for`, that is the only one or its namesake."""
    if policy_for is None:
        lineup = [names[0] if len(names) == 1 else str(player) for player in info.players]
    else:
        choose = policy_for.get if isinstance(policy_for, Mapping) else policy_for
        lineup = [choose(player) for player in info.players]  # type: ignore[misc]
    for player, name in zip(info.players, lineup):
        if name not in names:
            raise UserError(
                f"policy_for must map each player to one of {names}, but {player!r} gets {name!r}."
            )
    return lineup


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


def cast(
    given: dict[str, Any], info: EnvironmentSpec, lineups: list[list[str]]
) -> dict[str, Policy]:
    """Returns the policies, after checking each against the spaces of all its players."""
    policies = {}
    for name, item in given.items():
        players = sorted({i for lineup in lineups for i, own in enumerate(lineup) if own == name})
        policies[name] = policy = as_policy(item, info.spaces[players[0] if players else 0])
        for i in players[:1] if info.is_vector else players:
            who = f"player {info.players[i]!r} of {info.name}" if info.players[1:] else info.name
            found = policy.interface.difference(Interface(*info.spaces[i]))
            if central := policy.interface.central:
                if info.is_vector:
                    raise UserError("A vector environment's state() is not read. Use num_envs.")
                if info.state_space is None:
                    raise UserError(f"The agent reads state(), but {info.name} has no state_space.")
                found = found or difference(central, Layout(from_space(info.state_space), "state"))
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
