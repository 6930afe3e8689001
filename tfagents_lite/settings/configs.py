"""The settings that several algorithms share. An algorithm's own config stands beside it."""

import dataclasses
import functools
import math
from typing import Literal

from tfagents_lite.errors import UserError
from tfagents_lite.settings import defaults
from tfagents_lite.settings.base import Settings, unset, with_default, with_help

# The arguments of an agent that are the user's code, which files never hold.
FACTORIES = ("network", "cell", "optimizer", "q_network", "actor_network", "critic_network")

# Help texts of settings that several algorithms have.
SQUASH_MEAN = "The means of bounded continuous actions go through tanh."
SQUASH_MEAN_UNLESS_CUSTOM = f"{SQUASH_MEAN} None: all but an actor_network's."
ACTOR_DELAY = (
    "Train only the critic for this many updates, then raise the actor's learning rate from zero "
    "over as many again. Use it when fine-tuning a cloned policy."
)
LAYER_NORM = "Normalize each hidden layer of the Q-network or critics."
NORMALIZE_REWARDS = "Learn values in units of a typical return."
NOISE_COLOR = "Correlates exploration noise in time: 0 is white, and 1 pink."


@with_help
@dataclasses.dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class AgentConfig(Settings):
    """The settings that every agent has. Those that you leave out are unset until resolved."""

    learning_rate: float = unset(3e-4, "Learning rate of the default optimizer, Adam.")
    final_learning_rate: float | None = unset(None, "If set, the rate moves here linearly.")
    schedule_steps: int | None = unset(
        None, "Environment steps that the final_ values take. None: the first run's steps.", 1
    )
    discount: float = unset(0.99, "The discount factor, gamma.", 0, 1)
    batch_size: int = unset(64, "Steps in one minibatch.", 1)
    max_gradient_norm: float | None = unset(None, "Clips gradients by their global norm.", 1e-12)
    hidden: tuple[int, ...] = unset((64, 64), "Widths of the hidden layers.", 1)
    activation: str = unset("relu", "Keras activation of the hidden layers.")
    normalize_observations: bool = unset(
        False, "Standardize Box leaves by their running mean and variance."
    )
    normalize_custom_inputs: bool = unset(
        defaults.NORMALIZE_CUSTOM_INPUTS,
        "Standardize the observations of custom Q-networks, actors and critics too, and raw ones.",
    )
    normalize_bytes: bool = unset(
        True, "normalize_observations also covers uint8 leaves, so that small codes are not faint."
    )
    encode_observations: bool = unset(
        True, "Off: a network of your own gets the leaves as the environment gives them."
    )
    scale_bytes: bool = unset(True, "Divide uint8 leaves that reach 255 by 255.")
    memory: Literal["lstm", "gru"] | None = unset(None, "Recurrent layer after the encoder.")
    memory_size: int = unset(64, "Width of the memory.", 1)
    sequence_length: int = unset(
        16, "Steps in a training sequence, for backpropagation through time.", 1
    )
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
    cost_limits: dict[str, float] | None = unset(  # noqa: RUF009
        None,
        "Constraints: the most that info[NAME] may sum to in an episode, on average. As a flag, "
        "NAME:LIMIT,NAME:LIMIT.",
        -math.inf,
    )
    depends_on: tuple[str, ...] = unset(
        (), "Pairs LATER:EARLIER of action leaves. The later is chosen knowing the earlier."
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


agent_setting = functools.partial(with_default, AgentConfig)


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class ReplaySettings(Settings):
    """How a replay buffer is filled and sampled."""

    batch_size: int = agent_setting("batch_size", 64)
    replay_size: int = unset(100_000, "Steps that the replay buffer holds.", 1)
    warmup_steps: int = unset(1_000, "Environment steps of random play before learning.")
    train_every: int = unset(1, "Environment steps for every gradient_steps updates.", 1)
    gradient_steps: int = unset(1, "Updates for every train_every steps.", 1)
    collect_steps: int | None = unset(
        None, "Environment steps between bursts of updates. None: train_every.", 1
    )
    n_step: int = unset(1, "The n of n-step returns.", 1, 1000)
    prioritized: bool = unset(False, "Prioritized experience replay.")
    priority_exponent: float = unset(0.6, "How sharply errors set priorities.", 0, 1)
    importance_exponent: float = unset(
        0.4, "First exponent of the importance weights; reaches 1 at schedule_steps.", 0, 1
    )
    burn_in: int = unset(4, "Steps that warm up the memory before a replayed sequence.")
    hindsight: int = unset(
        0,
        "Hindsight experience replay (HER): relabelled copies of a step, within replay_size.",
        0,
        64,
    )


@with_help
@dataclasses.dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class OffPolicyConfig(ReplaySettings, AgentConfig):
    """The settings that off-policy agents have."""

    collect_steps: int | None = with_default(
        ReplaySettings, "collect_steps", defaults.COLLECT_STEPS
    )
    tau: float = unset(0.005, "Polyak coefficient of the target networks. 1 copies.", 1e-12, 1)
    max_joint_actions: int = unset(
        256, "Most combinations of discrete leaves that get a Q-value each.", 1, 65_536
    )


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class OnlineOffPolicyConfig(OffPolicyConfig):
    """The defaults that DQN, SAC and TD3 share."""

    learning_rate: float = agent_setting("learning_rate", 1e-3)
    final_learning_rate: float | None = agent_setting(
        "final_learning_rate", defaults.FINAL_LEARNING_RATE
    )
    normalize_observations: bool = agent_setting(
        "normalize_observations", defaults.NORMALIZE_OBSERVATIONS
    )
    replay_size: int = with_default(ReplaySettings, "replay_size", defaults.REPLAY_SIZE)
    n_step: int = with_default(ReplaySettings, "n_step", defaults.n_step(3))
    normalize_rewards: bool = unset(defaults.UNLESS_CUSTOM_VALUES, NORMALIZE_REWARDS)
    layer_norm: bool = unset(defaults.UNLESS_CUSTOM_VALUES, LAYER_NORM)
