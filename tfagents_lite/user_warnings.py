"""Warnings about a user's set-up, which many environments or steps would otherwise repeat."""

import functools
import logging


@functools.cache
def warn_once(text: str) -> None:
    """Logs a warning, unless it has been given since the last run started."""
    logging.getLogger("tfagents_lite").warning(text)
