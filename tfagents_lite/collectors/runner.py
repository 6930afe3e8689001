"""Some of a run's environments, stepped together in one process."""

import contextlib
import copy
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tfagents_lite.collectors.acting import ActingConfig, ActingPolicy
from tfagents_lite.collectors.batched_driver import BatchedDriver
from tfagents_lite.collectors.calls import CallHistory, EnvCall
from tfagents_lite.collectors.driver import Driver, DriverContext, Matchups
from tfagents_lite.collectors.driver_group import DriverGroup
from tfagents_lite.collectors.episode_infos import EpisodeInfoReader
from tfagents_lite.collectors.extras import ExtrasReader, ExtrasRequest
from tfagents_lite.collectors.results import CollectResult, EpisodeResult
from tfagents_lite.collectors.unbatched_driver import UnbatchedDriver
from tfagents_lite.collectors.vector_driver import VectorDriver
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
from tfagents_lite.transforms.goal_functions import GoalPair, goal_rewards


class RunnerConfig(NamedTuple):
    """Which environments a runner makes, and where they start."""

    source: object
    envs: range
    seed: int
    info_keys: tuple[str, ...]
    info_sums: tuple[str, ...]
    resets: int  # That count as done. A replacement must repeat no episode.
    calls: CallHistory
    compiled_rows: int  # The size of a `TensorFlowEnv`, should it be one.
    legacy: LegacyBehavior


class OpenResult(NamedTuple):
    """What a runner found when it made its environments."""

    env_spec: EnvironmentSpec
    is_compiled: bool
    problem: str | None  # With one of the earlier calls.


class RunnerUpdate(NamedTuple):
    """The policies and weights that a runner lacks, and what it is to play and record."""

    policies: dict[str, ActingConfig]
    parameters: dict[str, Parameters]
    matchups: Matchups
    extras: ExtrasRequest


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
    return UnbatchedDriver(env, index, context)


class Runner:
    """Holds a driver for each environment. A `RunnerPool` calls it, here or in a worker."""

    def __init__(self) -> None:
        self._drivers: list[Driver] = []
        self._policies: dict[str, ActingPolicy] = {}
        self._owns_envs = False

    def open(self, config: RunnerConfig) -> OpenResult:
        self._config = config
        self._owns_envs = not is_ready_made(config.source)
        infos = EpisodeInfoReader(config.info_keys, config.info_sums)
        self._extras = ExtrasReader(config.legacy)
        context = DriverContext(config.seed, self._policies, infos, self._extras)
        for index in config.envs:
            env = make_adapter(config.source, config.legacy)
            py_environments.set_legacy(env.env, config.legacy)
            driver = _make_driver(env, index, context, config.compiled_rows)
            driver.resets = config.resets
            self._drivers.append(driver)
            if isinstance(driver, BatchedDriver):  # It is all the environments that a run has.
                self._collect = driver.collect
                break
        else:
            check_distinct(driver.env.env for driver in self._drivers)
            unbatched = [driver for driver in self._drivers if isinstance(driver, UnbatchedDriver)]
            self._collect = DriverGroup(unbatched, context).collect
        problems = [driver.catch_up(config.calls) for driver in self._drivers]
        first = self._drivers[0].env
        return OpenResult(
            first.spec, isinstance(first, TensorFlowEnvAdapter), next(filter(None, problems), None)
        )

    def _apply(self, update: RunnerUpdate) -> None:
        if update.extras is not self._extras.request:
            self._extras.ask(update.extras)
        for name in update.policies:
            acting = update.policies[name]
            self._policies[name] = ActingPolicy(name, acting, self._config.seed, self._config.envs)
        for name in update.parameters:
            self._policies[name].actor.load(update.parameters[name])

    def collect(self, update: RunnerUpdate, first_tick: int, ticks: int) -> CollectResult:
        """Steps every environment `ticks` times."""
        self._apply(update)
        return self._collect(first_tick, ticks, update.matchups)

    def collect_arrays(
        self, update: RunnerUpdate, first_tick: int, ticks: int
    ) -> tuple[dict[str, dict[str, Any]], list[list[EpisodeResult]]]:
        """`collect` in a worker. It returns the batches' states, which leave out the spaces."""
        batches, episodes, _ = self.collect(update, first_tick, ticks)
        return {name: batch.state() for name, batch in batches.items()}, episodes

    def cut_off(self, longest: int, matchups: Matchups) -> list[bool]:
        return [driver.cut_off(longest, matchups) for driver in self._drivers]

    def call(self, call: EnvCall, number: int) -> list[object]:
        return [result for driver in self._drivers for result in driver.call(call, number)]

    def first_masks(self) -> list[Any]:
        """The masks at an episode's start. They come from a copy, which the run never notices."""
        env = self._drivers[0].env
        if isinstance(env, UnbatchedAdapter):
            # Not every environment can be copied. A mask with a table then asks for `depends_on`.
            with contextlib.suppress(Exception):
                copied = make_adapter(copy.deepcopy(env.env), self._config.legacy)
                assert isinstance(copied, UnbatchedAdapter)
                return [step.mask for step in copied.reset(0)]
        return []

    def goal_rewards(self, pairs: Sequence[GoalPair]) -> np.ndarray:
        return goal_rewards(self._drivers[0].env.env, pairs, self._config.legacy)

    def state(self) -> list[dict[str, Any]]:
        return [driver.state() for driver in self._drivers]

    def restore(
        self, update: RunnerUpdate, states: list[dict[str, Any]], calls: CallHistory
    ) -> list[str | None]:
        self._apply(update)
        return [d.restore(states[d.index], calls, self._owns_envs) for d in self._drivers]

    def close(self) -> None:
        while self._drivers:
            driver = self._drivers.pop()
            if self._owns_envs and not driver.is_borrowed:
                driver.env.env.close()
