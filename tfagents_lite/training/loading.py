"""Agents come back from files. No code is taken from a file: it is passed again."""

import functools
import json
import typing
from collections.abc import Mapping
from typing import Any

from tfagents_lite.agents import serialization
from tfagents_lite.agents.agent import Agent
from tfagents_lite.algorithms.agents import AGENTS
from tfagents_lite.collectors.lineup import SOLE
from tfagents_lite.errors import UserError
from tfagents_lite.learners.agent_core import AgentCore
from tfagents_lite.policies.actors import Parameters
from tfagents_lite.policies.policy import NetworkPolicy
from tfagents_lite.settings.configs import FACTORIES
from tfagents_lite.settings.resolution import stored_settings
from tfagents_lite.specs.layout import Layout, difference
from tfagents_lite.specs.spaces import from_description
from tfagents_lite.storage import migrations
from tfagents_lite.storage.paths import PathLike
from tfagents_lite.training.reading import read_run


def _for_policy(given: Any, name: str) -> Any:
    """Each piece of the user's code may be a dict by policy name."""
    return given.get(name) if isinstance(given, Mapping) else given


def build(name: str, description: dict[str, Any], code: Mapping[str, Any]) -> Agent:
    """Builds the described agent. `code` holds its factories, algorithm and transforms."""
    who = f"The policy {name!r}" if name else "This agent"
    options = {"seed": description["seed"], "state_space": from_description(description["state"])}
    for role in description["factories"]:
        options[role] = _for_policy(code.get(role), name)
        if options[role] is None and role != "optimizer":  # Acting needs no optimizer.
            raise UserError(f"{who} has a custom {role}. Pass the same one again as {role}=.")
    if description.get("transforms"):
        options["transforms"] = _for_policy(code.get("transforms"), name) or ()
    observation = from_description(description["observation"])
    action = from_description(description["action"])
    if description["kind"] == serialization.USERS_KIND:
        algorithm = _for_policy(code.get("algorithm"), name)
        stored = description["algorithm"]
        if getattr(algorithm, "__name__", None) != stored:
            passed = f", not {getattr(algorithm, '__name__', algorithm)}" if algorithm else ""
            raise UserError(
                f"{who} has the algorithm {stored}{passed}. Pass that class as algorithm=."
            )
        make: Any = functools.partial(Agent, algorithm)
    else:
        make = algorithm = AGENTS[description["kind"]]
    config = stored_settings(algorithm.config_type, description)
    agent = make(observation, action, config, **options)
    agent.mark_inherited(config.keys() - migrations.given_settings(description))
    agent.agent_core.set_rules(serialization.rules_of(description))
    return agent


def code_of(agent_core: AgentCore) -> dict[str, Any]:
    return {**agent_core.recipe.factories, "algorithm": agent_core.recipe.algorithm}


def freeze(policy: NetworkPolicy) -> dict[str, Any]:
    parameters = policy.parameters()
    return {
        "description": serialization.description(typing.cast(AgentCore, policy.source)),
        "weights": parameters.weights,
        "exploration": parameters.exploration,
    }


def thaw(
    name: str, state: dict[str, Any], known: list[AgentCore], code: Mapping[str, Any]
) -> NetworkPolicy:
    """A frozen policy borrows the networks of an agent like its own, if there is one."""
    stored = state["description"]
    alike = (
        agent_core
        for agent_core in known
        if not agent_differences(stored, agent_core)
        and agent_core.preprocessor.options == serialization.rules_of(stored)
    )
    agent_core = next(alike, None) or build(name, stored, code).agent_core
    if len(state["weights"]) != agent_core.graph.weights.size:
        raise UserError(f"The stored weights of the policy {name!r} do not fit this network.")
    return NetworkPolicy(agent_core, Parameters(state["weights"], state["exploration"]))


def agent_differences(stored: dict[str, Any], agent_core: AgentCore) -> list[str]:
    present = serialization.description(agent_core)
    del present["rules"], present["given"]  # A resumed agent takes on the stored rules.
    if stored["kind"] == present["kind"]:
        stored = stored | {
            "config": stored_settings(agent_core.recipe.algorithm.config_type, stored)
        }
    return differences({"transforms": []} | stored, present)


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


def revive(tree: dict[str, Any], code: Mapping[str, Any]) -> Any:
    agents: dict[str, Any] = {}
    for name, state in tree["agents"].items():
        agents[name] = build(name, state["description"], code)
        agents[name].restore(state)
    if SOLE in agents:
        return agents[SOLE]
    known = [agent.agent_core for agent in agents.values()]
    frozen = {name: state for name, state in tree["frozen"].items() if isinstance(state, dict)}
    return agents | {name: thaw(name, state, known, code) for name, state in frozen.items()}


def load(
    directory: PathLike,
    *,
    best: bool = False,
    algorithm: Any = None,
    network: Any = None,
    q_network: Any = None,
    actor_network: Any = None,
    critic_network: Any = None,
    cell: Any = None,
    optimizer: Any = None,
    transforms: Any = None,
) -> Any:
    """Returns a stored agent or, for several policies, a dict of agents and frozen policies.

    Files hold no code, so pass again what the agent was built with; for several policies, each
    may be a dict by name. The replay comes back only when `train` resumes the run.

    Args:
        directory: What `agent.save` was given, or a run's `root_dir`.
        best: Take the run's best-evaluated agent, not the one that was written last.
        algorithm: The class of an algorithm of your own.
        network: As for the agent.
        q_network: As for the agent.
        actor_network: As for the agent.
        critic_network: As for the agent.
        cell: As for the agent.
        optimizer: Needed only to train on. Without it, a fresh Adam takes its place.
        transforms: Needed only to train on. They get their stored state.
    """
    factories = (network, cell, optimizer, q_network, actor_network, critic_network)
    code = dict(zip(FACTORIES, factories, strict=True), algorithm=algorithm, transforms=transforms)
    return revive(read_run(directory, best), code)
