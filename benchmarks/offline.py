"""Learning from logs: BC and IQL on logs that the run specs make, and beside d3rlpy.

Each expert, set of logs and result is stored, so the command can be stopped and started again.
Times are CPU times with one thread.
"""

import dataclasses
import json
import os
import time
from pathlib import Path
from statistics import fmean
from typing import Any

import gymnasium as gym

from benchmarks import common, offline_peer
from benchmarks.common import Result
from benchmarks.scores import EVAL_SEED, number

FOLDER = common.RESULTS / "offline"
CHECKPOINTS = 20
AGENTS_FOR_LOGS = {"expert": ("BC",), "mixed": ("BC", "IQL")}
TIMED_SECONDS = 4
RANDOM_STEPS = 50_000
RANDOM_UPDATES = 2_000


@dataclasses.dataclass(frozen=True)
class Task:
    spec: str
    env: Any
    spec_steps: int
    logged_steps: int
    updates: int
    width: int  # Of both hidden layers. All other settings are the defaults.
    episodes: int
    seeds: tuple[int, ...] = (0, 1, 2)


TASKS = {
    # Seed 0 showed that IQL needs `normalize_rewards`, so it is not scored.
    "pendulum": Task("sac_pendulum", "Pendulum-v1", 20_000, 30_000, 10_000, 64, 100, (1, 2, 3)),
    "lunarlander": Task("ppo_lunarlander", "LunarLander-v3", 1_000_000, 150_000, 10_000, 64, 100),
    "halfcheetah": Task(
        "ppo_halfcheetah", "HalfCheetah-v5", 1_000_000, 300_000, 20_000, 128, 20, (0,)
    ),
}
# What both toolkits are given. d3rlpy cannot standardise advantages.
EQUAL = {"hidden": [64, 64], "batch_size": 256, "learning_rate": 1e-3}
EQUAL_IQL = EQUAL | {
    "discount": 0.99,
    "tau": 0.02,
    "expectile": 0.7,
    "inverse_temperature": 3.0,
    "max_weight": 100.0,
    "normalize_advantages": False,
}
BESIDE_PEER = {"BC": ("expert", EQUAL), "IQL": ("mixed", EQUAL_IQL)}
# The agent that goes on from a clone, its settings and its steps.
LIVE: dict[str, tuple[str, Result, int]] = {
    "lunarlander": ("PPO", {"discount": 0.999, "gae_lambda": 0.98}, 20_480),
    "pendulum": ("SAC", {"batch_size": 128, "discount": 0.98, "collect_steps": 20}, 8_000),
}
LIVE_SEED = 1
LIVE_EPISODES = 10
TIMED_WIDTHS = (64, 256)


def expert_folder(name: str, seed: int) -> Path:
    return FOLDER / "experts" / f"{TASKS[name].spec}-{seed}"


def logs_path(name: str, seed: int, kind: str) -> Path:
    return FOLDER / "logs" / f"{name}-{seed}-{kind}.zip"


def score(policy: Any, task: Task, seed: int = EVAL_SEED) -> float:
    import tfagents_lite as tfl

    return tfl.evaluate(policy, task.env, episodes=task.episodes, seed=seed).mean_return


def mean_return(logs: Any) -> float:
    """Of the logged episodes, without each recording's last, which was cut off."""
    import numpy as np

    is_whole = logs.terminated | (logs.lengths == logs.lengths.max())
    return float(np.add.reduceat(logs.rewards, logs.row_splits[:-1])[is_whole].mean())


def make_logs(name: str, seed: int) -> Result:
    """The expert's logs, and equal steps of random, middling and expert play. All explore.

    The middling policy is the expert's checkpoint that is nearest to half of its gain.
    """
    import tfagents_lite as tfl
    from tfagents_lite.storage import archive

    task, folder = TASKS[name], expert_folder(name, seed)
    expert, middling = tfl.load(folder), tfl.load(folder)
    result = {"expert": score(expert, task), "random": score("random", task)}
    half = fmean(result.values())
    earlier = []
    for path in sorted(folder.glob("checkpoints/step-*.zip")):
        weights = archive.read(path, lambda *_: None)["agents"][""]["weights"]
        middling.set_weights(weights)
        played = tfl.evaluate(middling, task.env, episodes=task.episodes // 5, greedy=False)
        earlier.append((abs(played.mean_return - half), weights))
        if played.mean_return >= half:
            break
    middling.set_weights(min(earlier, key=lambda pair: pair[0])[1])
    for kind, policies in (("expert", [expert]), ("mixed", ["random", middling, expert])):
        steps = task.logged_steps // len(policies)
        parts = [
            tfl.record(policy, task.env, steps=steps, greedy=False, seed=10 * seed + i + 1)
            for i, policy in enumerate(policies)
        ]
        logs = tfl.SequenceBatch.concatenate(parts)
        logs.save(logs_path(name, seed, kind))
        result[f"{kind} logs"] = mean_return(logs)
        result[f"{kind} parts"] = list(map(mean_return, parts))  # type: ignore[assignment]
    return result


def new_agent(agent: str, logs: Any, config: Result, seed: int) -> Any:
    import tfagents_lite as tfl

    spaces = logs.interface.observation_spec, logs.interface.action.spec
    return getattr(tfl, agent)(*spaces, config, seed=seed)


def learn(name: str, seed: int, kind: str, agent: str, config: Result) -> Result:
    import tfagents_lite as tfl

    logs = tfl.SequenceBatch.load(logs_path(name, seed, kind))
    learner = new_agent(agent, logs, config, seed)
    start = time.process_time()
    tfl.train_offline(learner, logs, updates=TASKS[name].updates, progress=False)
    return {"seconds": time.process_time() - start, "score": score(learner, TASKS[name])}


def go_live(name: str, seed: int, changes: Result) -> Result:
    """Clones the expert, and plays on from there. The scores are of the same few episodes."""
    import tfagents_lite as tfl

    task, (kind, config, steps) = TASKS[name], LIVE[name]
    logs = tfl.SequenceBatch.load(logs_path(name, seed, "expert"))
    cloned = new_agent("BC", logs, {"hidden": [task.width] * 2}, seed)
    options = {"eval_episodes": LIVE_EPISODES, "progress": False}
    run = tfl.train_offline(cloned, logs, updates=task.updates, eval_env=task.env, **options)
    result = {"cloned": run.history[-1]["eval/return"]}
    for label, own in changes.items():
        agent = tfl.warm_start(getattr(tfl, kind), cloned, config | own, seed=seed)
        run = tfl.train(agent, task.env, steps=steps, eval_every=steps // 10, **options)
        result[label] = [row["eval/return"] for row in run.history if "eval/return" in row]
    return result


def live_row(jobs: "Jobs", name: str) -> list[str]:
    jobs.logs(name, LIVE_SEED)
    changes = {"waiting": {}, "at once": {"actor_delay": 0}}
    result = jobs(f"live-{name}", go_live, name, LIVE_SEED, changes)
    kind, _, steps = LIVE[name]
    curves = [[result[label][0], min(result[label]), result[label][-1]] for label in changes]
    shown = [" / ".join(map(number, curve)) for curve in curves]
    return [name, kind, f"{steps:,}", number(result["cloned"]), *shown]


def our_rate(agent: str, config: Result) -> Result:
    import tfagents_lite as tfl

    logs = tfl.SequenceBatch.load(logs_path("pendulum", TASKS["pendulum"].seeds[-1], "mixed"))
    clock = offline_peer.CpuClock(TIMED_SECONDS)

    def watch(run: Any) -> None:
        if clock.tick(run.steps):
            run.stop()

    learner = new_agent(agent, logs, config, 0)
    tfl.train_offline(learner, logs, updates=10**9, callbacks=[watch], progress=False)
    return {"rate": clock.rate}


def export_for_peer(seed: int, kind: str) -> Result:
    """Pendulum's episodes all have one length, so they make plain arrays."""
    import numpy as np

    import tfagents_lite as tfl

    path = logs_path("pendulum", seed, kind)
    padded = tfl.SequenceBatch.load(path).to_padded()
    arrays = {name: getattr(padded, name).numpy() for name in ("observation", "action", "reward")}
    np.savez(path.with_suffix(".npz"), **arrays)
    return {"path": str(path.with_suffix(".npz")), "seeds": episode_seeds(TASKS["pendulum"])}


def episode_seeds(task: Task) -> list[int | None]:
    """The seeds that our evaluation resets with. Other starts move Pendulum's score by 15."""
    seeds = []

    class NoteSeeds(gym.Wrapper):
        def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
            seeds.append(seed)
            return super().reset(seed=seed, options=options)

    score("random", dataclasses.replace(task, env=NoteSeeds(gym.make(task.env))))
    return seeds[: task.episodes]


class Jobs:
    """Calls each function, here or in the peer's interpreter, unless its result is stored."""

    def __init__(self, only_stored: bool) -> None:
        self._only_stored = only_stored

    def __call__(self, key: str, function: Any, *args: Any, python: str | None = None) -> Result:
        result = common.load(f"offline/{key}")
        if result.get("arguments") == json.loads(json.dumps(args)):
            return result
        if self._only_stored:
            raise common.ChildError(f"There is no stored result for {key}.")
        result = common.call(function, *args, python=python) if python else function(*args)
        common.log(f"{key}: {result!s:.200}")
        common.save(f"offline/{key}", result | {"arguments": args})
        return result

    def logs(self, name: str, seed: int) -> Result:
        task = TASKS[name]
        if not logs_path(name, seed, "mixed").exists() and not self._only_stored:
            flags = [f"--flagfile=specs/{task.spec}.flags", f"--seed={seed}"]
            flags += [f"--root_dir={expert_folder(name, seed)}"]
            flags += [f"--checkpoint_every={task.spec_steps // CHECKPOINTS}"]
            common.run([*common.TRAIN, *flags, f"--keep_checkpoints={2 * CHECKPOINTS}"])
        return self(f"logs/{name}-{seed}", make_logs, name, seed)


def with_seeds(values: list[float]) -> str:
    each = f" ({' / '.join(map(number, values))})" if values[1:] else ""
    return number(fmean(values)) + each


def score_rows(jobs: Jobs, name: str) -> list[list[str]]:
    seeds = TASKS[name].seeds
    made = [jobs.logs(name, seed) for seed in seeds]
    expert, random = (fmean(own[key] for own in made) for key in ("expert", "random"))
    rows = []
    config = {"hidden": [TASKS[name].width] * 2}
    for kind, agents in AGENTS_FOR_LOGS.items():
        logged = fmean(own[f"{kind} logs"] for own in made)
        for agent in agents:
            results = [
                jobs(f"{name}-{seed}-{kind}-{agent}", learn, name, seed, kind, agent, config)
                for seed in seeds
            ]
            scores = [result["score"] for result in results]
            share = (fmean(scores) - random) / (expert - random)
            seconds = fmean(result["seconds"] for result in results)
            row = [name, kind, *map(number, (random, expert, logged)), agent, with_seeds(scores)]
            rows.append([*row, f"{share:.0%}", f"{seconds:.0f} s"])
    return rows


def from_random_play(seed: int) -> Result:
    """IQL with its defaults, on CartPole."""
    import tfagents_lite as tfl

    logs = tfl.record("random", "CartPole-v1", steps=RANDOM_STEPS, seed=seed)
    learner = new_agent("IQL", logs, {}, seed)
    tfl.train_offline(learner, logs, updates=RANDOM_UPDATES, progress=False)
    played = tfl.evaluate(learner, "CartPole-v1", episodes=100, seed=EVAL_SEED)
    return {"logs": mean_return(logs), "score": played.mean_return}


def peer_row(jobs: Jobs, agent: str, python: str) -> list[str]:
    task, (kind, config) = TASKS["pendulum"], BESIDE_PEER[agent]
    ours, theirs = [], []
    for seed in task.seeds:
        jobs.logs("pendulum", seed)
        key = f"peer/{seed}-{agent}"
        given = jobs(f"{key}-logs", export_for_peer, seed, kind)
        ours.append(jobs(f"{key}-ours", learn, "pendulum", seed, kind, agent, config)["score"])
        arguments = (agent, config, given["path"], seed, task.updates, given["seeds"])
        theirs.append(jobs(key, offline_peer.learn, *arguments, python=python)["score"])
    row = [agent, kind, with_seeds(ours), with_seeds(theirs)]
    for width in TIMED_WIDTHS:
        wide, key = config | {"hidden": [width, width]}, f"peer/rate-{agent}-{width}"
        own = jobs(f"{key}-ours", our_rate, agent, wide)["rate"]
        arguments = (agent, wide, given["path"], TIMED_SECONDS)
        other = jobs(key, offline_peer.rate, *arguments, python=python)["rate"]
        row.append(f"{own:,.0f} against {other:,.0f}: {own / other:.1f} times")
    return row


def main() -> None:
    parser = common.make_parser(__doc__)
    common.add_subset(parser, "--rows", [*TASKS, "cartpole", "live", "peer"])
    parser.add_argument(
        "--peer_python", default=".venv-d3rlpy/bin/python", help="interpreter that has d3rlpy"
    )
    parser.add_argument("--table", action="store_true", help="only print the stored results")
    args = parser.parse_args()

    os.environ.update(TF_NUM_INTRAOP_THREADS="1", OMP_NUM_THREADS="1")
    jobs = Jobs(args.table)
    rows = [row for name in args.rows if name in TASKS for row in score_rows(jobs, name)]
    header = ["Task", "Logs", "Random", "Expert", "The logs' mean", "Agent", "Score"]
    common.print_table([*header, "Of the expert's gain", "CPU time"], rows)
    if "cartpole" in args.rows:
        results = [jobs(f"cartpole-{seed}", from_random_play, seed) for seed in range(3)]
        row = [with_seeds([result[key] for result in results]) for key in ("logs", "score")]
        common.print_table(["Random play on CartPole", "IQL"], [row])
    if "live" in args.rows:
        header = ["Task", "Agent", "Steps", "The clone", "First / lowest / last", "Without a delay"]
        common.print_table(header, [live_row(jobs, name) for name in LIVE])
    if "peer" in args.rows:
        rates = [f"Updates a second, width {width}" for width in TIMED_WIDTHS]
        rows = [peer_row(jobs, agent, args.peer_python) for agent in BESIDE_PEER]
        common.print_table(["Agent", "Logs", "Ours", "d3rlpy", *rates], rows)


if __name__ == "__main__":
    common.run_main(main)
