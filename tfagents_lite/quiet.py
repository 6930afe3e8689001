"""Keeps the start-up chatter of TensorFlow and LiteRT away from users."""

import contextlib
import functools
import importlib
import io
import logging
import os
import sys
from collections.abc import Iterator
from types import ModuleType


@contextlib.contextmanager
def silenced() -> Iterator[None]:
    """Discards what Python prints or logs, and what native code writes to standard error."""
    sys.stderr.flush()
    original, level = os.dup(2), logging.root.manager.disable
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
    with silenced(), tf.init_scope():
        tf.function(tf.negative, jit_compile=True, autograph=False)(tf.constant(0.0))
