"""An export as a policy, so that it can be evaluated like the agent that it came from."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tfagents_lite.errors import UserError
from tfagents_lite.policies.actors import Actor
from tfagents_lite.policies.export import names
from tfagents_lite.policies.export.base import ExportedModel
from tfagents_lite.policies.export.description import described_interface
from tfagents_lite.policies.export.formats import format_of
from tfagents_lite.policies.policy import Policy
from tfagents_lite.runtime import quiet
from tfagents_lite.specs.frames import Frame, PolicySpec
from tfagents_lite.specs.interface import Interface
from tfagents_lite.user_warnings import warn_once


class ExportedPolicy(Policy):
    """Plays an export in its own runtime. It is always greedy.

    Args:
        path: A SavedModel folder, or a LiteRT or ONNX file.
        find_interface: Returns the spaces to assume if the export holds no description.
    """

    def __init__(self, path: Path, find_interface: Callable[[], Interface]) -> None:
        model_type = format_of(path)
        if model_type is None:
            fault = "is no SavedModel, LiteRT or ONNX export" if path.exists() else "does not exist"
            raise UserError(f"{path} {fault}. Name what tfagents-export wrote.")
        try:
            with quiet.silenced():
                self._model = model = model_type(path)
            interface = described_interface(model.description) if model.description else None
        except Exception as error:  # Each runtime has error classes of its own.
            raise UserError(f"Cannot open {path} as {model_type.title}: {error}") from error
        interface = interface or find_interface()
        _check_signature(model, interface, path)
        (state_size,) = model.inputs.get(names.STATE, [0])
        policy_spec = PolicySpec(
            state_size or 0,
            feeds_reward=names.REWARD in model.inputs,
            points=interface.variable and interface.action.num_discrete > 0,
        )
        super().__init__(interface, policy_spec=policy_spec)

    def actor(self, rows: int) -> Actor:
        return _ExportedActor(self._model, self.interface)


def _check_signature(model: ExportedModel, interface: Interface, path: Path) -> None:
    shapes = [column.shape for column in interface.observation.columns]
    needed = dict(zip(names.observation_names(interface), shapes))
    if names.MASK in model.inputs:
        needed[names.MASK] = (interface.action.mask_size,)
    taken = {n: shape for n, shape in model.inputs.items() if n not in (names.STATE, names.REWARD)}
    if taken != needed:
        raise UserError(f"{path} takes {taken}, but the environment gives {needed}.")
    if missing := [name for name in names.action_names(interface) if name not in model.outputs]:
        raise UserError(f"{path} returns {model.outputs}, but the environment needs {missing}.")


class _ExportedActor(Actor):
    def __init__(self, model: ExportedModel, interface: Interface) -> None:
        self._model = model
        self._interface = interface
        self._action_names = names.action_names(interface)

    def decide(self, frames: Frame, noise: np.ndarray, seen: Sequence[Any]) -> np.ndarray:
        if names.MASK not in self._model.inputs and frames.illegal.any():
            warn_once(
                "The environment gives action masks, but this export takes none, so it may choose "
                "illegal actions. Export it with --masked."
            )
        outputs = self._model.run_frames(self._interface, frames)
        layout = self._interface.action
        decisions = np.empty((len(noise), layout.size + frames.memory.shape[1]), np.float32)
        leaves = zip(self._action_names, layout.leaves, layout.spans, layout.scales)
        for name, leaf, span, scale in leaves:
            values = outputs[name].reshape(len(noise), -1)
            decisions[:, span] = scale.encode(values) if scale else values - leaf.start.ravel()
        decisions[:, layout.size :] = outputs.get(names.NEXT_STATE, 0)
        return decisions
