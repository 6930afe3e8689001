"""A hierarchy of two players: one picks a node of a graph, and the other gives it a colour."""

from typing import Any

import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv

from tfagents_lite.errors import UserError

_EDGE_PROBABILITY = 0.7


def env(min_nodes: int = 6, max_nodes: int = 12, colours: int = 3) -> "GraphColouring":
    """Makes the game. Each episode has a new graph of `min_nodes` to `max_nodes` nodes."""
    return GraphColouring(min_nodes, max_nodes, colours)


class GraphColouring(AECEnv):
    """The players "node" and "colour" take turns until every node has a colour.

    Both lose 1 for each edge whose ends get the same colour. Every graph can be coloured without
    such a conflict, so the best return is 0. "node" may pick any uncoloured node, and "colour"
    any colour, a conflicting one too.

    Both see the same graph. Its edges are listed in both directions, and their one feature says
    whether they are in conflict. A node's features are, in order:

    - its colour, one-hot, or zeros while it has none;
    - for each colour, whether a neighbour has it;
    - whether it is the picked node, which awaits its colour;
    - its degree, as a share of the largest possible one.
    """

    metadata = {"name": "graph_colouring_v0", "render_modes": []}  # noqa: RUF012
    render_mode = None

    def __init__(self, min_nodes: int, max_nodes: int, colours: int) -> None:
        super().__init__()
        if not 2 <= min_nodes <= max_nodes:
            raise UserError(
                f"Need 2 <= min_nodes <= max_nodes, but they are {min_nodes} and {max_nodes}."
            )
        if colours < 2:
            raise UserError(f"colours must be at least 2, but is {colours}.")
        self._min_nodes = min_nodes
        self._max_nodes = max_nodes
        self._colours = colours
        self.possible_agents = ["node", "colour"]
        graph = spaces.Graph(
            node_space=spaces.Box(0.0, 1.0, (2 * colours + 2,)),
            edge_space=spaces.Box(0.0, 1.0, (1,)),
        )
        choices = {"node": max_nodes, "colour": colours}
        self.action_spaces = {player: spaces.Discrete(n) for player, n in choices.items()}
        self.observation_spaces = {
            player: spaces.Dict({"graph": graph, "action_mask": spaces.MultiBinary(n)})
            for player, n in choices.items()
        }
        self._random = np.random.default_rng()

    def observation_space(self, agent: str) -> spaces.Space:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> spaces.Space:
        return self.action_spaces[agent]

    def reset(self, seed: int | None = None, options: dict | None = None) -> None:
        if seed is not None:
            self._random = np.random.default_rng(seed)
        self._adjacency = self._draw_graph()
        self._links = np.argwhere(self._adjacency).astype(np.int32)
        self._colouring = np.zeros((len(self._adjacency), self._colours), np.float32)
        self._picked: int | None = None

        self.agents = list(self.possible_agents)
        self.agent_selection = "node"
        self.rewards = dict.fromkeys(self.agents, 0.0)
        self._cumulative_rewards = dict.fromkeys(self.agents, 0.0)
        self.terminations = dict.fromkeys(self.agents, False)
        self.truncations = dict.fromkeys(self.agents, False)
        self.infos: dict[str, dict] = {player: {} for player in self.agents}

    def observe(self, agent: str) -> dict:
        nodes = np.column_stack(
            [
                self._colouring,
                self._adjacency @ self._colouring > 0,
                np.arange(len(self._adjacency)) == self._picked,
                self._adjacency.sum(axis=1) / (self._max_nodes - 1),
            ]
        ).astype(np.float32)
        same_colour = self._colouring @ self._colouring.T
        conflicts = same_colour[self._links[:, 0], self._links[:, 1], np.newaxis]
        return {
            "graph": spaces.GraphInstance(nodes, conflicts, self._links.copy()),
            "action_mask": self._legal_actions(agent),
        }

    def step(self, action: Any) -> None:
        player = self.agent_selection
        if self.terminations[player]:
            self._was_dead_step(action)
            return
        legal = np.flatnonzero(self._legal_actions(player)).tolist()
        if action not in legal:
            raise UserError(f'Player "{player}" chose {action}, but only {legal} are legal.')

        if player == "node":
            self._picked = int(action)
            conflicts = 0
            self.agent_selection = "colour"
        else:
            conflicts = int(self._adjacency[self._picked] @ self._colouring[:, int(action)])
            self._colouring[self._picked, int(action)] = 1.0
            self._picked = None
            self.agent_selection = "node"
            finished = bool(self._colouring.any(axis=1).all())
            self.terminations = dict.fromkeys(self.agents, finished)

        # last() reports what a player has earned since its own previous move.
        self._cumulative_rewards[player] = 0.0
        self.rewards = dict.fromkeys(self.agents, float(-conflicts))
        self._accumulate_rewards()

    def _legal_actions(self, player: str) -> np.ndarray:
        if player == "colour":
            return np.ones(self._colours, np.int8)
        mask = np.zeros(self._max_nodes, np.int8)
        mask[: len(self._colouring)] = ~self._colouring.any(axis=1)
        return mask

    def _draw_graph(self) -> np.ndarray:
        """Returns an adjacency matrix whose edges all respect one hidden colouring."""
        size = int(self._random.integers(self._min_nodes, self._max_nodes + 1))
        hidden = self._random.permutation(size) % self._colours
        allowed = np.triu(hidden[:, np.newaxis] != hidden)
        while True:
            edges = allowed & (self._random.random((size, size)) < _EDGE_PROBABILITY)
            if edges.any():
                return (edges | edges.T).astype(np.float32)
