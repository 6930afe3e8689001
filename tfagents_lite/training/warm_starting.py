"""A new agent, of another algorithm, that acts as a trained one does."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

from tfagents_lite.agents.agent import Agent
from tfagents_lite.agents.algorithm import Algorithm
from tfagents_lite.agents.configs import completed
from tfagents_lite.errors import UserError
from tfagents_lite.networks import transplant
from tfagents_lite.training import run_specs

# The settings that decide what an actor's weights mean.
_OF_ANY_ACTOR = (
    *("normalize_observations", "encode_observations", "scale_bytes", "multiagent_networks"),
    *("memory", "memory_size", "feed_previous", "point_at"),
)
_OF_A_HEAD = ("hidden", "activation", "multiagent_hidden")

DELAY_WITH_ROLLOUTS = 500
DELAY_WITH_A_REPLAY = 2_000
LEAST_LOG_STD = -2.0  # A critic must see actions vary, to learn which way is better.


def warm_start(kind: type, trained: Agent, config: Any = None, **options: Any) -> Agent:
    """Returns a new agent whose actor is a copy of another's, such as PPO from a cloned policy.

    It takes over the spaces, the normaliser, and the settings and code that shape the actor. Its
    critic is new, so the actor waits for it: `actor_delay` defaults to 500 for PPO, and to 2,000
    for SAC and TD3.

    Args:
        kind: `PPO`, `SAC`, `TD3`, or an `Algorithm` that has an actor.
        trained: An agent with an actor, such as `BC` or `IQL`. It is left as it is.
        config: The new agent's config, or a dict of settings.
        **options: The new agent's other arguments, such as `seed` and `critic_network`.
    """
    if not isinstance(kind, type) or not issubclass(kind, Agent | Algorithm) or kind is Agent:
        raise UserError(f"warm_start takes a class first, such as tfl.PPO, not {kind!r:.60}.")
    if not isinstance(trained, Agent):
        raise UserError(f"warm_start takes an agent to start from, not {trained!r:.60}.")
    source = _actor(trained)
    asked = _asked_settings(kind, config)
    settings = _with_inherited(asked, trained, completed(kind.config_type))  # type: ignore[union-attr]
    roles = ["actor_network"] if trained.factories["actor_network"] else ["network", "cell"]
    code = {role: options.get(role) or trained.factories[role] for role in roles}
    make: Any = functools.partial(Agent, kind) if issubclass(kind, Algorithm) else kind
    spaces = trained.interface.observation_spec, trained.interface.action.spec
    agent = make(*spaces, settings, **options | code)
    target = _actor(agent)
    _check_same_numbers(trained, agent)
    reader, own_reader = trained.assembly.reader, agent.assembly.reader
    agent.assembly.set_rules(reader.rules)
    for moments, own_moments in zip(reader.variables, own_reader.variables):
        # A critic's `state()` comes after the observation, and only one of them may read it.
        values = own_moments.numpy()
        width = min(moments.shape[-1], own_moments.shape[-1])
        values[..., :width] = moments.numpy()[..., :width]
        own_moments.assign(values)
    transplant.transplant(source, target, None if "initial_log_std" in asked else LEAST_LOG_STD)
    agent.sync_targets()
    agent.counters.saw_masks = trained.counters.saw_masks
    agent.policy.refresh()
    return agent


def _actor(agent: Agent) -> Any:
    actors = agent.assembly.built.actors
    if len(actors) != 1:
        raise UserError(
            f"warm_start copies one actor, but {agent.name} has {len(actors) or 'none'}."
        )
    return actors[0]


def _asked_settings(kind: Any, config: Any) -> dict[str, Any]:
    if isinstance(config, kind.config_type):
        return run_specs.changed(config)
    if config is not None and not isinstance(config, Mapping):
        raise UserError(f"{kind.__name__} takes a {kind.config_type.__name__}, not {config!r:.40}.")
    return dict(config or {})


def _with_inherited(asked: dict[str, Any], trained: Agent, config_type: type) -> dict[str, Any]:
    known = {field.name for field in dataclasses.fields(config_type)}
    names = _OF_ANY_ACTOR + (() if trained.factories["actor_network"] else _OF_A_HEAD)
    inherited = {name: getattr(trained.config, name) for name in names}
    if "squash_mean" in known and trained.interface.action.bounded.any():
        inherited["squash_mean"] = _actor(trained).module.form.has_tanh
    for name in inherited.keys() & asked.keys():
        value = tuple(asked[name]) if isinstance(asked[name], list) else asked[name]
        if value != inherited[name]:
            raise UserError(
                f"{name} is {asked[name]!r}, but the actor was trained with {inherited[name]!r}. "
                "Leave it out."
            )
    delay = DELAY_WITH_A_REPLAY if "replay_size" in known else DELAY_WITH_ROLLOUTS
    return ({"actor_delay": delay} if "actor_delay" in known else {}) | asked | inherited


def _check_same_numbers(trained: Agent, agent: Agent) -> None:
    had_tanh, has_tanh = (_actor(own).module.form.has_tanh for own in (trained, agent))
    if agent.interface.action.bounded.any() and had_tanh != has_tanh:
        raise UserError(
            f"Only {agent.name if has_tanh else trained.name} puts bounded numbers through tanh, "
            f"so the same weights would act otherwise. Train the first with squash_mean={has_tanh}."
        )
