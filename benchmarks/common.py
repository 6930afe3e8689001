"""What the benchmarks share: child processes, stored results and tables.

The peers' interpreter imports this module too, so it needs only the standard library.
"""

import argparse
import collections
import contextlib
import json
import os
import queue
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Collection, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

REPO = Path(__file__).resolve().parent.parent
RESULTS = REPO / "runs" / "benchmarks"
TRAIN = (sys.executable, "-m", "tfagents_lite.bin.train")
EVAL = (sys.executable, "-m", "tfagents_lite.bin.eval")
_MARK = "benchmark result: "
_TURN = "benchmark turn over"
TURN_SECONDS = 0.4

Result = dict[str, Any]
Item = TypeVar("Item")
Output = TypeVar("Output")


class ChildError(RuntimeError):
    """A child process failed; the message ends with its last lines."""


class Stopwatch:
    """Times whole cycles of work, after a warm-up that leaves compilation out.

    The first cycle that passes `idle_steps` is start-up. Warm-up is at least one more cycle and one
    second, and the timed part is at least `seconds` long.
    """

    def __init__(self, seconds: float, idle_steps: int = 0, in_turns: bool = False):
        self._in_turns = in_turns
        self._turn_ends = 0.0
        self._seconds = seconds
        self._idle_steps = idle_steps
        self._start: tuple[float, int] | None = None
        self.ready_at: float | None = None
        self.steps_per_second: float | None = None

    def tick(self, steps: int) -> bool:
        """Takes the steps so far, at the end of a cycle. Returns whether the timing is done."""
        now = time.monotonic()
        if self.ready_at is None:
            if steps > self._idle_steps:
                self.ready_at = now
        elif self._start is None:
            if now - self.ready_at >= 1:
                self._start = now, steps
        elif (elapsed := now - self._start[0]) >= self._seconds:
            self.steps_per_second = (steps - self._start[1]) / elapsed
        if self._in_turns and self._start and now >= self._turn_ends and not self.steps_per_second:
            wait_for_turn()
            self._start = self._start[0] + time.monotonic() - now, self._start[1]
            self._turn_ends = time.monotonic() + TURN_SECONDS
        return self.steps_per_second is not None

    def repeat(self, cycle: Callable[[], int]) -> float:
        """Returns the steps per second of `cycle`, a function that returns the steps it took."""
        steps = cycle()
        while not self.tick(steps):
            steps += cycle()
        assert self.steps_per_second is not None
        return self.steps_per_second


def make_parser(doc: str | None, *, peers: bool = False) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=doc, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    if peers:
        parser.add_argument(
            "--peer_python",
            default=".venv-peers/bin/python",
            help="interpreter that has stable-baselines3, sb3-contrib and sbx-rl",
        )
    return parser


def add_subset(parser: argparse.ArgumentParser, flag: str, choices: Collection[str]) -> None:
    """Adds a flag that takes some of `choices`, separated by commas; all of them by default."""

    def parse(text: str) -> list[str]:
        names = text.split(",")
        if unknown := [name for name in names if name not in choices]:
            raise argparse.ArgumentTypeError(f"{unknown[0]!r} is none of {', '.join(choices)}")
        return names

    parser.add_argument(flag, type=parse, default=list(choices), help=", ".join(choices))


def add_cores(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--cores",
        type=lambda text: [int(core) for core in text.split(",")],
        default=sorted(os.sched_getaffinity(0)),
        help="runs one job on each of these cores",
    )


def add_core(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--core", type=int, default=max(os.sched_getaffinity(0)), help="the core to measure on"
    )


def map_on_cores(
    job: Callable[[Item, int], Output], items: Iterable[Item], cores: Sequence[int]
) -> list[Output]:
    """Returns `job(item, core)` for each item, with one job at a time on each core."""
    free: queue.SimpleQueue[int] = queue.SimpleQueue()
    for core in cores:
        free.put(core)

    def on_free_core(item: Item) -> Output:
        core = free.get()
        try:
            return job(item, core)
        finally:
            free.put(core)

    with ThreadPoolExecutor(len(cores)) as pool:
        return list(pool.map(on_free_core, items))


def pinned(command: Sequence[str], core: int | None) -> list[str]:
    return list(command) if core is None else ["taskset", "-c", str(core), *command]


class Finished(NamedTuple):
    stdout: str
    seconds: float
    cpu_seconds: float


def run(command: Sequence[str], core: int | None = None) -> Finished:
    """Runs a command to its end, on one core if given."""
    with tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+") as stderr:
        start = time.monotonic()
        try:
            child = subprocess.Popen(pinned(command, core), cwd=REPO, stdout=stdout, stderr=stderr)
        except OSError as error:
            raise ChildError(f"Cannot start {' '.join(command)}: {error}") from error
        _, status, usage = os.wait4(child.pid, 0)  # Unlike `wait`, it gives this child's CPU time.
        seconds = time.monotonic() - start
        child.returncode = os.waitstatus_to_exitcode(status)
        if child.returncode:
            stderr.seek(0)
            tail = "".join(stderr.readlines()[-20:]).rstrip()
            raise ChildError(f"{' '.join(command)} exited with {child.returncode}:\n{tail}")
        stdout.seek(0)
        return Finished(stdout.read(), seconds, usage.ru_utime + usage.ru_stime)


def _calling(function: Callable[..., Result], args: Sequence[Any], python: str | None) -> list[str]:
    module = Path(function.__code__.co_filename).stem  # Its `__module__` may be "__main__".
    code = (
        f"import json, sys; from benchmarks.{module} import {function.__name__} as f; "
        f"print({_MARK!r} + json.dumps(f(*json.loads(sys.argv[1]))))"
    )
    return [python or sys.executable, "-c", code, json.dumps(args)]


def call_in_turns(
    function: Callable[..., Result], calls: Sequence[tuple[Sequence[Any], str | None]], core: int
) -> list[Result]:
    """Like `call` for each (arguments, interpreter), but the processes take turns on the core.

    A machine's speed drifts from minute to minute, and short turns let that hit all alike. A turn
    ends when the process calls `wait_for_turn`. Each result also says when it was `started_at`.
    """
    children: dict[int, subprocess.Popen[str]] = {}
    results: list[Result] = [{} for _ in calls]
    waiting = collections.deque(range(len(calls)))
    with contextlib.ExitStack() as stack:
        errors = stack.enter_context(tempfile.TemporaryFile("w+"))
        while waiting:
            i = waiting.popleft()
            if i in children:
                print(file=children[i].stdin, flush=True)
            else:
                command, pipe = pinned(_calling(function, *calls[i]), core), subprocess.PIPE
                results[i]["started_at"] = time.monotonic()
                children[i] = subprocess.Popen(
                    command, cwd=REPO, stdin=pipe, stdout=pipe, stderr=errors, text=True
                )
                stack.callback(children[i].kill)
            line = next((x for x in children[i].stdout or () if x.startswith((_MARK, _TURN))), "")
            if not line:
                errors.seek(0)
                raise ChildError(f"{calls[i][0]} failed:\n{''.join(errors.readlines()[-20:])}")
            if line.startswith(_TURN):
                waiting.append(i)
            else:
                results[i] |= json.loads(line.removeprefix(_MARK))
                children[i].wait()
    return results


def wait_for_turn() -> None:
    print(_TURN, flush=True)
    input()


def call(
    function: Callable[..., Result],
    *args: Any,
    python: str | None = None,
    core: int | None = None,
) -> Result:
    """Returns `function(*args)` from a fresh process, so that no measurement warms up another."""
    output = run(_calling(function, args, python), core).stdout
    # Libraries print too, Ray even after the result.
    return json.loads(output.rpartition(_MARK)[2].splitlines()[0])


def peak_rss_mb() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6


def save(name: str, result: Result) -> None:
    """Stores a result atomically, since another invocation may be reading it."""
    path = RESULTS / f"{name}.json"
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(f".{os.getpid()}.tmp")
    partial.write_text(json.dumps(result, indent=1) + "\n")
    partial.replace(path)


def load(name: str) -> Result:
    """Returns a stored result, which is empty if there is none."""
    path = RESULTS / f"{name}.json"
    return json.loads(path.read_text()) if path.exists() else {}


def log(message: object) -> None:
    print(message, file=sys.stderr, flush=True)


def verdict(holds: bool) -> str:
    return "yes" if holds else "**no**"


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    for cells in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(map(str, cells)) + " |")
    print()


def run_main(main: Callable[[], None]) -> None:
    try:
        main()
    except ChildError as error:
        sys.exit(str(error))
