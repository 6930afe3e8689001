"""What a seeded reset costs in each Atari game, in steps of that game.

`python -m benchmarks.atari_resets [GAME ...]`. It also checks that the episode after our reset is
the one that ALE's own seeded reset gives.
"""

import statistics
import sys
import time

import ale_py
import gymnasium as gym
import numpy as np

from tfagents_lite.environments.gymnasium_envs import GymnasiumAdapter

STEPS = 100
MOST_STEPS = 30


def reset_in_steps(env_id: str) -> float:
    env = GymnasiumAdapter(gym.make(env_id))
    actions = np.random.default_rng(0).integers(env.env.action_space.n, size=STEPS).tolist()

    def play() -> list[bytes]:
        return [env.env.step(action)[0].tobytes() for action in actions]

    env.reset(1)  # The first reset loads the ROM.
    start = time.process_time()
    play()
    step_seconds = (time.process_time() - start) / STEPS
    start = time.process_time()
    env.reset(2)
    reset_seconds = time.process_time() - start
    ours = play()
    env.env.reset(seed=2)
    if ours != play():
        raise SystemExit(f"{env_id} gives another episode than ALE's own reset.")
    return reset_seconds / step_seconds


def main() -> None:
    gym.register_envs(ale_py)
    every_game = [env_id for env_id in gym.registry if env_id.startswith("ALE/")]
    env_ids = [f"ALE/{game}-v5" for game in sys.argv[1:]] or every_game
    costs = {env_id: reset_in_steps(env_id) for env_id in env_ids}
    print(f"Median of {len(costs)} games: {statistics.median(costs.values()):.0f} steps")
    for env_id, cost in costs.items():
        if cost > MOST_STEPS or sys.argv[1:]:
            print(f"{env_id}: {cost:.0f} steps")


if __name__ == "__main__":
    main()
