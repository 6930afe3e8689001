"""Some of a run's environments, stepped together in one process."""

from typing import Any, NamedTuple

from tfagents_lite.collectors.acting import ActingPlan, ActingPolicy
from tfagents_lite.collectors.calls import CallHistory, EnvCall
from tfagents_lite.collectors.driver import Seating, Surroundings
from tfagents_lite.collectors.event_driver import EventDriver
from tfagents_lite.collectors.results import EpisodeResult, InfoWatcher
from tfagents_lite.data.batch import SequenceBatch
from tfagents_lite.environments.base import EnvInfo
from tfagents_lite.environments.making import is_ready_made, open_environment
from tfagents_lite.errors import UserError
from tfagents_lite.policies.actors import Parameters


class Assignment(NamedTuple):
    """Which environments a runner makes, and where they start."""

    source: object
    envs: range
    seed: int
    info_keys: tuple[str, ...]
    resets: int  # That count as done. A replacement must repeat no episode.
    calls: CallHistory


class Opened(NamedTuple):
    info: EnvInfo
    problem: str | None  # With one of the earlier calls.


class News(NamedTuple):
    """What has changed since a runner last heard from the learner."""

    plans: dict[str, ActingPlan]
    parameters: dict[str, Parameters]
    seating: Seating


class Reply(NamedTuple):
    """A runner's share of a collection."""

    batches: dict[str, dict[str, Any]]  # By policy, as `SequenceBatch.state` gives them.
    episodes: list[list[EpisodeResult]]


class Runner:
    def __init__(self) -> None:
        self._drivers: list[EventDriver] = []
        self._policies: dict[str, ActingPolicy] = {}
        self._owns_envs = False

    def open(self, assignment: Assignment) -> Opened:
        self._assignment = assignment
        self._owns_envs = not is_ready_made(assignment.source)
        watcher = InfoWatcher(assignment.info_keys)
        surroundings = Surroundings(assignment.seed, self._policies, watcher)
        for index in assignment.envs:
            driver = EventDriver(open_environment(assignment.source), index, surroundings)
            driver.resets = assignment.resets
            self._drivers.append(driver)
        if len({id(driver.env.env) for driver in self._drivers}) < len(self._drivers):
            raise UserError("The env function must return a new environment on every call.")
        problems = [driver.catch_up(assignment.calls) for driver in self._drivers]
        return Opened(self._drivers[0].env.info, next(filter(None, problems), None))

    def _hear(self, news: News) -> None:
        for name, plan in news.plans.items():
            assignment = self._assignment
            self._policies[name] = ActingPolicy(name, plan, assignment.seed, assignment.envs)
        for name, parameters in news.parameters.items():
            self._policies[name].actor.load(parameters)

    def run(self, news: News, first_tick: int, ticks: int) -> Reply:
        """Steps every environment `ticks` times."""
        self._hear(news)
        drivers = self._drivers
        policies = self._policies.values()
        seating = news.seating
        for driver in drivers:
            if not driver.is_running:
                driver.begin(seating)
        for tick in range(first_tick, first_tick + ticks):
            for policy in policies:
                policy.decide(tick)
            for driver in drivers:
                driver.step(tick, seating)
        for driver in drivers:
            driver.cut()
        batches = {}
        for policy in policies:
            if policy.records:
                fragments = [f for driver in drivers for f in driver.fragments.pop(policy.name, ())]
                batches[policy.name] = SequenceBatch.from_fragments(
                    policy.interface, fragments, policy.traits.memory_size
                ).state()
        episodes = []
        for driver in drivers:
            episodes += driver.results
            driver.results = []
        return Reply(batches, episodes)

    def cut_off(self, longest: int, seating: Seating) -> list[bool]:
        return [driver.cut_off(longest, seating) for driver in self._drivers]

    def call(self, call: EnvCall, number: int) -> list[object]:
        return [result for driver in self._drivers for result in driver.call(call, number)]

    def state(self) -> list[dict[str, Any]]:
        return [driver.state() for driver in self._drivers]

    def restore(
        self, news: News, states: list[dict[str, Any]], calls: CallHistory
    ) -> list[str | None]:
        self._hear(news)
        return [d.restore(states[d.index], calls, self._owns_envs) for d in self._drivers]

    def close(self) -> None:
        while self._drivers:
            driver = self._drivers.pop()
            if self._owns_envs and not driver.is_borrowed:
                driver.env.env.close()
