"""Training speed beside Stable-Baselines3 (sb3-contrib for the LSTM), SBX, Rejax and RLtools.

Each side has its own process, and a workload's sides take short turns on one core. Rates are
environment steps per second over whole cycles of collecting and updating, after warm-up. Start-up
runs from the start of the process to the end of the first update.
Sides that are left out are shown from their last stored measurement.
"""

from typing import Any

from benchmarks import common, workloads
from benchmarks.common import Result
from benchmarks.workloads import WORKLOADS

SIDES = {
    "tfl": "tfagents_lite",
    "sb3": "Stable-Baselines3",
    "sbx": "SBX",
    "rejax": "Rejax",
    "rltools": "RLtools",
}
# Our rate must be this many times the fastest peer's.
TARGETS = {
    "sac-small": 0.6,
    "ppo-small": 1.0,
    "ppo-1": 16,
    "ppo-16": 3.5,
    "dqn-small": 5,
    "dqn-burst": 1.4,
    "sac": 1.1,
    "ppo-lstm": 10.5,
    "ppo-pixels": 1.3,
    "dqn-pixels": 1.3,
    "ppo-vector": 1.3,
    "ppo-compiled": 1.2,
    "ppo-compiled-16": 1.1,
}
# Measured on our side only: a step may take this many times as long as in another workload.
VARIANTS = {"dqn-small-prioritized": ("dqn-small", 1.5)}
MEMORY_LIMIT_MB = 1500


def sides_of(name: str) -> list[str]:
    return ["tfl", *WORKLOADS[name].peers]


def measure(name: str, side: str, seconds: float) -> Result:
    workload = WORKLOADS[name]
    stopwatch = common.Stopwatch(seconds, workload.config.get("warmup_steps", 0), in_turns=True)
    if side == "tfl":
        import tfagents_lite as tfl

        def tick(run: Any) -> None:
            if stopwatch.tick(run.steps):
                run.stop()

        tfl.train(
            workloads.our_agent(workload),
            workload.make_env,
            steps=workloads.ENDLESS,
            num_envs=workload.num_envs,
            callbacks=[tick],
            progress=False,
        )
    elif side == "rejax":
        workloads.time_rejax(workload, stopwatch)
    elif side == "rltools":
        workloads.time_rltools(workload, stopwatch)
    else:
        env = workloads.peer_env(workload)
        workloads.time_peer(workloads.peer_model(workload, side, env), stopwatch)
    return {
        "steps_per_second": stopwatch.steps_per_second,
        "ready_at": stopwatch.ready_at,
        "peak_rss_mb": common.peak_rss_mb(),
    }


def stored(name: str, side: str, key: str) -> float | None:
    return common.load(f"speed/{name}-{side}").get(key)


def cells(name: str, key: str, form: str) -> list[str]:
    values = (stored(name, side, key) for side in SIDES)
    return ["" if value is None else form.format(value) for value in values]


def comparison(name: str) -> list[str]:
    """Returns the ratio, the target and whether it holds, if all the rates for them are stored."""
    ours = stored(name, "tfl", "steps_per_second")
    if name in VARIANTS:
        base, limit = VARIANTS[name]
        target = f"≤ {limit}x the time of {base}"
        if ours and (plain := stored(base, "tfl", "steps_per_second")):
            return [f"{plain / ours:.2f}x", target, common.verdict(plain / ours <= limit)]
    else:
        peers = [stored(name, side, "steps_per_second") for side in sides_of(name)[1:]]
        target = f"≥ {TARGETS[name]}x the fastest peer"
        if ours and all(peers):
            ratio = ours / max(filter(None, peers))
            return [f"{ratio:.2f}x", target, common.verdict(ratio >= TARGETS[name])]
    return ["", target, ""]


def footprint(name: str) -> list[str]:
    peak = stored(name, "tfl", "peak_rss_mb")
    return [
        *cells(name, "startup_seconds", "{:.1f} s"),
        *cells(name, "peak_rss_mb", "{:,.0f} MB"),
        "" if peak is None else common.verdict(peak < MEMORY_LIMIT_MB),
    ]


def main() -> None:
    parser = common.make_parser(__doc__, peers=True)
    common.add_subset(parser, "--workloads", WORKLOADS)
    common.add_subset(parser, "--sides", SIDES)
    common.add_core(parser)
    parser.add_argument("--seconds", type=float, default=5, help="length of each timed part")
    parser.add_argument("--table", action="store_true", help="only print the stored results")
    for peer in ("rejax", "rltools"):
        default = f".venv-{peer}/bin/python"
        parser.add_argument(f"--{peer}_python", default=default, help=f"interpreter with {peer}")
    args = parser.parse_args()
    pythons = dict.fromkeys(("sb3", "sbx"), args.peer_python)
    pythons |= {"rejax": args.rejax_python, "rltools": args.rltools_python}

    for base in () if args.table else [name for name in args.workloads if name not in VARIANTS]:
        names = [base, *(n for n in args.workloads if VARIANTS.get(n, ("",))[0] == base)]
        runs = [(name, side) for name in names for side in sides_of(name) if side in args.sides]
        calls = [((name, side, args.seconds), pythons.get(side)) for name, side in runs]
        for (name, side), result in zip(runs, common.call_in_turns(measure, calls, args.core)):
            result["startup_seconds"] = result.pop("ready_at") - result.pop("started_at")
            common.save(f"speed/{name}-{side}", result)
            common.log(f"{name}, {SIDES[side]}: {result['steps_per_second']:,.0f} steps/s")

    common.print_table(
        ["Steps per second", *SIDES.values(), "Ratio", "Target", "Holds"],
        ([n, *cells(n, "steps_per_second", "{:,.0f}"), *comparison(n)] for n in args.workloads),
    )
    columns = [f"{what}, {side}" for what in ("Start-up", "Peak memory") for side in SIDES.values()]
    common.print_table(
        ["Workload", *columns, f"Ours under {MEMORY_LIMIT_MB:,} MB"],
        ([name, *footprint(name)] for name in args.workloads),
    )


if __name__ == "__main__":
    common.run_main(main)
