"""A search's trials, in one JSON file. Optuna's study lives in memory, and is rebuilt from it.

Optuna's own storages cannot take up a trial that a kill left running.
"""

import contextlib
import dataclasses
import json
from pathlib import Path
from typing import Any, Literal

from tfagents_lite.errors import UserError
from tfagents_lite.runtime import quiet
from tfagents_lite.storage.archive import FORMAT
from tfagents_lite.storage.files import write_text
from tfagents_lite.training import provenance

SEARCH_FILE = "search.json"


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


def _begun(root: Path) -> dict[str, Any]:
    """The record of a search that has trials, or else nothing. `Ledger` explains a damaged one."""
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
        stored = json.loads((root / SEARCH_FILE).read_bytes())
        if stored["trials"]:
            return stored
    return {}


def began_in(root: Path) -> int:
    """The format under which the search in a folder began."""
    return stored.get("began_in", 3) if (stored := _begun(root)) else FORMAT


def stored_identity(root: Path) -> dict[str, Any] | None:
    """The settings of the search in a folder, if that has begun."""
    return _begun(root).get("identity")


class TrialStore:
    """`identity` holds a search's settings. `inputs` records its environments, code and logs."""

    def __init__(self, root: Path, identity: dict[str, Any], inputs: dict[str, Any]) -> None:
        self._path = root / SEARCH_FILE
        self._identity = identity
        self._inputs = inputs
        self.began_in = began_in(root)
        self.trials: list[Trial] = []
        self.checks: list[Trial] = []  # The runs on fresh seeds.
        if not self._path.exists():
            return
        quiet.tensorflow()
        from tfagents_lite.training.loading import differences  # `--help` must not wait for it.

        try:
            stored = json.loads(self._path.read_bytes())
            self.trials = [Trial(**trial) for trial in stored["trials"]]
            self.checks = [Trial(**trial) for trial in stored["checks"]]
            found = differences(stored["identity"], identity)
        except (ValueError, KeyError, TypeError) as error:
            raise UserError(
                f"{self._path} is not the record of a search ({error!r}). Use another root_dir."
            ) from None
        if not self.trials:
            return
        if found:
            raise UserError(
                f"This is not the search that root_dir holds: {'; '.join(found)}. "
                "Use its settings, or another root_dir."
            )
        provenance.check_unchanged(self._changed_inputs(stored), "search", self.began_in)

    def _changed_inputs(self, stored: dict[str, Any]) -> list[str]:
        now = self._inputs
        if "inputs" not in stored:  # Only its trials recorded their environment.
            env = provenance.stored_env(stored["identity"], self._path.parent / self.trials[0].name)
            return provenance.env_differences(env, now["env"])
        before = stored["inputs"]
        of_eval_env = provenance.env_differences(before["eval_env"], now["eval_env"])
        of_env = provenance.env_differences(before["env"], now["env"])
        return [
            *of_env,
            *(f"for eval_env, {text}" for text in of_eval_env if text not in of_env),
            *provenance.value_differences(before["others"], now["others"]),
            # From Python, flags only name code for the run spec, and may be added afterwards.
            *provenance.value_differences(before["flags"] or now["flags"], now["flags"]),
        ]

    def save(self) -> None:
        tree = {
            "began_in": self.began_in,
            "identity": self._identity,
            "inputs": self._inputs,
            "trials": [dataclasses.asdict(trial) for trial in self.trials],
            "checks": [dataclasses.asdict(trial) for trial in self.checks],
        }
        write_text(self._path, json.dumps(tree, indent=1))
