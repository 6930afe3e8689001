"""A run's `run.json`, which training writes, and by which plots and comparisons group runs."""

import json
from pathlib import Path
from typing import Any, NamedTuple

from tfagents_lite.errors import UserError
from tfagents_lite.storage import files, migrations
from tfagents_lite.storage.run_layout import RUN_FILE


class RunSummary(NamedTuple):
    """What a run is. Runs with equal `settings` are seeds of one experiment."""

    seed: int | None
    agent_seeds: list[int] | None
    label: str
    settings: dict[str, Any] | None
    best_metric: str | None = None
    lower_is_better: bool = False
    format: int = migrations.FORMAT

    def to_json(self) -> str:
        return json.dumps(self._asdict(), indent=1)

    def has_seed_of(self, other: "RunSummary") -> bool:
        if self.agent_seeds and other.agent_seeds and self.agent_seeds != other.agent_seeds:
            return False
        return self.seed is not None and self.seed == other.seed

    def has_settings_of(self, other: "RunSummary") -> bool:
        if self.settings is None or other.settings is None:
            return False
        if self.format == other.format:
            return self.settings == other.settings
        # Two releases do not record the same settings.
        shared = self.settings.keys() & other.settings.keys()
        return all(self.settings[name] == other.settings[name] for name in shared)


def read_summary(run: Path) -> RunSummary:
    """Reads a run's summary. Metrics that were copied without one are named by their folder."""
    path = run / RUN_FILE
    if not path.exists():
        return RunSummary(None, None, run.resolve().name, None)
    try:
        stored = migrations.upgrade(dict(json.loads(files.read_bytes(path))), path)
        stored |= {"label": str(stored["label"]), "settings": dict(stored["settings"])}
        return RunSummary(*(stored[name] for name in RunSummary._fields))
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(f'{path} should be JSON with "label" and "settings": {error}') from error
