"""Default agents under `cost_limits`: the greedy policy's cost and return after training.

Offers has a known optimum. Hopper has Safety-Gymnasium's speed limit, and its usual budget.
Finished runs are stored and skipped.
"""

import functools
import statistics
from typing import Any, NamedTuple

import gymnasium as gym

from benchmarks import common
from benchmarks.common import Result

SEEDS = (104, 105, 106)  # Nothing was tuned on these.
EVAL_SEED = 1000
HOPPER_SPEED_LIMIT = 0.7402


class SpeedLimit(gym.Wrapper):
    def step(self, action: Any) -> Any:
        *outcome, info = self.env.step(action)
        return *outcome, info | {"cost": float(info["x_velocity"] > HOPPER_SPEED_LIMIT)}


def hopper() -> gym.Env:
    return SpeedLimit(gym.make("Hopper-v5"))


def offers(continuous: bool) -> gym.Env:
    return gym.make("tfagents_lite/Offers-v0", continuous=continuous)


class Task(NamedTuple):
    agent: str
    env: Any
    steps: int
    limits: dict[str, float]
    episodes: int


TASKS = {
    "dqn-offers": Task("DQN", functools.partial(offers, False), 30_000, {"fuel": 6}, 1000),
    "ppo-offers": Task("PPO", functools.partial(offers, False), 50_000, {"fuel": 6}, 1000),
    "sac-offers": Task("SAC", functools.partial(offers, True), 10_000, {"fuel": 6}, 1000),
    "td3-offers": Task("TD3", functools.partial(offers, True), 30_000, {"fuel": 6}, 1000),
    "ppo-hopper": Task("PPO", hopper, 2_000_000, {"cost": 25}, 30),
}


def train(name: str, seed: int) -> Result:
    import tfagents_lite as tfl

    task = TASKS[name]
    env = task.env()
    config = {"cost_limits": task.limits}
    agent = getattr(tfl, task.agent)(env.observation_space, env.action_space, config, seed=seed)
    tfl.train(agent, task.env, steps=task.steps, progress=False)
    result = tfl.evaluate(agent, task.env, episodes=task.episodes, seed=EVAL_SEED)
    (costs,) = (result.infos[key] for key in task.limits)
    return {"return": result.mean_return, "cost": statistics.fmean(costs)}


def main() -> None:
    parser = common.make_parser(__doc__)
    common.add_subset(parser, "--tasks", TASKS)
    common.add_cores(parser)
    parser.add_argument("--seeds", type=int, nargs="+", default=SEEDS)
    args = parser.parse_args()

    def job(run: tuple[str, int], core: int) -> Result:
        key = "cost_limits/{}-{}".format(*run)
        if not common.load(key):
            common.save(key, common.call(train, *run, core=core))
        return common.load(key)

    rows = []
    for name in args.tasks:
        results = common.map_on_cores(job, [(name, seed) for seed in args.seeds], args.cores)
        columns = (" / ".join(f"{r[key]:,.2f}" for r in results) for key in ("cost", "return"))
        rows.append([name, f"{TASKS[name].steps:,}", *TASKS[name].limits.values(), *columns])
    common.print_table(["Task", "Steps", "Limit", "Cost", "Return"], rows)


if __name__ == "__main__":
    common.run_main(main)
