"""Keeps XLA's machine code for the next process, in the user's own cache folder.

TensorFlow would run whatever it finds there, and fails on a file that it cannot read. So it is
given a private folder: `fill` links the entries whose checksums hold, and `publish` adds new ones.
"""

import atexit
import collections
import contextlib
import functools
import hashlib
import os
import platform
import re
import shutil
import socket
import time
import uuid
import zlib
from pathlib import Path
from typing import NamedTuple

import platformdirs
import psutil

VARIABLE = "TFAGENTS_CACHE"  # A folder, or "off".
MOST_BYTES = 128 * 2**20
ABANDONED_AFTER = 24 * 3600  # Seconds without a change, for a folder of another host.

_SETTINGS = ("XLA_FLAGS", "TF_NUM_INTRAOP_THREADS", "TF_ENABLE_ONEDNN_OPTS")
_FLAG = "--tf_xla_persistent_cache_directory"
_ONLY_CPU = "--tf_xla_persistent_cache_device_types=CPU"  # No other code is shared.
_OUR_FLAG = re.compile(rf'{_FLAG}="[^"]*process-[^"]*"( {_ONLY_CPU})?')
_ENTRY = re.compile(r"(?P<name>xla_compile_cache__\w+_CPU_JIT\.pb)\.(?P<checksum>[0-9a-f]{8})")
_PRIVATE = re.compile(r"process-(?P<host>.+)-(?P<pid>\d+)-[0-9a-f]{8}")

_private: Path | None = None
_shared: Path | None = None
_known: set[str] = set()


class _File(NamedTuple):
    written: float
    inode: int
    size: int


def enable() -> None:
    """Tells TensorFlow where to look. It reads that once, when it first runs something.

    Nothing is written until `fill` is called, or until TensorFlow compiles something.
    """
    global _private
    flags = _OUR_FLAG.sub("", os.environ.get("TF_XLA_FLAGS", "")).strip()  # A parent process's.
    root = _root()
    is_file_name = flags and not flags.startswith("-")
    if root and _FLAG not in flags and not is_file_name:
        _private = root / f"process-{socket.gethostname()}-{os.getpid()}-{uuid.uuid4().hex[:8]}"
        flags = f'{_FLAG}="{_private.as_posix()}" {_ONLY_CPU} {flags}'.strip()
        atexit.register(_close, os.getpid())
    if flags or "TF_XLA_FLAGS" in os.environ:
        os.environ["TF_XLA_FLAGS"] = flags


def _root() -> Path | None:
    """The folder, unless the cache is off, cannot be written, or others could put code in it."""
    chosen = os.environ.get(VARIABLE) or platformdirs.user_cache_dir("tfagents_lite")
    if chosen.lower() in ("off", "0", "false") or re.search(r'["$`\\]', Path(chosen).as_posix()):
        return None
    root = Path(chosen).expanduser().absolute() / "xla"
    existing = next((folder for folder in (root, *root.parents) if os.path.exists(folder)), root)
    if not existing.is_dir() or not os.access(existing, os.W_OK | os.X_OK):
        return None
    has_room = shutil.disk_usage(existing).free >= MOST_BYTES
    return root if has_room and (existing != root or _is_only_ours(root)) else None


def _is_only_ours(folder: Path) -> bool:
    status = folder.stat()
    return os.name != "posix" or (status.st_uid == os.getuid() and not status.st_mode & 0o022)


@functools.cache
def fill(tensorflow_version: str, threads: int) -> None:
    """Offers TensorFlow the whole entries that were compiled for a machine and set-up like this."""
    global _shared
    if not _private:
        return
    facts = [tensorflow_version, threads, *map(os.environ.get, _SETTINGS), *_processor()]
    with contextlib.suppress(OSError):
        _private.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        _private.parent.chmod(0o700)  # This fails if another user has made it since `enable`.
        _private.mkdir(exist_ok=True)
        _shared = _private.parent / hashlib.sha256(repr(facts).encode()).hexdigest()[:16]
        _shared.mkdir(exist_ok=True)
        for path in _shared.iterdir():
            if entry := _ENTRY.fullmatch(path.name):
                _link(path, _private / entry["name"], entry["checksum"])


def _link(path: Path, link: Path, checksum: str) -> None:
    with contextlib.suppress(OSError):  # Another process may have just removed it.
        if _checksum(path) == checksum:
            link.hardlink_to(path)
            _known.add(link.name)
        else:
            path.unlink()


def _processor() -> list[object]:
    """Machine code depends on the CPU's model and features, and on how many cores it may use."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    info = Path("/proc/cpuinfo")
    lines = info.read_text().partition("\n\n")[0].splitlines() if info.exists() else []
    kept = [line for line in lines if line.startswith(("model", "flags", "Features", "CPU "))]
    return [cores, platform.machine(), *(kept or platform.uname())]


def _checksum(path: Path) -> str:
    return f"{zlib.crc32(path.read_bytes()):08x}"


def publish() -> None:
    """Shares what this process has compiled, and then drops the oldest entries over the limit."""
    if not _private or not _shared:
        return
    with contextlib.suppress(OSError):
        new = [path for path in _private.glob("*_CPU_JIT.pb") if path.name not in _known]
        _known.update(path.name for path in new)
        for path in new:
            with contextlib.suppress(FileExistsError):
                (_shared / f"{path.name}.{_checksum(path)}").hardlink_to(path)
        if new:
            _prune(_private)


def _prune(private: Path) -> None:
    """Counts the private folders too, since their links keep an entry on the disk."""
    links: dict[_File, list[Path]] = collections.defaultdict(list)
    for folder in private.parent.iterdir():
        with contextlib.suppress(OSError):  # Other processes add and remove files meanwhile.
            if folder != private and _is_abandoned(folder):
                shutil.rmtree(folder, ignore_errors=True)
            for path in folder.glob("xla_compile_cache__*"):
                status = path.stat()
                links[_File(status.st_mtime, status.st_ino, status.st_size)].append(path)
    total = 0
    for file in sorted(links, reverse=True):
        total += file.size
        for path in links[file] if total > MOST_BYTES else ():
            path.unlink(missing_ok=True)


def _is_abandoned(folder: Path) -> bool:
    """Whether it is the private folder of a process that was killed."""
    owner = _PRIVATE.fullmatch(folder.name)
    if not owner:
        return False
    if owner["host"] == socket.gethostname():
        return not psutil.pid_exists(int(owner["pid"]))
    # If that process still runs, TensorFlow makes its folder again.
    return time.time() - folder.stat().st_mtime > ABANDONED_AFTER


def _close(pid: int) -> None:
    if _private and pid == os.getpid():  # A forked child leaves its parent's folder alone.
        publish()
        shutil.rmtree(_private, ignore_errors=True)
        with contextlib.suppress(OSError):  # TensorFlow may have made it, with the user's umask.
            _private.parent.chmod(0o700)
