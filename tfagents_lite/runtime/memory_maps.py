"""Counts a process's memory maps, which XLA's machine code uses up. It needs no TensorFlow."""

import math
from pathlib import Path

MAPS_LIMIT = Path("/proc/sys/vm/max_map_count")
SPARE_MAPS = 8_000  # An agent's machine code takes from 300 to 6,000.


def free_maps(pid: int | str = "self") -> float:
    """Returns how many more a process may have. Only Linux has a limit."""
    if not MAPS_LIMIT.exists():
        return math.inf
    return int(MAPS_LIMIT.read_bytes()) - Path(f"/proc/{pid}/maps").read_bytes().count(b"\n")
