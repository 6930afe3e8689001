"""Agents come back from files. No code is taken from a file: factories are passed again."""

import json
import os
from collections.abc import Mapping
from typing import Any

from tfagents_lite.agents.agent import Agent
from tfagents_lite.agents.dqn import DQN
from tfagents_lite.agents.ppo import PPO
from tfagents_lite.agents.sac import SAC
from tfagents_lite.collectors.lineup import SOLE
from tfagents_lite.errors import UserError
from tfagents_lite.policies.actors import Parameters
from tfagents_lite.policies.policy import NetworkPolicy
from tfagents_lite.specs.layout import Layout, difference
from tfagents_lite.specs.spaces import from_description
from tfagents_lite.training.reading import read_run

AGENTS: dict[str, type[Agent]] = {"dqn": DQN, "ppo": PPO, "sac": SAC}


def build(name: str, description: dict[str, Any], factories: Mapping[str, Any]) -> Agent:
    """Builds the described agent. Each factory may be a dict by policy name."""
    chosen = {}
    for role in description["factories"]:
        factory = factories.get(role)
        chosen[role] = factory.get(name) if isinstance(factory, Mapping) else factory
        if chosen[role] is None and role != "optimizer":  # Acting needs no optimizer.
            who = f"The policy {name!r}" if name else "This agent"
            raise UserError(f"{who} has a custom {role}. Pass the same one again as {role}=.")
    kind = AGENTS[description["kind"]]
    observation, action, state = (
        from_description(description[part]) for part in ("observation", "action", "state")
    )
    config = kind.config_type(**description["config"])
    return kind(observation, action, config, seed=description["seed"], state_space=state, **chosen)


def freeze(policy: NetworkPolicy) -> dict[str, Any]:
    weights, exploration, _ = policy.parameters()
    description = policy.agent.description()  # type: ignore[attr-defined]
    return {"description": description, "weights": weights, "exploration": exploration}


def thaw(
    name: str, state: dict[str, Any], agents: list[Agent], factories: Mapping[str, Any]
) -> NetworkPolicy:
    """A frozen policy borrows the networks of an agent like its own, if there is one."""
    alike = (a for a in agents if not differences(state["description"], a.description()))
    agent = next(alike, None) or build(name, state["description"], factories)
    if len(state["weights"]) != agent.graph.offsets[-1]:
        raise UserError(f"The stored weights of the policy {name!r} do not fit this network.")
    return NetworkPolicy(agent, Parameters(state["weights"], state["exploration"]))


def differences(stored: dict[str, Any], present: dict[str, Any]) -> list[str]:
    """Names the entries of a description or of settings that differ from the stored ones."""
    found = []
    for key, now in json.loads(json.dumps(present)).items():
        before = json.loads(json.dumps(stored.get(key, now)))
        if before == now or key == "references":
            continue
        if key in ("observation", "action", "state") and before and now:
            ours, theirs = (Layout(from_description(spec), key) for spec in (now, before))
            found.append(f"{difference(ours, theirs) or f'{key} differs from that'} in the run")
        elif isinstance(before, dict) and isinstance(now, dict) and key != "kwargs":
            found += differences(before, now)
        else:
            found.append(f"{key} is {now!r} but was {before!r}")
    return found


def revive(tree: dict[str, Any], factories: Mapping[str, Any]) -> Any:
    agents: dict[str, Any] = {}
    for name, state in tree["agents"].items():
        agents[name] = build(name, state["description"], factories)
        agents[name].restore(state)
    if SOLE in agents:
        return agents[SOLE]
    learners = list(agents.values())
    frozen = {name: state for name, state in tree["frozen"].items() if isinstance(state, dict)}
    return agents | {name: thaw(name, state, learners, factories) for name, state in frozen.items()}


def load(
    directory: str | os.PathLike[str],
    *,
    best: bool = False,
    network: Any = None,
    cell: Any = None,
    optimizer: Any = None,
) -> Any:
    """Returns the agent of `agent.save` or of a run's latest (or best) checkpoint.

    For several policies it returns a dict of agents and frozen policies, and each factory may be
    a dict by name. The replay comes back only when `train` resumes the run.
    """
    factories = {"network": network, "cell": cell, "optimizer": optimizer}
    return revive(read_run(directory, best), factories)
