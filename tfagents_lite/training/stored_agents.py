"""`load`: builds agents and frozen policies from a stored tree. Their code is passed again."""

import functools
import typing
from collections.abc import Mapping
from typing import Any

from tfagents_lite.agents import serialization
from tfagents_lite.agents.agent import Agent
from tfagents_lite.algorithms.agents import AGENTS
from tfagents_lite.collectors.policy_mapping import DEFAULT_POLICY
from tfagents_lite.errors import UserError
from tfagents_lite.learners.agent_core import AgentCore
from tfagents_lite.policies.actors import Parameters
from tfagents_lite.policies.policy import NetworkPolicy
from tfagents_lite.settings.configs import FACTORIES
from tfagents_lite.settings.resolution import stored_settings
from tfagents_lite.specs.spaces import from_description
from tfagents_lite.storage.paths import PathLike
from tfagents_lite.storage.stored_runs import read_run
from tfagents_lite.training.differences import setting_differences


def _for_policy(given: Any, name: str) -> Any:
    """Each piece of the user's code may be a dict by policy name."""
    return given.get(name) if isinstance(given, Mapping) else given


def build_agent(name: str, description: dict[str, Any], code: Mapping[str, Any]) -> Agent:
    """Builds the described agent. `code` holds its factories, algorithm and transforms."""
    who = f"The policy {name!r}" if name else "This agent"
    options = {"seed": description["seed"], "state_space": from_description(description["state"])}
    for role in description["factories"]:
        options[role] = _for_policy(code.get(role), name)
        if options[role] is None and role != "optimizer":  # Acting needs no optimizer.
            raise UserError(f"{who} has a custom {role}. Pass the same one again as {role}=.")
    if description["transforms"]:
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
    agent.mark_inherited(config.keys() - set(description["given"]))
    agent.agent_core.set_preprocessing(serialization.preprocessing_of(description))
    return agent


def code_of(agent_core: AgentCore) -> dict[str, Any]:
    """Returns an agent's factories and algorithm, as `build_agent` takes them."""
    return {**agent_core.spec.factories, "algorithm": agent_core.spec.algorithm}


def frozen_policy_state(policy: NetworkPolicy) -> dict[str, Any]:
    """Returns what a checkpoint holds of a policy that does not learn."""
    parameters = policy.parameters()
    return {
        "description": serialization.description(typing.cast(AgentCore, policy.source)),
        "weights": parameters.weights,
        "exploration": parameters.exploration,
    }


def load_frozen_policy(
    name: str, state: dict[str, Any], known: list[AgentCore], code: Mapping[str, Any]
) -> NetworkPolicy:
    """Returns a stored frozen policy. It borrows the networks of a `known` agent that is alike."""
    stored = state["description"]
    alike = (
        agent_core
        for agent_core in known
        if not agent_differences(stored, agent_core)
        and agent_core.preprocessor.options == serialization.preprocessing_of(stored)
    )
    agent_core = next(alike, None) or build_agent(name, stored, code).agent_core
    if len(state["weights"]) != agent_core.graph.weights.size:
        raise UserError(f"The stored weights of the policy {name!r} do not fit this network.")
    return NetworkPolicy(agent_core, Parameters(state["weights"], state["exploration"]))


def agent_differences(stored: dict[str, Any], agent_core: AgentCore) -> list[str]:
    """Names the ways in which an agent differs from a stored description."""
    present = serialization.description(agent_core)
    del present["rules"], present["given"]  # A resumed agent takes on the stored rules.
    if stored["kind"] == present["kind"]:
        stored = stored | {"config": stored_settings(agent_core.spec.algorithm.config_type, stored)}
    return setting_differences(stored, present)


def load_policies(tree: dict[str, Any], code: Mapping[str, Any]) -> Any:
    """Returns what `load` does, from a tree that has been read."""
    agents: dict[str, Any] = {}
    for name, state in tree["agents"].items():
        agents[name] = build_agent(name, state["description"], code)
        agents[name].restore(state)
    if DEFAULT_POLICY in agents:
        return agents[DEFAULT_POLICY]
    known = [agent.agent_core for agent in agents.values()]
    frozen = {name: state for name, state in tree["frozen"].items() if isinstance(state, dict)}
    return agents | {
        name: load_frozen_policy(name, state, known, code) for name, state in frozen.items()
    }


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
    may be a dict by name. The replay buffer comes back only when `train` resumes the run.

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
    return load_policies(read_run(directory, best), code)
