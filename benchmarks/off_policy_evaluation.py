"""Estimates from logs, against the truth: the intervals' coverage, and the order of policies."""

import functools
from collections.abc import Callable

import numpy as np
import pandas as pd
from gymnasium import spaces
from scipy.special import expit, softmax

import tfagents_lite as tfl
from benchmarks import common
from tfagents_lite.off_policy_evaluation.fitted_q import discounted_returns

ARMS = 5
FEATURES = ["x0", "x1", "x2", "x3"]
SPACES = (spaces.Box(-np.inf, np.inf, (len(FEATURES),)), spaces.Discrete(ARMS))
APPEAL, HABIT = np.random.default_rng(0).normal(size=(2, len(FEATURES), ARMS))
# The logit of a click at the origin, and the rounds in one set of logs.
TASKS = {"Common clicks": (0.0, 1_000), "Rare clicks": (-6.0, 3_000)}
DISCOUNT = 0.99


def click_rates(seen: np.ndarray, base: float) -> np.ndarray:
    """Not linear, so the reward model of the doubly robust estimate is wrong."""
    return expit(base + seen @ APPEAL + np.sin(2 * seen @ HABIT))


def recommend(seen: np.ndarray) -> np.ndarray:
    return (seen @ APPEAL).argmax(axis=-1)


def log_rounds(base: float, rounds: int, seed: int) -> tfl.SequenceBatch:
    """The logging policy prefers other arms than `recommend` does."""
    rng = np.random.default_rng(seed)
    seen, rows = rng.normal(size=(rounds, len(FEATURES))), np.arange(rounds)
    chances = 0.8 * softmax(seen @ HABIT, axis=1) + 0.2 / ARMS
    action = rng.multinomial(1, chances).argmax(axis=1)
    reward = rng.random(rounds) < click_rates(seen, base)[rows, action]
    table = pd.DataFrame(seen, columns=FEATURES)
    table = table.assign(action=action, reward=reward, chance=chances[rows, action])
    return tfl.SequenceBatch.from_table(
        table, *SPACES, observation=FEATURES, episode=None, propensity="chance"
    )


def coverage(repeats: int) -> None:
    print("| Task | Truth | Method | Covered | Refused | Mean width |\n|---|---|---|---|---|---|")
    seen = np.random.default_rng(0).normal(size=(2_000_000, len(FEATURES)))
    for task, (base, rounds) in TASKS.items():
        truth = click_rates(seen, base)[np.arange(len(seen)), recommend(seen)].mean()
        logs = [log_rounds(base, rounds, seed) for seed in range(1, repeats + 1)]
        for method in ("importance", "doubly_robust"):
            estimates = [tfl.evaluate_offline(recommend, own, method=method) for own in logs]
            low, high = np.transpose([each.interval for each in estimates if each.interval])
            covered = ((low <= truth) & (truth <= high)).sum()
            figures = f"{covered} of {repeats} | {repeats - len(low)} | {(high - low).mean():.4f}"
            print(f"| {task} | {truth:.4f} | {method} | {figures} |", flush=True)


def balance(mistakes: float, rng: np.random.Generator, seen: np.ndarray) -> int:
    """Balances CartPole, but pushes at random with the chance `mistakes`."""
    if rng.random() < mistakes:
        return int(rng.integers(2))
    return int(seen @ [0.1, 0.5, 10, 2] > 0)


def ranking(seeds: list[int]) -> None:
    def policy(mistakes: float, seed: int) -> Callable[[np.ndarray], int]:
        return functools.partial(balance, mistakes, np.random.default_rng(seed))

    logs = [tfl.record(policy(0.6, s), "CartPole-v1", steps=30_000, seed=s) for s in seeds]
    print("\n| Policy | Truth | Estimates |\n|---|---|---|")
    for name, mistakes in {"Poor": 1.0, "Middling": 0.7, "Good": 0.0}.items():
        played = tfl.record(policy(mistakes, 0), "CartPole-v1", episodes=300)
        truth = discounted_returns(played, DISCOUNT).mean()
        estimates = [
            str(tfl.evaluate_offline(policy(mistakes, seed), own, discount=DISCOUNT, seed=seed))
            for seed, own in zip(seeds, logs)
        ]
        print(f"| {name} | {truth:.1f} | {' '.join(estimates)} |", flush=True)


def main() -> None:
    parser = common.make_parser(__doc__)
    common.add_subset(parser, "--parts", ["coverage", "ranking"])
    parser.add_argument("--repeats", type=int, default=100)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    arguments = parser.parse_args()
    if "coverage" in arguments.parts:
        coverage(arguments.repeats)
    if "ranking" in arguments.parts:
        ranking(arguments.seeds)


if __name__ == "__main__":
    main()
