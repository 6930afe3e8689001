"""Weights and speed with `depends_on`, for 10 jobs by 10 machines beside 100 by 100.

The weights must grow no faster than the sum of the sizes, which is tenfold. Their product, and
with it the mask, grows a hundredfold.
"""

import functools
import time
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

import tfagents_lite as tfl
from benchmarks import common

SIZES = (10, 100)
STEPS = 4_096


class Pairs(gymnasium.Env):
    """About half of all pairs are legal, and each step takes one of a few such masks."""

    def __init__(self, size: int) -> None:
        self.observation_space = spaces.Box(0, 1, (16,))
        self.action_space = spaces.Dict(job=spaces.Discrete(size), machine=spaces.Discrete(size))
        self._tables = np.random.default_rng(0).random((16, size, size)) < 0.5

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        return self._observe()

    def step(self, action: dict[str, int]) -> tuple[Any, float, bool, bool, dict]:
        if not self._legal[action["job"], action["machine"]]:
            raise ValueError(f"{action} is illegal.")
        observation, info = self._observe()
        is_over = bool(self.np_random.random() < 0.02)
        return observation, float(action["job"] == action["machine"]), is_over, False, info

    def _observe(self) -> tuple[np.ndarray, dict[str, Any]]:
        index = self.np_random.integers(len(self._tables))
        self._legal = self._tables[index]
        return np.float32(np.arange(16) == index), {"action_mask": {"machine": self._legal}}


def measure(kind: Any, size: int) -> tuple[int, float]:
    """Returns the weights, and the steps for each CPU second once all is compiled."""
    env = functools.partial(Pairs, size)
    config: dict[str, Any] = {"depends_on": ("machine:job",)}
    if kind is not tfl.PPO:
        config["replay_size"] = 2 * STEPS
    agent = kind(env().observation_space, env().action_space, config)
    tfl.train(agent, env, steps=STEPS, progress=False)
    start = time.process_time()
    tfl.train(agent, env, steps=STEPS, progress=False)
    speed = STEPS / (time.process_time() - start)
    return sum(variable.shape.num_elements() for variable in agent.trainable_variables), speed


def main() -> None:
    common.make_parser(__doc__).parse_args()
    rows = []
    for kind in (tfl.PPO, tfl.DQN):
        weights, speeds = zip(*(measure(kind, size) for size in SIZES))
        holds = common.verdict(weights[1] <= weights[0] * SIZES[1] / SIZES[0])
        rows.append([kind.__name__, *(f"{value:,.0f}" for value in (*weights, *speeds)), holds])
    columns = [f"{what}, {size} by {size}" for what in ("Weights", "Steps/s") for size in SIZES]
    common.print_table(["Agent", *columns, "Grows with the sum"], rows)


if __name__ == "__main__":
    main()
