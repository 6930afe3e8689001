"""A task that needs a curriculum."""

import gymnasium
import numpy as np
from gymnasium import spaces

from tfagents_lite.errors import check_count


class Corridor(gymnasium.Env):
    """A row of `length` rooms with four doors each. One leads on, and the others end the episode.

    Only leaving the last room pays 1, so random play succeeds once in `4 ** length` episodes. The
    observation is the room's number. `set_distance` starts episodes nearer to the exit.
    """

    def __init__(self, length: int = 12) -> None:
        check_count("length", length, 1)
        self.observation_space = spaces.Discrete(length + 1)
        self.action_space = spaces.Discrete(4)
        self._length = length
        self._distance = length
        self._open_doors = np.random.default_rng(length).integers(4, size=length)

    def set_distance(self, rooms: int) -> int:
        """Later episodes start `rooms` from the exit, or at the entrance. Returns the distance."""
        self._distance = min(max(int(rooms), 1), self._length)
        return self._distance

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[int, dict]:
        super().reset(seed=seed)
        self._room = self._length - self._distance
        return self._room, {}

    def step(self, action: int) -> tuple[int, float, bool, bool, dict]:
        is_open = bool(action == self._open_doors[self._room])
        if is_open:
            self._room += 1
        is_out = self._room == self._length
        return self._room, float(is_out), is_out or not is_open, False, {"is_success": is_out}
