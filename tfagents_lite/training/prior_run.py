"""The stored run that a call continues, and from which it takes what it leaves unset.

That is the run which it resumes. In a folder of seeds or a search that an older release began, new
runs follow the ones that are there, so that all stay comparable.
"""

import contextlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from tfagents_lite.storage.archive import DamagedError
from tfagents_lite.storage.checkpoints import Checkpoints
from tfagents_lite.storage.migrations import NO_LEGACY, LegacyBehavior, Tree, legacy_behavior


class PriorRun(NamedTuple):
    """A stored run's behaviour, its agents' descriptions by name, and its self-play settings."""

    legacy: LegacyBehavior
    descriptions: dict[str, Any]
    self_play: dict[str, Any] | None = None


NONE = PriorRun(NO_LEGACY, {})


def of_checkpoint(tree: Tree) -> PriorRun:
    identity = tree["identity"]
    descriptions = {name: agent["description"] for name, agent in tree["agents"].items()}
    return PriorRun(legacy_behavior(identity), descriptions, identity.get("self_play"))


def of_runs(folders: Iterable[Path]) -> PriorRun:
    """That of the first folder with a checkpoint, if an older release began it."""
    for folder in folders:
        with contextlib.suppress(DamagedError):  # Its own resume reports that.
            if tree := Checkpoints(folder).latest(with_replay=False):
                prior = of_checkpoint(tree)
                return NONE if prior.legacy == NO_LEGACY else prior
    return NONE


def of_seeds(root: Path) -> PriorRun:
    return of_runs(sorted(path for path in root.glob("*") if path.name.isdigit()))
