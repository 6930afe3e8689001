"""Keeps the start-up chatter of TensorFlow and LiteRT away from users."""

import contextlib
import functools
import importlib
import io
import logging
import os
import sys
import threading
from collections.abc import Iterator
from types import ModuleType

_lock = threading.Lock()
_silence = contextlib.ExitStack()
_blocks = 0  # Inside `silenced`, in all threads.


@contextlib.contextmanager
def silenced() -> Iterator[None]:
    """Discards what Python prints or logs, and what native code writes to standard error.

    Threads' blocks may end in any order, so the first mutes the process and the last restores it.
    """
    global _blocks
    with _lock:
        if not _blocks:
            _silence.enter_context(_muted())
        _blocks += 1
    try:
        yield
    finally:
        with _lock:
            _blocks -= 1
            if not _blocks:
                _silence.close()


@contextlib.contextmanager
def _muted() -> Iterator[None]:
    sys.stderr.flush()
    original = os.dup(2)
    level = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with open(os.devnull, "w") as nowhere, contextlib.redirect_stdout(io.StringIO()):
            os.dup2(nowhere.fileno(), 2)
            yield
    finally:
        sys.stderr.flush()
        os.dup2(original, 2)
        os.close(original)
        logging.disable(level)


def tensorflow() -> ModuleType:
    """Imports TensorFlow, for modules that must stay importable without it."""
    if "tensorflow" not in sys.modules:
        with silenced():
            importlib.import_module("tensorflow")
    return sys.modules["tensorflow"]


@functools.cache
def start_xla() -> None:
    """Before TensorFlow 2.21, XLA announces the first thing that a process compiles."""
    tf = tensorflow()
    # The compile cache may be full. What is compiled next then says so.
    with silenced(), tf.init_scope(), contextlib.suppress(tf.errors.OpError):
        tf.function(tf.negative, jit_compile=True, autograph=False)(tf.constant(0.0))
