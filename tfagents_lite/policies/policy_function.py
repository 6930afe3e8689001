"""What an agent computes in order to act, as a function of tensors."""

import abc
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import tensorflow as tf

from tfagents_lite.specs.frames import Frame, PolicySpec
from tfagents_lite.specs.interface import Interface


class PolicyOutput(NamedTuple):
    decisions: tf.Tensor  # Rows of an action, the extras if asked for, and the next memory.
    show: Callable[[], dict[str, Any]]  # Computes what `inspect` gives.


class PolicyFunction(abc.ABC):
    """Maps frames and noise to actions. Acting, inspection and exports all trace it."""

    interface: Interface
    policy_spec: PolicySpec

    @abc.abstractmethod
    def __call__(
        self, frames: Frame, noise: tf.Tensor, exploration: tf.Tensor, with_extras: bool = False
    ) -> PolicyOutput:
        """`exploration`, [1], is the probability of a random legal action."""

    def specs(self, rows: int | None, with_central: bool = False) -> dict[int, tf.TensorSpec]:
        """The columns of a frame that are not empty, by position."""
        columns = self.interface.columns(self.policy_spec.memory_size)
        columns = columns if with_central else columns._replace(central=())
        return {
            i: tf.TensorSpec((rows, *column.shape), column.dtype, f"c{i}")
            for i, column in enumerate(columns.columns())
            if 0 not in column.shape
        }

    def frames_of(self, positions: Iterable[int], tensors: Iterable[tf.Tensor]) -> Frame:
        """Adds the columns that are not given as zeros. LiteRT cannot take an empty input."""
        given = dict(zip(positions, tensors))
        first = next(iter(given.values()))
        rows = first.shape[0] or tf.shape(first)[0]
        columns = [
            given[i] if i in given else tf.zeros((rows, *column.zeros(1).shape), column.dtype)
            for i, column in enumerate(
                self.interface.columns(self.policy_spec.memory_size).columns()
            )
        ]
        return self.interface.name_columns(columns)
