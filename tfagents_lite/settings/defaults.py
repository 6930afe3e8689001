"""Defaults that are computed from the spaces, the other settings and the run.

Those of one algorithm stand beside its config. No default reads an environment's name or a timing.
"""

import dataclasses
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

from tfagents_lite.specs.interface import Interface

REPLAY_BYTES = 2**30


class RunFacts(NamedTuple):
    """What a default may know of the run. Before one starts, and in a user's loop, nothing."""

    steps: int = 0
    num_envs: int = 1
    is_offline: bool = False
    is_self_play: bool = False


NO_RUN = RunFacts()


@dataclasses.dataclass
class Problem:
    """What a default may read. `problem[name]` is any other setting's resolved value."""

    interface: Interface
    factories: Collection[str]  # The names of those that the user gave.
    given: Mapping[str, Any]
    defaults: Mapping[str, Any]
    run: RunFacts

    def __getitem__(self, name: str) -> Any:
        if name in self.given:
            return self.given[name]
        default = self.defaults[name]
        return default.rule(self) if isinstance(default, Default) else default

    @property
    def is_continuous(self) -> bool:
        return bool(self.interface.action.num_continuous)

    @property
    def is_discrete(self) -> bool:
        return bool(self.interface.action.num_discrete)

    @property
    def has_custom_values(self) -> bool:
        """Whether the user gave a custom Q-network or critic, which gets nothing put around it."""
        return "q_network" in self.factories or "critic_network" in self.factories


@dataclasses.dataclass(frozen=True)
class Default:
    """A default that is computed. One `of_run` reads the run, so it must not shape a network."""

    text: str
    rule: Callable[[Problem], Any]
    of_run: bool = False
    usual: float | None = None  # A number's value in a user's own loop, if the spaces play no part.


def clipped(value: int, low: int, high: int) -> int:
    return min(max(value, low), high)


def _final_learning_rate(problem: Problem) -> float | None:
    return None if "optimizer" in problem.factories else problem["learning_rate"] / 20


def _normalizes_observations(problem: Problem) -> bool:
    custom = set(problem.factories)
    is_all_custom = "q_network" in custom or {"actor_network", "critic_network"} <= custom
    return not is_all_custom and problem["encode_observations"]


def _warmup_steps(problem: Problem) -> int:
    return clipped(problem.run.steps // 10, 1_000, 5_000)


def _replay_size(problem: Problem) -> int:
    columns = problem.interface.columns().columns()
    fitting = REPLAY_BYTES // max(sum(column.zeros(64).nbytes for column in columns), 1)
    wanted = problem.run.steps * (1 + problem["hindsight"])
    return clipped(min(wanted, fitting), 100_000, 1_000_000)


def _collect_steps(problem: Problem) -> int:
    """A call into TensorFlow costs more than a small update, so each takes many."""
    every = problem["train_every"]
    return every * clipped(min(32 // problem["gradient_steps"], 128 // every), 1, 32)


def n_step(usual: int) -> Default:
    """Longer returns speed learning up, but are biased by actions that the agent would not take."""

    def rule(problem: Problem) -> int:
        run = problem.run
        is_online = run.steps and not run.is_offline and not problem["hindsight"]
        explores_much = run.is_self_play or problem.given.get("epsilon_end", 0) > 0.2
        return usual if is_online and not explores_much else 1

    text = f"{usual}, but 1 with hindsight, offline, in self-play and in your own loop"
    return Default(text, rule, of_run=True, usual=1)


def _widths(problem: Problem) -> tuple[int, int]:
    interface = problem.interface
    return (256, 256) if interface.observation.width + interface.action.size > 32 else (128, 128)


FINAL_LEARNING_RATE = Default(
    "a twentieth of learning_rate, or none with optimizer=", _final_learning_rate, of_run=True
)
NORMALIZE_OBSERVATIONS = Default("true, unless all networks are custom", _normalizes_observations)
NORMALIZE_CUSTOM_INPUTS = Default(
    "true if you give normalize_observations",
    lambda problem: problem.given.get("normalize_observations", False),
)
UNLESS_CUSTOM_VALUES = Default(
    "true, but not with a q_network or critic_network",
    lambda problem: not problem.has_custom_values,
)
WARMUP_STEPS = Default(
    "a tenth of the run, from 1,000 to 5,000", _warmup_steps, of_run=True, usual=1_000
)
REPLAY_SIZE = Default(
    "the whole run, from 100,000 to a million or 1 GB", _replay_size, of_run=True, usual=100_000
)
COLLECT_STEPS = Default("enough for 32 updates, up to 128 steps or train_every", _collect_steps)
ACTOR_CRITIC_WIDTHS = Default("128,128, or 256,256 beyond 32 inputs and actions", _widths)
TAU = Default(
    "0.03, or 0.005 with a critic_network", lambda p: 0.005 if p.has_custom_values else 0.03
)
