"""Trains a Connect Four policy by self-play, and exports it beside this file as policy.onnx.

pip install ".[onnx,multiagent]"
python examples/connect_four/train.py [STEPS]
"""

import sys
from pathlib import Path

import tfagents_lite as tfl
from tfagents_lite.environments.open_spiel import OpenSpielGame

# The player to move sees three planes of 6 x 7: the other's discs, its own, and the empty cells.
GAME = "connect_four(egocentric_obs_tensor=True)"


def train(steps: int, path: Path) -> None:
    game = OpenSpielGame(GAME)
    config = tfl.PPOConfig(
        hidden=(128, 128),
        share_network=True,
        normalize_observations=False,
        rollout_steps=64,
        batch_size=256,
        epochs=4,
        discount=0.9,
        gae_lambda=0.8,
        learning_rate=2e-3,
        entropy_cost=0.03,
    )
    agent = tfl.PPO(game.observation_space("player_0"), game.action_space("player_0"), config)
    tfl.train(agent, f"open_spiel:{GAME}", steps=steps, num_envs=32, self_play=tfl.SelfPlay())
    tfl.export(agent, path, masked=True)


if __name__ == "__main__":
    train(int(sys.argv[1]) if sys.argv[1:] else 500_000, Path(__file__).with_name("policy.onnx"))
