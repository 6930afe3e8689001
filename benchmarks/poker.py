"""Exact exploitability of default self-play in Kuhn and Leduc poker, as OpenSpiel computes it.

It is what a best response wins per game, as a mean over the seats: 0 at an equilibrium.
"""

from typing import Any

import numpy as np
import pyspiel
from open_spiel.python import policy as policies
from open_spiel.python.algorithms import exploitability

import tfagents_lite as tfl
from benchmarks import common
from tfagents_lite.environments.open_spiel import OpenSpielGame

GAMES = ("kuhn_poker", "leduc_poker")
STEPS = 200_000
NUM_ENVS = 32
SEAT = "player_0"


def as_table(agent: Any, game: Any) -> Any:
    """PPO's probabilities, or DQN's greedy move, in every information state."""
    table = policies.TabularPolicy(game)
    seen = np.float32([state.information_state_tensor() for state in table.states])
    shown = agent.policy.inspect(seen, mask=table.legal_actions_mask)
    if "probabilities" in shown:
        table.action_probability_array = shown["probabilities"].astype(np.float64)
    else:
        moves = np.eye(game.num_distinct_actions())
        table.action_probability_array = moves[shown["q_values"].argmax(axis=1)]
    return table


def main() -> None:
    parser = common.make_parser(__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[101, 102, 103])
    seeds = parser.parse_args().seeds
    rows = []
    for name in GAMES:
        game = pyspiel.load_game(name)
        uniform = exploitability.exploitability(game, policies.TabularPolicy(game))
        rows.append([name, f"{uniform:.3f}"])
        for kind in (tfl.DQN, tfl.PPO):
            found = []
            for seed in seeds:
                env = OpenSpielGame(game)
                agent = kind(env.observation_space(SEAT), env.action_space(SEAT), seed=seed)
                options = {"num_envs": NUM_ENVS, "self_play": tfl.SelfPlay(), "progress": False}
                tfl.train(agent, f"open_spiel:{name}", steps=STEPS, **options)
                found.append(exploitability.exploitability(game, as_table(agent, game)))
            rows[-1].append(" / ".join(f"{value:.3f}" for value in found))
    common.print_table(["Game", "Uniform play", "DQN", "PPO"], rows)


if __name__ == "__main__":
    main()
