"""All of a run's environments, in this process or spread over workers. The result is the same."""

import contextlib
import functools
import itertools
import logging
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tfagents_lite.collectors.acting import ActingConfig, BlockShape, InlineActor
from tfagents_lite.collectors.calls import CallHistory, EnvCall
from tfagents_lite.collectors.driver import Matchups
from tfagents_lite.collectors.extras import ExtrasRequest
from tfagents_lite.collectors.results import CollectResult, check_info_keys
from tfagents_lite.collectors.runner import OpenResult, RunnerConfig, RunnerUpdate
from tfagents_lite.collectors.workers.links import LocalLink, RemoteLink
from tfagents_lite.collectors.workers.transport import Cluster, WorkerLost
from tfagents_lite.data.batch import SequenceBatch
from tfagents_lite.environments.factory import as_source, is_ready_made
from tfagents_lite.environments.tensorflow_envs import TensorFlowEnv
from tfagents_lite.errors import EnvError, UserError, check_count
from tfagents_lite.policies.actors import Actor, Parameters
from tfagents_lite.policies.policy import NetworkPolicy, Policy
from tfagents_lite.storage.migrations import NO_LEGACY, LegacyBehavior
from tfagents_lite.transforms.goal_functions import GoalPair

WORKER_TIMEOUT = 600.0
MAX_RESTARTS = 3

Link = LocalLink | RemoteLink
Request = Callable[[Link], None]  # Sends one call.

_log = logging.getLogger("tfagents_lite")


class _ActingMode(NamedTuple):
    greedy: bool
    frozen: bool


def _start_cluster(ray_address: str | None, workers: int) -> Cluster:
    if ray_address:
        from tfagents_lite.collectors.workers.ray_cluster import RayCluster

        return RayCluster(ray_address, workers)
    from tfagents_lite.collectors.workers.processes import ProcessCluster

    return ProcessCluster()


def _check_no_workers(env_name: str, num_workers: int) -> None:
    if num_workers:
        raise UserError(
            f"{env_name} is a TensorFlowEnv, which runs in one compiled call beside the learner. "
            "Leave out num_workers, and raise num_envs."
        )


class RunnerPool:
    """Add the policies and set `matchups` and `extras`; then `start` a collection and `finish` it.

    Each finished episode's `infos` holds the last value in `info` of each of the `info_keys`, and
    the sum of each of the `info_sums`. `compiled_rows` is the size of a `TensorFlowEnv`, where that
    is to differ from `num_envs`.
    """

    def __init__(
        self,
        env: object,
        num_envs: int = 1,
        seed: int = 0,
        num_workers: int = 0,
        ray_address: str | None = None,
        worker_timeout: float = WORKER_TIMEOUT,
        max_restarts: int = MAX_RESTARTS,
        info_keys: Iterable[str] = (),
        compiled_rows: int | None = None,
        legacy: LegacyBehavior = NO_LEGACY,
        info_sums: Iterable[str] = (),
    ) -> None:
        self.policies: dict[str, Policy] = {}
        self.matchups: Matchups = []
        self.extras = ExtrasRequest()
        self.info_keys = check_info_keys(info_keys)
        self.info_sums = check_info_keys(info_sums, "info_sums")
        self.links: list[Link] = []
        self.legacy = legacy
        self.source = as_source(env)
        self.seed = check_count("seed", seed, 0)
        self._copies = check_count("num_envs", num_envs)  # A batched environment counts once.
        self._compiled_rows = compiled_rows or self._copies
        self._check_spread(check_count("num_workers", num_workers, 0), ray_address)
        self._restarts = 0
        self._max_restarts = max_restarts
        self._acting: dict[str, ActingConfig] = {}
        self._modes: dict[str, _ActingMode] = {}
        self._sent: dict[str, Parameters] = {}
        self._informed: set[Link] = set()  # The links that know all that was sent.
        self._calls = CallHistory()
        self._unseen_keys = {*self.info_keys, *self.info_sums}
        self._has_finished_episodes = False
        self._started: tuple[RunnerUpdate, int] | None = None  # A collection, and its ticks.
        self._tick = 0
        cleanup = contextlib.ExitStack()
        self.close = weakref.finalize(self, cleanup.close)
        try:
            if num_workers:
                cluster = _start_cluster(ray_address, num_workers)
                cleanup.callback(cluster.close)
            for _ in range(num_workers or 1):
                link: Link = (
                    RemoteLink(cluster.start_worker(), worker_timeout)
                    if num_workers
                    else LocalLink()
                )
                cleanup.callback(link.close)
                self.links.append(link)
            opened = self._open(num_workers)
        except BaseException:
            self.close()
            raise
        self._local = link.runner if isinstance(link, LocalLink) else None
        self.env_spec = opened.env_spec
        self.is_compiled = opened.is_compiled
        self.num_envs = len(self.env_spec.players) if self.env_spec.is_vector else self._copies

    def _check_spread(self, num_workers: int, ray_address: str | None) -> None:
        if ray_address and not num_workers:
            raise UserError("ray_address needs num_workers of at least 1.")
        kind = self.source if isinstance(self.source, type) else type(self.source)
        if issubclass(kind, TensorFlowEnv):
            _check_no_workers(kind.__name__, num_workers)
        elif is_ready_made(self.source):
            if num_workers or self._copies not in (1, getattr(self.source, "num_envs", 1)):
                raise UserError(
                    "num_envs and num_workers need an id or a function that makes an environment, "
                    "not a ready-made one."
                )
            self._copies = 1
        if num_workers > self._copies:
            raise UserError(f"{num_workers} workers need num_envs of at least {num_workers}.")

    def _open(self, num_workers: int) -> OpenResult:
        for link in self.links:
            self._send_open(link)
        opened: OpenResult = self._gather(None)[0]
        if opened.is_compiled:
            _check_no_workers(opened.env_spec.name, num_workers)
            self._copies = 1
        elif opened.env_spec.is_vector and self._copies > 1:
            raise UserError(
                f"A vector environment has its own size. Leave out num_envs={self._copies}."
            )
        return opened

    def _send_open(self, link: Link) -> None:
        index = self.links.index(link)
        first, last = (self._copies * n // len(self.links) for n in (index, index + 1))
        # No environment has been reset more often than this.
        resets = self._tick + 1 if self._tick else 0
        config = RunnerConfig(
            source=self.source,
            envs=range(first, last),
            seed=self.seed,
            info_keys=self.info_keys,
            info_sums=self.info_sums,
            resets=resets,
            calls=self._calls,
            compiled_rows=self._compiled_rows,
            legacy=self.legacy,
        )
        link.send("open", config)

    def _gather(self, request: Request | None) -> list[Any]:
        return [self._receive(link, request) for link in self.links]

    def _receive(self, link: Link, request: Request | None) -> Any:
        """Waits for the answer. A lost worker is replaced, and gets the `request` again."""
        is_reopening = False
        while True:
            try:
                answer = link.receive()
            except WorkerLost as lost:
                assert isinstance(link, RemoteLink)
                self._replace(link, lost)
                is_reopening = True
                continue
            if not is_reopening or request is None:
                return answer
            if answer.problem:
                _log.warning(f"In the new worker, {answer.problem}.")
            is_reopening = False
            request(link)

    def _replace(self, link: RemoteLink, lost: WorkerLost) -> None:
        number = self.links.index(link)
        self._restarts += 1
        if self._restarts > self._max_restarts:
            raise UserError(
                f"Worker {number} was lost: {lost}. max_restarts={self._max_restarts} is used up."
            ) from None
        _log.warning(
            f"Worker {number} was lost ({lost}) and is replaced, {self._restarts} of at most "
            f"{self._max_restarts} times. Its environments start new episodes."
        )
        self._informed.discard(link)
        link.restart()
        self._send_open(link)

    def add_policy(
        self,
        name: str,
        policy: Policy,
        *,
        records: bool,
        greedy: bool = False,
        frozen: bool = False,
    ) -> None:
        """Adds a policy. Adding a name again swaps in other weights for the same network.

        A `frozen` policy takes no random actions for the sake of exploring.
        """
        if policy.infers_dependencies and name not in self._acting:
            self._infer_dependencies(policy)
        self.policies[name] = policy
        self._modes[name] = _ActingMode(greedy, frozen)
        if name not in self._acting:
            rows = len(self.env_spec.players) if self.env_spec.simultaneous else 1
            shape = BlockShape.of(policy.interface, policy.policy_spec, self._copies, rows)
            if self.is_compiled and isinstance(policy, NetworkPolicy):
                actor: Actor = InlineActor(policy.graph)
            else:
                actor = policy.actor(shape.rows)
            self._acting[name] = ActingConfig(
                policy.interface, policy.policy_spec, actor, shape, records
            )

    def _infer_dependencies(self, policy: Policy) -> None:
        def request(link: Link) -> None:
            link.send("first_masks")

        request(self.links[0])
        for mask in self._receive(self.links[0], request):
            policy.adopt(policy.interface.for_mask(mask))

    def _read_update(self) -> RunnerUpdate:
        """Reads the policies' parameters, and returns what has changed since the last time."""
        update = RunnerUpdate({}, {}, self.matchups, self.extras)
        for name, policy in self.policies.items():
            mode = self._modes[name]
            before = self._sent.get(name)
            now = policy.parameters(mode.greedy)
            if mode.frozen:
                now = now._replace(exploration=0.0)
            if before is None:
                update.policies[name] = self._acting[name]
            if before is None or now.weights is not before.weights or now[1:] != before[1:]:
                update.parameters[name] = self._sent[name] = now
        return update

    def _update_for(self, link: Link, update: RunnerUpdate) -> RunnerUpdate:
        """A new runner needs all that was ever sent, not only the changes."""
        if link in self._informed:
            return update
        self._informed.add(link)
        policies = {name: self._acting[name] for name in self._sent}
        return update._replace(policies=policies, parameters=self._sent)

    def start(self, ticks: int) -> None:
        """Has every environment take `ticks` steps, with the weights as they are now."""
        self._started = (self._read_update(), ticks)
        for link in () if self._local else self.links:
            self._send_collect(*self._started, link)

    def _send_collect(self, update: RunnerUpdate, ticks: int, link: Link) -> None:
        link.send("collect_arrays", self._update_for(link, update), self._tick, ticks)

    def finish(self) -> CollectResult:
        """Waits for the collection that was started. Without workers, it takes place now."""
        assert self._started, "No collection was started."
        (update, ticks), self._started = self._started, None
        if self._local:
            result = self._local.collect(update, self._tick, ticks)
        else:
            result = self._join_shares(update, ticks)
        self._tick += ticks
        if self._unseen_keys and result.episodes:
            self._has_finished_episodes = True
            for player in itertools.chain.from_iterable(result.episodes):
                self._unseen_keys -= {
                    key for key, value in player.infos.items() if value or key not in self.info_sums
                }
        return result

    def _join_shares(self, update: RunnerUpdate, ticks: int) -> CollectResult:
        states, episodes = zip(*self._gather(functools.partial(self._send_collect, update, ticks)))
        batches = {}
        for name in states[0]:
            interface = self._acting[name].interface
            parts = [SequenceBatch.from_state(interface, share[name]) for share in states]
            batches[name] = parts[0] if len(parts) == 1 else SequenceBatch.concatenate(parts)
        return CollectResult(batches, [*itertools.chain(*episodes)], ticks * self.num_envs)

    def warn_of_missing_info_keys(self, but: Iterable[str] = ()) -> None:
        """Warns of the keys that no finished episode had, and of each only once."""
        self._unseen_keys.difference_update(but)
        if not self._has_finished_episodes:
            return
        if missing := self._unseen_keys.difference(self.info_sums):
            _log.warning(
                f"info_keys names {', '.join(map(repr, sorted(missing)))}, which no finished "
                f"episode of {self.env_spec.name} had in its info. Check the spelling."
            )
        for key in sorted(self._unseen_keys.intersection(self.info_sums)):
            _log.warning(
                f'The sum of info["{key}"] was 0 in every episode of {self.env_spec.name}. '
                "If that is not expected, check the spelling."
            )
        self._unseen_keys.clear()

    def _ask(self, request: Request) -> list[Any]:
        """Joins the lists that the runners answer with."""
        assert not self._started, "Finish the collection first."
        for link in self.links:
            request(link)
        items = []
        faults = []
        for link in self.links:
            try:
                items += self._receive(link, request)
            except EnvError as fault:  # The other answers must not be left for the next request.
                faults.append(fault)
        if faults:
            raise faults[0]
        return items

    def call_envs(self, name: str, *arguments: object) -> list[Any]:
        """Calls a method of every environment, between collections, and returns the results."""
        call = EnvCall.of(name, arguments)
        results = self._ask(lambda link: link.send("call", call, len(self._calls)))
        self._calls.append(call)
        return results

    def goal_rewards(self, pairs: Sequence[GoalPair]) -> np.ndarray:
        """Asks the first environment, between collections. It has had every `call_envs`."""
        assert not self._started, "Finish the collection first."

        def request(link: Link) -> None:
            link.send("goal_rewards", pairs)

        request(self.links[0])
        return self._receive(self.links[0], request)

    def cut_off(self, longest: int) -> bool:
        """Ends the episodes that have reached `longest` steps. Says whether there was one."""
        return any(self._ask(lambda link: link.send("cut_off", longest, self.matchups)))

    def state(self) -> dict[str, Any]:
        state = {"tick": self._tick, "games": self._ask(lambda link: link.send("state"))}
        return state | {"calls": self._calls.state()} if self._calls else state

    def restore(self, state: dict[str, Any]) -> str | None:
        """Rebuilds the running episodes. Returns why the resume is not exact, if it is not."""
        self._tick = state["tick"]
        calls = CallHistory()
        if "calls" in state:
            calls.restore(state["calls"])
        update = self._read_update()
        problems = self._ask(
            lambda link: link.send("restore", self._update_for(link, update), state["games"], calls)
        )
        self._calls = calls  # Only now, or a replacement would make them all before its playback.
        return next(filter(None, problems), None)
