"""What the toolkit itself costs: checkpoints, long runs, Atari replay and several players.

Each measurement has its own process on one core.
"""

import tempfile
import time
from collections.abc import Callable, Iterator
from typing import Any

import gymnasium as gym
import psutil

import tfagents_lite as tfl
from benchmarks import common, workloads
from benchmarks.common import Result
from benchmarks.pinned import PINNED

RUNS = ("ppo-1", "dqn-small")
USUAL_STEPS = 100_000  # Also fills dqn-small's replay, so later growth is not the replay's.
ATARI_STEPS = 100_000

# What was measured, its value, the target, and whether that holds.
Finding = tuple[str, str, str, bool]


def rss_mb() -> float:
    return psutil.Process().memory_info().rss / 1e6


def timed(method: Callable, durations: list[float]) -> Callable:
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        start = time.perf_counter()
        result = method(*args, **kwargs)
        durations.append(time.perf_counter() - start)
        return result

    return wrapper


def timeline(name: str, steps: int) -> Result:
    """Trains a workload, noting the time and memory after each tenth of the steps."""
    workload = workloads.WORKLOADS[name]
    tenths: list[Result] = []
    saving: list[float] = []
    start = 0.0

    def note(run: Any) -> None:
        nonlocal start
        if not start:  # Start-up would flatter the checkpoints' share.
            start, run.checkpoint = time.monotonic(), timed(run.checkpoint, saving)
        if run.steps * 10 >= (len(tenths) + 1) * steps:
            tenths.append({"steps": run.steps, "time": time.monotonic(), "rss_mb": rss_mb()})

    common.RESULTS.mkdir(parents=True, exist_ok=True)
    # The system's temporary folder may be in memory, where writing is too cheap.
    with tempfile.TemporaryDirectory(dir=common.RESULTS) as root:
        tfl.train(
            workloads.our_agent(workload),
            workload.make_env,
            steps=steps,
            num_envs=workload.num_envs,
            root_dir=root,
            callbacks=[note],
            progress=False,
        )
    return {"tenths": tenths, "seconds": time.monotonic() - start, "checkpoints": sum(saving)}


def fill_atari_replay() -> Result:
    import ale_py

    gym.register_envs(ale_py)

    def make_env() -> gym.Env:
        env = gym.wrappers.AtariPreprocessing(gym.make("ALE/Pong-v5", frameskip=1))
        return gym.wrappers.FrameStackObservation(env, 4)

    with make_env() as env:
        policy = tfl.RandomPolicy(env.observation_space, env.action_space)
    with tfl.Collector(make_env, policy) as collector:
        tfl.ReplayBuffer(500).add(collector.collect(500))  # Lazy imports are not the replay's.
        before = rss_mb()
        buffer = tfl.ReplayBuffer(ATARI_STEPS)
        for _ in range(ATARI_STEPS // 500):
            buffer.add(collector.collect(500))
        return {"buffer_mb": buffer.nbytes / 1e6, "rss_growth_mb": rss_mb() - before}


def collect_simple_spread(steps: int) -> Result:
    from mpe2 import simple_spread_v4

    spent: list[float] = []

    def make_env() -> Any:
        env = simple_spread_v4.parallel_env()
        env.step, env.reset = timed(env.step, spent), timed(env.reset, spent)
        return env

    env = make_env()
    player = env.possible_agents[0]
    agent = tfl.PPO(env.observation_space(player), env.action_space(player), PINNED["PPO"], seed=0)
    with tfl.Collector(make_env, agent.policy) as collector:
        collector.collect(500)
        spent.clear()
        start = time.perf_counter()
        for _ in range(steps // 500):
            collector.collect(500)
        return {"seconds": time.perf_counter() - start, "env_seconds": sum(spent)}


def long_runs(core: int) -> Iterator[Finding]:
    def rate(start: Result, end: Result) -> float:
        return (end["steps"] - start["steps"]) / (end["time"] - start["time"])

    for name in RUNS:
        result = common.call(timeline, name, 10 * USUAL_STEPS, core=core)
        common.save(f"costs/long-{name}", result)
        tenths = result["tenths"]
        speed = rate(*tenths[-2:]) / rate(*tenths[:2])
        growth = tenths[-1]["rss_mb"] / tenths[0]["rss_mb"] - 1
        label = f"{name}, {10 * USUAL_STEPS:,} steps"
        share = result["checkpoints"] / result["seconds"]
        yield f"{label}: share of time in default checkpoints", f"{share:.1%}", "< 5%", share < 0.05
        yield (
            f"{label}: speed of the last tenth / the second",
            f"{speed:.2f}",
            "≥ 0.9",
            speed >= 0.9,
        )
        yield (
            f"{label}: memory growth after the first tenth",
            f"{growth:.1%}",
            "< 10%",
            growth < 0.1,
        )


def atari_replay(core: int) -> Iterator[Finding]:
    result = common.call(fill_atari_replay, core=core)
    common.save("costs/atari", result)
    for key, what in (("buffer_mb", "replay size"), ("rss_growth_mb", "growth of the process")):
        size = result[key]
        yield f"{ATARI_STEPS:,} Pong steps: {what}", f"{size:,.0f} MB", "< 1,000 MB", size < 1000


def several_players(core: int) -> Iterator[Finding]:
    result = common.call(collect_simple_spread, 10_000, core=core)
    common.save("costs/simple_spread", result)
    share = result["env_seconds"] / result["seconds"]
    yield (
        "simple_spread: the environment's share of collecting",
        f"{share:.0%}",
        "≥ 70%",
        share >= 0.7,
    )


CHECKS = {
    "long": long_runs,
    "atari": atari_replay,
    "players": several_players,
}


def main() -> None:
    parser = common.make_parser(__doc__)
    common.add_subset(parser, "--checks", CHECKS)
    common.add_core(parser)
    args = parser.parse_args()

    rows = []
    for check in args.checks:
        for what, value, target, holds in CHECKS[check](args.core):
            common.log(f"{what}: {value}")
            rows.append([what, value, target, common.verdict(holds)])
    common.print_table(["Cost", "Measured", "Target", "Holds"], rows)


if __name__ == "__main__":
    common.run_main(main)
