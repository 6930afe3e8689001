"""A greedy policy as a file that runs without this toolkit."""

import os
import re
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tfagents_lite import quiet
from tfagents_lite.errors import UserError
from tfagents_lite.policies.noise import noise_size
from tfagents_lite.policies.policy import NetworkPolicy
from tfagents_lite.specs.actions import BoxScale


def _names(root: str, names: list[str]) -> list[str]:
    """Joins paths with underscores: observation["arm"][0] is observation_arm_0."""
    rooted = [name if name.split("/")[0] == root else f"{root}/{name}" for name in names]
    plain = [re.sub(r"[^A-Za-z0-9]", "_", name) for name in rooted]
    lowered = [name.lower() for name in plain]
    return [n if lowered.count(n.lower()) == 1 else f"{n}_{i}" for i, n in enumerate(plain)]


def _decode_box(values: tf.Tensor, box: BoxScale) -> tf.Tensor:
    """`BoxScale.decode` in TensorFlow."""
    if box.half_open.any():
        soft = tf.nn.relu(values) + tf.math.log(1 + tf.exp(-tf.abs(values)))
        values = tf.where(box.half_open, soft, values)
    values = values * box.scale.astype(np.float32) + box.shift.astype(np.float32)
    low, high = (np.clip(bound, -3e38, 3e38).astype(np.float32) for bound in (box.low, box.high))
    values = tf.minimum(tf.maximum(tf.round(values) if box.whole else values, low), high)
    return tf.cast(values, tf.int64) if box.whole else values


def _signature(agent: Any, rows: int | None, masked: bool) -> Any:
    interface, graph, layout = agent.interface, agent.graph, agent.interface.action
    columns = interface.observation.columns
    names = _names("observation", [column.name for column in columns])
    specs = [
        tf.TensorSpec((rows, *c.shape), c.dtype if c.start is None else tf.int64, name)
        for name, c in zip(names, columns)
    ]
    if masked:
        specs.append(tf.TensorSpec((rows, layout.choices), tf.bool, "action_mask"))
    if agent.traits.memory_size:
        specs.append(tf.TensorSpec((rows, agent.traits.memory_size), name="state"))
    if agent.traits.feeds_reward:
        specs.append(tf.TensorSpec((rows,), name="reward"))

    def act(*arguments: tf.Tensor) -> dict[str, tf.Tensor]:
        given = {spec.name: value for spec, value in zip(specs, arguments)}
        frames = {
            i: value if c.start is None else tf.cast(value - np.int64(c.start), tf.int32)
            for i, (c, value) in enumerate(zip(columns, arguments))
        }
        count = rows or tf.shape(arguments[0])[0]
        if layout.choices:
            legal = given["action_mask"] if masked else tf.ones((count, layout.choices), tf.bool)
            frames[len(columns)] = 1 - tf.cast(legal, tf.float32)
        if agent.traits.memory_size:
            frames[len(columns) + 1] = given["state"]
        if agent.traits.feeds_reward:
            parts = [given["state"][:, :-1], given["reward"][:, None]]
            frames[len(columns) + 1] = tf.concat(parts, axis=1)
        noise = tf.zeros((count, noise_size(layout)))
        decisions = graph.decide(graph.complete(frames), noise, tf.zeros(1))
        outputs = {"next_state": decisions[:, layout.size :]} if agent.traits.memory_size else {}
        leaves = zip(_names("action", layout.names), layout.leaves, layout.spans, layout.scales)
        for name, leaf, span, box in leaves:
            values = decisions[:, span]
            values = (
                _decode_box(values, box) if box else tf.cast(values, tf.int64) + leaf.start.ravel()
            )
            outputs[name] = tf.reshape(values, (-1, *leaf.shape))
        return outputs

    return tf.function(act, input_signature=specs, autograph=False)


def export(
    policy: Any,
    path: str | os.PathLike[str],
    *,
    format: str = "saved_model",
    masked: bool | None = None,
) -> None:
    """Writes an agent's policy as a SavedModel folder, or with "litert" as one file.

    `masked` adds an `action_mask` input. By default it does if the agent has seen masks.
    """
    policy = getattr(policy, "policy", policy)
    if not isinstance(policy, NetworkPolicy) or policy.frozen:
        raise UserError("export takes one agent, or its agent.policy.")
    if format not in ("saved_model", "litert"):
        raise UserError(f'format is "saved_model" or "litert", not {format!r}.')
    agent: Any = policy.agent
    if masked is None:
        masked = agent.counters.saw_masks or agent.interface.masks.declared
    module = tf.Module()
    module.weights = list(agent.graph.variables)
    rows = 1 if format == "litert" else None
    module.act = _signature(agent, rows, bool(masked and agent.interface.action.choices))
    path = Path(path)
    if path.is_file() if format == "saved_model" else path.is_dir():
        kind = "folder" if format == "saved_model" else "file"
        raise UserError(f"{path} exists, and is not the {kind} that {format} needs.")
    path.parent.mkdir(parents=True, exist_ok=True)
    with quiet.silenced(), tempfile.TemporaryDirectory() as scratch:
        tf.saved_model.save(module, scratch if rows else str(path), signatures=module.act)
        if format == "litert":
            try:
                content = tf.lite.TFLiteConverter.from_saved_model(scratch).convert()
            except Exception as error:
                raise UserError(
                    "This network uses operations that LiteRT lacks. Export it as saved_model."
                ) from error
            path.write_bytes(content)
