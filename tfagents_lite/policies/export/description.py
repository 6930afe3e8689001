"""What an export says of itself, as JSON: inputs, outputs, bounds, mask order and state size.

JSON has no infinity, and browsers refuse Python's spelling of it. So a missing bound is null.
"""

import json
from typing import Any

import numpy as np
import tensorflow as tf

import tfagents_lite
from tfagents_lite.errors import UserError
from tfagents_lite.policies.export import names
from tfagents_lite.policies.export.bounds import Bounds, column_bounds
from tfagents_lite.specs.interface import Interface
from tfagents_lite.specs.layout import describe
from tfagents_lite.specs.spaces import from_description

VERSION = 1  # Raise it only if older readers would misread the description.


def describe_export(module: tf.Module, interface: Interface) -> str:
    """Returns the description of a `greedy_module`."""
    bounds = dict(zip(names.observation_names(interface), column_bounds(interface.observation)))
    bounds |= zip(names.action_names(interface), column_bounds(interface.action))
    inputs = {spec.name: spec for spec in module.act.input_signature}
    outputs = module.act.get_concrete_function().structured_outputs
    description = {
        "version": VERSION,
        "written_by": f"tfagents_lite {tfagents_lite.__version__}",
        "inputs": {name: _tensor(spec, bounds.get(name)) for name, spec in inputs.items()},
        "outputs": {name: _tensor(outputs[name], bounds.get(name)) for name in sorted(outputs)},
        "mask": _mask_order(interface) if names.MASK in inputs else [],
        "state_size": inputs[names.STATE].shape[1] if names.STATE in inputs else 0,
        "observation_space": describe(interface.observation_spec),
        "action_space": describe(interface.action.spec),
    }
    if interface.action.depends_on:
        description |= {"depends_on": list(interface.action.depends_on)}
        description |= {"mask_tables": _mask_tables(interface) if names.MASK in inputs else []}
    return json.dumps(_without_infinity(description), allow_nan=False)


def described_interface(text: str) -> Interface:
    """Returns the spaces that a description holds."""
    description = json.loads(text, object_hook=_with_infinity)
    if description["version"] > VERSION:
        raise UserError(f"{description['written_by']} wrote it, which is newer. Upgrade to that.")
    spaces = (description["observation_space"], description["action_space"])
    interface = Interface(*map(from_description, spaces))
    return interface.with_dependencies(description.get("depends_on", ()))


def _tensor(tensor: Any, bounds: Bounds | None) -> dict[str, Any]:
    entry = {"dtype": tensor.dtype.name, "shape": tensor.shape.as_list()}
    if bounds:
        for key, bound in (("low", np.asarray(bounds.low)), ("high", np.asarray(bounds.high))):
            entry[key] = bound.flat[0].item() if np.unique(bound).size == 1 else bound.tolist()
    return entry


def _mask_order(interface: Interface) -> list[dict[str, Any]]:
    """One entry for each discrete choice, which says where its options are in the mask."""
    layout = interface.action
    entries: list[dict[str, Any]] = []
    for name, leaf, scale in zip(names.action_names(interface), layout.leaves, layout.scales):
        for index in () if scale else np.ndindex(leaf.shape):
            entries.append(
                {
                    "output": name,
                    "index": list(index),
                    "offset": int(layout.offsets[len(entries)]),
                    "size": int(leaf.n[index]),
                    "start": int(leaf.start[index]),
                }
            )
    return entries


def _mask_tables(interface: Interface) -> list[dict[str, Any]]:
    """Where each dependent leaf's table lies in the mask, and which outputs index it."""
    outputs, dependencies = names.action_names(interface), interface.action.dependencies
    assert dependencies
    return [
        {
            "axes": [outputs[i] for i in (*dependencies.axes[leaf], leaf)],
            "shape": list(dependencies.table_shape(leaf)),
            "offset": span.start,
        }
        for leaf, span in dependencies.tables.items()
    ]


def _without_infinity(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_infinity(child) for key, child in value.items()}
    if isinstance(value, list):
        return [_without_infinity(child) for child in value]
    return None if value in (-np.inf, np.inf) else value


def _with_infinity(entry: dict[str, Any]) -> dict[str, Any]:
    if entry.get("kind") == "box":
        for key, missing in (("low", -np.inf), ("high", np.inf)):
            bound = np.array(entry[key], float)  # None becomes NaN.
            entry[key] = np.where(np.isnan(bound), missing, bound)
    return entry
