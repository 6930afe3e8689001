"""The table of paths, and the rules that keep compat a thin layer."""

import ast
import importlib
import subprocess
import sys
from pathlib import Path

import pytest

import tfagents_lite as tfl
from tfagents_lite import compat
from tfagents_lite.compat import importer, paths
from tfagents_lite.environments import tf_agents

SOURCES = {
    path: ast.parse(path.read_text(encoding="utf-8"))
    for path in Path(compat.__file__).parent.rglob("*.py")
}


def test_every_listed_name_exists():
    for path in paths.MODULES | paths.ALSO_EXPORTS:
        module = importlib.import_module(f"tfagents_lite.compat.{path}")
        assert importer.exports(path)
        for name in importer.exports(path):
            assert hasattr(module, name), (path, name)


def test_every_form_of_import_gives_the_same_class():
    import tfagents_lite.compat.agents.dqn.dqn_agent as whole_path
    from tfagents_lite.compat.agents import DqnAgent
    from tfagents_lite.compat.agents.dqn import dqn_agent

    assert whole_path.DqnAgent is dqn_agent.DqnAgent is DqnAgent is tfl.compat.agents.DqnAgent
    assert compat.time_step.TimeStep is compat.trajectories.TimeStep is tf_agents.TimeStep


@pytest.mark.parametrize(
    ("statement", "advice"),
    [
        ("from tfagents_lite.compat.agents.ddpg import ddpg_agent", "tfl.TD3"),
        ("from tfagents_lite.compat.agents import Td3Agent", "tfl.TD3"),
        ("from tfagents_lite.compat.train import learner", "tfl.train"),
        ("import tfagents_lite.compat.bandits.agents", "tfl.LinearBandit"),
        ("from tfagents_lite.compat.utils.common import replicate", "has: Checkpointer"),
        ("from tfagents_lite.compat.environments import time_step", "Use trajectories.time_step"),
        ("from tfagents_lite.compat.agents.dqn.dqn_agent import function", "Use utils.common.f"),
    ],
)
def test_what_is_missing_says_what_to_use(statement, advice):
    with pytest.raises(ImportError, match=advice):
        exec(statement)


def test_an_environment_at_the_full_paths_needs_no_tensorflow():
    code = (
        "import sys\n"
        "from tfagents_lite.compat.environments import py_environment, suite_gym, utils, wrappers\n"
        "from tfagents_lite.compat.specs import BoundedArraySpec, array_spec\n"
        "from tfagents_lite.compat.trajectories import time_step\n"
        "from tfagents_lite.compat.typing import types\n"
        "utils.validate_py_environment(suite_gym.load('CartPole-v1'), episodes=1)\n"
        "print('tensorflow' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


def test_it_uses_only_public_names():
    public = {module.__name__: module.__all__ for module in (tfl, tfl.parts, tf_agents)}
    for path, tree in SOURCES.items():
        for node in ast.walk(tree):
            if isinstance(node, ast.Import):
                assert not any(name.name.startswith("tfagents_lite") for name in node.names), path
            elif isinstance(node, ast.ImportFrom) and node.module.startswith("tfagents_lite"):
                is_own = node.module.startswith(compat.__name__)
                names = {name.name for name in node.names}
                assert is_own or names <= set(public.get(node.module, ())), path
            elif isinstance(node, ast.Attribute) and getattr(node.value, "id", "") == "parts":
                assert node.attr in tfl.parts.__all__, path


def test_no_constructor_ignores_an_argument():
    ignored = set()
    for tree in SOURCES.values():
        for owner in (node for node in tree.body if isinstance(node, ast.ClassDef)):
            for method in (node for node in owner.body if getattr(node, "name", "") == "__init__"):
                read = {node.id for node in ast.walk(method) if isinstance(node, ast.Name)}
                if "locals" in read:
                    attributes = [n for n in ast.walk(owner) if isinstance(n, ast.Attribute)]
                    read |= {n.attr for n in attributes if "settings" in ast.unparse(n.value)}
                given = {argument.arg for argument in method.args.args + method.args.kwonlyargs}
                ignored |= {f"{owner.name}.{name}" for name in given - read - {"self"}}
    # In TF-Agents too, these two always reset after an episode's end.
    assert ignored == {"TimeLimit.handle_auto_reset", "HistoryWrapper.handle_auto_reset"}
