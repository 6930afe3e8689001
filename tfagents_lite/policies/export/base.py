"""What each format of export provides: a way to write a file, and a way to run one."""

import abc
from pathlib import Path
from typing import ClassVar

import numpy as np
import tensorflow as tf

from tfagents_lite.policies.export import names
from tfagents_lite.specs import previous_step
from tfagents_lite.specs.frames import Frame
from tfagents_lite.specs.interface import Interface

Arrays = dict[str, np.ndarray]

DESCRIPTION_KEY = "tfagents_lite"  # In a file's metadata.


class ExportedModel(abc.ABC):
    """An export, opened in its format's own runtime."""

    title: ClassVar[str]
    suffix: ClassVar[str | None] = None  # None for a folder.
    rows: ClassVar[int | None] = None  # The batch size, if the format fixes it.

    inputs: dict[str, tuple[int | None, ...]]  # Each input's shape, without the batch axis.
    outputs: list[str]
    description: str | None  # Releases before 0.5.0 wrote none.

    @abc.abstractmethod
    def __init__(self, path: Path) -> None: ...

    @staticmethod
    @abc.abstractmethod
    def write(module: tf.Module, description: str, path: Path) -> None:
        """Converts a `greedy_module`, and writes it to `path` with its description inside."""

    @abc.abstractmethod
    def run(self, inputs: Arrays) -> Arrays:
        """Returns the outputs for any number of rows."""

    def run_frames(self, interface: Interface, frames: Frame) -> Arrays:
        """`run` for a batch of observations, masks and states as the toolkit holds them."""
        columns = zip(interface.observation.columns, frames.observation)
        observation = [a if c.start is None else a + np.int64(c.start) for c, a in columns]
        inputs = dict(zip(names.observation_names(interface), observation))
        inputs |= {names.MASK: frames.illegal == 0, names.STATE: frames.memory}
        if names.REWARD in self.inputs:
            inputs[names.REWARD] = previous_step.get_reward(frames.memory)
        return self.run({name: np.ascontiguousarray(inputs[name]) for name in self.inputs})
