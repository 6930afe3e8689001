"""Settings, checked on construction. Flags and the manual's reference are derived from these."""

import dataclasses
import functools
import math
import numbers
import types
import typing
from typing import Any, Literal

from tfagents_lite.errors import UserError


def setting(default: Any, meaning: str, low: float = 0, high: float = math.inf) -> Any:
    return dataclasses.field(default=default, metadata={"help": meaning, "range": (low, high)})


def _with_default(config: type, name: str, default: Any) -> Any:
    return dataclasses.field(
        default=default, metadata=vars(config)["__dataclass_fields__"][name].metadata
    )


def _checked(value: Any, kind: Any, low: float, high: float) -> Any:
    """Returns the value in its plain form, or raises a ValueError that says what it must be."""
    origin, options = typing.get_origin(kind), typing.get_args(kind)
    if origin in (types.UnionType, typing.Union):
        return None if value is None else _checked(value, options[0], low, high)
    if origin is Literal:
        if value not in options:
            raise ValueError(f"one of {', '.join(map(repr, options))}")
        return value
    if origin is tuple:
        if not isinstance(value, tuple | list):
            raise ValueError("a tuple")
        return tuple(_checked(item, options[0], low, high) for item in value)
    if kind in (bool, str):
        if not isinstance(value, kind):
            raise ValueError("True or False" if kind is bool else "text")
        return value
    fits = isinstance(value, numbers.Integral if kind is int else numbers.Real)
    if not fits or isinstance(value, bool) or not low <= value <= high or math.isinf(value):
        bounds = f"from {low:g} to {high:g}" if high < math.inf else f"of at least {low:g}"
        raise ValueError(f"{'a whole' if kind is int else 'a'} number {bounds}")
    return kind(value)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    """Checks each field against its type and range."""

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            try:
                plain = _checked(value, field.type, *field.metadata["range"])
            except ValueError as error:
                raise UserError(f"{field.name} takes {error}, but is {value!r}.") from None
            object.__setattr__(self, field.name, plain)


@dataclasses.dataclass(frozen=True, kw_only=True)
class AgentConfig(Settings):
    learning_rate: float = setting(3e-4, "Step size of the default optimizer, Adam.")
    final_learning_rate: float | None = setting(None, "If set, the rate moves here linearly.")
    schedule_steps: int | None = setting(
        None, "Environment steps that the final_ values take. Unset: the first run's steps.", 1
    )
    discount: float = setting(0.99, "Weight of the next step's value.", 0, 1)
    batch_size: int = setting(64, "Steps in one gradient step.", 1)
    max_gradient_norm: float | None = setting(None, "Longer gradients are scaled down.", 1e-12)
    hidden: tuple[int, ...] = setting((64, 64), "Widths of the layers before the outputs.", 1)
    activation: str = setting("relu", "Keras activation of the hidden layers.")
    normalize_observations: bool = setting(False, "Standardise Box leaves by running moments.")
    memory: Literal["lstm", "gru"] | None = setting(None, "Recurrent core after the encoder.")
    memory_size: int = setting(64, "Width of the memory.", 1)
    sequence_length: int = setting(16, "Steps that a gradient flows back through the memory.", 1)
    feed_previous: bool = setting(False, "Give the memory the previous action and reward.")
    multiagent_networks: Literal["shared", "separate"] | None = setting(
        None, "Choose slot i of a Tuple action from slot i of the observation alone."
    )
    multiagent_hidden: tuple[tuple[int, ...], ...] | None = setting(
        None, "Widths for each slot; as a flag, 64,64;32.", 1
    )
    point_at: tuple[str, ...] = setting(
        (), "Pairs ACTION:OBSERVATION of a Discrete leaf and the Sequence or Graph it picks from."
    )
    acting: Literal["auto", "litert", "tensorflow"] = setting(
        "auto", "What runs the policy. auto: LiteRT up to a million weights."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.multiagent_hidden and not self.multiagent_networks:
            raise UserError('multiagent_hidden needs multiagent_networks="separate" or "shared".')
        if wrong := [pair for pair in self.point_at if pair.count(":") != 1]:
            raise UserError(f"point_at takes ACTION:OBSERVATION, but holds {wrong[0]!r}.")


_inherit = functools.partial(_with_default, AgentConfig)


@dataclasses.dataclass(frozen=True, kw_only=True)
class PPOConfig(AgentConfig):
    activation: str = _inherit("activation", "tanh")
    max_gradient_norm: float | None = _inherit("max_gradient_norm", 0.5)
    normalize_observations: bool = _inherit("normalize_observations", True)
    sequence_length: int = _inherit("sequence_length", 32)
    rollout_steps: int = setting(512, "Steps per environment between updates.", 1)
    epochs: int = setting(10, "Passes over each rollout.", 1)
    gae_lambda: float = setting(0.95, "Decay of generalised advantage estimation.", 0, 1)
    clip: float = setting(0.2, "How far the probability ratio may move from 1.", 1e-12)
    final_clip: float | None = setting(None, "If set, clip moves here linearly.")
    entropy_cost: float = setting(0.0, "Weight of the entropy bonus.")
    final_entropy_cost: float | None = setting(None, "If set, entropy_cost moves here linearly.")
    value_cost: float = setting(0.5, "Weight of the squared value error.")
    target_kl: float | None = setting(None, "Stop an update once KL passes 1.5 times this.")
    normalize_advantages: bool = setting(True, "Standardise advantages in each minibatch.")
    normalize_rewards: bool = setting(True, "Divide rewards by the deviation of their sums.")
    initial_log_std: float = setting(0.0, "Log deviation of continuous actions at first.", -20, 2)
    share_network: bool = setting(False, "Actor and critic use one encoder and memory.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class OffPolicyConfig(AgentConfig):
    replay_size: int = setting(100_000, "Steps that the replay holds.", 1)
    warmup_steps: int = setting(1_000, "Environment steps of random play before learning.")
    train_every: int = setting(1, "Environment steps that earn gradient_steps updates.", 1)
    gradient_steps: int = setting(1, "Updates for every train_every steps.", 1)
    collect_steps: int | None = setting(
        None, "Environment steps between bursts of updates. Unset: train_every.", 1
    )
    n_step: int = setting(1, "Rewards summed before bootstrapping.", 1, 1000)
    tau: float = setting(0.005, "Share of the way that targets move in an update.", 1e-12, 1)
    prioritized: bool = setting(False, "Replay steps with large errors more often.")
    priority_exponent: float = setting(0.6, "How sharply errors set priorities.", 0, 1)
    importance_exponent: float = setting(
        0.4, "First exponent of the importance weights; reaches 1 at schedule_steps.", 0, 1
    )
    burn_in: int = setting(4, "Steps that warm up the memory before a replayed sequence.")
    max_joint_actions: int = setting(
        256, "Most combinations of discrete leaves that get a Q-value each.", 1, 65_536
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class DQNConfig(OffPolicyConfig):
    learning_rate: float = _inherit("learning_rate", 1e-3)
    max_gradient_norm: float | None = _inherit("max_gradient_norm", 10.0)
    train_every: int = _with_default(OffPolicyConfig, "train_every", 4)
    tau: float = _with_default(OffPolicyConfig, "tau", 1.0)
    target_update_interval: int = setting(100, "Gradient steps between target updates.", 1)
    double: bool = setting(True, "The online network picks the action that the target values.")
    dueling: bool = setting(True, "Split Q into a state's value and advantages.")
    quantiles: int | None = setting(None, "Learn this many quantiles of the return.", 1, 1000)
    huber_delta: float = setting(1.0, "Errors beyond this count linearly.", 1e-12)
    epsilon_start: float = setting(1.0, "First chance of a random action.", 0, 1)
    epsilon_end: float = setting(0.05, "Last chance of a random action.", 0, 1)
    epsilon_steps: int | None = setting(
        None, "Environment steps that epsilon takes. Unset: a fifth of schedule_steps.", 1
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class SACConfig(OffPolicyConfig):
    learning_rate: float = _inherit("learning_rate", 1e-3)
    batch_size: int = _inherit("batch_size", 256)
    hidden: tuple[int, ...] = _inherit("hidden", (256, 256))
    initial_temperature: float = setting(0.2, "First weight of the entropy.", 1e-12)
    target_entropy: float = setting(-1.0, "Entropy to keep, per continuous number.", -20, 20)
    choice_entropy: float = setting(
        0.3, "Share of the largest possible entropy that discrete choices keep.", 0, 1
    )
    share_network: bool = setting(False, "The critics train one encoder and memory for all.")


CONFIGS: dict[str, type[AgentConfig]] = {"dqn": DQNConfig, "ppo": PPOConfig, "sac": SACConfig}
