"""Reverb's rules for which item of a table is sampled, or removed when the table is full."""

import abc

import numpy as np


class Selector(abc.ABC):
    is_deterministic = True

    @abc.abstractmethod
    def select(
        self, priorities: np.ndarray, number: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Returns positions among the items, which are oldest first, and their probabilities."""


class Uniform(Selector):
    """Any item, with equal probability."""

    is_deterministic = False

    def select(
        self, priorities: np.ndarray, number: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        return rng.integers(len(priorities), size=number), np.full(number, 1 / len(priorities))


class Prioritized(Selector):
    """Any item, in proportion to its priority to the power of `priority_exponent`."""

    is_deterministic = False

    def __init__(self, priority_exponent: float) -> None:
        self._exponent = priority_exponent

    def select(
        self, priorities: np.ndarray, number: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        weights = priorities**self._exponent if priorities.any() else np.ones(len(priorities))
        probabilities = weights / weights.sum()
        positions = rng.choice(len(weights), number, p=probabilities)
        return positions, probabilities[positions]


class _Fixed(Selector):
    def select(
        self, priorities: np.ndarray, number: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        return np.full(number, self.position(priorities)), np.ones(number)

    @abc.abstractmethod
    def position(self, priorities: np.ndarray) -> int: ...


class Fifo(_Fixed):
    """The oldest item."""

    def position(self, priorities: np.ndarray) -> int:
        return 0


class Lifo(_Fixed):
    """The newest item."""

    def position(self, priorities: np.ndarray) -> int:
        return len(priorities) - 1


class MinHeap(_Fixed):
    """The item of the least priority."""

    def position(self, priorities: np.ndarray) -> int:
        return int(priorities.argmin())


class MaxHeap(_Fixed):
    """The item of the greatest priority."""

    def position(self, priorities: np.ndarray) -> int:
        return int(priorities.argmax())
