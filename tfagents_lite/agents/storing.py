"""An assembly as plain values and arrays, and back. docs/format.md describes the keys."""

import dataclasses
import hashlib
import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfagents_lite.agents import transforms
from tfagents_lite.agents.assembly import Assembly
from tfagents_lite.agents.configs import CONFIGS
from tfagents_lite.agents.schedule import Counters
from tfagents_lite.errors import DivergedError, UserError
from tfagents_lite.networks import actions
from tfagents_lite.networks.custom import UserModule
from tfagents_lite.networks.inputs import Inputs, Rules
from tfagents_lite.networks.seeding import Draws
from tfagents_lite.networks.tracking import Network, all_layers, held_by
from tfagents_lite.networks.watching import unwatched
from tfagents_lite.networks.whole import WholeCriticHead
from tfagents_lite.specs.frames import Frame
from tfagents_lite.specs.layout import describe

USERS_KIND = "custom"
RULES_OF_FORMAT_1 = Rules(normalize_on_request=False, keep_ids=False)


def kind_of(algorithm: type) -> str:
    name = algorithm.__name__.lower()
    is_ours = algorithm.__module__.startswith("tfagents_lite.algorithms.") and name in CONFIGS
    return name if is_ours else USERS_KIND


def description(assembly: Assembly) -> dict[str, Any]:
    """What it takes to build an agent again, but for the user's code."""
    recipe, interface = assembly.recipe, assembly.interface
    code = {"algorithm": recipe.algorithm, **recipe.factories}
    return {
        "kind": kind_of(recipe.algorithm),
        "algorithm": assembly.name,
        "config": dataclasses.asdict(recipe.config),
        "observation": describe(interface.observation_spec),
        "action": describe(interface.action.spec),
        "state": describe(interface.central.spec) if interface.central else None,
        "factories": [name for name, factory in recipe.factories.items() if factory],
        "references": {  # Only ever shown, as a reminder of what to pass again.
            name: vars(item)["reference"]
            for name, item in code.items()
            if "reference" in getattr(item, "__dict__", ())
        },
        "given": sorted(assembly.given),
        "seed": recipe.seed,
        "transforms": list(map(transforms.name_of, assembly.users_transforms)),
        "rules": assembly.reader.rules._asdict(),
    }


def rules_of(stored: dict[str, Any]) -> Rules:
    return Rules(**stored["rules"]) if "rules" in stored else RULES_OF_FORMAT_1


def summary(assembly: Assembly) -> dict[str, Any]:
    """Plain settings that tell an agent from one that is more than another seed of it."""
    found = dataclasses.asdict(assembly.recipe.config)
    found |= {"agent": assembly.name, "weights": assembly.graph.weights.size}
    for name, model in assembly.built.users_models.items():
        found[f"{name} model"] = f"{type(model).__name__} {_digest(_outline(model))}"
    if assembly.recipe.factories["optimizer"]:
        optimizer = assembly.built.optimizers[0].users_optimizer
        found["optimizer"] = f"{type(optimizer).__name__} {_digest(_settings(optimizer))}"
    if assembly.users_transforms:
        found["transforms"] = list(map(transforms.name_of, assembly.users_transforms))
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


def optimizer_variables(assembly: Assembly) -> list[tf.Variable]:
    return [variable for own in assembly.built.optimizers for variable in own.variables]


def state(assembly: Assembly) -> dict[str, Any]:
    assembly.follow_layers()
    weights = read(assembly.variables)
    if not all(np.isfinite(array).all() for array in weights):
        steps = assembly.counters.steps
        raise DivergedError(f"The weights at step {steps:,} hold NaN or infinity.")
    flags = zip(assembly.first_trainable, assembly.layers)
    return {
        "description": description(assembly),
        "weights": weights,
        "probe": _probe(assembly),
        "optimizer": read(optimizer_variables(assembly)),
        "cohorts": [optimizer.cohorts for optimizer in assembly.built.optimizers],
        "toggled": [
            [i, own.trainable] for i, (was, own) in enumerate(flags) if own.trainable != was
        ],
        "counters": dataclasses.asdict(assembly.counters),
        "random": assembly.rng.bit_generator.state,
        "transforms": [transform.state() for transform in assembly.users_transforms],
        "feeds_transforms": [transform.state() for transform in assembly.feeds_transforms],
        "hindsight": assembly.hindsight and assembly.hindsight.state(),
    }


def restore(assembly: Assembly, stored: dict[str, Any]) -> None:
    described = stored["description"]
    restore_weights(assembly, stored)
    if stored.get("toggled"):
        _restore_trainable(assembly, dict(stored["toggled"]))
    if ("optimizer" in described["factories"]) == bool(assembly.recipe.factories["optimizer"]):
        for optimizer, cohorts in zip(assembly.built.optimizers, stored.get("cohorts", [])):
            if cohorts != optimizer.cohorts:
                optimizer.set_cohorts(cohorts)
                assembly.forget_programs()
        assign(optimizer_variables(assembly), stored["optimizer"], "optimizer's variables")
        for optimizer in assembly.built.optimizers:
            optimizer.follow_layers()  # The factory may now leave more layers unfrozen.
    assembly.counters = Counters(**stored["counters"])
    assembly.rng.bit_generator.state = stored["random"]
    names = list(map(transforms.name_of, assembly.users_transforms))
    if names and names != described.get("transforms", []):
        was = described.get("transforms", [])
        raise UserError(f"The transforms are {names}, but the stored ones are {was}.")
    for transform, own in zip(assembly.users_transforms, stored.get("transforms", [])):
        transform.restore(own)
    _restore_feeds_transforms(assembly, stored)
    if assembly.hindsight:
        assembly.hindsight.restore(stored["hindsight"])


def restore_weights(assembly: Assembly, stored: dict[str, Any]) -> None:
    """Takes the weights, and with them the way in which they read inputs."""
    before = read(assembly.variables)
    rules = assembly.reader.rules
    assign(assembly.variables, stored["weights"], "weights")
    assembly.set_rules(rules_of(stored["description"]))
    probe = _probe(assembly, first_only="rules" not in stored["description"])
    expected = stored["probe"]
    is_same = probe.shape == expected.shape and np.allclose(
        probe, expected, rtol=1e-2, atol=1e-3, equal_nan=True
    )
    if not is_same and not assembly.traits.draws:
        assign(assembly.variables, before, "weights")
        assembly.set_rules(rules)
        raise UserError(
            "This network is not the stored one: with the same weights it gives other features."
        )


def _restore_feeds_transforms(assembly: Assembly, stored: dict[str, Any]) -> None:
    states: list[Any] = (
        stored["feeds_transforms"] if "feeds_transforms" in stored else [stored.get("rewards")]
    )
    for transform, own in zip(assembly.feeds_transforms, states):
        transform.restore(own)


def _restore_trainable(assembly: Assembly, toggled: dict[int, bool]) -> None:
    """Keras passes the flag on to inner layers, so outer ones are set first."""
    wanted = [toggled.get(i, flag) for i, flag in enumerate(assembly.first_trainable)]
    for layer, flag in zip(assembly.layers, wanted):
        if layer.trainable != flag:
            layer.trainable = flag


def _probe(assembly: Assembly, first_only: bool = False) -> np.ndarray:
    """What the user's networks make of a made-up observation, to recognise them by.

    Format 1 held only the first torso's.
    """
    torsos = [
        torso
        for torso in assembly.built.torsos[: 1 if first_only else None]
        if any(isinstance(p, UserModule) and p.name != "memory" for p in held_by(torso.module))
    ]
    reader = assembly.reader
    frames = reader.example()._replace(memory=tf.zeros((2, assembly.traits.memory_size)))
    inputs = Inputs(frames, _MadeUp(reader), Draws())  # type: ignore[arg-type]
    with unwatched():
        return np.hstack([_features(assembly, torso, inputs) for torso in torsos] or [np.zeros(0)])


def _features(assembly: Assembly, torso: Network[Any], inputs: Inputs) -> tf.Tensor:
    head = next((network for network in assembly.built.networks if network.torso is torso), None)
    if not head or not isinstance(head.module, WholeCriticHead):
        return torso(inputs).vector
    layout = assembly.interface.action
    vector = [0.0] * layout.components + [0.5] * layout.numbers
    action = actions.from_vectors(layout, tf.constant([vector] * 2))
    return head(inputs, action).of(action)[:, None]


class _MadeUp:
    """Reads like a reader, but puts a fixed wave in the place of each leaf of floats."""

    def __init__(self, reader: Any) -> None:
        self.is_raw = reader.is_raw
        self._reader = reader

    def read(self, frames: Frame, reading: Any) -> Any:
        def made_up(leaf: tf.Tensor | None) -> tf.Tensor | None:
            if leaf is None or not leaf.dtype.is_floating:
                return leaf
            wave = np.cos(np.arange(leaf.shape.num_elements())).reshape(leaf.shape) ** 2
            return tf.constant(wave, leaf.dtype)

        return tf.nest.map_structure(made_up, self._reader.read(frames, reading))
