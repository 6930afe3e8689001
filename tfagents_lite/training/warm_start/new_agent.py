"""A new agent that acts as a trained one does: with its actor, or with all of its weights."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any

from tfagents_lite.agents import serialization
from tfagents_lite.agents.agent import Agent
from tfagents_lite.errors import UserError
from tfagents_lite.parts.algorithm import Algorithm
from tfagents_lite.settings.resolution import completed, stored_settings
from tfagents_lite.settings.unset import changed_values
from tfagents_lite.specs.interface import Interface
from tfagents_lite.specs.spaces import from_description
from tfagents_lite.training import run_specs
from tfagents_lite.training.warm_start import transplant

# The settings that decide what an actor's weights mean.
_OF_ANY_ACTOR = (
    *("normalize_observations", "encode_observations", "scale_bytes", "multiagent_networks"),
    *("memory", "memory_size", "feed_previous", "point_at"),
    *("normalize_custom_inputs", "normalize_bytes"),
)
_OF_A_HEAD = ("hidden", "activation", "multiagent_hidden")

# And those that decide it for all the other weights of the same algorithm.
_OF_ALL_WEIGHTS = (
    *("layer_norm", "batch_norm", "dueling", "quantiles", "critics", "share_network", "mixer"),
    *("max_joint_actions", "squash_mean", "normalize_rewards", "interactions", "target_critics"),
)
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
    agent.mark_inherited(settings.keys() - asked.keys())
    target = _actor(agent)
    _check_same_numbers(trained, agent)
    preprocessor, own_preprocessor = trained.agent_core.preprocessor, agent.agent_core.preprocessor
    agent.agent_core.set_rules(preprocessor.options)
    for moments, own_moments in zip(preprocessor.variables, own_preprocessor.variables):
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


def with_weights_of(
    stored: dict[str, Any], config: Any, make: Callable[[dict[str, Any]], Agent]
) -> Agent:
    """Returns `make(settings)` with all the weights of a stored agent, read as they were."""
    described = stored["description"]
    fields = {field.name: field for field in dataclasses.fields(config)}
    known = {n: v for n, v in stored_settings(type(config), described).items() if n in fields}
    meaning = {*_OF_ANY_ACTOR, *_OF_A_HEAD, *_OF_ALL_WEIGHTS}
    fixed = {name: value for name, value in known.items() if name in meaning}
    # Any field of a user's own might shape a network.
    usual = {n: v for n, v in known.items() if n == "discount" or "range" not in fields[n].metadata}
    asked = changed_values(config)
    _check_agree(asked, fixed, "stored agent")
    agent = make(usual | fixed | asked)
    agent.mark_inherited((usual | fixed).keys() - asked.keys())
    spaces = (from_description(described[key]) for key in ("observation", "action", "state"))
    check_same_spaces(agent.interface, Interface(*spaces))
    serialization.restore_weights(agent.agent_core, stored)
    agent.counters.saw_masks = stored["counters"]["saw_masks"]
    return agent


def check_same_spaces(new: Interface, trained: Interface) -> None:
    """Weights fit by position, so a leaf under another name would be read as the old one."""
    for ours, theirs in ((new.observation, trained.observation), (new.action, trained.action)):
        came, gone = (
            sorted({*a.labels} - {*b.labels}) for a, b in ((ours, theirs), (theirs, ours))
        )
        if came or gone:
            raise UserError(
                f"The stored agent has {', '.join(gone) or 'no more leaves'} where this one "
                f"has {', '.join(came) or 'no more'}. Give the leaves the names that it learned."
            )
    if found := new.difference(trained):
        raise UserError(f"The stored agent has other spaces: {found}.")


def _actor(agent: Agent) -> Any:
    actors = agent.agent_core.built.actors
    if len(actors) != 1:
        raise UserError(
            f"warm_start copies one actor, but {agent.name} has {len(actors) or 'none'}."
        )
    return actors[0]


def _asked_settings(kind: Any, config: Any) -> dict[str, Any]:
    if isinstance(config, kind.config_type):
        return changed_values(config)
    if config is not None and not isinstance(config, Mapping):
        raise UserError(f"{kind.__name__} takes a {kind.config_type.__name__}, not {config!r:.40}.")
    return dict(config or {})


def _with_inherited(asked: dict[str, Any], trained: Agent, config_type: type) -> dict[str, Any]:
    known = {field.name for field in dataclasses.fields(config_type)}
    names = _OF_ANY_ACTOR + (() if trained.factories["actor_network"] else _OF_A_HEAD)
    inherited = {name: getattr(trained.config, name) for name in names}
    if "squash_mean" in known and trained.interface.action.bounded.any():
        inherited["squash_mean"] = _actor(trained).module.form.has_tanh
    _check_agree(asked, inherited, "actor")
    delay = DELAY_WITH_A_REPLAY if "replay_size" in known else DELAY_WITH_ROLLOUTS
    return ({"actor_delay": delay} if "actor_delay" in known else {}) | asked | inherited


def _check_agree(asked: Mapping[str, Any], inherited: Mapping[str, Any], what: str) -> None:
    for name in inherited.keys() & asked.keys():
        if run_specs.as_text(asked[name]) != run_specs.as_text(inherited[name]):
            raise UserError(
                f"{name} is {asked[name]!r}, but the {what} was trained with {inherited[name]!r}. "
                "Leave it out."
            )


def _check_same_numbers(trained: Agent, agent: Agent) -> None:
    had_tanh, has_tanh = (_actor(own).module.form.has_tanh for own in (trained, agent))
    if agent.interface.action.bounded.any() and had_tanh != has_tanh:
        raise UserError(
            f"Only {agent.name if has_tanh else trained.name} puts bounded numbers through tanh, "
            f"so the same weights would act otherwise. Train the first with squash_mean={has_tanh}."
        )
