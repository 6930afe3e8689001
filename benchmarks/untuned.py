"""The untuned suite: each agent gets a task, the steps and a seed, and no setting.

A task's share is (score - random play) / (tuned - random play), of the median over the seeds.
Finished runs are stored and skipped, so the command can be stopped and started again; delete
runs/benchmarks/untuned after a change of the code. Times run from the start of the process to the
end of training, on one core.
"""

import statistics
import time
from typing import Any, NamedTuple

import gymnasium as gym

from benchmarks import common
from benchmarks.common import Result
from benchmarks.scores import number

SEEDS = (101, 102, 103)  # No setting was chosen on these.
EVAL_SEED = 1000
CLIFF_STEPS = 200


class Task(NamedTuple):
    """`tuned` is RL Baselines3 Zoo's published score for that agent, or as noted."""

    agent: str
    env: str
    steps: int
    random: float
    tuned: float | None
    episodes: int = 100


SUITE = {
    "dqn-cartpole": Task("DQN", "CartPole-v1", 100_000, 22, 500),
    "dqn-mountaincar": Task("DQN", "MountainCar-v0", 120_000, -200, -101),
    "dqn-lunarlander": Task("DQN", "LunarLander-v3", 100_000, -180, 154),
    "dqn-acrobot": Task("DQN", "Acrobot-v1", 100_000, -500, -77),
    "dqn-taxi": Task("DQN", "Taxi-v4", 100_000, -200, 7.9),  # The optimum.
    "ppo-cartpole": Task("PPO", "CartPole-v1", 100_000, 22, 500),
    "ppo-pendulum": Task("PPO", "Pendulum-v1", 100_000, -1200, -172),
    "ppo-cliffwalking": Task("PPO", "CliffWalking-v1", 100_000, -200, -13),  # The optimum.
    "ppo-taxi": Task("PPO", "Taxi-v4", 100_000, -200, 7.9),
    "ppo-doorkey": Task("PPO", "MiniGrid-DoorKey-5x5-v0", 100_000, 0, 0.96),
    "ppo-lunarlander": Task("PPO", "LunarLanderContinuous-v3", 300_000, -210, 270),
    "ppo-hopper": Task("PPO", "Hopper-v5", 1_000_000, 18, 2410, 20),
    "ppo-halfcheetah": Task("PPO", "HalfCheetah-v5", 1_000_000, -280, 5819, 20),
    "sac-pendulum": Task("SAC", "Pendulum-v1", 10_000, -1200, -157),
    "sac-mountaincar": Task("SAC", "MountainCarContinuous-v0", 50_000, 0, 94.7),
    "sac-hopper": Task("SAC", "Hopper-v5", 100_000, 18, 2828, 20),  # XQC's, at these steps.
    "sac-walker": Task("SAC", "Walker2d-v5", 100_000, 0, 4151, 20),  # DR.Q's, at these steps.
    "td3-pendulum": Task("TD3", "Pendulum-v1", 10_000, -1200, None),
    "td3-mountaincar": Task("TD3", "MountainCarContinuous-v0", 50_000, 0, None),
    "td3-hopper": Task("TD3", "Hopper-v5", 100_000, 18, None, 20),
    # These played no part in choosing the defaults.
    "dqn-frozenlake": Task("DQN", "FrozenLake-v1", 100_000, 0, None),
    "dqn-cliffwalking": Task("DQN", "CliffWalking-v1", 100_000, -200, None),
    "ppo-acrobot": Task("PPO", "Acrobot-v1", 100_000, -500, None),
    "ppo-doublependulum": Task("PPO", "InvertedDoublePendulum-v5", 100_000, 50, None, 20),
    "sac-reacher": Task("SAC", "Reacher-v5", 20_000, -43, None),
}


def make_env(name: str) -> gym.Env:
    if name.startswith("MiniGrid"):
        from minigrid.wrappers import ImgObsWrapper

        return ImgObsWrapper(gym.make(name))
    return gym.make(name, max_episode_steps=CLIFF_STEPS if "Cliff" in name else None)


def times(started_at: float) -> Result:
    return {"seconds": time.monotonic() - started_at, "cpu_seconds": time.process_time()}


def train_ours(name: str, seed: int, started_at: float) -> Result:
    import tfagents_lite as tfl

    task = SUITE[name]
    env = make_env(task.env)
    agent = getattr(tfl, task.agent)(env.observation_space, env.action_space, seed=seed)
    tfl.train(agent, env, steps=task.steps, progress=False)
    result = times(started_at)
    evaluation = tfl.evaluate(agent, make_env(task.env), episodes=task.episodes, seed=EVAL_SEED)
    return result | {"score": evaluation.mean_return}


def train_peer(name: str, seed: int, started_at: float) -> Result:
    import stable_baselines3 as sb3
    import torch
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.evaluation import evaluate_policy

    torch.set_num_threads(1)
    task = SUITE[name]

    def make() -> gym.Env:
        env = make_env(task.env)
        # It would take MiniGrid's codes for a picture, too small for its convolutions.
        return gym.wrappers.FlattenObservation(env) if "MiniGrid" in task.env else env

    model = getattr(sb3, task.agent)("MlpPolicy", make(), seed=seed, device="cpu")
    model.learn(task.steps)
    result = times(started_at)
    score, _ = evaluate_policy(model, make_vec_env(make, seed=EVAL_SEED), task.episodes)
    return result | {"score": float(score)}


def key(side: str, name: str, seed: int) -> str:
    return f"untuned/{side}/{name}-{seed}"


def stored(side: str, name: str) -> list[Result]:
    return [result for seed in SEEDS if (result := common.load(key(side, name, seed)))]


def median(results: list[Result], field: str) -> float:
    return statistics.median(result[field] for result in results)


def share(name: str) -> float | None:
    task, results = SUITE[name], stored("tfl", name)
    if not results or task.tuned is None:
        return None
    return (median(results, "score") - task.random) / (task.tuned - task.random)


def cells(results: list[Result]) -> list[str]:
    if not results:
        return ["", "", "", ""]
    return [
        number(median(results, "score")),
        " / ".join(number(result["score"]) for result in results),
        *(f"{median(results, field):,.0f} s" for field in ("seconds", "cpu_seconds")),
    ]


def row(name: str) -> list[Any]:
    task, own = SUITE[name], share(name)
    tuned = "" if task.tuned is None else f"{task.tuned:,g}"
    sides = [*cells(stored("tfl", name)), *cells(stored("sb3", name))]
    return [
        task.agent,
        task.env,
        f"{task.steps:,}",
        tuned,
        f"{own:.2f}" if own is not None else "",
        *sides,
    ]


def main() -> None:
    parser = common.make_parser(__doc__, peers=True)
    common.add_subset(parser, "--tasks", SUITE)
    common.add_cores(parser)
    parser.add_argument("--seeds", type=int, nargs="+", choices=SEEDS, default=SEEDS)
    parser.add_argument("--peer", action="store_true", help="run Stable-Baselines3's side")
    parser.add_argument("--table", action="store_true", help="only print the stored results")
    args = parser.parse_args()
    side, train, python = (
        ("sb3", train_peer, args.peer_python) if args.peer else ("tfl", train_ours, None)
    )

    def job(run: tuple[str, int], core: int) -> None:
        if not common.load(key(side, *run)):
            result = common.call(train, *run, time.monotonic(), python=python, core=core)
            common.save(key(side, *run), result)
            common.log(f"{run[0]}, seed {run[1]}: {result['score']:.4g}")

    if not args.table:
        common.map_on_cores(job, [(n, seed) for seed in args.seeds for n in args.tasks], args.cores)
    columns = ("Score", "Seeds", "Wall time", "CPU time")
    header = ["Agent", "Task", "Steps", "Tuned", "Share", *columns, *(f"SB3: {c}" for c in columns)]
    common.print_table(header, map(row, args.tasks))
    for agent in ("DQN", "PPO", "SAC"):
        shares = [share(name) for name in args.tasks if SUITE[name].agent == agent]
        if known := [own for own in shares if own is not None]:
            print(f"{agent}: mean share {statistics.fmean(known):.2f}, lowest {min(known):.2f}")


if __name__ == "__main__":
    common.run_main(main)
