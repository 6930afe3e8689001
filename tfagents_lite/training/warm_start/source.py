"""Builds the trained agent of a warm start from a file."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from tfagents_lite.agents import serialization
from tfagents_lite.agents.agent import Agent
from tfagents_lite.errors import UserError
from tfagents_lite.settings.resolution import completed
from tfagents_lite.storage.paths import PathLike
from tfagents_lite.storage.stored_runs import read_run
from tfagents_lite.training.stored_agents import build_agent


def read_only_agent(path: PathLike, best: bool) -> dict[str, Any]:
    """Returns the state of the one agent that a run or file holds."""
    agents = read_run(path, best)["agents"]
    if len(agents) > 1:
        raise UserError(
            f"{path} has the agents {list(agents)}. Pass one, as tfl.load(...)[{min(agents)!r}]."
        )
    return next(iter(agents.values()))


def build_source(state: dict[str, Any], algorithm: Any, code: Mapping[str, Any]) -> Agent:
    """Returns a stored agent without its optimizer, built with the new agent's `code`."""
    description = state["description"]
    if description["kind"] == serialization.USERS_KIND:
        # No file holds its class, so the new agent's stands in, as a subclass or a parent can.
        known = {field.name for field in dataclasses.fields(completed(algorithm.config_type))}
        config = {name: value for name, value in description["config"].items() if name in known}
        description = description | {"algorithm": algorithm.__name__, "config": config}
    code = {**code, "algorithm": algorithm, "optimizer": None, "transforms": None}
    try:
        agent = build_agent("", description, code)
        serialization.restore_weights(agent.agent_core, state)
    except UserError as error:
        error.args = (f"The trained agent cannot be built to start from. {error}",)
        raise
    agent.counters.saw_masks = state["counters"]["saw_masks"]
    for transform, stored in zip(agent.agent_core.feeds_transforms, state["feeds_transforms"]):
        transform.restore(stored)
    return agent
