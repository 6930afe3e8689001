"""What differs between online and offline runs. The loop and the `Run` are the same for both."""

import abc
import contextlib
import logging
from collections.abc import Iterator
from typing import Any, Protocol

from tfagents_lite.agents.agent import Agent
from tfagents_lite.collectors.policy_mapping import PolicyFor
from tfagents_lite.collectors.results import EpisodeResult
from tfagents_lite.evaluation.episodes import Evaluation
from tfagents_lite.storage.migrations import Tree
from tfagents_lite.training.metrics import Means, Row


class Progress(Protocol):
    """The part of a `Run` that `Training.advance` moves."""

    steps: int
    episodes: list[EpisodeResult]


class Training(abc.ABC):
    """Gets a run's data and updates its agents: `OnlineTraining` or `OfflineTraining`."""

    def __init__(self) -> None:
        self.warning_filter = WarningFilter()

    @property
    @abc.abstractmethod
    def agents(self) -> dict[str, Agent]: ...

    @property
    def opponents(self) -> list[Any]:
        return []

    @abc.abstractmethod
    def add_policy(self, name: str, policy: Any, policy_for: PolicyFor, steps: int) -> None: ...

    @abc.abstractmethod
    def call_envs(self, name: str, *arguments: object) -> list[Any]: ...

    @abc.abstractmethod
    def begin(self) -> None:
        """Starts a new run. A resumed one gets `restore` instead."""

    @abc.abstractmethod
    def has_stopped_learning(self, steps: int) -> bool: ...

    @abc.abstractmethod
    def advance(self, progress: Progress, means: Means) -> None:
        """Does one piece of work, after which a checkpoint can be written."""

    @abc.abstractmethod
    def evaluate(self, seed: int) -> Evaluation: ...

    def validate(self) -> Row:
        """Returns the scores on held-out data, for a row of metrics."""
        return {}

    def counts(self) -> Row:
        """Returns the entries of a row of metrics that are counts, not means."""
        return {}

    @abc.abstractmethod
    def check(self, row: Row) -> None:
        """Warns of what a row shows to be going wrong."""

    @abc.abstractmethod
    def policies(self) -> Tree:
        """Returns the part of a checkpoint that `load` reads."""

    @abc.abstractmethod
    def state(self) -> Tree:
        """Returns the rest of what a resume needs."""

    @abc.abstractmethod
    def differences(self, tree: Tree) -> list[str]:
        """Says how the policies differ from a checkpoint's."""

    @abc.abstractmethod
    def restore(self, tree: Tree) -> bool:
        """Resumes from a checkpoint. Returns whether the run goes on as an unbroken one would."""


class WarningFilter:
    """Logs each distinct warning once, though every evaluation raises it again."""

    def __init__(self) -> None:
        self._logged: set[str] = set()

    @contextlib.contextmanager
    def without_repeats(self) -> Iterator[None]:
        log = logging.getLogger("tfagents_lite")
        log.addFilter(self._is_new)
        try:
            yield
        finally:
            log.removeFilter(self._is_new)

    def _is_new(self, record: logging.LogRecord) -> bool:
        was_logged = record.getMessage() in self._logged
        self._logged.add(record.getMessage())
        return not was_logged
