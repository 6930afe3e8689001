"""Runs the command-line programs without starting a process."""

import importlib
import logging
import sys

import pytest


@pytest.fixture
def call(monkeypatch, capsys):
    """Runs a program in this process. Returns what it printed, or its error."""
    log = logging.getLogger("tfagents_lite")
    for name in ("handlers", "propagate", "level"):
        monkeypatch.setattr(
            log, name, list(log.handlers) if name == "handlers" else getattr(log, name)
        )

    def run(name, *arguments):
        program = importlib.reload(importlib.import_module(f"tfagents_lite.bin.{name}"))
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        try:
            program.main()
        except SystemExit as exit:
            return exit.code
        return capsys.readouterr().out

    return run
