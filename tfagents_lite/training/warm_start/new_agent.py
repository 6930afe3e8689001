"""`warm_start`: builds a new agent, gives it what fits of a trained one, and reports that."""

import copy
import functools
import logging
import os
from collections.abc import Mapping
from typing import Any

from tfagents_lite.agents.agent import Agent
from tfagents_lite.errors import UserError
from tfagents_lite.networks.heads.custom import CustomSlot
from tfagents_lite.parts.algorithm import Algorithm
from tfagents_lite.settings.resolution import given_settings
from tfagents_lite.settings.unset import changed_values
from tfagents_lite.specs.information_states import needs_observation_tensor
from tfagents_lite.specs.interface import Interface
from tfagents_lite.specs.layout import difference
from tfagents_lite.storage.paths import PathLike
from tfagents_lite.training.warm_start import inheritance
from tfagents_lite.training.warm_start.inheritance import Scope
from tfagents_lite.training.warm_start.input_map import InputMap
from tfagents_lite.training.warm_start.source import build_source, read_only_agent
from tfagents_lite.training.warm_start.transfer import Transfer
from tfagents_lite.training.warm_start.weight_table import MEMORY

MIN_LOG_STD = -2.0  # A critic must see actions vary, to learn which way is better.

_log = logging.getLogger("tfagents_lite")


def warm_start(
    kind: type,
    trained: Agent | PathLike,
    config: Any = None,
    *,
    observation_space: Any = None,
    action_space: Any = None,
    best: bool = False,
    moved: Any = None,
    freeze_encoder: bool = False,
    **options: Any,
) -> Agent:
    """Returns a new agent that starts from a trained one's weights, for fine-tuning or transfer.

    The same algorithm takes all networks, and another one the actor, so the new agent first acts
    as the trained one did. With other actions, or between an actor and a Q-network, only the
    encoder is taken. The normalizer comes along, with the settings and code that shape what is
    taken. Inputs are matched by name, and a new one starts with no effect.

    An actor waits for a new critic: `actor_delay` defaults to 500 for PPO, and to 2,000 for SAC
    and TD3.

    Args:
        kind: An agent's class, such as `PPO`, or a subclass of `Algorithm`.
        trained: An agent, which is left as it is. Or a run's folder, or any `.zip` file of one.
        config: The new agent's config, or a dict of settings.
        observation_space: The new agent's. Unset: the trained one's.
        action_space: The same.
        best: Take the best-evaluated agent of the run that `trained` names.
        moved: A dict that says where old leaves of the observation now are: a new leaf's name,
            None to drop it, or for a Box the new position of each entry. Positions in another
            leaf are `(name, positions)`.
        freeze_encoder: Do not train the encoder that is taken, nor update its normalizer.
        **options: The new agent's other arguments, such as `seed` and `critic_network`. For a
            stored agent with custom networks, pass those again.
    """
    algorithm = algorithm_of(kind)
    if isinstance(trained, str | os.PathLike):
        trained = build_source(read_only_agent(trained, best), algorithm, options)
    elif not isinstance(trained, Agent):
        raise UserError(f"warm_start takes an agent or a run to start from, not {trained!r:.60}.")
    elif best:
        raise UserError("best=True needs a run's folder to start from, in place of an agent.")
    old = trained.interface
    spaces = (
        old.observation_spec if observation_space is None else observation_space,
        old.action.spec if action_space is None else action_space,
    )
    new = Interface(*spaces)
    if needs_observation_tensor(old.observation_spec, spaces[0]):
        raise UserError(f"The trained agent has other spaces: {new.difference(old)}.")
    inputs = InputMap(old.observation, new.observation, moved)
    other_actions = difference(new.action, old.action, ("dtype",))

    if isinstance(config, algorithm.config_type):
        config = changed_values(config)
    asked = given_settings(algorithm.config_type, config, algorithm.__name__)
    scope = inheritance.choose_scope(algorithm, trained, not other_actions, asked, options)
    inherited = inheritance.inherited_settings(algorithm, trained, scope, asked, inputs)
    options |= inheritance.inherited_code(trained, scope, options)
    if scope is Scope.ALL and old.central:
        options.setdefault("state_space", old.central.spec)
    make: Any = functools.partial(Agent, kind) if kind is algorithm else kind
    agent = make(*spaces, inherited | asked, **options)
    agent.mark_inherited(inherited)
    if scope is Scope.ACTOR and len(agent.agent_core.built.actors) != 1:
        scope = Scope.ENCODER

    transfer = Transfer(trained.agent_core, agent.agent_core, inputs)
    transfer.normalizer(freeze_encoder)
    if scope is Scope.ALL:
        taken = _take_all(trained, agent, transfer)
    elif scope is Scope.ACTOR:
        taken = _take_actor(trained, agent, transfer, keeps_log_std="initial_log_std" in asked)
    else:
        taken = _take_encoder(trained, agent, transfer, other_actions)
    if freeze_encoder:
        _freeze_encoder(agent, transfer)
    if scope is not Scope.ALL or not inputs.is_identity:
        agent.sync_targets()
    if scope is not Scope.ENCODER:
        agent.counters.saw_masks = trained.counters.saw_masks
        agent.counters.is_pretrained = True
    agent.policy.refresh()
    _report(trained, agent, scope, taken, inputs, other_actions)
    return agent


def algorithm_of(kind: Any) -> Any:
    """Returns the `Algorithm` of an agent's class, or the one that was given."""
    algorithm = getattr(kind, "algorithm_type", kind)
    if not isinstance(kind, type) or not issubclass(algorithm, Algorithm):
        raise UserError(f"warm_start takes a class first, such as tfl.PPO, not {kind!r:.60}.")
    return algorithm


def _take_all(trained: Agent, agent: Agent, transfer: Transfer) -> list[str]:
    """Networks are paired in the order of their creation. A subclass may add some at the end."""
    source, target = trained.agent_core, agent.agent_core
    for old, new in zip(source.built.networks, target.built.networks):
        if type(old.module) is not type(new.module):
            raise UserError(
                f"{agent.name} builds a {type(new.module).__name__} where the trained agent has a "
                f"{type(old.module).__name__}. Build networks that are new after all others."
            )
        transfer.network(old, new)
    # Such as the scale of the rewards, in which the critic's values are.
    for before, now in zip(source.feeds_transforms, target.feeds_transforms):
        if type(before) is type(now):
            now.restore(copy.deepcopy(before.state()))
    are_all = len(source.built.networks) == len(target.built.networks)
    return ["all networks" if are_all else "the networks that both have"]


def _take_actor(trained: Agent, agent: Agent, transfer: Transfer, keeps_log_std: bool) -> list[str]:
    (old,), (new,) = trained.agent_core.built.actors, agent.agent_core.built.actors
    has_tanh = new.module.form.has_tanh
    if agent.interface.action.bounded.any() and old.module.form.has_tanh != has_tanh:
        raise UserError(
            f"Only {agent.name if has_tanh else trained.name} puts bounded actions through tanh, "
            f"so the same weights would act otherwise. Train the first with squash_mean={has_tanh}."
        )
    transfer.actor(old, new, None if keeps_log_std else MIN_LOG_STD)
    return ["the actor"]


def _take_encoder(
    trained: Agent, agent: Agent, transfer: Transfer, other_actions: str | None
) -> list[str]:
    """Every network of the new agent gets the encoder with which the trained one acts."""
    built = trained.agent_core.built
    old = built.actors[0].torso if built.actors else built.torsos[0]
    torsos = [torso for torso in agent.agent_core.built.torsos if _has_encoder(torso)]
    why = f"The actions differ: {other_actions}" if other_actions else "They act in other ways"
    if not old or not _has_encoder(old) or not torsos:
        raise UserError(
            f"{agent.name} could take only the encoder of {trained.name}. {why}. But a custom "
            "Q-network or actor has no encoder apart. Pass one as network=."
        )
    takes_memory = (
        all(getattr(trained.config, n) == getattr(agent.config, n) for n in inheritance.OF_MEMORY)
        and bool(trained.factories["cell"]) == bool(agent.factories["cell"])
        and not (other_actions and agent.config.feed_previous)
    )
    for torso in torsos:
        transfer.network(old, torso, () if takes_memory else [MEMORY])
    taken = ["the encoder"] * transfer.took_encoder_weights
    taken += ["the memory"] * bool(takes_memory and old.module.memory_size)
    if not taken and not agent.agent_core.preprocessor.variables:
        raise UserError(
            f"{agent.name} could take only the encoder of {trained.name}. {why}. But that encoder "
            "has no weights and no normalizer, so build a new agent."
        )
    return taken


def _has_encoder(torso: Any) -> bool:
    return not isinstance(torso.module.slots[0], CustomSlot)


def _freeze_encoder(agent: Agent, transfer: Transfer) -> None:
    if not transfer.took_encoder_weights:
        raise UserError(
            "freeze_encoder finds no encoder with weights. The default one has them for images, "
            "sets, graphs and text. In a custom Q-network or actor, set layer.trainable yourself."
        )
    transfer.freeze_encoders()
    agent.agent_core.follow_layers()


def _report(
    trained: Agent,
    agent: Agent,
    scope: Scope,
    taken: list[str],
    inputs: InputMap,
    other_actions: str | None,
) -> None:
    """It is a warning if the agent does not act as the trained one, and the caller may think so."""
    if agent.agent_core.preprocessor.variables:
        taken = [*taken, "the normalizer"]
    new = {Scope.ACTOR: ["any critic"], Scope.ENCODER: ["the hidden and output layers"]}
    lists: Mapping[str, list[str]] = {
        "Taken": taken,
        "New": new.get(scope, []),
        "New inputs, with no effect yet": inputs.added(),
        "Dropped": inputs.dropped(),
    }
    parts = [f"{title}: {', '.join(items)}." for title, items in lists.items() if items]
    if other_actions:
        parts.append(f"The actions differ: {other_actions}.")
    level = logging.WARNING if scope is Scope.ENCODER or inputs.dropped() else logging.INFO
    _log.log(level, f"Warm start of {agent.name} from {trained.name}. {' '.join(parts)}")
