"""The defaults that follow from the spaces, the other settings and the run.

No default reads an environment's name or a timing.
"""

import dataclasses
from collections.abc import Callable, Collection, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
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

    interface: "Interface"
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
        """Whether the user gave a whole Q-network or critic, which gets nothing put around it."""
        return "q_network" in self.factories or "critic_network" in self.factories


@dataclasses.dataclass(frozen=True)
class Default:
    """A default that is computed. One `of_run` reads the run, so it must not shape a network."""

    text: str
    rule: Callable[[Problem], Any]
    of_run: bool = False
    usual: float | None = None  # A number's value in a user's own loop, if the spaces play no part.


def _clipped(value: int, low: int, high: int) -> int:
    return min(max(value, low), high)


def _final_learning_rate(problem: Problem) -> float | None:
    return None if "optimizer" in problem.factories else problem["learning_rate"] / 20


def _normalizes_observations(problem: Problem) -> bool:
    custom = set(problem.factories)
    is_all_custom = "q_network" in custom or {"actor_network", "critic_network"} <= custom
    return not is_all_custom and problem["encode_observations"]


def _gentleness(problem: Problem) -> float:
    """1 up to 100,000 steps, and then falls as a root: a longer run can afford smaller steps."""
    return min(max((100_000 / (problem.run.steps or 1)) ** 0.5, 0.25), 1.0)


def _ppo_learning_rate(problem: Problem) -> float:
    # An actor that waits for its critic has a skill to lose.
    return 3e-4 if problem["actor_delay"] else round(1e-3 * _gentleness(problem), 6)


def _entropy_cost(problem: Problem) -> float:
    if problem.is_continuous or problem["actor_delay"]:
        return 0.0
    return 0.15 if problem.run.is_self_play else round(0.05 * _gentleness(problem), 4)


def _rollout_steps(problem: Problem) -> int:
    """Short runs need frequent updates, and long ones gain from steadier gradients."""
    in_all = _clipped(problem.run.steps // 100_000 * 1024, 512, 2048)
    return max(in_all // problem.run.num_envs, 32)


def _warmup_steps(problem: Problem) -> int:
    return _clipped(problem.run.steps // 10, 1_000, 5_000)


def _replay_size(problem: Problem) -> int:
    columns = problem.interface.columns().columns()
    fitting = REPLAY_BYTES // max(sum(column.zeros(64).nbytes for column in columns), 1)
    wanted = problem.run.steps * (1 + problem["hindsight"])
    return _clipped(min(wanted, fitting), 100_000, 1_000_000)


def _collect_steps(problem: Problem) -> int:
    """A call into TensorFlow costs more than a small update, so each takes many."""
    every = problem["train_every"]
    return every * _clipped(min(32 // problem["gradient_steps"], 128 // every), 1, 32)


def n_step(usual: int) -> Default:
    """Longer returns speed learning up, but are biased by actions that the agent would not take."""

    def rule(problem: Problem) -> int:
        run = problem.run
        is_own_play = run.steps and not run.is_offline and not problem["hindsight"]
        explores_much = run.is_self_play or problem.given.get("epsilon_end", 0) > 0.2
        return usual if is_own_play and not explores_much else 1

    text = f"{usual}, but 1 with hindsight, on logs, in self-play and in your own loop"
    return Default(text, rule, of_run=True, usual=1)


def _widths(problem: Problem) -> tuple[int, int]:
    interface = problem.interface
    return (256, 256) if interface.observation.width + interface.action.size > 32 else (128, 128)


def _batch_norm(problem: Problem) -> bool:
    gives_way = problem.has_custom_values or problem.given.get("layer_norm")
    return problem.is_continuous and not gives_way


def _policy_delay(problem: Problem) -> int:
    return 1 if problem.has_custom_values else 3 if problem["batch_norm"] else 2


def _quantiles(problem: Problem) -> int | None:
    if problem.is_discrete or problem.has_custom_values:
        return None
    return max(8, 4 * problem.given.get("dropped_quantiles", 0))


def _dropped_quantiles(problem: Problem) -> int:
    quantiles = problem["quantiles"] or 8
    return min(_clipped(quantiles // 8, 1, 2), quantiles - 1)


FINAL_LEARNING_RATE = Default(
    "a twentieth of learning_rate, or none with optimizer=", _final_learning_rate, of_run=True
)
PPO_LEARNING_RATE = Default(
    "0.001, falling to 0.00025 for runs of 100,000 to 1.6 million steps",
    _ppo_learning_rate,
    of_run=True,
    usual=1e-3,
)
ENTROPY_COST = Default(
    "0.05, falling likewise for long runs; 0.15 in self-play; 0 with continuous actions",
    _entropy_cost,
    of_run=True,
)
FINAL_ENTROPY_COST = Default(
    "0, unless you give entropy_cost", lambda p: None if "entropy_cost" in p.given else 0.0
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
ROLLOUT_STEPS = Default(
    "512 over all environments, 1,024 from 100,000 steps and 2,048 from 200,000; at least 32",
    _rollout_steps,
    of_run=True,
    usual=512,
)
WARMUP_STEPS = Default(
    "a tenth of the run, from 1,000 to 5,000", _warmup_steps, of_run=True, usual=1_000
)
REPLAY_SIZE = Default(
    "the whole run, from 100,000 to a million or 1 GB", _replay_size, of_run=True, usual=100_000
)
EPSILON_END = Default(
    "0.02, or 0.1 in self-play",
    lambda problem: 0.1 if problem.run.is_self_play else 0.02,
    of_run=True,
)
COLLECT_STEPS = Default("enough for 32 updates, up to 128 steps or train_every", _collect_steps)
LAYER_NORM_WITHOUT_BATCH_NORM = Default(
    "true without batch_norm and a critic_network",
    lambda problem: not problem["batch_norm"] and not problem.has_custom_values,
)
QUANTILES = Default("8, but none with discrete actions or a critic_network", _quantiles)
DROPPED_QUANTILES = Default("1 for each 8 quantiles, from 1 to 2", _dropped_quantiles)
INITIAL_TEMPERATURE = Default(
    "0.03, or 0.2 without normalize_rewards", lambda p: 0.03 if p["normalize_rewards"] else 0.2
)
BATCH_NORM = Default(
    "true with continuous actions, but not beside layer_norm or a critic_network", _batch_norm
)
TARGET_CRITICS = Default(
    "true, unless you give batch_norm and no tau",
    lambda problem: "tau" in problem.given or not problem.given.get("batch_norm"),
)
ACTOR_CRITIC_WIDTHS = Default("128,128, or 256,256 beyond 32 inputs and actions", _widths)
POLICY_DELAY = Default("3 with batch_norm, 1 with a critic_network, else 2", _policy_delay)
TAU = Default(
    "0.03, or 0.005 with a critic_network", lambda p: 0.005 if p.has_custom_values else 0.03
)
HAS_NETWORK = Default(
    "true with hidden layers or a network",
    lambda problem: bool(problem["hidden"]) or "network" in problem.factories,
)
