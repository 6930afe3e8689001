"""Which discrete actions get a Q-value of their own."""

import math
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfagents_lite.networks.heads.discrete import Categoricals
from tfagents_lite.networks.network_spec import Slot
from tfagents_lite.networks.ops import join


class _Table(NamedTuple):
    discrete: np.ndarray  # [combinations, discrete actions]: what each combination chooses.
    options: np.ndarray  # [options, combinations]: 1 where a combination includes the option.
    strides: np.ndarray


def _table(sizes: list[int]) -> _Table:
    strides = np.cumprod([1, *sizes[:0:-1]])[::-1]
    discrete = np.arange(math.prod(sizes))[:, None] // strides % sizes
    options = [discrete[:, i] == option for i, size in enumerate(sizes) for option in range(size)]
    return _Table(*(np.array(a, np.float32) for a in (discrete, options, strides)))


class Branches(Categoricals):
    """Q(s, a) is a sum over branches, each of which scores its own options.

    A slot with at most `limit` combinations is one branch over all of them, so its leaves can
    coordinate. Any other slot, and any that points at elements, has a branch for each discrete
    action (Tavakoli et al. 2018).
    """

    def __init__(self, slots: list[Slot], pointing: list[bool], limit: int) -> None:
        self._slots: list[tuple[Slot, _Table | None]] = []
        self.slot_sizes: list[list[int]] = []
        for slot, points in zip(slots, pointing):
            sizes = slot.action.sizes
            is_joint = len(sizes) > 1 and not points and math.prod(sizes) <= limit
            self.slot_sizes.append([math.prod(sizes)] if is_joint else sizes)
            if sizes:
                self._slots.append((slot, _table(sizes) if is_joint else None))
        super().__init__([size for sizes in self.slot_sizes for size in sizes])

    def combine(self, values: tf.Tensor | None) -> tf.Tensor | None:
        """Sums the log-probabilities or illegal marks of the options that a branch combines."""
        if values is None:
            return None
        parts = [(values[:, slot.options], table) for slot, table in self._slots]
        return join([part @ table.options if table else part for part, table in parts])

    def from_discrete(self, discrete: tf.Tensor) -> tf.Tensor:
        parts = [(discrete[:, slot.discrete], table) for slot, table in self._slots]
        return join([part @ table.strides[:, None] if table else part for part, table in parts])

    def to_discrete(self, options: tf.Tensor) -> tf.Tensor:
        options = tf.cast(options, tf.float32)
        counts = [len(sizes) for sizes in self.slot_sizes if sizes]
        return join(
            [
                tf.gather(table.discrete, tf.cast(part[:, 0], tf.int32)) if table else part
                for part, (_, table) in zip(tf.split(options, counts, axis=1), self._slots)
            ]
        )

    def best_by_option(self, scores: tf.Tensor) -> tf.Tensor:
        """Maps the branches' scores to one for each option, with the rest of its branch at best."""
        parts = []
        widths = [sum(sizes) for sizes in self.slot_sizes if sizes]
        for part, (slot, table) in zip(tf.split(scores, widths, axis=1), self._slots):
            if not table:
                parts.append(part)
                continue
            for i, size in enumerate(slot.action.sizes):
                after = int(table.strides[i])
                grid = tf.reshape(part, (-1, part.shape[1] // (size * after), size, after))
                parts.append(tf.reduce_max(grid, axis=(1, 3)))
        return join(parts)
