"""The pool of opponents in self-play."""

import collections
import statistics
from typing import Any

from tfagents_lite.agents.agent import Agent
from tfagents_lite.collectors.driver import EpisodeResult
from tfagents_lite.collectors.lineup import cast
from tfagents_lite.collectors.pool import RunnerPool
from tfagents_lite.errors import UserError
from tfagents_lite.policies.actors import Parameters
from tfagents_lite.policies.policy import NetworkPolicy
from tfagents_lite.training.evaluation import outcome
from tfagents_lite.training.metrics import Means
from tfagents_lite.training.settings import SelfPlay

RANDOM = "pool/random"


class OpponentPool:
    """The learner takes each seat in turn, against one opponent drawn for the whole episode."""

    def __init__(self, settings: SelfPlay, name: str, agent: Agent, runners: RunnerPool) -> None:
        if len(runners.info.players) < 2 or runners.info.is_vector:
            raise UserError(f"Self-play needs several players, but {runners.info.name} has one.")
        self._settings, self._name, self._agent, self._runners = settings, name, agent, runners
        self.snapshots: list[NetworkPolicy] = []
        self.added = 0
        self._last_added = 0
        self._recent: collections.deque[float] = collections.deque(maxlen=settings.min_games)
        self._guests: list[str] = []
        runners.add_policy(
            RANDOM, cast({RANDOM: "random"}, runners.info, [])[RANDOM], records=False
        )
        self._seat_all()

    def _seat_all(self) -> None:
        names = [f"pool/{i}" for i in range(len(self.snapshots))]
        for name, snapshot in zip(names, self.snapshots):
            self._runners.add_policy(name, snapshot, records=False, frozen=True)
        players, opponents = range(len(self._runners.info.players)), [RANDOM, *names, *self._guests]
        self._runners.seating = [
            [[self._name if i == seat else opponent for i in players] for opponent in opponents]
            for seat in players
        ]

    def admit(self, name: str) -> None:
        """Makes a seated policy an opponent for good."""
        self._guests.append(name)
        self._seat_all()

    def record(self, episodes: list[list[EpisodeResult]], steps: int, means: Means) -> None:
        """Counts the games, and adds a snapshot if one is due."""
        for episode in episodes:
            ours = [result for result in episode if result.policy == self._name]
            theirs = [result for result in episode if result.policy != self._name]
            if ours and theirs:
                self._recent.append(score := outcome(ours, theirs))
                versus = "random" if theirs[0].policy == RANDOM else "pool"
                means.add({"win_rate": score, f"win_rate_vs_{versus}": score}, prefix="self_play/")
        settings, recent = self._settings, self._recent
        is_winning = len(recent) == recent.maxlen and statistics.fmean(recent) >= settings.win_rate
        if is_winning or steps - self._last_added >= settings.max_interval:
            slot = self.added % settings.pool_size
            self.snapshots[slot : slot + 1] = [self._agent.policy.snapshot()]
            self.added, self._last_added = self.added + 1, steps
            recent.clear()
            self._seat_all()

    def state(self) -> dict[str, Any]:
        return {
            "snapshots": [snapshot.parameters()[:2] for snapshot in self.snapshots],
            "added": self.added,
            "last_added": self._last_added,
            "recent": list(self._recent),
            "guests": self._guests,
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.snapshots = [
            NetworkPolicy(self._agent.assembly, Parameters(*s)) for s in state["snapshots"]
        ]
        self.added, self._last_added = state["added"], state["last_added"]
        self._recent.extend(state["recent"])
        self._guests = state["guests"]
        self._seat_all()
