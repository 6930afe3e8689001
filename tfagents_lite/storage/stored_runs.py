"""Finds the stored tree of a run or of a saved agent."""

import logging
from pathlib import Path
from typing import Any

from tfagents_lite.errors import UserError
from tfagents_lite.storage import archive
from tfagents_lite.storage.archive import DamagedError
from tfagents_lite.storage.checkpoints import Checkpoints
from tfagents_lite.storage.migrations import Tree
from tfagents_lite.storage.paths import PathLike, local_path
from tfagents_lite.storage.run_layout import AGENT_FILE, BEST_FILE, RESCUED_FILE


def read_run(directory: PathLike, best: bool = False) -> Tree:
    """Returns the agents that were written last to a folder, or the best, without any replay.

    `directory` may also be one file of a run, such as its best.zip or a checkpoint.
    """
    root = local_path(directory, "The folder")
    if not root.exists():
        raise UserError(f"{root} does not exist. Name a run's root_dir, or a saved agent.")
    if root.is_file():
        return _read_file(root, best)
    if best:
        if not (root / BEST_FILE).is_file():
            raise UserError(f"{root} has no best agent. Train with eval_every to keep one.")
        return archive.read(root / BEST_FILE)
    trees = _undamaged_trees(root)
    if not trees:
        seeds = sorted(path.parent.name for path in root.glob("*/checkpoints"))
        hint = f" Name one run in it, such as {root / seeds[0]}." if seeds else ""
        raise UserError(f"{root} holds neither a saved agent nor a checkpoint.{hint}")
    newest = trees[max(trees, key=lambda path: (archive.age_rank(path), _steps(trees[path])))]
    # A run's agent that was saved into its folder still belongs to that run's environment.
    for tree in trees.values():
        if (
            "identity" not in newest
            and "identity" in tree
            and _descriptions(tree) == _descriptions(newest)
        ):
            return tree | newest
    return newest


def _read_file(path: Path, best: bool) -> Tree:
    is_ours = path.suffix == ".zip" and not archive.is_foreign(path)
    tree = archive.read(path) if is_ours else None
    if not isinstance(tree, dict) or "agents" not in tree:
        raise UserError(
            f"{path} holds no agent of tfagents_lite. Name a run's root_dir, or its "
            f"{BEST_FILE}, {AGENT_FILE} or a checkpoint."
        )
    if best and "score" not in tree:
        raise UserError(f"{path} is not a run's best agent. Name the run's root_dir instead.")
    return tree


def _undamaged_trees(root: Path) -> dict[Path, Tree]:
    trees = {}
    errors = []
    checkpoints = Checkpoints(root)
    try:
        if tree := checkpoints.latest(with_replay=False):
            assert checkpoints.opened
            trees[checkpoints.opened] = tree
    except DamagedError as error:
        errors.append(error)
    for path in (root / RESCUED_FILE, root / AGENT_FILE):
        try:
            if path.is_file():
                trees[path] = archive.read(path)
        except DamagedError as error:
            errors.append(error)
    if errors and not trees:
        raise errors[0]
    for skipped in errors:
        logging.getLogger("tfagents_lite").warning(f"{skipped}. Using the folder's other agent.")
    return trees


def _steps(tree: Tree) -> int:
    return max(agent["counters"]["steps"] for agent in tree["agents"].values())


def _descriptions(tree: Tree) -> dict[str, Any]:
    return {name: agent["description"] for name, agent in tree["agents"].items()}
