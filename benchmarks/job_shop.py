"""Makespans of default PPO and of the usual dispatching rules in a flexible job shop.

All schedule the same instances, which no training has seen. The best rule is chosen on those too.
"""

import functools
import itertools
import time
from collections.abc import Callable
from typing import Any

import numpy as np

import tfagents_lite as tfl
from benchmarks import common
from tfagents_lite.environments.examples.job_shop import JOB_RULES, MACHINE_RULES, JobShop, dispatch

STEPS = 150_000
INSTANCES = range(10**6, 10**6 + 200)
CONFIG = tfl.PPOConfig(depends_on=("machine:job",), point_at=("job:jobs",))


def makespans(choose: Callable[[JobShop, Any, Any], Any]) -> np.ndarray:
    shop, found = JobShop(), []
    for seed in INSTANCES:
        observation, info = shop.reset(seed=seed)
        while "makespan" not in info:
            observation, *_, info = shop.step(choose(shop, observation, info["action_mask"]))
        found.append(info["makespan"])
    return np.array(found)


def by_rules(rules: tuple[str, str], shop: JobShop, *_: Any) -> Any:
    return dispatch(shop, *rules)


def by_policy(policy: Any, shop: JobShop, observation: Any, mask: Any) -> Any:
    return policy.act(observation, mask=mask)[0]


def main() -> None:
    parser = common.make_parser(__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[101, 102, 103])
    parser.add_argument("--steps", type=int, default=STEPS)
    arguments = parser.parse_args()

    pairs = itertools.product(JOB_RULES, MACHINE_RULES)
    by_rule = {pair: makespans(functools.partial(by_rules, pair)) for pair in pairs}
    ranked = sorted(by_rule, key=lambda pair: by_rule[pair].mean())
    best = by_rule[ranked[0]]
    rows = [[" + ".join(pair), f"{by_rule[pair].mean():.1f}", "", "", ""] for pair in ranked[:3]]
    for seed in arguments.seeds:
        start, shop = time.process_time(), JobShop()
        agent = tfl.PPO(shop.observation_space, shop.action_space, CONFIG, seed=seed)
        tfl.train(agent, JobShop, steps=arguments.steps, progress=False)
        seconds = time.process_time() - start
        found = makespans(functools.partial(by_policy, agent.policy))
        gaps = found - best
        gap = f"{gaps.mean():+.1f} ± {1.96 * gaps.std(ddof=1) / len(gaps) ** 0.5:.1f}"
        holds = common.verdict(gaps.mean() < 0)
        rows.append([f"PPO, seed {seed}", f"{found.mean():.1f}", gap, f"{seconds:.0f}", holds])
    common.print_table(["Policy", "Makespan", "Against the best rule", "CPU s", "Shorter"], rows)


if __name__ == "__main__":
    main()
