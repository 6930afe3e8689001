"""Only runtime/ relies on what TensorFlow, Keras and LiteRT do not promise."""

import ast
import re
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[2] / "tfagents_lite"
LIBRARIES = ("tf", "tensorflow", "keras", "tf_keras", "ai_edge_litert")
INTERNAL = re.compile(rf"({'|'.join(LIBRARIES)})\.(python|core|src|compat|raw_ops|(.*\.)?_[^_])")
OF_NAMED_TUPLES = {"_replace", "_asdict", "_fields", "_make"}
FOR_PETTINGZOO_SUBCLASSES = {"_accumulate_rewards", "_clear_rewards", "_was_dead_step"}
RAY_START_UP = re.compile(r"unittest\.mock|ray\..*")  # Only the workers may patch that.


def defined_names(trees):
    """The names that the package itself gives to attributes, functions and fields."""
    for node in (node for tree in trees for node in ast.walk(tree)):
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            yield node.name
        elif isinstance(node, ast.AnnAssign):
            yield ast.unparse(node.target).removeprefix("self.")
        elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
            yield node.attr


def tricks(tree, ours=()):
    allowed = {*OF_NAMED_TUPLES, *FOR_PETTINGZOO_SUBCLASSES, *ours}
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            names = [prefix + alias.name for alias in node.names]
            yield from (name for name in names if INTERNAL.match(name) or "mock" in name)
        elif isinstance(node, ast.Attribute):
            is_private = re.match(r"_[^_]", node.attr) and node.attr not in allowed
            swaps_class = node.attr == "__class__" and isinstance(node.ctx, ast.Store)
            if is_private or swaps_class or INTERNAL.match(ast.unparse(node)):
                yield ast.unparse(node)


def test_no_other_folder_uses_a_private_name_or_patches_a_library():
    paths = [path for path in PACKAGE.rglob("*.py") if path.parent.name != "runtime"]
    trees = {path: ast.parse(path.read_text(encoding="utf-8")) for path in paths}
    ours = set(defined_names(trees.values()))
    found = [
        f"{path.relative_to(PACKAGE)}: {name}"
        for path, tree in trees.items()
        for name in tricks(tree, ours)
        if not (path.parent.name == "workers" and RAY_START_UP.fullmatch(name))
    ]
    assert not found


@pytest.mark.parametrize(
    "code",
    [
        "from tensorflow.python.eager import context",
        "from unittest import mock",
        "layer._flatten_layers()",
        "variable.__class__ = Watched",
        "tf.compat.v1.get_default_graph()",
    ],
)
def test_each_kind_of_trick_is_noticed(code):
    assert list(tricks(ast.parse(code)))
