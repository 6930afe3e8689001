"""The time and memory that it takes to load ten million logged steps."""

import os
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from gymnasium import spaces

import tfagents_lite as tfl
from benchmarks import common

EPISODE_STEPS = 1_000
FEATURES = [f"x{i}" for i in range(8)]
SPACES = (spaces.Box(-np.inf, np.inf, (len(FEATURES),)), spaces.Discrete(4))


def make_table(steps: int) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    episode, step = np.divmod(np.arange(steps), EPISODE_STEPS)
    columns = {name: rng.random(steps) for name in (*FEATURES, "reward")}
    columns |= {"episode": episode, "step": step, "action": rng.integers(4, size=steps)}
    return pd.DataFrame(columns | {"terminated": step == EPISODE_STEPS - 1})


def measure(name: str, load: Callable[[], tfl.SequenceBatch]) -> tfl.SequenceBatch:
    """Loads twice, since tracing the memory slows it."""
    start = time.process_time()
    load()
    seconds = time.process_time() - start
    tracemalloc.start()
    batch = load()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    print(f"| {name} | {seconds:.1f} | {peak / batch.nbytes:.2f} |", flush=True)
    return batch


def main() -> None:
    parser = common.make_parser(__doc__)
    parser.add_argument("--steps", type=int, default=10_000_000)
    table = make_table(parser.parse_args().steps)

    def read(table: pd.DataFrame, step: str | bool = False) -> tfl.SequenceBatch:
        return tfl.SequenceBatch.from_table(table, *SPACES, observation=FEATURES, step=step)

    read(table[:EPISODE_STEPS])  # Imports are not the data's cost.
    print("| From | CPU seconds | Peak memory ÷ the batch's |\n|---|---|---|")
    batch = measure("A table", lambda: read(table))
    table = table.sample(frac=1, random_state=0)
    measure("A shuffled table, with `step=`", lambda: read(table, "step"))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "logs.zip")
        batch.save(path)
        measure("A saved batch", lambda: tfl.SequenceBatch.load(path))
        os.environ["MINARI_DATASETS_PATH"] = folder
        batch.to_minari("logs-v0")
        measure("Minari", lambda: tfl.SequenceBatch.from_minari("logs-v0"))
    print(f"\nThe batch has {batch.steps:,} steps in {batch.nbytes / 1e6:.0f} MB.")


if __name__ == "__main__":
    main()
