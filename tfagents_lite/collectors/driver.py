"""The base class of the drivers, each of which plays one kind of environment."""

import abc
import hashlib
import itertools
import weakref
from collections.abc import Iterable
from typing import Any, NamedTuple

from tfagents_lite.collectors.acting import ActingPolicy
from tfagents_lite.collectors.calls import CallHistory, EnvCall
from tfagents_lite.collectors.episode_infos import EpisodeInfoReader
from tfagents_lite.collectors.extras import ExtrasReader
from tfagents_lite.collectors.results import EpisodeResult
from tfagents_lite.env_wrappers import innermost
from tfagents_lite.environments.base import EnvAdapter
from tfagents_lite.errors import EnvError, UserError

# Who plays whom. Episodes take the outer entries in turn, and each draws one of the entry's policy
# mappings, which name a policy for each player.
Matchups = list[list[list[str]]]

# Which driver last reset an environment, by its id. Users often train and evaluate on one object.
_last_driver: "weakref.WeakValueDictionary[int, Driver]" = weakref.WeakValueDictionary()
# How many of a run's calls an environment has had, by its id. It may outlive the run.
_calls_had: dict[int, int] = {}


class DriverContext(NamedTuple):
    """What the drivers of one runner share."""

    seed: int
    policies: dict[str, ActingPolicy]
    infos: EpisodeInfoReader
    extras: ExtrasReader


class Driver(abc.ABC):
    """Plays one environment, which may be a batched one, from reset to reset."""

    def __init__(self, env: EnvAdapter, index: int, context: DriverContext) -> None:
        self.env = env
        self.index = index
        self.resets = 0
        self._core = innermost(env.env)
        self.is_borrowed = id(self._core) in _last_driver
        self.results: list[list[EpisodeResult]] = []  # One list for each finished episode.
        self._seed = context.seed
        self._policies = context.policies
        self._infos = context.infos
        self._extras = context.extras
        self._has_begun = False
        self._key = 0  # Seeds the latest reset, and numbers its players' episodes.

    @property
    def is_running(self) -> bool:
        """False before the first reset, and after someone else has played the environment."""
        return self._has_begun and _last_driver.get(id(self._core)) is self

    def abandon(self) -> None:
        """Has the next collection start with a reset."""
        self._has_begun = False

    @abc.abstractmethod
    def begin(self, matchups: Matchups) -> None:
        """Resets the environment, and drops what was running."""

    @abc.abstractmethod
    def cut_off(self, longest: int, matchups: Matchups) -> bool:
        """Ends the running episodes if one has reached `longest` steps, and says whether."""

    @abc.abstractmethod
    def state(self) -> dict[str, Any]:
        """Call between collections."""

    @abc.abstractmethod
    def restore(self, state: dict[str, Any], calls: CallHistory, is_new: bool) -> str | None:
        """Rebuilds the running episodes. If that fails, says why; new episodes then follow.

        `is_new` is false for an environment that the user passed ready-made.
        """

    def _count_reset(self) -> int:
        """Returns the reset's seed."""
        text = f"{self._seed}/{self.index}/{self.resets}".encode()
        self._key = int.from_bytes(hashlib.blake2b(text, digest_size=7).digest(), "little")
        self.resets += 1
        self._has_begun = True
        if _last_driver.get(id(self._core)) is not self:
            _last_driver[id(self._core)] = self
        return self._key % 2**31

    def _choose_policies(self, matchups: Matchups) -> list[str]:
        """Names each player's policy in the running episode."""
        mappings = matchups[(self.resets - 1 + self.index) % len(matchups)]
        return mappings[(self._key >> 31) % len(mappings)]

    def call(self, call: EnvCall, number: int) -> list[object]:
        """Makes the run's call of this `number`. Returns a result for each environment."""
        try:
            results = self._call(call)
        except Exception as error:
            raise self._fault(error, f"in the call of {call.name}") from error
        if id(self._core) not in _calls_had:
            weakref.finalize(self._core, _calls_had.pop, id(self._core))
        _calls_had[id(self._core)] = number + 1
        return results

    @abc.abstractmethod
    def _call(self, call: EnvCall) -> list[object]: ...

    def catch_up(self, calls: Iterable[EnvCall]) -> str | None:
        """Makes the earlier calls that this environment has not had. Names the first that fails."""
        problem = None
        had = _calls_had.get(id(self._core), 0)
        for number, call in itertools.islice(enumerate(calls), had, None):
            try:
                self.call(call, number)
            except EnvError as error:
                problem = problem or f"an earlier call_envs failed this time ({error})"
        return problem

    def _fault(self, error: Exception, where: str) -> EnvError:
        what = str(error) if isinstance(error, UserError) else f"it raised {error!r}."
        return EnvError(f"{self.env.spec.name} (environment {self.index}) {where}: {what}")
