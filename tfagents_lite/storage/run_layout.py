"""The names of the files in the folder of a run, a search or a saved agent."""

from pathlib import Path

AGENT_FILE = "agent.zip"
BEST_FILE = "best.zip"
METRICS_FILE = "metrics.jsonl"
RUN_FILE = "run.json"
SEARCH_FILE = "search.json"
CHECKPOINT_FOLDER = "checkpoints"
# The policies at the moment when an error broke off a collection.
RESCUED_FILE = f"{CHECKPOINT_FOLDER}/rescued.zip"
EARLIER_FOLDER = "earlier"  # The files of runs that could not be resumed.


def run_folder(file: Path) -> Path:
    """Returns the folder of the run that one of these files, or a checkpoint, belongs to."""
    return file.parents[1] if file.parent.name == CHECKPOINT_FOLDER else file.parent
