"""Imports run one way, and the acting side needs no TensorFlow."""

import ast
import subprocess
import sys
from pathlib import Path

PACKAGE = Path(__file__).parents[1] / "tfagents_lite"
LAYERS = [
    *("storage", "runtime", "specs", "data", "networks", "losses", "policies"),
    *("settings", "transforms", "parts", "learners", "agents", "algorithms", "environments"),
    *("collectors", "evaluation", "training", "off_policy_evaluation", "experiments"),
    *("compat", "bin"),
]


def imported_layers(source):
    """The parts of the package that a file imports, in any form of the statement."""
    names = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, "Imports are absolute."
            names += [f"{node.module}.{alias.name}" for alias in node.names]
    return {name.split(".")[1] for name in names if name.startswith("tfagents_lite.")}


def test_a_folder_imports_only_from_those_before_it():
    assert {path.parent.name for path in PACKAGE.glob("*/__init__.py")} == set(LAYERS)
    for position, layer in enumerate(LAYERS):
        for path in (PACKAGE / layer).rglob("*.py"):
            imported = imported_layers(path.read_text(encoding="utf-8"))
            assert not imported & set(LAYERS[position + 1 :]), path


def test_nothing_else_imports_compat():
    for path in PACKAGE.glob("*/**/*.py"):
        if path.relative_to(PACKAGE).parts[0] != "compat":
            assert "compat" not in imported_layers(path.read_text(encoding="utf-8")), path


def test_the_acting_side_imports_no_tensorflow():
    code = (
        "import sys, tfagents_lite as tfl, tfagents_lite.collectors.workers.processes\n"
        "tfl.Collector, tfl.ReplayBuffer, tfl.evaluate, tfl.PPOConfig()\n"
        "print({'tensorflow', 'keras', 'tf_keras'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
