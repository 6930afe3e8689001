"""Whether a search finds PPO settings that beat the defaults on LunarLander.

    python -m benchmarks.search [--spaces=usual,narrow]

The same command resumes it. After each search, its winner and the defaults train on five seeds
that nothing before them had, and each run is scored by its final agent, on 20 greedy episodes.
"""

import functools

import gymnasium

import tfagents_lite as tfl
from benchmarks import common

STEPS = 200_000
SEARCHES = {
    "usual": {"trials": 20, "seed": 0},
    # Around the best trials of the usual space, and with a learning rate that falls to 0.
    "narrow": {
        "trials": 10,
        "seed": 100,
        "space": {
            "learning_rate": (7e-4, 2e-3, "log"),
            "final_learning_rate": [0.0],
            "discount": [0.995, 0.999],
            "gae_lambda": [0.95, 0.98],
            "entropy_cost": (3e-3, 2e-2, "log"),
            "rollout_steps": [1024, 2048],
        },
    },
}


def main() -> None:
    parser = common.make_parser(__doc__)
    common.add_subset(parser, "--spaces", SEARCHES)
    parser.add_argument("--parallel", type=int, default=1, help="runs that train at once")
    arguments = parser.parse_args()

    env = gymnasium.make("LunarLander-v3")
    for name in arguments.spaces:
        search = tfl.tune(
            functools.partial(tfl.PPO, env.observation_space, env.action_space),
            "LunarLander-v3",
            config=tfl.PPOConfig(),
            steps=STEPS,
            root_dir=common.RESULTS / "search" / name,
            parallel=arguments.parallel,
            eval_episodes=20,
            **SEARCHES[name],
        )
        beats = search.check.contests["winner", "baseline"].verdict == "better"
        print(f"The {name} space:\n{search}")
        print(f"The interval excludes no gain: {common.verdict(beats)}")


if __name__ == "__main__":
    common.run_main(main)
