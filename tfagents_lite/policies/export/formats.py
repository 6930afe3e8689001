"""A greedy policy as a file that runs without this toolkit."""

import re
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tfagents_lite.errors import UserError
from tfagents_lite.networks.actions import leaves_of, to_environment
from tfagents_lite.policies.inspection import in_reward_units
from tfagents_lite.policies.noise import noise_size
from tfagents_lite.policies.policy import NetworkPolicy, PolicySource
from tfagents_lite.runtime import quiet
from tfagents_lite.runtime.variable_watcher import unwatched
from tfagents_lite.specs import previous_step
from tfagents_lite.specs.actions import ActionLayout
from tfagents_lite.specs.frames import Frame
from tfagents_lite.storage import files
from tfagents_lite.storage.paths import PathLike, local_path

_OTHER_FORMATS = (".onnx", ".h5", ".hdf5", ".keras", ".pb", ".pt", ".pth", ".pkl", ".zip", ".npz")


def _names(root: str, names: list[str]) -> list[str]:
    """Joins paths with underscores: observation["arm"][0] is observation_arm_0."""
    rooted = [name if name.split("/")[0] == root else f"{root}/{name}" for name in names]
    plain = [re.sub(r"[^A-Za-z0-9]", "_", name) for name in rooted]
    lowered = [name.lower() for name in plain]
    return [n if lowered.count(n.lower()) == 1 else f"{n}_{i}" for i, n in enumerate(plain)]


def _input_specs(source: PolicySource, rows: int | None, masked: bool) -> list[tf.TensorSpec]:
    interface = source.interface
    policy_spec = source.policy_spec
    columns = interface.observation.columns
    names = _names("observation", [column.name for column in columns])
    specs = [
        tf.TensorSpec((rows, *c.shape), c.dtype if c.start is None else tf.int64, name)
        for name, c in zip(names, columns)
    ]
    if masked and interface.action.num_options:
        specs.append(tf.TensorSpec((rows, interface.action.mask_size), tf.bool, "action_mask"))
    if policy_spec.memory_size:
        specs.append(tf.TensorSpec((rows, policy_spec.memory_size), name="state"))
    if policy_spec.feeds_reward:
        specs.append(tf.TensorSpec((rows,), name="reward"))
    return specs


def _frames(source: PolicySource, given: dict[str, tf.Tensor]) -> Frame:
    observation = [
        value if column.start is None else tf.cast(value - np.int64(column.start), tf.int32)
        for column, value in zip(source.interface.observation.columns, given.values())
    ]
    frames = source.graph.policy_function.frames_of(range(len(observation)), observation)
    illegal = tf.zeros((tf.shape(observation[0])[0], source.interface.action.mask_size))
    if "action_mask" in given:
        illegal = 1 - tf.cast(given["action_mask"], tf.float32)
    memory: tf.Tensor = given.get("state", frames.memory)
    if "reward" in given:
        memory = previous_step.with_reward(memory, given["reward"])
    return frames._replace(illegal=illegal, memory=memory)


def _named_leaves(root: str, nest: Any, layout: ActionLayout) -> dict[str, tf.Tensor]:
    if tf.is_tensor(nest):
        return {root: nest}
    names = [root + name.removeprefix("action") for name in _names("action", layout.names)]
    leaves = leaves_of(layout, nest, f"What is shown as {root!r}")
    return {name: leaf for name, leaf in zip(names, leaves) if leaf is not None}


def _signature(source: PolicySource, rows: int | None, masked: bool, shown: list[str]) -> Any:
    layout = source.interface.action
    specs = _input_specs(source, rows, masked)

    def act(*arguments: tf.Tensor) -> dict[str, tf.Tensor]:
        frames = _frames(source, {spec.name: value for spec, value in zip(specs, arguments)})
        count = rows or tf.shape(arguments[0])[0]
        coin = tf.random.uniform((count, 1)) if source.policy_spec.draws else tf.zeros((count, 1))
        noise = tf.concat([tf.zeros((count, noise_size(layout) - 1)), coin], axis=1)
        decisions, show = source.graph.policy_function(frames, noise, tf.zeros(1))
        outputs = _named_leaves("action", to_environment(layout, decisions), layout)
        if source.policy_spec.memory_size:
            outputs["next_state"] = decisions[:, layout.size :]
        values = in_reward_units(show(), source.reward_scale) if shown else {}
        for name in shown:
            outputs |= _named_leaves(name, values[name], layout)
        return outputs

    return tf.function(act, input_signature=specs, autograph=False)


def _format_for(path: Path, asked: str | None) -> str:
    suffix = path.suffix.lower()
    if asked not in (None, "saved_model", "litert"):
        raise UserError(f'format is "saved_model" or "litert", not {asked!r}.')
    if asked is None and suffix in _OTHER_FORMATS:
        raise UserError(
            f"Cannot export as {suffix}. Name a .tflite file for LiteRT, or a folder for a "
            "SavedModel."
        )
    if asked == "saved_model" and suffix == ".tflite":
        raise UserError(f"{path} names a LiteRT file, but format is saved_model. Leave format out.")
    return asked or ("litert" if suffix == ".tflite" else "saved_model")


def export(
    policy: Any,
    path: PathLike,
    *,
    format: str | None = None,
    masked: bool | None = None,
    inspect: bool = False,
) -> None:
    """Writes an agent's greedy policy, to run without this toolkit.

    Args:
        policy: An agent, or its `agent.policy`.
        path: The folder or file to write.
        format: "saved_model" for a folder, or "litert" for one file. Unset: "litert" if the
            path ends in .tflite, and else "saved_model".
        masked: Add an `action_mask` input. By default it does if the agent has seen masks.
        inspect: Add what `policy.inspect` gives to the outputs.
    """
    policy = getattr(policy, "policy", policy)
    if not isinstance(policy, NetworkPolicy) or policy.frozen:
        raise UserError("export takes one agent, or its agent.policy.")
    path = local_path(path, "The export's path")
    format = _format_for(path, format)
    if path.is_file() if format == "saved_model" else path.is_dir():
        kind = "folder" if format == "saved_model" else "file"
        raise UserError(f"{path} exists, and is not the {kind} that {format} needs.")
    source = policy.source
    graph = policy.graph
    if masked is None:
        masked = source.saw_masks or source.interface.masks.declared
    shown = graph.inspector.names(is_frozen=False) if inspect else []
    module = tf.Module()
    module.weights = [*graph.weights.variables, *(graph.inspector.variables if inspect else [])]
    module.act = _signature(source, 1 if format == "litert" else None, masked, shown)
    path.parent.mkdir(parents=True, exist_ok=True)
    with quiet.silenced(), unwatched(), tempfile.TemporaryDirectory() as scratch:
        folder = scratch if format == "litert" else str(path)
        tf.saved_model.save(module, folder, signatures=module.act)
        if format == "litert":
            try:
                content = tf.lite.TFLiteConverter.from_saved_model(scratch).convert()
            except Exception as error:
                raise UserError(
                    "This network uses operations that LiteRT lacks. Export it as saved_model."
                ) from error
            with files.replacing(path) as file:
                file.write(content)
