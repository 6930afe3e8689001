"""Refuses work that cannot fit in memory, for which the system would end the process."""

import functools

import psutil

from tfagents_lite.errors import UserError


@functools.cache
def _total() -> int:
    return psutil.virtual_memory().total


def check_memory(nbytes: float, what: str, cure: str = "Lower replay_size.") -> None:
    if nbytes > _total():
        raise UserError(
            f"{what} needs {nbytes / 1e9:,.1f} GB, but this machine has {_total() / 1e9:,.1f} GB "
            f"of memory. {cure}"
        )
