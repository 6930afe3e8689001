"""The pool of opponents in self-play."""

import collections
import statistics
from typing import Any, NamedTuple

from tfagents_lite.agents.agent import Agent
from tfagents_lite.collectors.policy_mapping import resolve_policies
from tfagents_lite.collectors.pool import RunnerPool
from tfagents_lite.collectors.results import EpisodeResult
from tfagents_lite.errors import UserError
from tfagents_lite.evaluation.episodes import outcome
from tfagents_lite.policies.actors import Parameters
from tfagents_lite.policies.policy import NetworkPolicy
from tfagents_lite.training.metrics import Means
from tfagents_lite.training.settings import SelfPlay

RANDOM = "pool/random"
EXTRA_ENTRIES = 8  # For each opponent on average, in the list that an episode draws one from.


class WinRecord(NamedTuple):
    """The agent's games against one opponent, in which older ones count less."""

    losses: float = 1.0  # A newcomer is taken to be hard.
    games: float = 2.0

    def after(self, score: float, memory: int) -> "WinRecord":
        kept = 1 - 1 / memory
        lost = 1 if score == 0 else 0
        return WinRecord(kept * self.losses + lost, kept * self.games + 1)


class OpponentPool:
    """The learner takes each seat in turn, against one opponent drawn for the whole episode."""

    def __init__(self, settings: SelfPlay, name: str, agent: Agent, runners: RunnerPool) -> None:
        if len(runners.env_spec.players) < 2 or runners.env_spec.is_vector:
            raise UserError(
                f"Self-play needs several players, but {runners.env_spec.name} has one."
            )
        if settings.snapshot_epsilon and agent.is_on_policy:
            raise UserError(f"snapshot_epsilon is not for {agent.name}, whose snapshots sample.")
        self._settings = settings
        self._name = name
        self._agent = agent
        self._runners = runners
        self.snapshots: list[NetworkPolicy] = []
        self.added = 0
        self._last_added = 0
        self._recent: collections.deque[float] = collections.deque(maxlen=settings.min_games)
        self._added_opponents: list[str] = []
        self._records: dict[str, WinRecord] = {}
        runners.add_policy(
            RANDOM,
            resolve_policies({RANDOM: "random"}, runners.env_spec, [])[RANDOM],
            records=False,
        )
        self._register_snapshots()

    def _register_snapshots(self) -> None:
        for index, snapshot in enumerate(self.snapshots):
            parameters = snapshot.parameters()._replace(exploration=self._settings.snapshot_epsilon)
            playing = NetworkPolicy(snapshot.source, parameters)
            self._runners.add_policy(_name_of(index), playing, records=False)
        self._weight_opponents()

    def _weight_opponents(self) -> None:
        """An episode draws one mapping uniformly, so a hard opponent is listed several times."""
        opponents = [RANDOM, *map(_name_of, range(len(self.snapshots))), *self._added_opponents]
        if self._settings.opponents == "hard":
            records = [self._records.get(name, WinRecord()) for name in opponents]
            rates = [record.losses / record.games for record in records]
            entries = EXTRA_ENTRIES * len(opponents) / max(sum(rates), 1e-9)
            counts = [1 + round(entries * rate) for rate in rates]
            opponents = [name for name, count in zip(opponents, counts) for _ in range(count)]
        players = range(len(self._runners.env_spec.players))
        self._runners.matchups = [
            [[self._name if i == seat else opponent for i in players] for opponent in opponents]
            for seat in players
        ]

    def add_opponent(self, name: str) -> None:
        """Makes a policy that the runners already have a permanent opponent."""
        self._added_opponents.append(name)
        self._register_snapshots()

    def record(self, episodes: list[list[EpisodeResult]], steps: int, means: Means) -> None:
        """Counts the games, and adds a snapshot if one is due."""
        for episode in episodes:
            ours = [result for result in episode if result.policy == self._name]
            theirs = [result for result in episode if result.policy != self._name]
            if ours and theirs:
                self._record_game(theirs[0].policy, outcome(ours, theirs), means)
        settings, recent = self._settings, self._recent
        is_winning = len(recent) == recent.maxlen and statistics.fmean(recent) >= settings.win_rate
        if is_winning or steps - self._last_added >= settings.max_interval:
            index = self.added % settings.pool_size
            self.snapshots[index : index + 1] = [self._agent.policy.snapshot()]
            self._records.pop(_name_of(index), None)
            self.added += 1
            self._last_added = steps
            recent.clear()
            self._register_snapshots()
        elif episodes and settings.opponents == "hard":
            self._weight_opponents()

    def _record_game(self, opponent: str, score: float, means: Means) -> None:
        versus = "random" if opponent == RANDOM else "pool"
        means.add({"win_rate": score, f"win_rate_vs_{versus}": score}, prefix="self_play/")
        record = self._records.get(opponent, WinRecord())
        self._records[opponent] = record.after(score, self._settings.min_games)
        # Beating the random player says nothing of being better than the snapshots.
        if opponent != RANDOM or not self.snapshots:
            self._recent.append(score)

    def state(self) -> dict[str, Any]:
        parameters = [snapshot.parameters() for snapshot in self.snapshots]
        return {
            "snapshots": [[each.weights, each.exploration] for each in parameters],
            "added": self.added,
            "last_added": self._last_added,
            "recent": list(self._recent),
            "guests": self._added_opponents,
            "records": {name: list(record) for name, record in self._records.items()},
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.snapshots = [
            NetworkPolicy(self._agent.agent_core, Parameters(*s)) for s in state["snapshots"]
        ]
        self.added = state["added"]
        self._last_added = state["last_added"]
        self._recent.extend(state["recent"])
        self._added_opponents = state["guests"]
        self._records = {name: WinRecord(*counts) for name, counts in state["records"].items()}
        self._register_snapshots()


def _name_of(index: int) -> str:
    return f"pool/{index}"
