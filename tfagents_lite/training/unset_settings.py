"""As a run starts, the settings that the user left unset get their values."""

import contextlib
import dataclasses
import logging
from collections.abc import Iterator, Mapping
from typing import Any

from tfagents_lite.agents.agent import Agent
from tfagents_lite.environments.wrapper_checks import raise_or_warn
from tfagents_lite.settings.defaults import RunFacts
from tfagents_lite.settings.unset import is_unset
from tfagents_lite.training import run_specs
from tfagents_lite.training.prior_run import PriorRun
from tfagents_lite.training.settings import SNAPSHOT_EPSILON, SelfPlay

_log = logging.getLogger("tfagents_lite")


@contextlib.contextmanager
def resolved_for_run(
    policies: Mapping[str, Any], prior: PriorRun, run: RunFacts, log_settings: bool
) -> Iterator[None]:
    """Resolves each agent's config. An error in the block, like a refused resume, undoes it."""
    agents = {name: item for name, item in policies.items() if isinstance(item, Agent)}
    with contextlib.ExitStack() as stack:
        for name, agent in agents.items():
            stored = prior.descriptions.get(name)
            stack.enter_context(agent.resolving_settings(stored, run))
            _check_rate(agent, prior)
        yield
    for name, agent in agents.items() if log_settings else ():
        values = dataclasses.asdict(agent.config)
        in_use = {key: value for key, value in values.items() if value not in (None, ())}
        shown = " ".join(f"{key}={run_specs.as_text(value)}" for key, value in in_use.items())
        _log.info(f"{agent.name}{f' {name!r}' if name else ''} has the settings {shown}")


def _check_rate(agent: Agent, prior: PriorRun) -> None:
    if unused := agent.unused_settings():
        text = f"{unused[0]} does not apply to your optimizer. Give that its rate or schedule."
        raise_or_warn(text, prior.legacy)


def resolved_self_play(self_play: SelfPlay, agent: Agent, prior: PriorRun) -> SelfPlay:
    """Sets `snapshot_epsilon`: greedy snapshots would repeat one opening, but PPO's sample."""
    if not is_unset(self_play.snapshot_epsilon):
        return self_play
    epsilon = 0.0 if agent.is_on_policy else SNAPSHOT_EPSILON
    if prior.self_play:
        epsilon = prior.self_play["snapshot_epsilon"]
    return dataclasses.replace(self_play, snapshot_epsilon=epsilon)
