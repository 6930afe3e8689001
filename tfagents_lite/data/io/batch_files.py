"""Saves a batch with its spaces as one file, and loads it."""

from typing import Any

import numpy as np

from tfagents_lite.data.extras import EXTRA
from tfagents_lite.data.sequences import Sequences
from tfagents_lite.errors import UserError
from tfagents_lite.specs.interface import Interface
from tfagents_lite.specs.layout import describe
from tfagents_lite.specs.spaces import from_description
from tfagents_lite.storage import archive
from tfagents_lite.storage.paths import PathLike, local_path

FRAME = "frame/"


def save(batch: Sequences, path: PathLike) -> None:
    interface = batch.interface
    arrays = batch.state()
    arrays |= {f"{FRAME}{i}": column for i, column in enumerate(arrays.pop("frames"))}
    arrays |= {EXTRA + name: values for name, values in arrays.pop("extras").items()}
    spaces: dict[str, Any] = {
        "observation": describe(interface.observation_spec),
        "action": describe(interface.action.spec),
        "state": interface.central and describe(interface.central.spec),
    }
    if interface.action.depends_on:
        spaces["depends_on"] = list(interface.action.depends_on)
    # Widest first, so that each lies aligned in the file's bytes. NumPy would copy all of an
    # unaligned array to take a few rows from it.
    aligned = dict(sorted(arrays.items(), key=lambda pair: -pair[1].dtype.alignment))
    archive.write(local_path(path, "The file to save in"), {"spaces": spaces, "steps": aligned})


def load(path: PathLike) -> Sequences:
    path = local_path(path, "The file of steps")
    if not path.is_file():
        found = "is a folder, not a file" if path.is_dir() else "does not exist"
        raise UserError(f"{path} {found}. Name a file that SequenceBatch.save wrote.")
    with open(path, "rb") as file:
        is_zip = file.read(2) == b"PK"
    tree = archive.read(path) if is_zip and not archive.is_foreign(path) else None
    if not isinstance(tree, dict) or "spaces" not in tree:
        raise UserError(
            f"{path} was not written by SequenceBatch.save. Read a table with pandas, and pass it "
            "to SequenceBatch.from_table."
        )
    spaces = (tree["spaces"][name] for name in ("observation", "action", "state"))
    interface = Interface(*map(from_description, spaces))
    interface = interface.with_dependencies(tree["spaces"].get("depends_on", ()))
    arrays: dict[str, np.ndarray] = tree["steps"]
    columns = range(len(interface.columns().columns()))
    state: dict[str, Any] = {
        "frames": [arrays[f"{FRAME}{i}"] for i in columns],
        "extras": {k.removeprefix(EXTRA): v for k, v in arrays.items() if k.startswith(EXTRA)},
    }
    return Sequences.from_state(interface, arrays | state)
