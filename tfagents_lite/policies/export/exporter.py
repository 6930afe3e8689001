"""`export`: converts a policy, checks the result, and only then writes it."""

import tempfile
from pathlib import Path
from typing import Any

from tfagents_lite.errors import UserError
from tfagents_lite.policies.export.check import check_export
from tfagents_lite.policies.export.description import describe_export
from tfagents_lite.policies.export.formats import format_to_write
from tfagents_lite.policies.export.signature import greedy_module
from tfagents_lite.policies.policy import NetworkPolicy
from tfagents_lite.runtime import quiet
from tfagents_lite.runtime.variable_watcher import unwatched
from tfagents_lite.storage import files
from tfagents_lite.storage.paths import PathLike, local_path


def export(
    policy: Any,
    path: PathLike,
    *,
    format: str | None = None,
    masked: bool | None = None,
    inspect: bool = False,
) -> None:
    """Writes an agent's greedy policy as a SavedModel, LiteRT or ONNX file.

    The file runs without this toolkit, and holds a description of its inputs and outputs. It is
    written only if its own runtime agrees with the policy on sampled observations.

    Args:
        policy: An agent, or its `agent.policy`.
        path: The folder or file to write.
        format: "saved_model" for a folder, or "litert" or "onnx" for one file. Unset: "litert" if
            the path ends in .tflite, "onnx" if it ends in .onnx, and else "saved_model". ONNX
            needs the `onnx` extra.
        masked: Add an `action_mask` input. By default it does if the agent has seen masks.
        inspect: Add what `policy.inspect` gives to the outputs.
    """
    policy = getattr(policy, "policy", policy)
    if not isinstance(policy, NetworkPolicy) or policy.frozen:
        raise UserError("export takes one agent, or its agent.policy.")
    path = local_path(path, "The export's path")
    model_type = format_to_write(path, format)
    if masked is None:
        masked = policy.source.saw_masks or policy.interface.masks.declared
    with tempfile.TemporaryDirectory() as folder:
        draft = Path(folder, "policy")
        with quiet.silenced():
            with unwatched():
                module = greedy_module(policy.source, model_type.rows, masked, inspect)
                model_type.write(module, describe_export(module, policy.interface), draft)
            check_export(policy, model_type, draft)
        _copy(draft, path)


def _copy(source: Path, target: Path) -> None:
    """Copies a file or a folder. Other files in the target folder stay."""
    if source.is_dir():
        for child in source.iterdir():
            _copy(child, target / child.name)
    else:
        with files.replacing(target) as file:
            file.write(source.read_bytes())
