"""A run's latest checkpoints, which share the unchanged parts of the replay buffer."""

import functools
import hashlib
import logging
import re
from pathlib import Path
from typing import Any

from tfagents_lite.storage import archive
from tfagents_lite.storage.archive import Chunk, DamagedError
from tfagents_lite.storage.run_layout import CHECKPOINT_FOLDER

_CHECKPOINT = re.compile(r"step-\d{12}\.zip")
_CHUNK = re.compile(r"[0-9a-f]{32}\.zip")


class Checkpoints:
    """Writes, prunes and reads the checkpoints in a run's folder."""

    def __init__(self, root: Path) -> None:
        self._folder = root / CHECKPOINT_FOLDER
        self._chunks = self._folder / "replay"
        self._files: dict[str, str] = {}  # The newest checkpoint's chunks: key -> file.
        self._uses: dict[Path, set[str]] = {}
        self._damaged: list[Path] = []
        self.opened: Path | None = None  # The checkpoint that `latest` returned.

    def paths(self) -> list[Path]:
        """Oldest first."""
        return sorted(p for p in self._folder.glob("*.zip") if _CHECKPOINT.fullmatch(p.name))

    def latest(self, *, with_replay: bool) -> dict[str, Any] | None:
        """Returns the newest undamaged checkpoint, or None if none was ever written.

        Checkpoints share chunks, so one damaged chunk can spoil all. The newest is then returned
        with "replay_is_whole" false, rather than lose the run.
        """
        log = logging.getLogger("tfagents_lite")
        errors: dict[Path, DamagedError] = {}
        without_replay = None
        for path in reversed(self.paths()):
            try:
                tree, files = self._read(path)
                without_replay = without_replay or (path, tree)
                for file in files.values() if with_replay else ():
                    archive.read(self._chunks / file)
            except DamagedError as error:
                errors[path] = error
                continue
            for skipped in errors.values():
                log.warning(f"{skipped}. Using {path.name} instead.")
            self._files = files
            self._damaged = list(errors)
            self.opened = path
            return tree | {"replay_is_whole": True}
        if without_replay:
            path, tree = without_replay
            log.warning(f"{errors[path]}. The resume is not exact: the replay starts empty.")
            self._damaged = list(errors)
            self.opened = path
            return tree | {"replay_is_whole": False}
        if errors:
            raise DamagedError(f"No checkpoint in {self._folder} is whole. {errors.popitem()[1]}.")
        return None

    def _read(self, path: Path) -> tuple[dict[str, Any], dict[str, str]]:
        files: dict[str, str] = {}

        def open_chunk(key: str, file: str) -> Chunk:
            if not _CHUNK.fullmatch(file):
                raise ValueError(f"{file!r} is not the name of a chunk")
            files[key] = file
            return Chunk(key, functools.partial(archive.read, self._chunks / file))

        return archive.read(path, open_chunk), files

    def save(self, steps: int, tree: dict[str, Any], keep: int) -> None:
        files: dict[str, str] = {}

        def store_chunk(key: str, chunk: Chunk) -> str:
            if key in self._files:
                files[key] = self._files[key]
            else:
                arrays = chunk.read()
                digest = hashlib.sha256(key.encode())
                for array in arrays:
                    digest.update(array.tobytes())
                files[key] = f"{digest.hexdigest()[:32]}.zip"
                archive.write(self._chunks / files[key], arrays)
            return files[key]

        path = self._folder / f"step-{steps:012d}.zip"
        archive.write(path, tree, store_chunk)
        while self._damaged:  # Set aside, so that they do not push whole ones out.
            if (damaged := self._damaged.pop()) != path:
                damaged.replace(damaged.with_suffix(".damaged"))
        self._files = files
        self._uses[path] = set(files.values())
        self._prune(keep)

    def _prune(self, keep: int) -> None:
        half_written = [p for p in self._folder.glob("*.tmp") if _CHECKPOINT.fullmatch(p.stem)]
        for path in [*self.paths()[:-keep], *half_written]:
            path.unlink()
        self._uses = {path: self._used_by(path) for path in self.paths()}
        used = set().union(*self._uses.values())
        for path in self._chunks.glob("*.zip*"):
            if path.name not in used and _CHUNK.fullmatch(path.name.removesuffix(".tmp")):
                path.unlink()

    def _used_by(self, path: Path) -> set[str]:
        try:
            return self._uses[path] if path in self._uses else set(self._read(path)[1].values())
        except DamagedError:
            return set()
