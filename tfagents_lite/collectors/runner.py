"""Some of a run's environments, stepped together in one process."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tfagents_lite.collectors.acting import ActingPlan, ActingPolicy
from tfagents_lite.collectors.batched_driver import BatchedDriver
from tfagents_lite.collectors.calls import CallHistory, EnvCall
from tfagents_lite.collectors.driver import Driver, DriverContext, Seating
from tfagents_lite.collectors.event_driver import EventDriver
from tfagents_lite.collectors.event_group import EventGroup
from tfagents_lite.collectors.extras import ExtrasReader, ExtrasRequest
from tfagents_lite.collectors.results import EpisodeResult, InfoWatcher
from tfagents_lite.collectors.vector_driver import VectorDriver
from tfagents_lite.data.batch import SequenceBatch
from tfagents_lite.environments import py_environments
from tfagents_lite.environments.adapter_factory import make_adapter
from tfagents_lite.environments.base import EnvAdapter, EnvironmentSpec, UnbatchedAdapter
from tfagents_lite.environments.factory import is_ready_made
from tfagents_lite.environments.tensorflow_envs import TensorFlowEnvAdapter
from tfagents_lite.environments.vector_envs import VectorEnvAdapter
from tfagents_lite.environments.wrapper_checks import check_distinct
from tfagents_lite.policies.actors import Parameters
from tfagents_lite.runtime import quiet
from tfagents_lite.storage.migrations import LegacyBehavior
from tfagents_lite.transforms.goal_functions import GoalPair, judge_goals


class Assignment(NamedTuple):
    """Which environments a runner makes, and where they start."""

    source: object
    envs: range
    seed: int
    info_keys: tuple[str, ...]
    resets: int  # That count as done. A replacement must repeat no episode.
    calls: CallHistory
    compiled_rows: int  # The size of a `TensorFlowEnv`, should it be one.
    legacy: LegacyBehavior


class Opened(NamedTuple):
    info: EnvironmentSpec
    is_compiled: bool
    problem: str | None  # With one of the earlier calls.


class News(NamedTuple):
    """What has changed since a runner last heard from the learner."""

    plans: dict[str, ActingPlan]
    parameters: dict[str, Parameters]
    seating: Seating
    extras: ExtrasRequest


class Reply(NamedTuple):
    """A runner's share of a collection."""

    batches: dict[str, dict[str, Any]]  # By policy, as `SequenceBatch.state` gives them.
    episodes: list[list[EpisodeResult]]


def _make_driver(env: EnvAdapter, index: int, context: DriverContext, rows: int) -> Driver:
    if isinstance(env, TensorFlowEnvAdapter):
        quiet.tensorflow()
        from tfagents_lite.collectors.compiled_driver import CompiledDriver

        sized = TensorFlowEnvAdapter(env.env, rows)
        sized.legacy = env.legacy
        return CompiledDriver(sized, index, context)
    if isinstance(env, VectorEnvAdapter):
        return VectorDriver(env, index, context)
    assert isinstance(env, UnbatchedAdapter)
    return EventDriver(env, index, context)


def _with_policy_extras(batch: SequenceBatch, policy: ActingPolicy) -> SequenceBatch:
    """Splits off the extras, which the drivers record as further columns of the action."""
    first = size = policy.interface.action.size
    if batch.actions.shape[1] == size:
        return batch
    extras = dict(batch.extras)
    for name, shape in policy.policy_spec.extras:
        last = first + math.prod(shape)
        extras[name] = batch.actions[:, first:last].reshape(-1, *shape).copy()
        first = last
    return dataclasses.replace(batch, actions=batch.actions[:, :size].copy(), extras=extras)


class Runner:
    def __init__(self) -> None:
        self._drivers: list[Driver] = []
        self._policies: dict[str, ActingPolicy] = {}
        self._owns_envs = False

    def open(self, assignment: Assignment) -> Opened:
        self._assignment = assignment
        self._owns_envs = not is_ready_made(assignment.source)
        watcher = InfoWatcher(assignment.info_keys)
        self._extras = ExtrasReader(assignment.legacy)
        context = DriverContext(assignment.seed, self._policies, watcher, self._extras)
        for index in assignment.envs:
            env = make_adapter(assignment.source, assignment.legacy)
            py_environments.set_legacy(env.env, assignment.legacy)
            driver = _make_driver(env, index, context, assignment.compiled_rows)
            driver.resets = assignment.resets
            self._drivers.append(driver)
            if isinstance(driver, BatchedDriver):  # It is all the environments that a run has.
                self._collect = driver.collect
                break
        else:
            check_distinct(driver.env.env for driver in self._drivers)
            plain = [driver for driver in self._drivers if isinstance(driver, EventDriver)]
            self._collect = EventGroup(plain, context).collect
        problems = [driver.catch_up(assignment.calls) for driver in self._drivers]
        first = self._drivers[0].env
        return Opened(
            first.spec, isinstance(first, TensorFlowEnvAdapter), next(filter(None, problems), None)
        )

    def _hear(self, news: News) -> None:
        self._extras.ask(news.extras)
        for name, plan in news.plans.items():
            assignment = self._assignment
            self._policies[name] = ActingPolicy(name, plan, assignment.seed, assignment.envs)
        for name, parameters in news.parameters.items():
            self._policies[name].actor.load(parameters)

    def run(self, news: News, first_tick: int, ticks: int) -> Reply:
        """Steps every environment `ticks` times."""
        self._hear(news)
        harvest = self._collect(first_tick, ticks, news.seating)
        batches = {
            name: _with_policy_extras(batch, self._policies[name])
            for name, batch in harvest.batches.items()
        }
        if self._extras.is_used:
            batches = {name: self._extras.finish(batch) for name, batch in batches.items()}
        return Reply({name: batch.state() for name, batch in batches.items()}, harvest.episodes)

    def cut_off(self, longest: int, seating: Seating) -> list[bool]:
        return [driver.cut_off(longest, seating) for driver in self._drivers]

    def call(self, call: EnvCall, number: int) -> list[object]:
        return [result for driver in self._drivers for result in driver.call(call, number)]

    def judge_goals(self, pairs: Sequence[GoalPair]) -> np.ndarray:
        return judge_goals(self._drivers[0].env.env, pairs, self._assignment.legacy)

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
