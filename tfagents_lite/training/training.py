"""What a run learns from: its own play, or logs. The loop and the `Run` are the same for both."""

import abc
import contextlib
import logging
from collections.abc import Iterator
from typing import Any, Protocol

from tfagents_lite.agents.agent import Agent
from tfagents_lite.collectors.lineup import PolicyFor
from tfagents_lite.collectors.results import EpisodeResult
from tfagents_lite.evaluation.episodes import Evaluation
from tfagents_lite.storage.migrations import Tree
from tfagents_lite.training.metrics import Means, Row


class Progress(Protocol):
    steps: int
    episodes: list[EpisodeResult]


class Training(abc.ABC):
    def __init__(self) -> None:
        self.new_warnings = NewWarnings()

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
        """Is called for a new run, where a resumed one gets `restore`."""

    @abc.abstractmethod
    def has_stopped_learning(self, steps: int) -> bool: ...

    @abc.abstractmethod
    def advance(self, progress: Progress, means: Means) -> None:
        """Does one piece of work, after which a checkpoint can be written."""

    @abc.abstractmethod
    def evaluate(self, seed: int) -> Evaluation: ...

    def validate(self) -> Row:
        """The scores on held-out data, for a row of metrics."""
        return {}

    def counts(self) -> Row:
        """The entries of a row that are no means."""
        return {}

    @abc.abstractmethod
    def check(self, row: Row) -> None:
        """Warns of what a row shows to be going wrong."""

    @abc.abstractmethod
    def policies(self) -> Tree:
        """What `load` reads."""

    @abc.abstractmethod
    def state(self) -> Tree:
        """What else a resume needs."""

    @abc.abstractmethod
    def differences(self, tree: Tree) -> list[str]:
        """Says how the policies differ from a checkpoint's."""

    @abc.abstractmethod
    def restore(self, tree: Tree) -> bool:
        """Returns whether the run goes on as an unbroken one would."""


class NewWarnings:
    """Every evaluation would say the same again."""

    def __init__(self) -> None:
        self._said: set[str] = set()

    @contextlib.contextmanager
    def only(self) -> Iterator[None]:
        log = logging.getLogger("tfagents_lite")
        log.addFilter(self._is_new)
        try:
            yield
        finally:
            log.removeFilter(self._is_new)

    def _is_new(self, record: logging.LogRecord) -> bool:
        was_said = record.getMessage() in self._said
        self._said.add(record.getMessage())
        return not was_said
