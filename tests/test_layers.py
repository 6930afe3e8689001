"""Imports run one way, and the acting side needs no TensorFlow."""

import ast
import graphlib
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


def imported_names(source, package="tfagents_lite"):
    """The dotted names that a file imports, in any form of the statement."""
    names = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, "Imports are absolute."
            names += [f"{node.module}.{alias.name}" for alias in node.names]
    return [name for name in names if name.startswith(f"{package}.")]


def imported_layers(source):
    return {name.split(".")[1] for name in imported_names(source)}


def test_no_module_imports_itself_through_others():
    sources = {
        ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(
            ".__init__"
        ): (path.read_text(encoding="utf-8"))
        for path in PACKAGE.glob("*/**/*.py")
    }
    imports = {
        module: {
            name if name in sources else name.rpartition(".")[0] for name in imported_names(source)
        }
        for module, source in sources.items()
    }
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) >= len(sources)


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


def test_the_benchmarks_import_no_benchmark_that_is_gone():
    """No test runs them, and some need a peer's interpreter even to be imported."""
    paths = list((PACKAGE.parent / "benchmarks").glob("*.py"))
    for path in paths:
        names = imported_names(path.read_text(encoding="utf-8"), "benchmarks")
        assert {name.split(".")[1] for name in names} <= {each.stem for each in paths}, path


def test_the_acting_side_imports_no_tensorflow():
    code = (
        "import sys, tfagents_lite as tfl, tfagents_lite.collectors.workers.processes\n"
        "tfl.Collector, tfl.ReplayBuffer, tfl.evaluate, tfl.PPOConfig()\n"
        "print({'tensorflow', 'keras', 'tf_keras'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
