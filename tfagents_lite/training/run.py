"""A run in progress: what callbacks see, and what checkpoints hold."""

import logging
import statistics
import time
from collections.abc import Mapping
from typing import Any

from tfagents_lite.agents.agent import Agent
from tfagents_lite.collectors.driver import EpisodeResult
from tfagents_lite.collectors.lineup import SOLE, PolicyFor
from tfagents_lite.collectors.pool import Collected, RunnerPool
from tfagents_lite.data.batch import SequenceBatch
from tfagents_lite.errors import UserError
from tfagents_lite.training import loading
from tfagents_lite.training.evaluation import evaluate
from tfagents_lite.training.metrics import Means
from tfagents_lite.training.roster import Roster
from tfagents_lite.training.run_folder import RunFolder
from tfagents_lite.training.settings import RunSettings


class Run:
    """Public: `steps`, `agents`, `history`, `opponents`, `exact`, `log`, `add_policy`, `stop`."""

    def __init__(
        self,
        settings: RunSettings,
        identity: dict[str, Any],
        runners: RunnerPool,
        roster: Roster,
        folder: RunFolder | None,
    ) -> None:
        self.steps = 0
        self.history: list[dict[str, float]] = []  # The rows of metrics.jsonl.
        self.exact = True  # False after a resume that had to start new episodes.
        self.stopped = False
        self._settings, self._identity = settings, identity
        self._runners, self._roster, self._folder = runners, roster, folder
        self._means = Means()
        self._ahead: Collected | None = None  # With overlap: collected, and not yet learned from.
        self._collecting = False
        self._clock = (time.monotonic(), 0)
        self._seconds = 0.0

    @property
    def agents(self) -> dict[str, Agent]:
        """The agents that learn. One that was passed alone has the name ""."""
        return self._roster.agents

    @property
    def opponents(self) -> list[Any]:
        """The snapshots in the pool of self-play."""
        return list(self._roster.pool.snapshots) if self._roster.pool else []

    def log(self, values: Mapping[str, float], count: float = 1) -> None:
        """Adds values to the next row of metrics, which holds their weighted means."""
        self._means.add(values, count)

    def add_policy(self, name: str, policy: Any, policy_for: PolicyFor = None) -> None:
        """Adds an agent or policy, seated by a new `policy_for` from the next episodes on.

        In self-play it joins the opponents instead.
        """
        self._settle()
        self._check_overlap({name: policy})
        self._roster.add(name, policy, policy_for)
        if name in self.agents:
            self.agents[name].begin(max(self._settings.steps - self.steps, 1))

    def stop(self) -> None:
        """Ends the run after this collection, with a checkpoint."""
        self.stopped = True

    def _check_overlap(self, given: Mapping[str, Any]) -> None:
        on_policy = [a for a in given.values() if isinstance(a, Agent) and a.is_on_policy]
        if self._settings.overlap and on_policy:
            raise UserError("overlap is for DQN and SAC. PPO needs steps from its present weights.")

    def begin(self, stored: dict[str, Any] | None) -> None:
        self._check_overlap(self.agents)
        if stored:
            self._restore(stored)
        else:
            for agent in self.agents.values():
                agent.begin(self._settings.steps)
        is_over = self.steps >= self._settings.steps
        if not is_over and any(agent.has_stopped_learning for agent in self.agents.values()):
            logging.getLogger("tfagents_lite").warning(
                "The learning rate has reached 0, so more steps teach nothing. To go on, start a "
                "new run from these weights."
            )
        if self._folder:
            self._folder.begin(self._summary(), stored)
            self.history = self._folder.metrics.rows
        self._clock = (time.monotonic(), self.steps)

    def _summary(self) -> dict[str, Any]:
        """For plots: runs with equal settings are seeds of one experiment."""
        settings = {k: v for k, v in self._identity.items() if "seed" not in k}
        for name, agent in self.agents.items():
            own = agent.summary()
            settings |= {f"{name}.{key}".lstrip("."): value for key, value in own.items()}
        kinds = "+".join(dict.fromkeys(agent.name for agent in self.agents.values()))
        label = f"{kinds} {self._runners.info.name}"
        return {"seed": self._identity["seed"], "label": label, "settings": settings}

    def _start_collection(self) -> None:
        envs = self._runners.num_envs
        self._runners.start(min([agent.collection_length(envs) for agent in self.agents.values()]))
        self._collecting = True

    def _settle(self) -> None:
        if self._collecting:
            self._ahead, self._collecting = self._runners.finish(), False

    def advance(self) -> None:
        """Collects once, and runs the updates that are then owed."""
        if not self._ahead and not self._collecting:
            self._start_collection()
        self._settle()
        assert self._ahead
        (batches, episodes, steps), self._ahead = self._ahead, None
        self.steps += steps
        for agent in self.agents.values():
            agent.count(steps)
        if self._settings.overlap:
            self._start_collection()
        for name, batch in batches.items():
            for result in self.agents[name].learn(batch, steps, self._runners.num_envs):
                self._means.add(result.metrics, result.gradient_steps, f"{name}/train/".lstrip("/"))
        for episode in episodes:
            self._count(episode)
        if self._roster.pool:
            self._roster.pool.record(episodes, self.steps, self._means)

    def _count(self, episode: list[EpisodeResult]) -> None:
        for result in episode:
            values = {"episode/return": result.total, "episode/length": result.length}
            if result.policy in self.agents:
                self._means.add(values)
            if result.policy != SOLE and result.policy in self._roster.given:
                self._means.add(values, prefix=f"{result.policy}/")

    def evaluate(self, env: Any) -> None:
        roster, players = self._roster, self._runners.info.players
        names = {name: f"policy {name}" for name in roster.given}
        options: dict[str, Any] = {"policy": next(iter(self.agents.values())), "opponent": "random"}
        if not roster.pool:
            given = {names[name]: item for name, item in roster.given.items()}
            lineup = {player: names[name] for player, name in zip(players, roster.lineup)}
            options = {"policy": given, "policy_for": lineup}
            options = {"policy": roster.given[SOLE]} if list(roster.given) == [SOLE] else options
        episodes, seed = self._settings.eval_episodes, self._identity["seed"] + 2**40
        result = evaluate(env=env, episodes=episodes, seed=seed, **options)
        self.log(
            {"eval/return": result.mean_return, "eval/length": statistics.fmean(result.lengths)}
        )
        if result.win_rate is not None:
            self.log({"eval/win_rate": result.win_rate})
        if self._folder and self._folder.is_best(result.mean_return):
            self._folder.save_best(
                result.mean_return, roster.state() | {"identity": self._identity}
            )

    def write_row(self) -> None:
        now, (then, steps_then) = time.monotonic(), self._clock
        self._clock, self._seconds = (now, self.steps), self._seconds + now - then
        row = {"step": self.steps, **self._means.take(), "time/seconds": self._seconds}
        row["time/steps_per_second"] = (self.steps - steps_then) / max(now - then, 1e-9)
        if self._roster.pool:
            row["self_play/opponents_added"] = self._roster.pool.added
        self.history.append(row)
        if self._folder:
            self._folder.metrics.write(row)

    def checkpoint(self) -> None:
        if not self._folder:
            return
        self._settle()
        ahead = self._ahead
        tree = self._roster.state() | {
            "identity": self._identity,
            "steps": self.steps,
            "seconds": self._seconds,
            "held": {name: agent.held_steps() for name, agent in self.agents.items()},
            "fleet": self._runners.state(),
            "ahead": ahead and [{n: b.state() for n, b in ahead.batches.items()}, *ahead[1:]],
            "means": list(self._means.sums.items()),
            "metrics_size": self._folder.metrics.sync(),
        }
        self._folder.checkpoints.save(self.steps, tree, self._settings.keep_checkpoints)

    def _restore(self, tree: dict[str, Any]) -> None:
        identity = {k: v for k, v in self._identity.items() if k != "stream_seed"}
        if not identity["env"] or not tree["identity"]["env"]:  # A function has no name to compare.
            del identity["env"]
        found = self._roster.differences(tree) + loading.differences(tree["identity"], identity)
        if found:
            raise UserError(
                f"This is not the run that root_dir holds: {'; '.join(dict.fromkeys(found))}. "
                "Use its settings, or another root_dir."
            )
        self._roster.restore(tree)
        for name, agent in self.agents.items():
            if tree["replay_is_whole"]:
                agent.restore_held_steps(tree["held"][name])
            else:
                self.exact = False
                agent.begin(self._settings.steps)
        self.steps, self._seconds = tree["steps"], tree["seconds"]
        self._means.sums = dict(tree["means"])
        if tree["ahead"]:
            fields, episodes, steps = tree["ahead"]
            batches = {
                n: SequenceBatch.from_state(self.agents[n].interface, f) for n, f in fields.items()
            }
            results = [[EpisodeResult(*result) for result in episode] for episode in episodes]
            self._ahead = Collected(batches, results, steps)
        log = logging.getLogger("tfagents_lite")
        log.info(f"Resuming at step {self.steps:,}.")
        if problem := self._runners.restore(tree["fleet"]):
            self.exact = False
            log.warning(f"The resume is not exact: {problem}. New episodes start instead.")
