"""An `AgentCore` as plain values and arrays, and back. docs/reference/formats.md has the keys."""

import dataclasses
import hashlib
import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfagents_lite.errors import DivergedError, UserError
from tfagents_lite.learners.agent_core import AgentCore
from tfagents_lite.networks import actions
from tfagents_lite.networks.heads.custom import CustomCriticHead
from tfagents_lite.networks.inputs import Inputs
from tfagents_lite.networks.preprocessor import PreprocessingOptions
from tfagents_lite.networks.tracking import Network, all_layers, held_by
from tfagents_lite.networks.user_modules import UserModule
from tfagents_lite.parts.schedule import Counters
from tfagents_lite.runtime.seeding import SeedStream
from tfagents_lite.runtime.variable_watcher import unwatched
from tfagents_lite.specs.frames import Frame
from tfagents_lite.specs.layout import describe
from tfagents_lite.transforms.transform import name_of

USERS_KIND = "custom"


def kind_of(algorithm: type) -> str:
    name = algorithm.__name__.lower()
    is_ours = algorithm.__module__.startswith("tfagents_lite.algorithms.")
    return name if is_ours else USERS_KIND


def description(agent_core: AgentCore) -> dict[str, Any]:
    """What it takes to build an agent again, but for the user's code."""
    spec, interface = agent_core.spec, agent_core.interface
    code = {"algorithm": spec.algorithm, **spec.factories}
    return {
        "kind": kind_of(spec.algorithm),
        "algorithm": agent_core.name,
        "config": dataclasses.asdict(spec.config),
        "observation": describe(interface.observation_spec),
        "action": describe(interface.action.spec),
        "state": describe(interface.central.spec) if interface.central else None,
        "factories": [name for name, factory in spec.factories.items() if factory],
        "references": {  # Only ever shown, as a reminder of what to pass again.
            name: vars(item)["reference"]
            for name, item in code.items()
            if "reference" in getattr(item, "__dict__", ())
        },
        "implied_settings": {},  # What an older release did for the settings that it lacked.
        "given": sorted(agent_core.given),
        "seed": spec.seed,
        "transforms": list(map(name_of, agent_core.users_transforms)),
        "rules": agent_core.preprocessor.options._asdict(),
    }


def preprocessing_of(stored: dict[str, Any]) -> PreprocessingOptions:
    return PreprocessingOptions(**stored["rules"])


def summary(agent_core: AgentCore) -> dict[str, Any]:
    """Plain settings that tell an agent from one that is more than another seed of it."""
    found = dataclasses.asdict(agent_core.spec.config)
    found |= {"agent": agent_core.name, "weights": agent_core.graph.weights.size}
    for name, model in agent_core.built.users_models.items():
        found[f"{name} model"] = f"{type(model).__name__} {_digest(_outline(model))}"
    if agent_core.spec.factories["optimizer"]:
        optimizer = agent_core.built.optimizers[0].users_optimizer
        found["optimizer"] = f"{type(optimizer).__name__} {_digest(_settings(optimizer))}"
    if agent_core.users_transforms:
        found["transforms"] = list(map(name_of, agent_core.users_transforms))
    return found


def _outline(model: Any) -> list[Any]:
    """The kinds and plain settings of a model's layers and modules."""
    modules = [item for item in held_by(model) if isinstance(item, tf.Module)]
    return [[type(item).__name__, _settings(item)] for item in (*modules, *all_layers(model))]


def _settings(item: Any) -> Any:
    """Names and seeds differ from run to run, so they are left out."""
    if isinstance(item, bool | int | float | str):
        return item
    if isinstance(item, list | tuple):
        return [_settings(entry) for entry in item if isinstance(entry, bool | int | float | str)]
    if not isinstance(item, dict):
        is_optimizer = hasattr(item, "apply_gradients")
        item = item.get_config() if is_optimizer else vars(item)
    # tf_keras gives a learning rate as a NumPy number.
    item = {k: v.item() if isinstance(v, np.number) else v for k, v in item.items()}
    return {
        key: getattr(value, "__name__", None) or _settings(value)
        for key, value in item.items()
        if isinstance(key, str)
        and not key.startswith("_")
        and key not in ("name", "seed", "built", "trainable", "input_names", "output_names")
        and (
            isinstance(value, bool | int | float | str | tuple | dict) or hasattr(value, "__name__")
        )
    }


def _digest(settings: Any) -> str:
    return hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:6]


def read(variables: Sequence[tf.Variable]) -> list[np.ndarray]:
    with unwatched():
        return [np.asarray(variable.numpy()) for variable in variables]


def assign(variables: Sequence[tf.Variable], values: Sequence[np.ndarray], what: str) -> None:
    for position, (variable, value) in enumerate(zip(variables, values)):
        if variable.shape != np.shape(value):
            raise UserError(
                f"The {what} do not fit this network: number {position}, {variable.name!r}, has "
                f"shape {variable.shape}, but the given one has {np.shape(value)}."
            )
    if len(variables) != len(values):
        raise UserError(
            f"The {what} do not fit this network: it has {len(variables)}, not {len(values)}."
        )
    for variable, value in zip(variables, values):
        variable.assign(value)


def optimizer_variables(agent_core: AgentCore) -> list[tf.Variable]:
    return [variable for each in agent_core.built.optimizers for variable in each.variables]


def state(agent_core: AgentCore) -> dict[str, Any]:
    agent_core.follow_layers()
    weights = read(agent_core.variables)
    if not all(np.isfinite(array).all() for array in weights):
        steps = agent_core.counters.steps
        raise DivergedError(f"The weights at step {steps:,} hold NaN or infinity.")
    flags = zip(agent_core.first_trainable, agent_core.layers)
    return {
        "description": description(agent_core),
        "weights": weights,
        "probe": _probe(agent_core),
        "probed_torsos": None,  # All of them.
        "optimizer": read(optimizer_variables(agent_core)),
        "cohorts": [optimizer.cohorts for optimizer in agent_core.built.optimizers],
        "toggled": [
            [i, layer.trainable] for i, (was, layer) in enumerate(flags) if layer.trainable != was
        ],
        "counters": dataclasses.asdict(agent_core.counters),
        "random": agent_core.rng.bit_generator.state,
        "transforms": [transform.state() for transform in agent_core.users_transforms],
        "feeds_transforms": [transform.state() for transform in agent_core.feeds_transforms],
        "hindsight": agent_core.hindsight and agent_core.hindsight.state(),
        "cost_penalty": agent_core.cost_penalty and agent_core.cost_penalty.state(),
    }


def restore(agent_core: AgentCore, stored: dict[str, Any]) -> None:
    described = stored["description"]
    restore_weights(agent_core, stored)
    if stored["toggled"]:
        _restore_trainable(agent_core, dict(stored["toggled"]))
    if ("optimizer" in described["factories"]) == bool(agent_core.spec.factories["optimizer"]):
        for optimizer, cohorts in zip(agent_core.built.optimizers, stored["cohorts"]):
            if cohorts != optimizer.cohorts:
                optimizer.set_cohorts(cohorts)
                agent_core.forget_programs()
        assign(optimizer_variables(agent_core), stored["optimizer"], "optimizer's variables")
        for optimizer in agent_core.built.optimizers:
            optimizer.follow_layers()  # The factory may now leave more layers unfrozen.
    agent_core.counters = Counters(**stored["counters"])
    agent_core.rng.bit_generator.state = stored["random"]
    names = list(map(name_of, agent_core.users_transforms))
    if names and names != described["transforms"]:
        was = described["transforms"]
        raise UserError(f"The transforms are {names}, but the stored ones are {was}.")
    for transform, its_state in zip(agent_core.users_transforms, stored["transforms"]):
        transform.restore(its_state)
    for transform, its_state in zip(agent_core.feeds_transforms, stored["feeds_transforms"]):
        transform.restore(its_state)
    if agent_core.hindsight:
        agent_core.hindsight.restore(stored["hindsight"])
    if agent_core.cost_penalty and stored["cost_penalty"]:
        agent_core.cost_penalty.restore(stored["cost_penalty"])


def restore_weights(agent_core: AgentCore, stored: dict[str, Any]) -> None:
    """Takes the weights, and with them the way in which they read inputs."""
    before = read(agent_core.variables)
    preprocessing = agent_core.preprocessor.options
    assign(agent_core.variables, stored["weights"], "weights")
    agent_core.set_preprocessing(preprocessing_of(stored["description"]))
    probe = _probe(agent_core, stored["probed_torsos"])
    expected = stored["probe"]
    is_same = probe.shape == expected.shape and np.allclose(
        probe, expected, rtol=1e-2, atol=1e-3, equal_nan=True
    )
    if not is_same and not agent_core.policy_spec.draws:
        assign(agent_core.variables, before, "weights")
        agent_core.set_preprocessing(preprocessing)
        raise UserError(
            "This network is not the stored one: with the same weights it gives other features."
        )


def _restore_trainable(agent_core: AgentCore, toggled: dict[int, bool]) -> None:
    """Keras passes the flag on to inner layers, so outer ones are set first."""
    wanted = [toggled.get(i, flag) for i, flag in enumerate(agent_core.first_trainable)]
    for layer, flag in zip(agent_core.layers, wanted):
        if layer.trainable != flag:
            layer.trainable = flag


def _probe(agent_core: AgentCore, torso_count: int | None = None) -> np.ndarray:
    """What the user's networks make of a fixed observation, to recognize them by."""
    torsos = [
        torso
        for torso in agent_core.built.torsos[:torso_count]
        if any(isinstance(p, UserModule) and p.name != "memory" for p in held_by(torso.module))
    ]
    preprocessor = agent_core.preprocessor
    frames = preprocessor.example()._replace(
        memory=tf.zeros((2, agent_core.policy_spec.memory_size))
    )
    inputs = Inputs(frames, _ProbePreprocessor(preprocessor), SeedStream())  # type: ignore[arg-type]
    with unwatched():
        return np.hstack(
            [custom_features(agent_core, torso, inputs) for torso in torsos] or [np.zeros(0)]
        )


def custom_features(agent_core: AgentCore, torso: Network[Any], inputs: Inputs) -> tf.Tensor:
    """Returns a torso's outputs, or a custom critic's value for a fixed action."""
    head = next((network for network in agent_core.built.networks if network.torso is torso), None)
    if not head or not isinstance(head.module, CustomCriticHead):
        return torso(inputs).vector
    layout = agent_core.interface.action
    vector = [0.0] * layout.num_discrete + [0.5] * layout.num_continuous
    action = actions.from_vectors(layout, tf.constant([vector] * 2))
    return head(inputs, action).of(action)[:, None]


class _ProbePreprocessor:
    """Stands in for a `Preprocessor`, and puts a fixed wave in the place of each leaf of floats."""

    def __init__(self, preprocessor: Any) -> None:
        self.is_raw = preprocessor.is_raw
        self._preprocessor = preprocessor

    def read(self, frames: Frame, reading: Any) -> Any:
        def wave_like(leaf: tf.Tensor | None) -> tf.Tensor | None:
            if leaf is None or not leaf.dtype.is_floating:
                return leaf
            wave = np.cos(np.arange(leaf.shape.num_elements())).reshape(leaf.shape) ** 2
            return tf.constant(wave, leaf.dtype)

        return tf.nest.map_structure(wave_like, self._preprocessor.read(frames, reading))
