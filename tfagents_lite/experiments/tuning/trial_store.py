"""A search's trials, in one JSON file. Optuna's study lives in memory, and is rebuilt from it.

Optuna's own storages cannot take up a trial that a kill left running.
"""

import dataclasses
import json
from pathlib import Path
from typing import Any, Literal

from tfagents_lite.errors import UserError
from tfagents_lite.storage import migrations
from tfagents_lite.storage.files import write_text
from tfagents_lite.storage.migrations import NO_LEGACY, LegacyBehavior, Tree
from tfagents_lite.storage.run_layout import SEARCH_FILE
from tfagents_lite.training.differences import (
    check_unchanged,
    setting_differences,
    value_differences,
)
from tfagents_lite.training.provenance import env_differences


@dataclasses.dataclass
class Trial:
    """One run of a search.

    Attributes:
        name: Its folder, below the search's `root_dir`.
        seed: The seed of its run.
        settings: The values that the search drew. Choices are written as for a flag.
        state: "running", "complete", "pruned" or "failed".
        evaluations: Pairs of an evaluation's number, from 1, and its score.
        score: That of its last evaluation, once it is complete.
        error: Why it failed.
    """

    name: str
    seed: int
    settings: dict[str, Any]
    state: Literal["running", "complete", "pruned", "failed"] = "running"
    evaluations: list[tuple[int, float]] = dataclasses.field(default_factory=list)
    score: float | None = None
    error: str | None = None


def read_search(root: Path) -> Tree | None:
    """Returns the record of the search in a folder, if it has any trials."""
    path = root / SEARCH_FILE
    if not path.exists():
        return None
    try:
        stored = migrations.upgrade(json.loads(path.read_bytes()), path)
        for kind in ("trials", "checks"):
            stored[kind] = [Trial(**trial) for trial in stored[kind]]
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(
            f"{path} is not the record of a search ({error!r}). Use another root_dir."
        ) from None
    return stored if stored["trials"] else None


def legacy_of(root: Path) -> LegacyBehavior:
    """Returns how the search in a folder behaves, which an older release may have begun."""
    stored = read_search(root)
    return migrations.legacy_behavior(stored) if stored else NO_LEGACY


class TrialStore:
    """The trials of a search. Opening it refuses a call that differs from the stored search.

    Args:
        root: The search's folder.
        identity: Its settings.
        inputs: Records of its environments, code and demonstrations.
    """

    def __init__(self, root: Path, identity: dict[str, Any], inputs: dict[str, Any]) -> None:
        self._path = root / SEARCH_FILE
        self._identity = identity
        self._inputs = inputs
        self.legacy = NO_LEGACY
        self.trials: list[Trial] = []
        self.checks: list[Trial] = []  # The runs on fresh seeds.
        if stored := read_search(root):
            self.legacy = migrations.legacy_behavior(stored)
            self.trials = stored["trials"]
            self.checks = stored["checks"]
            check_unchanged(setting_differences(stored["identity"], identity), "search")
            changed = self._changed_inputs(stored["inputs"])
            check_unchanged(changed, "search", self.legacy.only_warns)

    def _changed_inputs(self, recorded: dict[str, Any]) -> list[str]:
        now = self._inputs
        before = now | recorded  # What was never recorded cannot differ.
        of_eval_env = env_differences(before["eval_env"], now["eval_env"])
        of_env = env_differences(before["env"], now["env"])
        return [
            *of_env,
            *(f"for eval_env, {text}" for text in of_eval_env if text not in of_env),
            *value_differences(before["others"], now["others"]),
            # From Python, flags only name code for the run spec, and may be added afterwards.
            *value_differences(before["flags"] or now["flags"], now["flags"]),
        ]

    def save(self) -> None:
        tree = {
            "began_in": self.legacy.began_in,
            "identity": self._identity,
            "inputs": self._inputs,
            "trials": [dataclasses.asdict(trial) for trial in self.trials],
            "checks": [dataclasses.asdict(trial) for trial in self.checks],
        }
        write_text(self._path, json.dumps(tree, indent=1))
