"""Shared test settings."""

import gc
import os
import signal

import pytest
from hypothesis import settings

os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
# The suite's tiny networks gain nothing from optimized code, or from compiling it in parts.
os.environ["XLA_FLAGS"] = (
    "--xla_backend_optimization_level=0 --xla_cpu_parallel_codegen_split_count=1"
)
os.environ["TFAGENTS_CACHE"] = "off"
# A shell's background job ignores Ctrl-C, and so would the processes that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)
# Traced graphs pile up over a run, and each full collection would walk them all.
gc.set_threshold(50_000, 20, 100)
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

from tfagents_lite import user_warnings  # noqa: E402  It reads the variables above.
from tfagents_lite.runtime import quiet  # noqa: E402  It reads the variables above.

# Tiny networks gain nothing from threads, and test processes run side by side.
quiet.tensorflow().config.threading.set_intra_op_parallelism_threads(1)


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="Run the tests marked slow too.")
    parser.addoption("--full-cross", action="store_true", help="Run every conformance case.")


def pytest_collection_modifyitems(config, items):
    if config.getoption("--slow"):
        return
    for item in items:
        mark = item.get_closest_marker("slow")
        if mark and not any(item.name.endswith(f"[{id}]") for id in mark.kwargs.get("but", ())):
            item.add_marker(pytest.mark.skip(reason="slow: run it with --slow"))


@pytest.fixture(autouse=True)
def warnings_are_new():
    user_warnings.warn_once.cache_clear()
