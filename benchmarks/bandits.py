"""The regret of the bandits on Statlog (Shuttle): guess a record's class, and hear if it is right.

The data is the Statlog (Shuttle) set of the UCI Machine Learning Repository, as the R package
mlbench (Leisch and Dimitriadou) holds it. On Debian:

    apt-get download r-cran-mlbench && dpkg -x r-cran-mlbench_*.deb mlbench
    pip install rdata
    python -m benchmarks.bandits mlbench/usr/lib/R/site-library/mlbench/data/Shuttle.rda
"""

import statistics
import time
from typing import Any

import gymnasium as gym
import numpy as np
import rdata

import tfagents_lite as tfl
from benchmarks import common

ROUNDS = 20_480


def network() -> Any:
    import keras

    return keras.Sequential([keras.layers.Dense(64, "relu"), keras.layers.Dense(32, "relu")])


BANDITS: dict[str, tuple[dict[str, Any], Any]] = {
    "linucb": ({"strategy": "ucb"}, None),
    "thompson": ({"strategy": "thompson"}, None),
    "neural-linear": ({"strategy": "thompson", "normalize_observations": True}, network),
}


class Classification(gym.Env):
    """Deals the records in a random order, each once, and counts the wrong guesses."""

    def __init__(self, features: np.ndarray, classes: np.ndarray, seed: int) -> None:
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, features.shape[1:])
        self.action_space = gym.spaces.Discrete(classes.max() + 1)
        order = np.random.default_rng(seed).permutation(len(classes))
        self._records = zip(features[order], classes[order])
        self.rounds = 0
        self.regret = 0

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        self._seen, self._class = next(self._records)
        return self._seen, {}

    def step(self, action: int) -> tuple[Any, float, bool, bool, dict]:
        self.rounds += 1
        self.regret += int(action != self._class)
        return self._seen, float(action == self._class), True, False, {}


def regret(name: str, features: np.ndarray, classes: np.ndarray, seed: int) -> int:
    config, factory = BANDITS[name]
    env = Classification(features, classes, seed)
    agent = tfl.LinearBandit(
        env.observation_space, env.action_space, config, network=factory, seed=seed
    )
    tfl.train(agent, env, steps=ROUNDS, progress=False)
    assert env.rounds == ROUNDS
    return env.regret


def main() -> None:
    parser = common.make_parser(__doc__)
    parser.add_argument("path", help="mlbench's Shuttle.rda")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3, 4, 5])
    common.add_subset(parser, "--bandits", BANDITS)
    arguments = parser.parse_args()
    table = rdata.read_rda(arguments.path, default_encoding="ascii")["Shuttle"]
    classes = table.pop("Class").cat.codes.to_numpy(np.int64)
    features = table.to_numpy(np.float32)
    print("| Bandit | Mean regret | Each seed | CPU seconds a run |\n|---|---|---|---|")
    for name in arguments.bandits:
        start = time.process_time()
        regrets = [regret(name, features, classes, seed) for seed in arguments.seeds]
        seconds = (time.process_time() - start) / len(regrets)
        print(
            f"| {name} | {statistics.fmean(regrets):,.0f} | {regrets} | {seconds:.0f} |", flush=True
        )


if __name__ == "__main__":
    main()
