"""A folder of seeds or a search that an older release began goes on as it began.

So its new runs follow a precedent: the format under which the others began, and their agents'
descriptions, which give the settings that a call leaves unset.
"""

import contextlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from tfagents_lite.storage import migrations
from tfagents_lite.storage.archive import FORMAT, DamagedError
from tfagents_lite.storage.checkpoints import Checkpoints
from tfagents_lite.training.reading import Tree


class Precedent(NamedTuple):
    began_in: int
    descriptions: dict[str, Any]  # By policy name.
    self_play: dict[str, Any] | None = None


NONE = Precedent(FORMAT, {})


def of_checkpoint(tree: Tree) -> Precedent:
    descriptions = {name: agent["description"] for name, agent in tree["agents"].items()}
    return Precedent(migrations.began_in(tree), descriptions, tree["identity"].get("self_play"))


def of_runs(folders: Iterable[Path]) -> Precedent:
    """That of the first folder with a checkpoint, if an older release began it."""
    for folder in folders:
        with contextlib.suppress(DamagedError):  # Its own resume reports that.
            if tree := Checkpoints(folder).latest(with_replay=False):
                return of_checkpoint(tree) if migrations.began_in(tree) < FORMAT else NONE
    return NONE


def of_seeds(root: Path) -> Precedent:
    return of_runs(sorted(path for path in root.glob("*") if path.name.isdigit()))
