"""As a run starts, the settings that the user left unset get their values."""

import contextlib
import dataclasses
import logging
from collections.abc import Iterator, Mapping
from typing import Any

from tfagents_lite.agents.agent import Agent
from tfagents_lite.errors import UserError
from tfagents_lite.settings.defaults import RunFacts
from tfagents_lite.settings.unset import is_unset
from tfagents_lite.training import run_specs
from tfagents_lite.training.precedents import Precedent
from tfagents_lite.training.settings import SNAPSHOT_EPSILON, SelfPlay

_log = logging.getLogger("tfagents_lite")


@contextlib.contextmanager
def settled(
    policies: Mapping[str, Any], precedent: Precedent, run: RunFacts, is_shown: bool
) -> Iterator[None]:
    """Settles each agent. If the block fails, as a refused resume does, they are as before."""
    agents = {name: item for name, item in policies.items() if isinstance(item, Agent)}
    with contextlib.ExitStack() as stack:
        for name, agent in agents.items():
            stored = precedent.descriptions.get(name)
            stack.enter_context(agent.settling(stored, run))
            _check_rate(agent, precedent)
        yield
    for name, agent in agents.items() if is_shown else ():
        values = dataclasses.asdict(agent.config)
        in_use = {key: value for key, value in values.items() if value not in (None, ())}
        shown = " ".join(f"{key}={run_specs.as_text(value)}" for key, value in in_use.items())
        _log.info(f"{agent.name}{f' {name!r}' if name else ''} has the settings {shown}")


def _check_rate(agent: Agent, precedent: Precedent) -> None:
    if unused := agent.unused_settings():
        text = f"{unused[0]} does not apply to your optimizer. Give that its rate or schedule."
        if precedent.began_in >= 4:
            raise UserError(text)
        _log.warning(text)


def settled_self_play(self_play: SelfPlay, agent: Agent, precedent: Precedent) -> SelfPlay:
    """Greedy snapshots would repeat one opening. On-policy ones sample anyway."""
    if not is_unset(self_play.snapshot_epsilon):
        return self_play
    epsilon = 0.0 if agent.is_on_policy else SNAPSHOT_EPSILON
    if precedent.self_play:
        epsilon = precedent.self_play.get("snapshot_epsilon", 0.0)  # Format 2 had none.
    return dataclasses.replace(self_play, snapshot_epsilon=epsilon)
