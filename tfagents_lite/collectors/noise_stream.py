"""The noise that a policy explores with in a collector."""

import zlib

import numpy as np

from tfagents_lite.policies.noise import draw_colored_noise, noise_size
from tfagents_lite.specs.actions import ActionLayout

MOST_TICKS = 256  # That are drawn at a time.
MOST_NUMBERS = 2**16  # For one environment at a time.


class NoiseStream:
    """One policy's noise for a block of environments, [rows, noise] at each tick.

    It follows from the seed, the policy's name, the environment and the tick. So it is the same in
    any worker, and a checkpoint need not hold it.

    Args:
        seed: The run's seed.
        name: The policy's name.
        action: The layout of its actions.
        color: How far the noise is correlated in time.
        envs: The block's environments, with None for those of another runner.
        rows_per_env: The players of one environment that may act at once.
    """

    def __init__(
        self,
        seed: int,
        name: str,
        action: ActionLayout,
        color: float,
        envs: list[int | None],
        rows_per_env: int,
    ) -> None:
        self._key = [seed, zlib.crc32(name.encode())]
        self._action = action
        self._color = color
        self._envs = envs
        self._rows_per_env = rows_per_env
        numbers_per_tick = rows_per_env * noise_size(action)
        self._period = min(max(MOST_NUMBERS // numbers_per_tick, 1), MOST_TICKS)
        self._first_tick = -self._period
        self._drawn: np.ndarray = np.zeros(0, np.float32)

    def at(self, tick: int) -> np.ndarray:
        if not 0 <= tick - self._first_tick < self._period:
            self._draw(tick // self._period)
        return self._drawn[tick - self._first_tick]

    def between(self, first_tick: int, stop: int) -> np.ndarray:
        """[ticks, rows, noise]."""
        parts = []
        for period in range(first_tick // self._period, (stop - 1) // self._period + 1):
            start = period * self._period
            if start != self._first_tick:
                self._draw(period)
            parts.append(self._drawn[max(first_tick - start, 0) : stop - start])
        return np.concatenate(parts)

    def _draw(self, period: int) -> None:
        ticks, rows = self._period, self._rows_per_env
        noise = np.zeros((ticks, len(self._envs), rows, noise_size(self._action)), np.float32)
        for position, env in enumerate(self._envs):
            if env is not None:
                rng = np.random.default_rng([*self._key, env, period])
                noise[:, position] = draw_colored_noise(
                    rng, self._action, (ticks, rows), self._color
                )
        self._drawn = noise.reshape(ticks, len(self._envs) * rows, -1)
        self._first_tick = period * ticks
