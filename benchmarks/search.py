"""Whether a search finds PPO settings that beat the defaults on LunarLander.

The same command resumes it. After the search, its winner and the defaults train on five seeds
that nothing before them had, and each run is scored by its final agent, on 20 greedy episodes.
"""

import functools

import gymnasium

import tfagents_lite as tfl
from benchmarks import common

STEPS = 200_000
TRIALS = 20


def main() -> None:
    parser = common.make_parser(__doc__)
    parser.add_argument("--parallel", type=int, default=1, help="runs that train at once")
    arguments = parser.parse_args()

    env = gymnasium.make("LunarLander-v3")
    search = tfl.tune(
        functools.partial(tfl.PPO, env.observation_space, env.action_space),
        "LunarLander-v3",
        config=tfl.PPOConfig(),
        steps=STEPS,
        trials=TRIALS,
        root_dir=common.RESULTS / "search",
        parallel=arguments.parallel,
        eval_episodes=20,
    )
    beats = search.check.contests["winner", "baseline"].verdict == "better"
    print(search)
    print(f"The interval excludes no gain: {common.verdict(beats)}")


if __name__ == "__main__":
    common.run_main(main)
