"""How time and memory grow with the job: graphs, sets, choices, leaves, players and agents.

Each size has its own process on one core. Time is CPU time. Memory is the process's peak above
what it held before the agent was built. `--checks=limits` trains at each limit of the manual.
"""

import functools
import os
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
import psutil
from gymnasium import spaces
from pettingzoo import ParallelEnv

import tfagents_lite as tfl
from benchmarks import common
from benchmarks.common import Result
from benchmarks.pinned import PINNED
from tfagents_lite.runtime import quiet

PAIR = spaces.Box(-1, 1, (2,))
TWO = spaces.Discrete(2)
EPISODE_STEPS = 50
RARE = 500  # One in this many sets is the large one.
TIMED_SECONDS = 5.0
AGENTS = 30

Finding = tuple[str, str, str]  # What was measured, at the two sizes; and the ratio.


class Showing(gym.Env):
    """Shows its observations in turn, so that it costs nothing itself."""

    def __init__(self, space: gym.Space, shown: list[Any], action_space: gym.Space = TWO) -> None:
        self.observation_space = space
        self.action_space = action_space
        self._shown = shown
        self._steps = 0

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        return self._shown[self._steps % len(self._shown)], {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict]:
        self._steps += 1
        is_over = self._steps % EPISODE_STEPS == 0
        return self.reset()[0], float(self._steps % 3), False, is_over, {}


class Crowd(ParallelEnv):
    metadata = {"name": "crowd"}  # noqa: RUF012

    def __init__(self, players: int) -> None:
        self.possible_agents = [f"player_{i}" for i in range(players)]
        self._seen = dict(zip(self.possible_agents, numbers(players, 2)))

    def observation_space(self, agent: str = "") -> gym.Space:
        return PAIR

    def action_space(self, agent: str = "") -> gym.Space:
        return TWO

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[dict, dict]:
        self.agents = list(self.possible_agents)
        self._steps = 0
        return self._seen, {}

    def step(self, actions: dict) -> tuple[dict, dict, dict, dict, dict]:
        self._steps += 1
        is_over = self._steps == EPISODE_STEPS
        self.agents = [] if is_over else self.agents
        rewards = {player: float(action) for player, action in actions.items()}
        return self._seen, rewards, {}, dict.fromkeys(actions, is_over), {}


def numbers(*shape: int) -> np.ndarray:
    return np.random.default_rng(shape).uniform(-1, 1, shape).astype(np.float32)


def sampled(space: gym.Space, action_space: gym.Space = TWO) -> Showing:
    space.seed(0)
    return Showing(space, [space.sample() for _ in range(3)], action_space)


def graph(nodes: int, edges_per_node: int = 4) -> Showing:
    edges = edges_per_node * nodes
    links = np.random.default_rng(0).integers(nodes, size=(edges, 2))
    shown = spaces.GraphInstance(numbers(nodes, 2), numbers(edges, 2), links)
    return Showing(spaces.Graph(PAIR, PAIR), [shown])


def sets(size: int) -> Showing:
    return Showing(spaces.Sequence(PAIR, stack=True), [numbers(size, 2)])


def rare_set(size: int) -> Showing:
    shown = [numbers(5, 2)] * RARE
    shown[7] = numbers(size, 2)
    return Showing(spaces.Sequence(PAIR, stack=True), shown)


def leaves(count: int) -> Showing:
    return sampled(spaces.Dict({f"leaf_{i}": spaces.Box(-1, 1, (2,)) for i in range(count)}))


def choices(largest: int) -> Showing:
    """200 choices with about 5,400 options in all."""
    others = (5_400 - largest) // 199
    return sampled(PAIR, spaces.MultiDiscrete([others] * 199 + [largest]))


def nested(depth: int) -> Showing:
    space = functools.reduce(lambda inner, _: spaces.Dict(inner=inner), range(depth), PAIR)
    return sampled(space, space)


def action_leaves(count: int) -> Showing:
    return sampled(PAIR, spaces.Tuple([TWO, PAIR] * (count // 2)))


def wide_box(width: int) -> Showing:
    return sampled(spaces.Box(-1, 1, (width,)))


def wide_choice(options: int) -> Showing:
    return sampled(PAIR, spaces.Discrete(options))


class Job(NamedTuple):
    make_env: Callable[[int], Any]
    agent: str
    sizes: tuple[int, ...]
    settings: dict[str, Any]


SHORT = {"rollout_steps": 64, "epochs": 1}
TINY = {"rollout_steps": 4, "epochs": 1, "batch_size": 4}
BURSTS = {"warmup_steps": RARE, "collect_steps": 64}
JOBS = {
    "graphs": Job(graph, "PPO", (100, 1_000), SHORT),
    "sets": Job(sets, "DQN", (100, 1_000), {"warmup_steps": 64, "replay_size": 10_000}),
    "rare-set-dqn": Job(rare_set, "DQN", (1_000, 10_000), BURSTS),
    "rare-set-ppo": Job(rare_set, "PPO", (1_000, 10_000), {"rollout_steps": RARE, "epochs": 1}),
    "choices": Job(choices, "PPO", (27, 5_000), SHORT),
    "leaves": Job(leaves, "PPO", (100, 1_000), SHORT),
    "players": Job(Crowd, "PPO", (50, 500), SHORT),
}
LIMITS = {
    "levels of nesting": Job(nested, "PPO", (32,), TINY),
    "observation leaves": Job(leaves, "PPO", (1_024,), TINY),
    "action leaves": Job(action_leaves, "PPO", (1_024,), TINY),
    "numbers in a leaf": Job(wide_box, "PPO", (2**20,), TINY),
    "choices in a leaf": Job(wide_choice, "PPO", (2**20,), TINY),
    "elements": Job(sets, "PPO", (65_536,), TINY),
    "nodes and edges": Job(functools.partial(graph, edges_per_node=1), "PPO", (65_536,), TINY),
}


def rss_mb() -> float:
    return psutil.Process().memory_info().rss / 1e6


def new_agent(kind: str, env: Any, settings: dict[str, Any], seed: int = 0) -> "tfl.Agent":
    pair = (env.observation_space, env.action_space)
    config = getattr(tfl, f"{kind}Config")(**PINNED[kind] | settings)
    return getattr(tfl, kind)(*(own() if callable(own) else own for own in pair), config, seed=seed)


def train(name: str, size: int) -> Result:
    """Start-up ends with the first update. Later cycles that compile are left out."""
    job = (JOBS | LIMITS)[name]
    env = job.make_env(size)
    tfl.PPO(PAIR, TWO).policy.act(PAIR.sample())  # Lazy imports belong to no size.
    before = rss_mb()
    last_time = time.process_time()
    agent = new_agent(job.agent, env, job.settings)
    result = {"start": 0.0, "seconds": 0.0, "steps": 0}
    last_steps = compilations = 0

    def note(run: Any) -> None:
        nonlocal last_time, last_steps, compilations
        if not agent.counters.gradient_steps:
            return
        if not result["start"]:
            result["start"] = time.process_time() - last_time
        elif agent.compilations == compilations:
            result["seconds"] += time.process_time() - last_time
            result["steps"] += run.steps - last_steps
        last_time = time.process_time()
        last_steps = run.steps
        compilations = agent.compilations
        if result["seconds"] > (0 if name in LIMITS else TIMED_SECONDS):
            run.stop()

    tfl.train(agent, lambda: env, steps=10**9, callbacks=[note], progress=False)
    step_ms = 1000 * result["seconds"] / result["steps"]
    return {"start": result["start"], "step": step_ms, "memory": common.peak_rss_mb() - before}


def build_and_drop() -> Result:
    """PPO, DQN and SAC in turn, each with a seed of its own."""
    kinds = [("PPO", SHORT), ("DQN", {"warmup_steps": 32}), ("SAC", {"warmup_steps": 60})]
    held = []
    for number in range(AGENTS):
        kind, settings = kinds[number % len(kinds)]
        agent = new_agent(kind, sampled(PAIR), settings, number)
        tfl.train(agent, lambda: sampled(PAIR), steps=64, progress=False)
        del agent
        held.append(rss_mb())
        common.log(f"Agent {number + 1}: {held[-1]:,.0f} MB")
    return {"held": held}


def add_to_replay(rows: int) -> Result:
    """CPU seconds to collect one step of each row at random, and to add those to a replay."""
    quiet.tensorflow()
    env = gym.make_vec("CartPole-v1", rows)
    policy = tfl.RandomPolicy(env.single_observation_space, env.single_action_space)
    replay = tfl.ReplayBuffer(100_000)
    seconds = np.zeros(2)
    with tfl.Collector(env, policy) as collector:
        for _ in range(500):
            start = time.process_time()
            batch = collector.collect(rows)
            collected = time.process_time()
            replay.add(batch)
            seconds += collected - start, time.process_time() - collected
    return {"collect": seconds[0] / 500, "add": seconds[1] / 500}


def growth(name: str, core: int) -> Iterator[Finding]:
    sizes = JOBS[name].sizes
    small, large = (common.call(train, name, size, core=core) for size in sizes)
    for key, unit in (("start", "s"), ("step", "ms"), ("memory", "MB")):
        yield (
            f"{name}, {sizes[0]:,} and {sizes[1]:,}: {key}",
            f"{small[key]:,.2f} and {large[key]:,.2f} {unit}",
            f"{large[key] / small[key]:.1f}",
        )


def limits(core: int) -> Iterator[Finding]:
    for name, job in LIMITS.items():
        result = common.call(train, name, job.sizes[0], core=core)
        found = f"starts in {result['start']:.0f} s, takes {result['memory']:,.0f} MB"
        yield f"{job.sizes[0]:,} {name}", found, ""


def dropped_agents(core: int) -> Iterator[Finding]:
    held = common.call(build_and_drop, core=core)["held"]
    yield f"{AGENTS} agents: growth after the third", f"{max(held[2:]) - held[2]:,.0f} MB", ""


def replay(core: int) -> Iterator[Finding]:
    result = common.call(add_to_replay, 1_024, core=core)
    yield (
        "1,024 rows: collect, and add to a replay",
        f"{1000 * result['collect']:.2f} and {1000 * result['add']:.2f} ms",
        f"{result['add'] / result['collect']:.1f}",
    )


CHECKS: dict[str, Callable[[int], Iterator[Finding]]] = {
    **{name: functools.partial(growth, name) for name in JOBS},
    "agents": dropped_agents,
    "replay": replay,
    "limits": limits,
}


def main() -> None:
    parser = common.make_parser(__doc__)
    common.add_subset(parser, "--checks", CHECKS)
    common.add_core(parser)
    args = parser.parse_args()
    os.environ["TFAGENTS_CACHE"] = "off"  # Start-up includes compiling.

    rows = []
    for check in args.checks:
        for row in CHECKS[check](args.core):
            common.log(" | ".join(row))
            rows.append(row)
    common.print_table(["Job", "Measured", "Ratio"], rows)


if __name__ == "__main__":
    common.run_main(main)
