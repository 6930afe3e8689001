"""The base class of algorithms, and what its methods take and return."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import tensorflow as tf

from tfagents_lite.errors import UserError, check_count
from tfagents_lite.networks.inputs import Inputs
from tfagents_lite.parts.builder import Builder
from tfagents_lite.parts.context import Context
from tfagents_lite.parts.rollout import Rollout
from tfagents_lite.parts.schedule import Schedule
from tfagents_lite.parts.steps import Steps
from tfagents_lite.settings.configs import AgentConfig, ReplaySettings
from tfagents_lite.specs.actions import Noise
from tfagents_lite.transforms.transform import Transform

Shown = Mapping[str, Any]


class Decision(NamedTuple):
    """What `Algorithm.act` returns. The next memory is taken from the networks themselves.

    Args:
        action: A nest like the action space, on the policy's scale.
        shown: A function that returns what `policy.inspect` shows, as a dict of tensors or of
            nests like the action. Acting never calls it. A dict will do where it costs nothing.
        extras: Float tensors, [N, ...], that are recorded with each step and reach the update as
            `steps.extras`, such as the action's log-probability. Exports leave them out. Where
            warm-up or `exploration` replaces the action by a random one, they still describe the
            action chosen here. So an agent that can do that also records "random_action", which
            is 1 on those steps and otherwise 0.
    """

    action: Any
    shown: Shown | Callable[[], Shown] = dict
    extras: Mapping[str, tf.Tensor] = {}


class Update(NamedTuple):
    """What `Algorithm.update` returns.

    Args:
        metrics: Numbers to report as `train/NAME`. "loss" defaults to all that was minimized.
        errors: Each step's TD error, [N], which prioritized replay needs.
        stop: A boolean tensor. If it is true, the rollout's remaining epochs are skipped.
    """

    metrics: Mapping[str, tf.Tensor] = {}
    errors: tf.Tensor | None = None
    stop: tf.Tensor | None = None


@dataclasses.dataclass(frozen=True, kw_only=True)
class Rollouts:
    """The feed of an on-policy algorithm: fresh steps, learned from and then dropped.

    Args:
        steps: Steps per environment between updates.
        epochs: Passes over each rollout.
        batch_size: Steps in one gradient step. Unset: the whole rollout.
        whole_episodes: Hold each episode back until it has ended.
        transforms: Applied to each rollout, after the user's own.
        sequences: Make minibatches of sequences of `sequence_length` steps even without a memory,
            for `Steps.to_time_major`.
    """

    steps: int
    epochs: int = 1
    batch_size: int | None = None
    whole_episodes: bool = False
    transforms: Sequence[Transform] = ()
    sequences: bool = False

    def __post_init__(self) -> None:
        check_count("A rollout's steps", self.steps)
        check_count("A rollout's epochs", self.epochs)
        check_count("A rollout's batch_size", 1 if self.batch_size is None else self.batch_size)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Replay:
    """The feed of an off-policy algorithm: steps sampled from a replay buffer.

    Args:
        settings: The buffer's size, warm-up, n steps, priorities and rate of updates.
        draws: How many calls of `context.noise()` get their normal numbers from NumPy, ahead of
            the update. That is faster than drawing them within it.
        transforms: Applied to each collection before it is stored, after the user's own.
        noise_color: How far the normal and uniform noise of exploring is correlated in time, as
            the exponent of its spectrum: 0 is white, 1 pink and 2 red.
        sequences: Make minibatches of sequences of `sequence_length` steps even without a memory,
            for `Steps.to_time_major`.
    """

    settings: ReplaySettings = dataclasses.field(
        default_factory=lambda: ReplaySettings.taken_from(None)
    )
    draws: int = 0
    transforms: Sequence[Transform] = ()
    noise_color: float = 0.0
    sequences: bool = False

    @classmethod
    def of(
        cls,
        config: Any,
        *,
        draws: int = 0,
        transforms: Sequence[Transform] = (),
        noise_color: float = 0.0,
        sequences: bool = False,
    ) -> Self:
        """Takes the settings from a config's fields of the same names.

        Args:
            config: Any dataclass. The settings that it lacks keep their defaults.
            draws: As above.
            transforms: As above.
            noise_color: As above.
            sequences: As above.
        """
        settings = ReplaySettings.taken_from(config)
        return cls(
            settings=settings,
            draws=draws,
            transforms=transforms,
            noise_color=noise_color,
            sequences=sequences,
        )


Feed = Rollouts | Replay


class Algorithm(tf.Module):
    """Subclass this, and `tfl.Agent(YourClass, observation_space, action_space)` is an agent.

    `act` and `update` are traced into graphs, without AutoGraph: branch on tensors with `tf.where`
    or `tf.cond`. `config_type` names the dataclass of its settings. Set `needs_rewards` to False
    if it reads none, and it then takes datasets that have none.

    Args:
        build: Makes the networks, targets, variables and optimizers.
        config: An instance of `config_type`, with the settings that all agents have added.
    """

    config_type: ClassVar[type] = AgentConfig
    needs_rewards: ClassVar[bool] = True

    def __init__(self, build: Builder, config: Any) -> None:
        if not hasattr(build, "built"):
            name = type(self).__name__
            raise UserError(f"Make an agent of it: tfl.Agent({name}, observation_space, ...).")
        super().__init__()
        self.config = config

    def feed(self) -> Feed:
        """Returns what it learns from: `Rollouts` or a `Replay`."""
        raise NotImplementedError(f"{type(self).__name__} must define feed().")

    def act(self, inputs: Inputs, noise: Noise) -> Decision:
        """Chooses an action for each frame.

        Args:
            inputs: What the networks are called on.
            noise: For `sample`. It is zero where the policy is to be greedy.
        """
        raise NotImplementedError(f"{type(self).__name__} must define act().")

    def update(self, steps: Steps, context: Context) -> Update:
        """Takes one gradient step.

        Args:
            steps: A minibatch.
            context: Schedules and randomness. Optimizers take it too.
        """
        raise NotImplementedError(f"{type(self).__name__} must define update().")

    def prepare(self, rollout: Rollout) -> Mapping[str, np.ndarray]:
        """Optional: returns arrays with an entry for each step, which become `steps.extras`.

        Args:
            rollout: The whole rollout in NumPy, before its epochs begin.
        """
        return {}

    def tally(self, steps: Steps, restart: tf.Tensor) -> Mapping[str, tf.Tensor]:
        """Optional, with a `Replay`: adds steps to running sums, each once, and returns metrics.

        After updates have changed the networks, it is given the buffer's steps again.

        Args:
            steps: In the order in which they came, without `next_inputs`.
            restart: A boolean tensor. If it is true, the sums so far are to be dropped first.
        """
        raise NotImplementedError

    def exploration(self, schedule: Schedule) -> float:
        """Optional: returns the probability of a random legal action in place of the chosen one.

        Args:
            schedule: How far the agent has come.
        """
        return 0.0
