"""Copies weights from a trained agent into a new one, matching them by what they mean."""

from collections.abc import Container, Hashable
from typing import Any

import numpy as np

from tfagents_lite.agents.serialization import read
from tfagents_lite.errors import UserError
from tfagents_lite.learners.agent_core import AgentCore
from tfagents_lite.networks.tracking import Network, all_layers, held_by
from tfagents_lite.runtime.keras_versions import is_variable
from tfagents_lite.training.warm_start.input_map import Entry, InputMap
from tfagents_lite.training.warm_start.probe import check_same_features
from tfagents_lite.training.warm_start.weight_table import (
    LEAF,
    LOG_STD,
    MEMORY,
    OUTPUT,
    Features,
    Key,
    WeightTable,
)

# A normalizer's entry that has counted this many observations is moved by no further one.
FROZEN_COUNT = 1e30
UNFROZEN_COUNT = 1e6


class Transfer:
    """Copies parts of `source` into `target`. An input that only `target` has gets no weight."""

    def __init__(self, source: AgentCore, target: AgentCore, observations: InputMap) -> None:
        self._source = source
        self._target = target
        self._maps = {"observation": observations}
        if (old := source.interface.central) and (new := target.interface.central):
            self._maps["state"] = InputMap(old, new, lenient=True)  # It changes no action.
        self._encoders: list[Any] = []  # Those of `target` that have got weights.

    def normalizer(self, freeze: bool) -> None:
        """Copies the statistics of every input that is kept. Call it before the other methods."""
        self._target.set_preprocessing(self._source.preprocessor.options)
        known = _statistics(self._source)
        for name, (variable, entries) in _statistics(self._target).items():
            if name not in known:
                continue
            old_variable, old_entries = known[name]
            old, values = (array.copy() for array in read([old_variable, variable]))
            if old.ndim == 2:  # The counts, means and variances.
                old[0, old[0] >= FROZEN_COUNT] = UNFROZEN_COUNT
                old[0, (old[0] > 0) & freeze] = FROZEN_COUNT
            old_places, places = self._match(old_entries, entries)
            values[..., places] = old[..., old_places]
            variable.assign(values)

    def network(self, old: Network[Any], new: Network[Any], skip: Container[str] = ()) -> None:
        """Copies one network without its torso, less the kinds of variable in `skip`."""
        for variable, values in self._aligned(old, new, skip).values():
            _assign(variable, values)
        if new in self._target.built.torsos:
            check_same_features(self._source, old, self._target, new, self._maps["observation"])

    def actor(self, old: Network[Any], new: Network[Any], min_log_std: float | None) -> None:
        """Copies an actor, whose log std may be a variable in one and an output in the other.

        With a `min_log_std` of None, the new actor keeps its own.
        """
        assert old.torso and new.torso
        self.network(old.torso, new.torso)
        old_variables = WeightTable(old).variables
        log_stds = {
            key[1]: np.maximum(read([variable])[0], min_log_std)
            for key, variable in old_variables.items()
            if key[0] == LOG_STD and min_log_std is not None
        }
        for key, variable in WeightTable(new).variables.items():
            if key[0] == LOG_STD and key[1] in log_stds:
                variable.assign(log_stds[key[1]])
        for key, (variable, values) in self._aligned(old, new, [LOG_STD]).items():
            if key[0] == OUTPUT:
                values = _fit_outputs(values, read([variable])[0], log_stds.get(key[1]))
            _assign(variable, values)

    @property
    def took_encoder_weights(self) -> bool:
        return any(map(_has_weights, self._encoders))

    def freeze_encoders(self) -> None:
        """Stops the encoders that were copied from learning."""
        for encoder in self._encoders:
            for layer in all_layers(encoder):
                layer.trainable = False
            if any(is_variable(item) and item.trainable for item in held_by(encoder)):
                raise UserError("freeze_encoder freezes Keras layers, but not a bare tf.Variable.")

    def _aligned(
        self, old: Network[Any], new: Network[Any], skip: Container[str]
    ) -> dict[Key, tuple[Any, np.ndarray]]:
        """Pairs each variable of `new` that has a partner with its values, in the new rows."""
        before, now = WeightTable(old), WeightTable(new)
        moved = [list(map(self._translate, features)) for features in before.opaque_inputs]
        if MEMORY not in skip and moved != now.opaque_inputs:
            raise UserError(
                "The observation has changed, and a custom cell, a custom model or a linear model "
                "reads its features directly. warm_start cannot tell which weights belong to which."
            )
        old_keys = {self._translate_key(key): key for key in before.variables}
        pairs = {}
        for key in (key for key in [*now.variables, *old_keys] if key and key[0] not in skip):
            if key in now.variables and key in old_keys:
                (values,) = read([before.variables[old_keys[key]]])
                if key in now.rows and key in before.rows:
                    values = self._with_new_rows(values, before.rows[key], now.rows[key])
                pairs[key] = now.variables[key], values
            elif key[0] != LEAF:
                raise UserError(
                    f"The trained network has {len(before.variables)} variables, and the new one "
                    f"{len(now.variables)}. Build both with the same code."
                )
        if new in self._target.built.torsos:
            kept = {key[1:3] for key in pairs if key[0] == LEAF}
            self._encoders += [leaf for name, leaf in now.leaf_encoders.items() if name in kept]
            self._encoders += filter(None, (getattr(s, "custom", None) for s in new.module.slots))
        return pairs

    def _with_new_rows(
        self, kernel: np.ndarray, before: list[Features], now: list[Features]
    ) -> np.ndarray:
        """The rows after the features read something else, such as the action, and stay last."""
        matches = [self._match(*pair) for pair in zip(before, now)]
        if any(match != matches[0] for match in matches):
            raise UserError("Slots that share a network need the same entries in moved.")
        old_rows, rows = matches[0]
        moved = np.zeros((len(now[0]), kernel.shape[1]), kernel.dtype)
        moved[rows] = kernel[old_rows]
        return np.concatenate([moved, kernel[len(before[0]) :]])

    def _match(self, before: Features, now: Features) -> tuple[list[int], list[int]]:
        """Returns the old and the new positions of the features that both have."""
        places = {feature: place for place, feature in enumerate(now)}
        found = [places.get(self._translate(feature)) for feature in before]
        kept = {old: new for old, new in enumerate(found) if new is not None}
        return list(kept), list(kept.values())

    def _translate(self, feature: Hashable) -> Hashable:
        """Returns what the new agent calls an old feature, or None if it is dropped."""
        if not isinstance(feature, Entry):
            return feature
        inputs = self._maps.get(feature.root)
        place = inputs.locate(feature.leaf, feature.number) if inputs else None
        return place and Entry(feature.root, *place, feature.value)

    def _translate_key(self, key: Key) -> Key | None:
        if key[0] != LEAF:
            return key
        _, root, leaf, number = key
        name = self._maps[root].leaves.get(leaf) if root in self._maps else None
        return None if name is None else (LEAF, root, name, number)


def _statistics(agent_core: AgentCore) -> dict[str, tuple[Any, Features]]:
    """The normalizer's variables by name, each with the inputs that its last axis covers."""
    return {
        variable.name: (variable, [Entry(*place) for place in places])
        for variable, places in agent_core.preprocessor.variable_inputs()
    }


def _has_weights(encoder: Any) -> bool:
    return any(is_variable(item) or getattr(item, "weights", ()) for item in held_by(encoder))


def _fit_outputs(old: np.ndarray, new: np.ndarray, log_std: np.ndarray | None) -> np.ndarray:
    """An actor's outputs are the logits, the means and, for some algorithms, the log stds."""
    if old.shape[:-1] != new.shape[:-1]:
        return old
    shared = min(old.shape[-1], new.shape[-1])
    values = new.copy()
    values[..., :shared] = old[..., :shared]
    if new.shape[-1] > shared and log_std is not None:
        values[..., shared:] = log_std if new.ndim == 1 else 0
    return values


def _assign(variable: Any, values: np.ndarray) -> None:
    if variable.shape != values.shape:
        raise UserError(
            f"The trained weights do not fit: {variable.name!r} has shape {variable.shape}, but "
            f"had {values.shape}. A custom network must keep its shapes."
        )
    variable.assign(values)
