"""All of a run's environments, in this process or spread over workers. The result is the same."""

import contextlib
import logging
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

from tfagents_lite.collectors.acting import ActingPlan, Shape
from tfagents_lite.collectors.driver import EpisodeResult, Seating
from tfagents_lite.collectors.runner import News
from tfagents_lite.collectors.workers.links import LocalLink, RemoteLink
from tfagents_lite.collectors.workers.transport import Cluster, WorkerLost
from tfagents_lite.data.batch import SequenceBatch
from tfagents_lite.environments.base import EnvInfo
from tfagents_lite.environments.making import as_source, is_ready_made
from tfagents_lite.errors import UserError, check_count
from tfagents_lite.policies.actors import Parameters
from tfagents_lite.policies.policy import Policy

WORKER_TIMEOUT = 600.0
MAX_RESTARTS = 3


class Collected(NamedTuple):
    batches: dict[str, SequenceBatch]
    episodes: list[list[EpisodeResult]]
    steps: int


def _start_cluster(ray_address: str | None, workers: int) -> Cluster:
    if ray_address:
        from tfagents_lite.collectors.workers.ray_cluster import RayCluster

        return RayCluster(ray_address, workers)
    from tfagents_lite.collectors.workers.processes import ProcessCluster

    return ProcessCluster()


class RunnerPool:
    """Seat the policies and set `seating`; then `start` a collection and `finish` it."""

    def __init__(
        self,
        env: Any,
        num_envs: int = 1,
        seed: int = 0,
        num_workers: int = 0,
        ray_address: str | None = None,
        worker_timeout: float = WORKER_TIMEOUT,
        max_restarts: int = MAX_RESTARTS,
    ) -> None:
        self._source, self._seed = as_source(env), check_count("seed", seed, 0)
        self._games = check_count("num_envs", num_envs)
        self._check_spread(check_count("num_workers", num_workers, 0), ray_address)
        self._restarts, self._max_restarts = 0, max_restarts
        self.policies: dict[str, Policy] = {}
        self.seating: Seating = []
        self._plans: dict[str, ActingPlan] = {}
        self._modes: dict[str, tuple[bool, bool]] = {}
        self._sent: dict[str, Parameters] = {}
        self._tick = 0
        cleanup = contextlib.ExitStack()
        self.close = weakref.finalize(self, cleanup.close)
        try:
            self.links: list[Any] = []
            if num_workers:
                cluster = _start_cluster(ray_address, num_workers)
                cleanup.callback(cluster.close)
            for _ in range(num_workers or 1):
                link = (
                    RemoteLink(cluster.start_worker(), worker_timeout)
                    if num_workers
                    else LocalLink()
                )
                self.links.append(cleanup.enter_context(contextlib.closing(link)))
            self.info: EnvInfo = self._open(num_envs)
        except BaseException:
            self.close()
            raise
        self.num_envs = len(self.info.players) if self.info.is_vector else self._games

    def _check_spread(self, num_workers: int, ray_address: str | None) -> None:
        if ray_address and not num_workers:
            raise UserError("ray_address needs num_workers of at least 1.")
        if is_ready_made(self._source):
            if num_workers or self._games not in (1, getattr(self._source, "num_envs", 1)):
                raise UserError(
                    "num_envs and num_workers need an id or a function that makes an environment, "
                    "not a ready-made one."
                )
            self._games = 1
        if num_workers > self._games:
            raise UserError(f"{num_workers} workers need num_envs of at least {num_workers}.")

    def _open(self, num_envs: int) -> EnvInfo:
        for i in range(len(self.links)):
            self._send_open(i)
        info = self._gather(None)[0]
        if info.is_vector and self._games > 1:
            raise UserError(
                f"A vector environment has its own size, so num_envs={num_envs} is out."
            )
        return info

    def _send_open(self, i: int) -> None:
        first, last = (self._games * n // len(self.links) for n in (i, i + 1))
        # No episode so far has a number above the tick, so a replacement repeats none.
        first_episode = self._tick and self._tick + 1
        self.links[i].send("open", self._source, range(first, last), self._seed, first_episode)

    def _gather(self, repeat: Callable[[Any], None] | None) -> list[Any]:
        """Waits for every answer. A lost worker is replaced, and `repeat` sends its call again."""
        answers: list[Any] = []
        opening = False
        while len(answers) < len(self.links):
            i = len(answers)
            link = self.links[i]
            try:
                answer = link.receive()
            except WorkerLost as lost:
                self._replace(i, lost)
                opening = True
                continue
            if opening and repeat:
                repeat(link)
            else:
                answers.append(answer)
            opening = False
        return answers

    def _replace(self, i: int, lost: WorkerLost) -> None:
        self._restarts += 1
        if self._restarts > self._max_restarts:
            raise UserError(
                f"Worker {i} was lost: {lost}. max_restarts={self._max_restarts} is used up."
            ) from None
        logging.getLogger("tfagents_lite").warning(
            f"Worker {i} was lost ({lost}) and is replaced, {self._restarts} of at most "
            f"{self._max_restarts} times. Its environments start new episodes."
        )
        self.links[i].restart()
        self._send_open(i)

    def add_policy(
        self,
        name: str,
        policy: Policy,
        *,
        records: bool,
        greedy: bool = False,
        frozen: bool = False,
    ) -> None:
        """Adds a policy. Seating a name again swaps in other weights for the same network.

        A `frozen` policy takes no random actions for the sake of exploring.
        """
        self.policies[name], self._modes[name] = policy, (greedy, frozen)
        if name not in self._plans:
            rows = len(self.info.players) if self.info.simultaneous else 1
            shape = Shape.of(policy.interface, policy.traits, self._games, rows)
            self._plans[name] = ActingPlan(
                policy.interface, policy.traits, policy.actor(shape.rows), shape, records
            )

    def _tell(self) -> Callable[[Any], News]:
        """Returns what each link has yet to hear."""
        seats, changed = {}, {}
        for name, policy in self.policies.items():
            (greedy, frozen), before = self._modes[name], self._sent.get(name)
            now = policy.parameters(greedy)
            if frozen:
                now = now._replace(exploration=0.0)
            if before is None:
                seats[name] = self._plans[name]
            if before is None or now.weights is not before.weights or now[1:] != before[1:]:
                changed[name] = self._sent[name] = now
        news, seating = News(seats, changed, self.seating), self.seating

        def news_for(link: Any) -> News:
            knew, link.knows_seats = link.knows_seats, True
            return (
                news if knew else News({n: self._plans[n] for n in self._sent}, self._sent, seating)
            )

        return news_for

    def start(self, ticks: int) -> None:
        """Has every environment take `ticks` steps, with the weights as they are now."""
        news_for, self._ticks = self._tell(), ticks
        self._request = lambda link: link.send("run", news_for(link), self._tick, ticks)
        for link in self.links:
            self._request(link)

    def finish(self) -> Collected:
        answers = self._gather(self._request)
        del self._request  # It refers to this runners, which would then outlive its last user.
        self._tick += self._ticks
        batches = {}
        for name in answers[0][0]:
            parts = [
                SequenceBatch.from_state(self._plans[name].interface, a[0][name]) for a in answers
            ]
            batches[name] = SequenceBatch.concatenate(parts) if parts[1:] else parts[0]
        episodes = [episode for answer in answers for episode in answer[1]]
        return Collected(batches, episodes, self._ticks * self.num_envs)

    def _ask(self, request: Callable[[Any], None]) -> list[Any]:
        for link in self.links:
            request(link)
        return [item for answer in self._gather(request) for item in answer]

    def state(self) -> dict[str, Any]:
        return {"tick": self._tick, "games": self._ask(lambda link: link.send("state"))}

    def restore(self, state: dict[str, Any]) -> str | None:
        """Rebuilds the running episodes. Returns why the resume is not exact, if it is not."""
        self._tick, news_for = state["tick"], self._tell()
        problems = self._ask(lambda link: link.send("restore", news_for(link), state["games"]))
        return next(filter(None, problems), None)
