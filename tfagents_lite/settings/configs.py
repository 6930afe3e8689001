"""Settings, checked on construction. Flags and the manual's reference are derived from these."""

import dataclasses
import functools
import math
import numbers
import types
import typing
from typing import Any, Literal, Self

from tfagents_lite.errors import UserError
from tfagents_lite.settings import defaults
from tfagents_lite.settings.unset import UNSET, given_values, is_unset, unset_value

# The arguments of an agent that are the user's code, which files never hold.
FACTORIES = ("network", "cell", "optimizer", "q_network", "actor_network", "critic_network")


def setting(default: Any, meaning: str, low: float = 0, high: float = math.inf) -> Any:
    return dataclasses.field(default=default, metadata={"help": meaning, "range": (low, high)})


def unset(default: Any, meaning: str, low: float = 0, high: float = math.inf) -> Any:
    """A setting that is unset unless given, and takes its default only when it is resolved."""
    metadata = {"help": meaning, "range": (low, high), "default": default}
    usual = default.usual if isinstance(default, defaults.Default) else default
    return dataclasses.field(default=unset_value(usual), metadata=metadata)


def with_default(config: type, name: str, default: Any) -> Any:
    metadata = vars(config)["__dataclass_fields__"][name].metadata
    return unset(default, metadata["help"], *metadata["range"])


def default_of(field: dataclasses.Field[Any]) -> Any:
    return field.metadata.get("default", field.default)


def checked(field: dataclasses.Field[Any], value: Any) -> Any:
    """Returns a setting's value in its plain form, if it fits the field's type and range."""
    try:
        return _checked(value, field.type, *field.metadata["range"])
    except ValueError as error:
        raise UserError(f"{field.name} takes {error}, but is {value!r}.") from None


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


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Settings:
    """Checks each field against its type and range."""

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            # A field that a user's subclass added has no range.
            if "range" in field.metadata and not (is_unset(value) and is_unset(field.default)):
                object.__setattr__(self, field.name, checked(field, value))

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and given_values(self) == given_values(other)

    def __hash__(self) -> int:
        return hash(tuple(given_values(self).items()))

    def __repr__(self) -> str:
        shown = ", ".join(f"{name}={value!r}" for name, value in given_values(self).items())
        return f"{type(self).__name__}({shown})"

    @classmethod
    def taken_from(cls, config: Any) -> Self:
        """Copies and checks the settings that any other config has too. Others get defaults."""
        fields = dataclasses.fields(cls)
        values = {field: getattr(config, field.name, UNSET) for field in fields}
        return cls(**{f.name: default_of(f) if is_unset(v) else v for f, v in values.items()})


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class AgentConfig(Settings):
    """The settings that every agent has. Those that you leave out are unset until resolved."""

    learning_rate: float = unset(3e-4, "Step size of the default optimizer, Adam.")
    final_learning_rate: float | None = unset(None, "If set, the rate moves here linearly.")
    schedule_steps: int | None = unset(
        None, "Environment steps that the final_ values take. None: the first run's steps.", 1
    )
    discount: float = unset(0.99, "Weight of the next step's value.", 0, 1)
    batch_size: int = unset(64, "Steps in one gradient step.", 1)
    max_gradient_norm: float | None = unset(None, "Longer gradients are scaled down.", 1e-12)
    hidden: tuple[int, ...] = unset((64, 64), "Widths of the layers before the outputs.", 1)
    activation: str = unset("relu", "Keras activation of the hidden layers.")
    normalize_observations: bool = unset(False, "Standardise Box leaves by running moments.")
    normalize_custom_inputs: bool = unset(
        defaults.NORMALIZE_CUSTOM_INPUTS,
        "Whole networks, and those that read raw leaves, get standardised observations too.",
    )
    normalize_bytes: bool = unset(
        True, "normalize_observations also covers uint8 leaves, so that small codes are not faint."
    )
    encode_observations: bool = unset(
        True, "Off: a network of your own gets the leaves as the environment gives them."
    )
    scale_bytes: bool = unset(True, "Divide uint8 leaves that reach 255 by 255.")
    memory: Literal["lstm", "gru"] | None = unset(None, "Recurrent core after the encoder.")
    memory_size: int = unset(64, "Width of the memory.", 1)
    sequence_length: int = unset(16, "Steps that a gradient flows back through the memory.", 1)
    feed_previous: bool = unset(False, "Give the memory the previous action and reward.")
    multiagent_networks: Literal["shared", "separate"] | None = unset(
        None, "Choose slot i of a Tuple action from slot i of the observation alone."
    )
    multiagent_hidden: tuple[tuple[int, ...], ...] | None = unset(
        None, "Widths for each slot; as a flag, 64,64;32.", 1
    )
    point_at: tuple[str, ...] = unset(
        (), "Pairs ACTION:OBSERVATION of a Discrete leaf and the Sequence or Graph it picks from."
    )
    acting: Literal["auto", "litert", "tensorflow"] = unset(
        "auto", "What runs the policy. auto: LiteRT up to a million weights."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.multiagent_hidden and self.multiagent_networks is None:
            raise UserError('multiagent_hidden needs multiagent_networks="separate" or "shared".')
        if wrong := [pair for pair in self.point_at or () if pair.count(":") != 1]:
            raise UserError(f"point_at takes ACTION:OBSERVATION, but holds {wrong[0]!r}.")


_inherit = functools.partial(with_default, AgentConfig)
_SQUASH_MEAN = "The means of bounded numbers go through tanh."
_SQUASH_MEAN_UNLESS_WHOLE = f"{_SQUASH_MEAN} None: all but an actor_network's."
_ACTOR_DELAY = "Train only the critic for this many updates, then speed the actor up over as many."
_LAYER_NORM = "Normalise each hidden layer of the Q-network or critics."
_NORMALIZE_REWARDS = "Learn values in units of a typical return."
_NOISE_COLOR = "Correlates exploration noise in time: 0 is white, and 1 pink."


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class PPOConfig(AgentConfig):
    """The settings of `PPO`."""

    learning_rate: float = _inherit("learning_rate", defaults.PPO_LEARNING_RATE)
    final_learning_rate: float | None = _inherit(
        "final_learning_rate", defaults.FINAL_LEARNING_RATE
    )
    batch_size: int = _inherit("batch_size", 128)
    hidden: tuple[int, ...] = _inherit("hidden", (128, 128))
    max_gradient_norm: float | None = _inherit("max_gradient_norm", 0.5)
    normalize_observations: bool = _inherit("normalize_observations", True)
    sequence_length: int = _inherit("sequence_length", 32)
    rollout_steps: int = unset(defaults.ROLLOUT_STEPS, "Steps per environment between updates.", 1)
    epochs: int = unset(10, "Passes over each rollout.", 1)
    gae_lambda: float = unset(0.92, "Decay of generalised advantage estimation.", 0, 1)
    clip: float = unset(0.2, "How far the probability ratio may move from 1.", 1e-12)
    final_clip: float | None = unset(None, "If set, clip moves here linearly.")
    entropy_cost: float = unset(defaults.ENTROPY_COST, "Weight of the entropy bonus.")
    final_entropy_cost: float | None = unset(
        defaults.FINAL_ENTROPY_COST, "If set, entropy_cost moves here linearly."
    )
    value_cost: float = unset(0.5, "Weight of the squared value error.")
    target_kl: float | None = unset(None, "Stop an update once KL passes 1.5 times this.")
    normalize_advantages: bool = unset(True, "Standardise advantages in each minibatch.")
    normalize_rewards: bool = unset(True, "Divide rewards by the deviation of their sums.")
    initial_log_std: float = unset(-0.7, "Log deviation of continuous actions at first.", -20, 2)
    share_network: bool = unset(False, "Actor and critic use one encoder and memory.")
    squash_mean: bool = unset(False, _SQUASH_MEAN)
    actor_delay: int = unset(0, _ACTOR_DELAY)


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class ReplaySettings(Settings):
    """How a replay is filled and sampled."""

    batch_size: int = _inherit("batch_size", 64)
    replay_size: int = unset(100_000, "Steps that the replay holds.", 1)
    warmup_steps: int = unset(1_000, "Environment steps of random play before learning.")
    train_every: int = unset(1, "Environment steps that earn gradient_steps updates.", 1)
    gradient_steps: int = unset(1, "Updates for every train_every steps.", 1)
    collect_steps: int | None = unset(
        None, "Environment steps between bursts of updates. None: train_every.", 1
    )
    n_step: int = unset(1, "Rewards summed before bootstrapping.", 1, 1000)
    prioritized: bool = unset(False, "Replay steps with large errors more often.")
    priority_exponent: float = unset(0.6, "How sharply errors set priorities.", 0, 1)
    importance_exponent: float = unset(
        0.4, "First exponent of the importance weights; reaches 1 at schedule_steps.", 0, 1
    )
    burn_in: int = unset(4, "Steps that warm up the memory before a replayed sequence.")
    hindsight: int = unset(
        0, "Copies of each step with a goal that was reached later. replay_size counts them.", 0, 64
    )


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class OffPolicyConfig(ReplaySettings, AgentConfig):
    """The settings that agents with a replay and targets have."""

    collect_steps: int | None = with_default(
        ReplaySettings, "collect_steps", defaults.COLLECT_STEPS
    )
    tau: float = unset(0.005, "Share of the way that targets move in an update.", 1e-12, 1)
    max_joint_actions: int = unset(
        256, "Most combinations of discrete leaves that get a Q-value each.", 1, 65_536
    )


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class _OnlineConfig(OffPolicyConfig):
    """What the default recipes of DQN, SAC and TD3 share."""

    learning_rate: float = _inherit("learning_rate", 1e-3)
    final_learning_rate: float | None = _inherit(
        "final_learning_rate", defaults.FINAL_LEARNING_RATE
    )
    normalize_observations: bool = _inherit(
        "normalize_observations", defaults.NORMALIZE_OBSERVATIONS
    )
    replay_size: int = with_default(ReplaySettings, "replay_size", defaults.REPLAY_SIZE)
    n_step: int = with_default(ReplaySettings, "n_step", defaults.n_step(3))
    normalize_rewards: bool = unset(defaults.UNLESS_CUSTOM_VALUES, _NORMALIZE_REWARDS)
    layer_norm: bool = unset(defaults.UNLESS_CUSTOM_VALUES, _LAYER_NORM)


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class DQNConfig(_OnlineConfig):
    """The settings of `DQN`."""

    hidden: tuple[int, ...] = _inherit("hidden", (128, 128))
    max_gradient_norm: float | None = _inherit("max_gradient_norm", 10.0)
    train_every: int = with_default(OffPolicyConfig, "train_every", 4)
    n_step: int = with_default(ReplaySettings, "n_step", defaults.n_step(4))
    tau: float = with_default(OffPolicyConfig, "tau", 1.0)
    target_update_interval: int = unset(50, "Gradient steps between target updates.", 1)
    double: bool = unset(True, "The online network picks the action that the target values.")
    dueling: bool = unset(True, "Split Q into a state's value and advantages.")
    quantiles: int | None = unset(None, "Learn this many quantiles of the return.", 1, 1000)
    huber_delta: float = unset(1.0, "Errors beyond this count linearly.", 1e-12)
    epsilon_start: float = unset(1.0, "First chance of a random action.", 0, 1)
    epsilon_end: float = unset(defaults.EPSILON_END, "Last chance of a random action.", 0, 1)
    epsilon_steps: int | None = unset(
        None, "Environment steps that epsilon takes. None: a fifth of schedule_steps.", 1
    )
    mixer: Literal["qmix"] | None = unset(
        None, "Mixes the Q-values of multiagent_networks monotonically. None: they are summed."
    )


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class SACConfig(_OnlineConfig):
    """The settings of `SAC`."""

    batch_size: int = _inherit("batch_size", 128)
    hidden: tuple[int, ...] = _inherit("hidden", defaults.ACTOR_CRITIC_WIDTHS)
    warmup_steps: int = with_default(ReplaySettings, "warmup_steps", defaults.WARMUP_STEPS)
    layer_norm: bool = unset(defaults.LAYER_NORM_WITHOUT_BATCH_NORM, _LAYER_NORM)
    tau: float = with_default(OffPolicyConfig, "tau", defaults.TAU)
    noise_color: float = unset(0.5, _NOISE_COLOR, 0, 2)
    initial_temperature: float = unset(
        defaults.INITIAL_TEMPERATURE, "First weight of the entropy.", 1e-12
    )
    target_entropy: float = unset(-1.0, "Entropy to keep, per continuous number.", -20, 20)
    choice_entropy: float = unset(
        0.3, "Share of the largest possible entropy that discrete choices keep.", 0, 1
    )
    share_network: bool = unset(False, "The critics train one encoder and memory for all.")
    actor_delay: int = unset(0, _ACTOR_DELAY)
    critics: int = unset(2, "How many critics there are.", 1, 32)
    policy_delay: int = unset(
        defaults.POLICY_DELAY, "Gradient steps of the critics for each one of the actor.", 1
    )
    quantiles: int | None = with_default(DQNConfig, "quantiles", defaults.QUANTILES)
    dropped_quantiles: int = unset(
        defaults.DROPPED_QUANTILES, "The highest quantiles that targets drop, for each critic."
    )
    batch_norm: bool = unset(defaults.BATCH_NORM, "Batch-normalise the critics' hidden layers.")
    target_critics: bool = unset(
        defaults.TARGET_CRITICS,
        "Bootstrap from copies that follow by tau. CrossQ has batch_norm and none.",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.batch_norm and self.layer_norm:
            raise UserError("batch_norm and layer_norm exclude each other. Leave one out.")
        if self.quantiles and (self.dropped_quantiles or 0) >= self.quantiles:
            raise UserError(
                f"dropped_quantiles={self.dropped_quantiles} leaves none of the {self.quantiles} "
                "quantiles. Lower it."
            )


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class TD3Config(_OnlineConfig):
    """The settings of `TD3`. With one critic, no policy delay and no target noise, it is DDPG."""

    batch_size: int = _inherit("batch_size", 128)
    hidden: tuple[int, ...] = _inherit("hidden", defaults.ACTOR_CRITIC_WIDTHS)
    warmup_steps: int = with_default(ReplaySettings, "warmup_steps", defaults.WARMUP_STEPS)
    tau: float = with_default(OffPolicyConfig, "tau", defaults.TAU)
    noise_color: float = unset(0.5, _NOISE_COLOR, 0, 2)
    critics: int = with_default(SACConfig, "critics", 2)
    policy_delay: int = with_default(SACConfig, "policy_delay", 2)
    action_noise: float = unset(0.2, "Deviation of exploring, where the bounds are -1 and 1.")
    target_noise: float = unset(0.2, "Deviation of the noise on the target's action.")
    target_noise_clip: float = unset(0.5, "The largest size of that noise.")
    epsilon: float | None = unset(
        None,
        "Chance of a random legal action. With none, TD3 takes 0.1 if it has choices, else 0.",
        0,
        1,
    )
    squash_mean: bool | None = unset(None, _SQUASH_MEAN_UNLESS_WHOLE)
    share_network: bool = with_default(SACConfig, "share_network", False)
    actor_delay: int = unset(0, _ACTOR_DELAY)


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class BCConfig(AgentConfig):
    """The settings of `BC`."""

    learning_rate: float = _inherit("learning_rate", 1e-3)
    batch_size: int = _inherit("batch_size", 256)
    hidden: tuple[int, ...] = _inherit("hidden", (128, 128))
    normalize_observations: bool = _inherit("normalize_observations", True)
    burn_in: int = with_default(ReplaySettings, "burn_in", 16)
    squash_mean: bool | None = unset(None, _SQUASH_MEAN_UNLESS_WHOLE)


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class IQLConfig(OffPolicyConfig):
    """The settings of `IQL`."""

    learning_rate: float = _inherit("learning_rate", 1e-3)
    batch_size: int = _inherit("batch_size", 256)
    hidden: tuple[int, ...] = _inherit("hidden", (128, 128))
    normalize_observations: bool = _inherit("normalize_observations", True)
    burn_in: int = with_default(ReplaySettings, "burn_in", 16)
    tau: float = with_default(OffPolicyConfig, "tau", 0.02)
    expectile: float = unset(
        0.7, "0.5 values the logged behaviour; nearer 1, the best of its actions.", 0.5, 0.999
    )
    inverse_temperature: float = unset(3.0, "How sharply advantages weight the logged actions.")
    max_weight: float = unset(100.0, "The largest weight of a logged action.", 1)
    normalize_advantages: bool = with_default(PPOConfig, "normalize_advantages", True)
    normalize_rewards: bool = unset(True, _NORMALIZE_REWARDS)
    squash_mean: bool | None = unset(None, _SQUASH_MEAN_UNLESS_WHOLE)


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class LinearBanditConfig(AgentConfig):
    """The settings of `LinearBandit`. Gradients and the replay serve learned features only."""

    learning_rate: float = _inherit("learning_rate", 1e-3)
    discount: float = _inherit("discount", 0.0)
    normalize_observations: bool = _inherit("normalize_observations", defaults.HAS_NETWORK)
    hidden: tuple[int, ...] = _inherit("hidden", ())
    replay_size: int = with_default(ReplaySettings, "replay_size", 50_000)
    warmup_steps: int = with_default(ReplaySettings, "warmup_steps", 0)
    train_every: int = with_default(ReplaySettings, "train_every", 256)
    gradient_steps: int = with_default(ReplaySettings, "gradient_steps", 64)
    collect_steps: int | None = with_default(ReplaySettings, "collect_steps", 16)
    strategy: Literal["ucb", "thompson"] = unset("ucb", "How uncertain arms are explored.")
    exploration_scale: float = unset(1.0, "Multiplies the uncertainty of each arm's reward.")
    epsilon: float = unset(0.0, "Chance of a random legal arm, so that logs try them all.", 0, 1)
    ridge: float = unset(1.0, "Weight of the prior of the linear model, in rounds.", 1e-9)
    standardize_prior: bool = unset(
        True, "Fit the prior to the sizes of rewards and features, so that units don't matter."
    )
    half_life: float | None = unset(None, "If set, rounds this old count half.", 1)
    interactions: bool = unset(True, "Multiply each arm's features with those of the context.")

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
