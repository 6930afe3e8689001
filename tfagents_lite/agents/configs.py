"""Settings, checked on construction. Flags and the manual's reference are derived from these."""

import dataclasses
import functools
import math
import numbers
import types
import typing
from collections.abc import Mapping
from typing import Any, Literal, Self

from tfagents_lite.errors import UserError

# The arguments of an agent that are the user's code, which files never hold.
FACTORIES = ("network", "cell", "optimizer", "q_network", "actor_network", "critic_network")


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
            if "range" not in field.metadata:  # A field that a user's subclass added.
                continue
            try:
                plain = _checked(value, field.type, *field.metadata["range"])
            except ValueError as error:
                raise UserError(f"{field.name} takes {error}, but is {value!r}.") from None
            object.__setattr__(self, field.name, plain)

    @classmethod
    def taken_from(cls, config: Any) -> Self:
        """Copies the settings that any other config has too, and checks them."""
        names = [field.name for field in dataclasses.fields(cls) if hasattr(config, field.name)]
        return cls(**{name: getattr(config, name) for name in names})


@dataclasses.dataclass(frozen=True, kw_only=True)
class AgentConfig(Settings):
    """The settings that every agent has."""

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
    encode_observations: bool = setting(
        True, "Off: a network of your own gets the leaves as the environment gives them."
    )
    scale_bytes: bool = setting(True, "Divide uint8 leaves that reach 255 by 255.")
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


class _Unasked(int):
    """Stands for True where that is only a default, which whole networks don't follow."""

    def __repr__(self) -> str:
        return "True"

    def __str__(self) -> str:
        return "true"  # As flags are written.


_UNASKED = _Unasked(1)
_inherit = functools.partial(_with_default, AgentConfig)
_SQUASH_MEAN = "The means of bounded numbers go through tanh."
_SQUASH_MEAN_UNLESS_WHOLE = f"{_SQUASH_MEAN} Unset: all but an actor_network's."
_ACTOR_DELAY = "Gradient steps that the actor waits for its critic, and then takes to speed up."


@dataclasses.dataclass(frozen=True, kw_only=True)
class _NormalizesUnasked(Settings):
    """For the configs whose `normalize_observations` defaults to `_UNASKED`."""

    # No setting: it lets `dataclasses.replace` keep the knowledge that nobody asked.
    _normalizes_unasked: dataclasses.InitVar[bool] = False

    def __post_init__(self, _normalizes_unasked: bool = False) -> None:  # noqa: RUF033
        if vars(self)["normalize_observations"] is _UNASKED:
            object.__setattr__(self, "normalize_observations", True)
            _normalizes_unasked = True
        super().__post_init__()
        object.__setattr__(self, "_normalizes_unasked", _normalizes_unasked)


@dataclasses.dataclass(frozen=True, kw_only=True)
class PPOConfig(_NormalizesUnasked, AgentConfig):
    """The settings of `PPO`."""

    activation: str = _inherit("activation", "tanh")
    max_gradient_norm: float | None = _inherit("max_gradient_norm", 0.5)
    normalize_observations: bool = _inherit("normalize_observations", _UNASKED)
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
    squash_mean: bool = setting(False, _SQUASH_MEAN)
    actor_delay: int = setting(0, _ACTOR_DELAY)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ReplaySettings(Settings):
    """How a replay is filled and sampled."""

    batch_size: int = _inherit("batch_size", 64)
    replay_size: int = setting(100_000, "Steps that the replay holds.", 1)
    warmup_steps: int = setting(1_000, "Environment steps of random play before learning.")
    train_every: int = setting(1, "Environment steps that earn gradient_steps updates.", 1)
    gradient_steps: int = setting(1, "Updates for every train_every steps.", 1)
    collect_steps: int | None = setting(
        None, "Environment steps between bursts of updates. Unset: train_every.", 1
    )
    n_step: int = setting(1, "Rewards summed before bootstrapping.", 1, 1000)
    prioritized: bool = setting(False, "Replay steps with large errors more often.")
    priority_exponent: float = setting(0.6, "How sharply errors set priorities.", 0, 1)
    importance_exponent: float = setting(
        0.4, "First exponent of the importance weights; reaches 1 at schedule_steps.", 0, 1
    )
    burn_in: int = setting(4, "Steps that warm up the memory before a replayed sequence.")
    hindsight: int = setting(
        0, "Copies of each step with a goal that was reached later. replay_size counts them.", 0, 64
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class OffPolicyConfig(ReplaySettings, AgentConfig):
    """The settings that agents with a replay and targets have."""

    tau: float = setting(0.005, "Share of the way that targets move in an update.", 1e-12, 1)
    max_joint_actions: int = setting(
        256, "Most combinations of discrete leaves that get a Q-value each.", 1, 65_536
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class DQNConfig(OffPolicyConfig):
    """The settings of `DQN`."""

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
    mixer: Literal["qmix"] | None = setting(
        None, "Mixes the Q-values of multiagent_networks monotonically. Unset: they are summed."
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class SACConfig(OffPolicyConfig):
    """The settings of `SAC`."""

    learning_rate: float = _inherit("learning_rate", 1e-3)
    batch_size: int = _inherit("batch_size", 256)
    hidden: tuple[int, ...] = _inherit("hidden", (256, 256))
    initial_temperature: float = setting(0.2, "First weight of the entropy.", 1e-12)
    target_entropy: float = setting(-1.0, "Entropy to keep, per continuous number.", -20, 20)
    choice_entropy: float = setting(
        0.3, "Share of the largest possible entropy that discrete choices keep.", 0, 1
    )
    share_network: bool = setting(False, "The critics train one encoder and memory for all.")
    actor_delay: int = setting(0, _ACTOR_DELAY)
    critics: int = setting(2, "How many critics there are.", 1, 32)
    policy_delay: int = setting(1, "Gradient steps of the critics for each one of the actor.", 1)
    quantiles: int | None = _with_default(DQNConfig, "quantiles", None)
    dropped_quantiles: int = setting(2, "The highest quantiles that targets drop, for each critic.")
    batch_norm: bool = setting(False, "CrossQ: normalised critics, which need no targets or tau.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.quantiles and self.dropped_quantiles >= self.quantiles:
            raise UserError(
                f"dropped_quantiles={self.dropped_quantiles} leaves none of the {self.quantiles} "
                "quantiles. Lower it."
            )


@dataclasses.dataclass(frozen=True, kw_only=True)
class TD3Config(OffPolicyConfig):
    """The settings of `TD3`. With one critic, no policy delay and no target noise, it is DDPG."""

    learning_rate: float = _inherit("learning_rate", 1e-3)
    batch_size: int = _inherit("batch_size", 256)
    hidden: tuple[int, ...] = _inherit("hidden", (256, 256))
    critics: int = _with_default(SACConfig, "critics", 2)
    policy_delay: int = _with_default(SACConfig, "policy_delay", 2)
    action_noise: float = setting(0.1, "Deviation of exploring, where the bounds are -1 and 1.")
    target_noise: float = setting(0.2, "Deviation of the noise on the target's action.")
    target_noise_clip: float = setting(0.5, "The largest size of that noise.")
    epsilon: float | None = setting(
        None,
        "Chance of a random legal action. Unset, TD3 takes 0.1 if it has choices, else 0.",
        0,
        1,
    )
    squash_mean: bool | None = setting(None, _SQUASH_MEAN_UNLESS_WHOLE)
    share_network: bool = _with_default(SACConfig, "share_network", False)
    actor_delay: int = setting(0, _ACTOR_DELAY)


@dataclasses.dataclass(frozen=True, kw_only=True)
class BCConfig(_NormalizesUnasked, AgentConfig):
    """The settings of `BC`."""

    learning_rate: float = _inherit("learning_rate", 1e-3)
    batch_size: int = _inherit("batch_size", 256)
    hidden: tuple[int, ...] = _inherit("hidden", (128, 128))
    normalize_observations: bool = _inherit("normalize_observations", _UNASKED)
    burn_in: int = _with_default(ReplaySettings, "burn_in", 16)
    squash_mean: bool | None = setting(None, _SQUASH_MEAN_UNLESS_WHOLE)


@dataclasses.dataclass(frozen=True, kw_only=True)
class IQLConfig(_NormalizesUnasked, OffPolicyConfig):
    """The settings of `IQL`."""

    learning_rate: float = _inherit("learning_rate", 1e-3)
    batch_size: int = _inherit("batch_size", 256)
    hidden: tuple[int, ...] = _inherit("hidden", (128, 128))
    normalize_observations: bool = _inherit("normalize_observations", _UNASKED)
    burn_in: int = _with_default(ReplaySettings, "burn_in", 16)
    tau: float = _with_default(OffPolicyConfig, "tau", 0.02)
    expectile: float = setting(
        0.7, "0.5 values the logged behaviour; nearer 1, the best of its actions.", 0.5, 0.999
    )
    inverse_temperature: float = setting(3.0, "How sharply advantages weight the logged actions.")
    max_weight: float = setting(100.0, "The largest weight of a logged action.", 1)
    normalize_advantages: bool = _with_default(PPOConfig, "normalize_advantages", True)
    normalize_rewards: bool = setting(True, "Learn values in units of a typical return.")
    squash_mean: bool | None = setting(None, _SQUASH_MEAN_UNLESS_WHOLE)


@dataclasses.dataclass(frozen=True, kw_only=True)
class LinearBanditConfig(AgentConfig):
    """The settings of `LinearBandit`. Gradients and the replay serve learned features only."""

    learning_rate: float = _inherit("learning_rate", 1e-3)
    discount: float = _inherit("discount", 0.0)
    hidden: tuple[int, ...] = _inherit("hidden", ())
    replay_size: int = _with_default(ReplaySettings, "replay_size", 50_000)
    warmup_steps: int = _with_default(ReplaySettings, "warmup_steps", 0)
    train_every: int = _with_default(ReplaySettings, "train_every", 256)
    gradient_steps: int = _with_default(ReplaySettings, "gradient_steps", 64)
    collect_steps: int | None = _with_default(ReplaySettings, "collect_steps", 16)
    strategy: Literal["ucb", "thompson"] = setting("ucb", "How uncertain arms are explored.")
    exploration_scale: float = setting(1.0, "Multiplies the uncertainty of each arm's reward.")
    epsilon: float = setting(0.0, "Chance of a random legal arm, so that logs try them all.", 0, 1)
    ridge: float = setting(1.0, "Weight of the prior of the linear model, in rounds.", 1e-9)
    half_life: float | None = setting(None, "If set, rounds this old count half.", 1)
    interactions: bool = setting(True, "Multiply each arm's features with those of the context.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.discount:
            raise UserError("A bandit ignores later rewards, so discount must be 0. Use DQN.")


CONFIGS: dict[str, type[AgentConfig]] = {
    "dqn": DQNConfig,
    "ppo": PPOConfig,
    "sac": SACConfig,
    "td3": TD3Config,
    "bc": BCConfig,
    "iql": IQLConfig,
    "linearbandit": LinearBanditConfig,
}


def _list_fields_in_docstrings(*classes: type) -> None:
    for config in classes:
        lines = [
            f"    {field.name}: {field.metadata['help']}" for field in dataclasses.fields(config)
        ]
        config.__doc__ = "\n".join([f"{config.__doc__}\n\nArgs:", *lines])


_list_fields_in_docstrings(AgentConfig, OffPolicyConfig, *CONFIGS.values())


def asks_to_normalize(config: Any) -> bool:
    return config.normalize_observations and not getattr(config, "_normalizes_unasked", False)


@functools.cache
def completed(config_type: type) -> type:
    """Returns a subclass of a user's dataclass that also has the settings of every agent."""
    if not dataclasses.is_dataclass(config_type):
        raise UserError(f"config_type must be a dataclass, but {config_type.__name__} is none.")
    own = {field.name for field in dataclasses.fields(config_type)}
    added = [
        (field.name, field.type, _inherit(field.name, field.default))
        for field in dataclasses.fields(AgentConfig)
        if field.name not in own
    ]
    if not added:
        return config_type
    frozen = vars(config_type)["__dataclass_params__"].frozen
    return dataclasses.make_dataclass(
        config_type.__name__, added, bases=(config_type,), frozen=frozen, kw_only=True
    )


def complete_config(algorithm: Any, config: Any) -> Any:
    """Takes None, a dict of settings or the algorithm's own config."""
    own_type, kind = algorithm.config_type, completed(algorithm.config_type)
    if isinstance(config, kind):
        return config
    if isinstance(config, own_type):
        config = {f.name: getattr(config, f.name) for f in dataclasses.fields(config) if f.init}
    if config is not None and not isinstance(config, Mapping):
        wanted = f"{own_type.__name__}(...)"
        raise UserError(f"{algorithm.__name__} takes a {wanted} or a dict, not {config!r:.40}.")
    fields = {field.name: field for field in dataclasses.fields(kind)}
    settings = dict(config or {})
    for name, value in settings.items():
        if name not in fields:
            raise UserError(f"{algorithm.__name__} has no setting {name!r}.")
        if isinstance(value, list) and isinstance(fields[name].default, tuple):  # From a file.
            settings[name] = tuple(value)
    return kind(**settings)
