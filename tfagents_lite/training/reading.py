"""Finds the stored tree of a run or of a saved agent."""

import os
from pathlib import Path
from typing import Any

from tfagents_lite.errors import UserError
from tfagents_lite.storage import archive
from tfagents_lite.storage.archive import AGENT_FILE
from tfagents_lite.storage.checkpoints import Checkpoints

BEST_FILE = "best.zip"


def read_run(directory: str | os.PathLike[str], best: bool = False) -> dict[str, Any]:
    """Returns the stored tree of a saved agent or of a run, without any replay."""
    root = Path(directory)
    if best:
        if not (root / BEST_FILE).is_file():
            raise UserError(f"{root} has no best agent. Train with eval_every to keep one.")
        return archive.read(root / BEST_FILE)
    trees = list(filter(None, [Checkpoints(root).latest(with_replay=False)]))
    trees += [archive.read(root / AGENT_FILE)] if (root / AGENT_FILE).is_file() else []
    if not trees:
        raise UserError(f"{root} holds neither a saved agent nor a checkpoint.")
    return max(trees, key=lambda tree: max(a["counters"]["steps"] for a in tree["agents"].values()))
