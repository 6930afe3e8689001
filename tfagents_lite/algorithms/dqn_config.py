"""The settings of DQN, and their defaults."""

import dataclasses
from typing import Literal

from tfagents_lite.settings import defaults
from tfagents_lite.settings.base import unset, with_default, with_help
from tfagents_lite.settings.configs import (
    OffPolicyConfig,
    OnlineOffPolicyConfig,
    ReplaySettings,
    agent_setting,
)
from tfagents_lite.settings.defaults import Default

EPSILON_END = Default(
    "0.02, or 0.1 in self-play",
    lambda problem: 0.1 if problem.run.is_self_play else 0.02,
    of_run=True,
)


@with_help
@dataclasses.dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class DQNConfig(OnlineOffPolicyConfig):
    """The settings of `DQN`."""

    hidden: tuple[int, ...] = agent_setting("hidden", (128, 128))
    max_gradient_norm: float | None = agent_setting("max_gradient_norm", 10.0)
    train_every: int = with_default(OffPolicyConfig, "train_every", 4)
    n_step: int = with_default(ReplaySettings, "n_step", defaults.n_step(4))
    tau: float = with_default(OffPolicyConfig, "tau", 1.0)
    target_update_interval: int = unset(50, "Gradient steps between target updates.", 1)
    double: bool = unset(
        True, "Double DQN: the online network picks the action that the target values."
    )
    dueling: bool = unset(True, "Dueling DQN: split Q into a state's value and advantages.")
    quantiles: int | None = unset(None, "Learn this many quantiles of the return.", 1, 1000)
    huber_delta: float = unset(1.0, "TD errors beyond this count linearly.", 1e-12)
    epsilon_start: float = unset(1.0, "Initial probability of a random action.", 0, 1)
    epsilon_end: float = unset(EPSILON_END, "Final probability of a random action.", 0, 1)
    epsilon_steps: int | None = unset(
        None, "Environment steps that epsilon takes. None: a fifth of schedule_steps.", 1
    )
    mixer: Literal["qmix"] | None = unset(
        None, "Mixes the Q-values of multiagent_networks monotonically. None: they are summed."
    )
