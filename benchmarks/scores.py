"""The score table: trains each run spec with each seed, and scores its final policy.

Finished runs are stored and skipped until their spec's flags change, so the command can be stopped
and started again. Times include start-up and exclude evaluation, on one core. A wall time well
above the CPU time means that the core was shared.
"""

import dataclasses
import hashlib
import json
import operator
import shutil
import sys
from collections.abc import Callable, Sequence
from statistics import fmean

from benchmarks import common
from benchmarks.common import Result

EPISODES = 100
GAMES_PER_SEAT = 1000
EVAL_SEED = 1000
# Eval imports no code that a run's files name, so it needs these flags again.
REPEATED_FLAGS = ("--env", "--env_kwargs", "--env_wrappers", "--network", "--override")
TWO_CAR_TIME_LIMIT = 200
TWO_STEP_VALUES = (0.99 * 7, 0.99 * 8)

# Evaluates the trained policy with extra flags, and returns what `tfagents-eval --json` prints.
Evaluate = Callable[..., Result]


def mean_return(evaluate: Evaluate) -> float:
    return evaluate()["mean_return"]


def gain_over_random(evaluate: Evaluate) -> float:
    return evaluate()["mean_return"] - evaluate("--random")["mean_return"]


def share_at_flag(evaluate: Evaluate) -> float:
    return fmean(length < TWO_CAR_TIME_LIMIT for length in evaluate()["lengths"])


def returns_by_seat(evaluate: Evaluate) -> list[list[float]]:
    flags = "--opponent=random", f"--episodes={GAMES_PER_SEAT}"
    return [evaluate(*flags, f"--seat={seat}")["returns"] for seat in (0, 1)]


def share_lost_in_worse_seat(evaluate: Evaluate) -> float:
    return max(fmean(outcome < 0 for outcome in games) for games in returns_by_seat(evaluate))


def share_won(evaluate: Evaluate) -> float:
    return fmean(outcome > 0 for games in returns_by_seat(evaluate) for outcome in games)


def share_solved(evaluate: Evaluate) -> float:
    return fmean(evaluate()["infos"]["is_success"])


def joint_value_error(evaluate: Evaluate) -> float:
    values = common.call(first_joint_values, evaluate()["root_dir"])["values"]
    return max(abs(value - true) for value, true in zip(values, TWO_STEP_VALUES))


def first_joint_values(root_dir: str) -> Result:
    import tfagents_lite as tfl

    first_slot, _ = tfl.load(root_dir).policy.inspect(([0], [0]), env_state=[0])["q_values"]
    return {"values": first_slot[0].tolist()}


@dataclasses.dataclass(frozen=True)
class Row:
    """How a run spec is scored. The mean over seeds must be `relation` any target."""

    target: float | None
    measure: Callable[[Evaluate], float] = mean_return
    relation: str = "≥"
    seeds: tuple[int, ...] = (0, 1, 2)
    spec: str | None = None  # Unset: the one of the row's name. "" is none.
    flags: tuple[str, ...] = ()  # They follow the spec's.

    def verdict(self, score: float) -> str:
        if self.target is None:
            return ""
        holds = {"≥": operator.ge, ">": operator.gt, "≤": operator.le}[self.relation]
        return common.verdict(holds(score, self.target))


FRESH = (101, 102, 103)
SELF_PLAY = (
    *("--env=pettingzoo:classic/tictactoe-v3", "--self_play"),
    *("--steps=300000", "--num_envs=32"),
)
ROWS = {
    "ppo_cartpole_vector": Row(475, seeds=(3, 4, 5)),  # Seeds 0 to 2 chose their settings.
    "ppo_cartpole_compiled": Row(475, seeds=(3, 4, 5)),
    "ppo_lunarlander": Row(245),
    "ppo_hybrid": Row(0.9),
    "sac_hybrid": Row(0.9),
    "dqn_catch": Row(0.9),
    "ppo_catch": Row(0.9),
    "ppo_lstm_cartpole": Row(475),
    "ppo_lstm_repeat_previous": Row(0.8),
    "two_car_shared": Row(0.9, share_at_flag),
    "two_car_separate": Row(0.9, share_at_flag),
    "two_pendulum_shared": Row(-250),
    "two_pendulum_separate": Row(-250),
    "ppo_simple_spread": Row(-17),
    "selfplay_connect_four": Row(0.9, share_won, seeds=(0,)),
    "graph_colouring": Row(0, gain_over_random, ">", seeds=(0,)),
    "a2c_cartpole": Row(475),
    "dqn_bit_flipping": Row(0.9, share_solved),
    "dqn_bit_flipping_without": Row(
        None, share_solved, spec="dqn_bit_flipping", flags=("--hindsight=0",)
    ),
    "sac_fetch_reach": Row(0.9, share_solved),
    "sac_fetch_reach_without": Row(
        None, share_solved, spec="sac_fetch_reach", flags=("--hindsight=0",)
    ),
    "ppo_multiroom": Row(0.5),
    "ppo_multiroom_without": Row(None, spec="ppo_multiroom", flags=("--novelty_bonus=0",)),
    "qmix_two_step": Row(8, seeds=(3, 4, 5)),
    "qmix_two_step_values": Row(0.1, joint_value_error, "≤", (3, 4, 5), "qmix_two_step"),
    "qmix_two_step_summed": Row(
        None, seeds=(3, 4, 5), spec="qmix_two_step", flags=("--mixer=none",)
    ),
    "selfplay_dqn": Row(
        0.01, share_lost_in_worse_seat, "≤", FRESH, "", (*SELF_PLAY, "--agent=dqn")
    ),
    "selfplay_ppo": Row(
        0.05, share_lost_in_worse_seat, "≤", FRESH, "", (*SELF_PLAY, "--agent=ppo")
    ),
}


def spec_flags(name: str) -> list[str]:
    """Returns a run spec's lines without comments, and then those that its row adds."""
    row = ROWS.get(name, Row(None))
    path = common.REPO / "specs" / f"{name if row.spec is None else row.spec}.flags"
    lines = map(str.strip, path.read_text().splitlines()) if path.exists() else ()
    return [line for line in lines if line and not line.startswith(("#", "//"))] + [*row.flags]


def fingerprint(name: str) -> str:
    return hashlib.sha256(json.dumps(spec_flags(name)).encode()).hexdigest()[:16]


def result_name(name: str, seed: int) -> str:
    return f"scores/{name}-{seed}"


def stored(name: str, seed: int) -> Result:
    """Returns the stored result, or an empty one if it came from other settings."""
    result = common.load(result_name(name, seed))
    return result if result.get("settings") == fingerprint(name) else {}


def run_ours(name: str, seed: int, core: int) -> Result:
    key = result_name(name, seed)
    root = common.RESULTS / key
    flags = spec_flags(name)
    result = stored(name, seed)
    if not result or not root.exists():
        # A resumed run would report only part of its wall time.
        shutil.rmtree(root, ignore_errors=True)
        steps = [int(flag.partition("=")[2]) for flag in flags if flag.startswith("--steps=")]
        result = {"settings": fingerprint(name), "steps": steps[-1] if steps else None}
        run_flags = [*flags, f"--seed={seed}", f"--root_dir={root}"]
        training = common.run([*common.TRAIN, *run_flags], core)
        result.update(seconds=training.seconds, cpu_seconds=training.cpu_seconds)
        common.save(key, result)  # A failed evaluation must not cost the training.

    command = [*common.EVAL, f"--root_dir={root}", f"--episodes={EPISODES}", f"--seed={EVAL_SEED}"]
    command += [flag for flag in flags if flag.partition("=")[0] in REPEATED_FLAGS]
    evaluations = {}

    def evaluate(*extra: str) -> Result:
        evaluation = json.loads(common.run([*command, *extra, "--json"], core).stdout)
        evaluations[" ".join(extra)] = evaluation
        return evaluation | {"root_dir": str(root)}

    return {**result, "score": ROWS[name].measure(evaluate), "evaluations": evaluations}


def run_missing(names: Sequence[str], cores: Sequence[int], seeds: int) -> bool:
    """Runs what has no stored score, one job per core. Returns whether every job succeeded."""

    def job(run: tuple[str, int], core: int) -> bool:
        name, seed = run
        if "score" in stored(name, seed):
            return True
        try:
            result = run_ours(name, seed, core)
        except common.ChildError as error:
            common.log(error)
            return False
        common.save(result_name(name, seed), result)
        common.log(f"{name}, seed {seed}: {result['score']:.4g} in {result['seconds']:.0f} s")
        return True

    runs = [(name, seed) for name in names for seed in ROWS[name].seeds[:seeds]]
    return all(common.map_on_cores(job, runs, cores))


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.{1 if abs(value) >= 10 else 3}f}"


def mean_time(results: Sequence[Result], key: str) -> str:
    times = [result[key] for result in results if key in result]
    return f"{fmean(times):,.0f} s" if times else ""


def table_row(name: str) -> list[str]:
    row = ROWS[name]
    results = [result for seed in row.seeds if "score" in (result := stored(name, seed))]
    measure = row.measure.__name__.replace("_", " ")
    target = "" if row.target is None else f"{row.relation} {row.target:g}"
    if not results:
        return [name, "", measure, "not run", "", "", "", target, ""]
    scores = [result["score"] for result in results]
    steps = results[0]["steps"]
    if len(results) < len(row.seeds):
        status = f"{len(results)} of {len(row.seeds)} seeds"
    else:
        status = row.verdict(fmean(scores))
    return [
        name,
        f"{steps:,}" if steps else "default",
        measure,
        number(fmean(scores)),
        " / ".join(map(number, scores)),
        mean_time(results, "seconds"),
        mean_time(results, "cpu_seconds"),
        target,
        status,
    ]


def main() -> None:
    parser = common.make_parser(__doc__)
    common.add_subset(parser, "--rows", ROWS)
    common.add_cores(parser)
    parser.add_argument("--seeds", type=int, default=3, help="the most seeds to run for a row")
    parser.add_argument("--table", action="store_true", help="only print the stored results")
    args = parser.parse_args()

    succeeded = args.table or run_missing(args.rows, args.cores, args.seeds)
    header = ["Spec", "Steps", "Measure", "Score", "Seeds", "Wall time", "CPU time"]
    common.print_table([*header, "Target", "Holds"], map(table_row, args.rows))
    sys.exit(not succeeded)


if __name__ == "__main__":
    main()
