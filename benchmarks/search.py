"""Whether a search with the usual space finds PPO settings that beat the defaults on LunarLander.

    python -m benchmarks.search [--trials=20]

The same command resumes it. The winner and the defaults then train on five seeds that no trial had,
and each run is scored by its final agent, on 20 greedy episodes.
"""

import functools

import gymnasium

import tfagents_lite as tfl
from benchmarks import common

STEPS = 200_000
MOST_TRIALS = 30


def main() -> None:
    parser = common.make_parser(__doc__)
    parser.add_argument(
        "--trials", type=int, default=20, choices=range(1, MOST_TRIALS + 1), metavar="N"
    )
    parser.add_argument("--parallel", type=int, default=1, help="runs that train at once")
    arguments = parser.parse_args()

    env = gymnasium.make("LunarLander-v3")
    search = tfl.tune(
        functools.partial(tfl.PPO, env.observation_space, env.action_space),
        "LunarLander-v3",
        config=tfl.PPOConfig(),
        steps=STEPS,
        root_dir=common.RESULTS / "search",
        trials=arguments.trials,
        parallel=arguments.parallel,
        eval_episodes=20,
    )
    print(search)
    beats = search.check.contests["winner", "baseline"].verdict == "better"
    print(f"The interval excludes no gain: {common.verdict(beats)}")


if __name__ == "__main__":
    common.run_main(main)
