"""Kills training with SIGKILL at random moments, and starts the same command again each time.

A broken run must end with the unbroken run's weights, bit for bit, and with the same steps in its
metrics. Kills fall during start-up, between checkpoints, and while one is being written.
"""

import dataclasses
import json
import random
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

from benchmarks import common
from benchmarks.common import Result

_PPO = "--agent=ppo --num_envs=4 --rollout_steps=32 --batch_size=64 --epochs=2"
_REPLAY = "--warmup_steps=100 --batch_size=32 --train_every=4 --replay_size=2000"
_LSTM = "--memory=lstm --memory_size=16"
CHECKPOINTS = 40  # Per run: more than its kills can use up.
DATASET = common.RESULTS / "kills" / "pendulum.zip"
# The steps between checkpoints, or offline the updates, and the flags.
CASES = {
    "ppo": (512, f"{_PPO} --env=CartPole-v1"),
    "dqn": (128, f"--agent=dqn {_REPLAY} --env=CartPole-v1 --prioritized --n_step=3"),
    "sac": (128, f"--agent=sac {_REPLAY} --env=Pendulum-v1"),
    "td3": (128, f"--agent=td3 {_REPLAY} --env=Pendulum-v1"),
    "bandit": (64, "--agent=linearbandit --env=tfagents_lite/Offers-v0"),
    "bc": (64, "--agent=bc --batch_size=32 --data=DATA"),
    "iql": (64, "--agent=iql --batch_size=32 --data=DATA"),
    "cost-limits": (256, f"{_PPO} --env=tfagents_lite/Offers-v0 --cost_limits=fuel:6"),
    "ppo-lstm": (256, f"{_PPO} {_LSTM} --env=CartPole-v1"),
    "dqn-lstm": (128, f"--agent=dqn {_REPLAY} {_LSTM} --env=CartPole-v1"),
    "two-players": (
        256,
        f"{_PPO} --env=tfagents_lite/TwoAgentPendulum-v0 --multiagent_networks=shared",
    ),
    "self-play": (256, f"{_PPO} --env=pettingzoo:classic/tictactoe-v3 --self_play"),
}
MOMENTS = {"start-up": 1, "running": 4, "writing": 3}  # Relative frequencies.
MAX_RUNS = 4  # If a run ends before all its kills have landed, a new one takes the rest.


class Training:
    """One start of a case's training command. Leaving the context kills it."""

    def __init__(self, name: str, root: Path, core: int):
        every, flags = CASES[name]
        command = [*common.TRAIN, *flags.split(), "--hidden=32,32", "--seed=0"]
        unit = "updates" if "--data=DATA" in command else "steps"
        command = [f"--data={DATASET}" if flag == "--data=DATA" else flag for flag in command]
        command += [f"--{unit}={every * CHECKPOINTS}", f"--checkpoint_every={every}"]
        self._folder = root / "checkpoints"
        self._old_files = self._files()
        self._log = root.with_suffix(".log")
        with self._log.open("a") as log:
            self._process = subprocess.Popen(
                common.pinned([*command, f"--root_dir={root}"], core),
                cwd=common.REPO,
                stdout=log,
                stderr=log,
            )

    def __enter__(self) -> "Training":
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        self._process.wait()

    def _files(self) -> set[tuple[str, int]]:
        try:
            return {(path.suffix, path.stat().st_mtime_ns) for path in self._folder.iterdir()}
        except FileNotFoundError:  # No folder yet, or a file was renamed meanwhile.
            return set()

    def is_writing(self) -> bool:
        return any(suffix == ".tmp" for suffix, _ in self._files() - self._old_files)

    def has_checkpointed(self) -> bool:
        return any(suffix != ".tmp" for suffix, _ in self._files() - self._old_files)

    def wait_until(self, condition: Callable[[], bool]) -> None:
        while self._process.poll() is None and not condition():
            time.sleep(0.0002)

    def wait(self) -> bool:
        """Waits for the end of the process, and returns whether SIGKILL caused it."""
        code = self._process.wait()
        if code not in (0, -signal.SIGKILL):
            raise common.ChildError(f"Training exited with {code}; see {self._log}.")
        return code != 0

    def kill(self) -> bool:
        """Returns whether the process was still running."""
        self._process.kill()
        return self.wait()


@dataclasses.dataclass
class Trial:
    name: str
    unbroken: Path
    broken: list[Path] = dataclasses.field(default_factory=list)
    kills: int = 0
    mid_write: int = 0  # Kills that left an unfinished checkpoint behind.


def run_trial(name: str, kills: int, seed: int, core: int) -> Trial:
    folder = common.RESULTS / "kills" / name
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    trial = Trial(name, folder / "unbroken")
    rng = random.Random(f"{name} {seed}")

    start = time.monotonic()
    with Training(name, trial.unbroken, core) as training:
        training.wait_until(training.has_checkpointed)
        startup = time.monotonic() - start
        training.wait()
    interval = (time.monotonic() - start - startup) / CHECKPOINTS

    def kill_once(root: Path) -> bool:
        (moment,) = rng.choices(list(MOMENTS), list(MOMENTS.values()))
        with Training(name, root, core) as training:
            if moment == "start-up":
                time.sleep(rng.uniform(0, startup))
            else:
                training.wait_until(training.has_checkpointed)
                time.sleep(rng.uniform(0, 2 * interval))
            if moment == "writing":
                training.wait_until(training.is_writing)
            killed = training.kill()
            trial.mid_write += killed and training.is_writing()
        return killed

    while trial.kills < kills and len(trial.broken) < MAX_RUNS:
        root = folder / f"broken-{len(trial.broken)}"
        trial.broken.append(root)
        while trial.kills < kills and kill_once(root):
            trial.kills += 1
        with Training(name, root, core) as training:
            training.wait()
    common.log(f"{name}: {trial.kills} kills, {trial.mid_write} of them mid-write")
    return trial


def record_dataset() -> None:
    import tfagents_lite as tfl

    DATASET.parent.mkdir(parents=True, exist_ok=True)
    tfl.record("random", "Pendulum-v1", steps=2_000).save(DATASET)


def weights(root: Path) -> list[bytes]:
    import tfagents_lite as tfl

    loaded = tfl.load(root)
    agents = [loaded[name] for name in sorted(loaded)] if isinstance(loaded, dict) else [loaded]
    return [array.tobytes() for agent in agents for array in agent.get_weights()]


def metric_steps(root: Path) -> list[int]:
    return [json.loads(line)["step"] for line in (root / "metrics.jsonl").read_text().splitlines()]


def compare(trial: Trial) -> Result:
    def same(read: Callable[[Path], list]) -> bool:
        expected = read(trial.unbroken)
        return bool(expected) and all(read(root) == expected for root in trial.broken)

    return {
        "kills": trial.kills,
        "mid_write": trial.mid_write,
        "same_weights": same(weights),
        "same_metric_steps": same(metric_steps),
    }


def main() -> None:
    parser = common.make_parser(__doc__)
    common.add_subset(parser, "--cases", CASES)
    common.add_cores(parser)
    parser.add_argument("--kills", type=int, default=200, help="in total, spread over the cases")
    parser.add_argument("--seed", type=int, default=0, help="chooses the moments")
    args = parser.parse_args()
    if args.kills < len(args.cases):
        parser.error(f"--kills must be at least the number of cases, {len(args.cases)}")

    record_dataset()
    shares = {name: len(range(i, args.kills, len(args.cases))) for i, name in enumerate(args.cases)}
    trials = common.map_on_cores(
        lambda name, core: run_trial(name, shares[name], args.seed, core), args.cases, args.cores
    )
    results = {trial.name: compare(trial) for trial in trials}
    for name, result in results.items():
        common.save(f"kills/{name}", result)

    counts, checks = ("kills", "mid_write"), ("same_weights", "same_metric_steps")
    total = {key: sum(result[key] for result in results.values()) for key in counts}
    total |= {key: all(result[key] for result in results.values()) for key in checks}
    common.print_table(
        ["Run", "Kills", "Of them mid-write", "Same weights", "Same metric steps"],
        (
            [name, *(result[key] for key in counts), *(common.verdict(result[k]) for k in checks)]
            for name, result in {**results, "all": total}.items()
        ),
    )
    if total["kills"] < args.kills:
        sys.exit(f"Only {total['kills']} of {args.kills} kills landed before the runs ended.")
    sys.exit(not all(total[key] for key in checks))


if __name__ == "__main__":
    common.run_main(main)
