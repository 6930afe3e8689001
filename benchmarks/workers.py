"""Collection with local workers and on Ray, beside Stable-Baselines3's SubprocVecEnv.

Every side acts with the PPO policy of the ppo-16 workload and makes no updates. Memory is the
proportional set size of the whole process tree. Needs two idle cores.
"""

import dataclasses
from collections.abc import Callable
from contextlib import closing, suppress

import gymnasium as gym
import psutil

from benchmarks import common, envs, workloads
from benchmarks.common import Result

WORKLOAD = workloads.WORKLOADS["ppo-16"]
ROLLOUT_STEPS = WORKLOAD.config["rollout_steps"]
SIDES = {"local": "Local workers", "ray": "Ray", "sb3": "SubprocVecEnv"}


@dataclasses.dataclass(frozen=True)
class Case:
    """`workers` workers, with an environment each, against a serial baseline."""

    description: str
    make_env: Callable[[], gym.Env]
    workers: int
    baseline_workers: int
    baseline_envs: int
    speedup: float
    memory_limit_mb: float | None = None


CASES = {
    "burn": Case("burns 1 ms a step", envs.burning_cartpole, 2, 0, 2, speedup=1.7),
    "wait": Case("waits 10 ms a step", envs.waiting_cartpole, 16, 1, 1, 12, memory_limit_mb=4000),
}


def tree_pss_mb() -> float:
    total = 0
    for process in (psutil.Process(), *psutil.Process().children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            total += process.memory_full_info().pss
    return total / 1e6


def collect(name: str, side: str, num_envs: int, num_workers: int, seconds: float) -> Result:
    make_env = CASES[name].make_env
    stopwatch = common.Stopwatch(seconds)
    if side == "sb3":
        from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv

        with closing((SubprocVecEnv if num_workers else DummyVecEnv)([make_env] * num_envs)) as env:
            model = workloads.peer_model(WORKLOAD, side, env)
            model.train = lambda: None
            workloads.time_peer(model, stopwatch)
            memory = tree_pss_mb()
    else:
        import tfagents_lite as tfl

        with tfl.Collector(
            make_env,
            workloads.our_agent(WORKLOAD).policy,
            num_envs=num_envs,
            num_workers=num_workers,
            ray_address="local" if side == "ray" and num_workers else None,
        ) as collector:
            stopwatch.repeat(lambda: collector.collect(num_envs * ROLLOUT_STEPS).steps)
            memory = tree_pss_mb()
    return {"steps_per_second": stopwatch.steps_per_second, "memory_mb": memory}


def learner(seconds: float) -> Result:
    import tfagents_lite as tfl

    agent = workloads.our_agent(WORKLOAD)
    with tfl.Collector(WORKLOAD.make_env, agent.policy, num_envs=WORKLOAD.num_envs) as collector:
        batch = collector.collect(WORKLOAD.num_envs * ROLLOUT_STEPS)

    def update() -> int:
        agent.train(batch)
        return batch.steps

    return {
        "steps_per_second": common.Stopwatch(seconds).repeat(update),
        "bytes_per_step": batch.nbytes / batch.steps,
    }


def scaling_row(name: str, side: str, baseline: Result, parallel: Result) -> list[str]:
    case = CASES[name]
    speedup = parallel["steps_per_second"] / baseline["steps_per_second"]
    target, holds = f"≥ {case.speedup}x", speedup >= case.speedup
    if case.memory_limit_mb:
        target += f" within {case.memory_limit_mb:,} MB"
        holds &= parallel["memory_mb"] <= case.memory_limit_mb
    return [
        case.description,
        SIDES[side],
        f"{case.baseline_workers} → {case.workers}",
        f"{baseline['steps_per_second']:,.0f} → {parallel['steps_per_second']:,.0f}",
        f"{speedup:.2f}x",
        f"{parallel['memory_mb']:,.0f} MB",
        *([target, common.verdict(holds)] if side == "local" else ["", ""]),
    ]


def limit_row(name: str, parallel: Result, learning: Result) -> list[str]:
    """The learner is the limit once the workers together collect as fast as it learns."""
    per_worker = parallel["steps_per_second"] / CASES[name].workers
    return [
        CASES[name].description,
        f"{learning['bytes_per_step']:.0f}",
        f"{1e6 / learning['steps_per_second']:.1f} µs",
        f"{1e6 / per_worker:,.0f} µs",
        f"{learning['steps_per_second'] / per_worker:,.0f}",
    ]


def main() -> None:
    parser = common.make_parser(__doc__, peers=True)
    common.add_subset(parser, "--cases", CASES)
    common.add_subset(parser, "--sides", SIDES)
    common.add_core(parser)
    parser.add_argument("--seconds", type=float, default=5, help="length of each timed part")
    args = parser.parse_args()

    scaling, local = [], {}
    for name in args.cases:
        case = CASES[name]
        sizes = (case.baseline_envs, case.baseline_workers), (case.workers, case.workers)
        for side in args.sides:
            python = args.peer_python if side == "sb3" else None
            baseline, parallel = (
                common.call(collect, name, side, *size, args.seconds, python=python)
                for size in sizes
            )
            common.save(f"workers/{name}-{side}", {"baseline": baseline, "parallel": parallel})
            scaling.append(scaling_row(name, side, baseline, parallel))
            common.log(", ".join(filter(None, scaling[-1])))
            if side == "local":
                local[name] = parallel
    header = ["Environment", "Side", "Workers", "Steps per second", "Speed-up", "Memory"]
    common.print_table([*header, "Target", "Holds"], scaling)

    if local:
        learning = common.call(learner, args.seconds, core=args.core)
        common.save("workers/learner", learning)
        header = ["Environment", "Bytes per step", "Learner time per step", "Worker time per step"]
        common.print_table(
            [*header, "Workers that saturate a one-core learner"],
            (limit_row(name, parallel, learning) for name, parallel in local.items()),
        )


if __name__ == "__main__":
    common.run_main(main)
