"""What all agents share: building networks, acting, counting steps and keeping state."""

import abc
import dataclasses
import functools
import json
import logging
import math
import os
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
import tensorflow as tf

from tfagents_lite.agents.optimizer import Optimizer
from tfagents_lite.data.batch import SequenceBatch
from tfagents_lite.errors import DivergedError, UserError, check_count
from tfagents_lite.networks.blueprint import Blueprint, make_slots
from tfagents_lite.networks.custom import check_factory
from tfagents_lite.networks.distributions import Choices, rule_out
from tfagents_lite.networks.encoders import join
from tfagents_lite.networks.inputs import Reader
from tfagents_lite.networks.memory import make_core
from tfagents_lite.networks.torso import Features, Torso, previous_size
from tfagents_lite.networks.tracking import Tracked, seeded
from tfagents_lite.policies.compiled import Compiled
from tfagents_lite.policies.graph import ActingGraph
from tfagents_lite.policies.noise import Noise, split_noise
from tfagents_lite.policies.policy import NetworkPolicy
from tfagents_lite.specs.frames import Traits
from tfagents_lite.specs.interface import Interface
from tfagents_lite.specs.layout import describe
from tfagents_lite.storage import archive

Factory = Callable[[], Any] | None


class TrainResult(NamedTuple):
    loss: float
    metrics: dict[str, float]
    gradient_steps: int


@dataclasses.dataclass
class Counters:
    steps: int = 0  # Of the environment.
    gradient_steps: int = 0
    schedule_steps: int | None = None
    unlearned_steps: int = 0  # Collected, and not yet paid for with updates.
    saw_masks: bool = False


class Agent(tf.Module, abc.ABC):
    """An algorithm says which networks it has, how it chooses an action, and how it learns."""

    config_type: ClassVar[Any]
    orthogonal: ClassVar[bool] = False
    adam_epsilon: ClassVar[float] = 1e-8
    explores_at_random: ClassVar[bool] = False
    has_central_critic: ClassVar[bool] = False

    # `tf.Module` would wrap lists and dicts, and its bookkeeping would slow every update.
    __setattr__ = object.__setattr__

    def __init__(
        self,
        observation_space: Any,
        action_space: Any,
        config: Any = None,
        *,
        network: Factory = None,
        cell: Factory = None,
        optimizer: Factory = None,
        seed: int = 0,
        state_space: Any = None,
    ) -> None:
        kind = type(self).__name__
        super().__init__(name=kind)
        self.config: Any = self.config_type() if config is None else config
        if not isinstance(self.config, self.config_type):
            raise UserError(f"{kind} takes a {self.config_type.__name__}, not {config!r:.40}.")
        config = self.config
        self.seed = check_count("seed", seed, 0)
        self.factories = {"network": network, "cell": cell, "optimizer": optimizer}
        for name, factory in self.factories.items():
            check_factory(name, factory)
        self.recurrent = bool(config.memory or cell)
        if config.feed_previous and not self.recurrent:
            raise UserError('feed_previous needs a memory. Set memory="lstm" or "gru".')
        if config.point_at and network:
            raise UserError("point_at is for the default encoder. A network returns its elements.")
        if optimizer and config.final_learning_rate is not None:
            logging.getLogger("tfagents_lite").warning(
                "final_learning_rate does not apply to your optimizer. Give it a Keras schedule."
            )
        if state_space is not None and not self.has_central_critic:
            raise UserError(f"state_space is for PPO's critic; {kind} has no use for it.")
        self.interface = interface = Interface(observation_space, action_space, state_space)
        self.counters = Counters(schedule_steps=config.schedule_steps)
        self._rng = np.random.default_rng(self.seed)
        self._parts: list[Tracked] = []
        self._programs: list[Compiled] = []
        with seeded(self.seed):
            self._read = Reader(interface, config.normalize_observations)
            self._blueprint = self._make_blueprint()
            torsos, policy_head, others = self._build()
            learners = [*torsos, policy_head, *others]
            self._optimizer = Optimizer(
                learners, optimizer, config.max_gradient_norm, self.adam_epsilon
            )
        self._torsos: list[Torso] = [part.network for part in torsos]
        statistics = [v for part in torsos for v in part.variables if not v.trainable]
        self._has_statistics = any(v.dtype.is_floating for v in statistics)
        size = sum(torso.state_size for torso in self._torsos)
        size += previous_size(self._blueprint)
        self.traits = Traits(size, config.feed_previous, self._torsos[0].points)
        # A critic's memory is stepped while acting too, so that every step has its state.
        acting = [*(torsos if self.recurrent else torsos[:1]), policy_head]
        variables = self._read.variables[1:] + [v for part in acting for v in part.variables]
        spaces = (interface.observation_spec, interface.action.spec, config)
        central = interface.central and interface.central.spec
        rebuild = functools.partial(
            type(self), *spaces, network=network, cell=cell, state_space=central
        )
        self.graph = ActingGraph(
            interface, self.traits, self._decide, variables, config.acting, rebuild
        )
        if network or cell:
            self.graph.check_self_contained()
        self.policy = NetworkPolicy(self)
        # A flat list, since `tf.train.Checkpoint` would miss Keras 3 layers in lists and dicts.
        tracked = [*self._variables(), *self._optimizer.variables, _CountersState(self)]
        tf.Module.__setattr__(self, "_for_tf_checkpoints", tracked)

    def _make_blueprint(self) -> Blueprint:
        config, interface = self.config, self.interface
        sharing = config.multiagent_networks
        return Blueprint(
            interface=interface,
            slots=make_slots(interface, sharing, config.hidden, config.multiagent_hidden),
            shared=sharing == "shared",
            hidden=config.hidden,
            activation=config.activation,
            orthogonal=self.orthogonal,
            encoder=self.factories["network"],
            core=lambda: make_core(config.memory, config.memory_size, self.factories["cell"]),
            feed_previous=config.feed_previous,
            point_at=dict(pair.split(":") for pair in config.point_at),
            example=self._read(self._read.example()),
        )

    @abc.abstractmethod
    def _build(self) -> tuple[list[Tracked], Tracked, list[Tracked]]:
        """Returns the torsos, the policy's first; the policy's head; and all else that learns."""

    @abc.abstractmethod
    def _choose(self, features: Features, noise: Noise) -> tf.Tensor:
        """Returns action vectors. With noise of zeros they are the greedy ones."""

    @abc.abstractmethod
    def train(self, experience: Any) -> TrainResult:
        """Runs one update."""

    @abc.abstractmethod
    def collection_length(self, num_envs: int) -> int:
        """How many steps each environment should take before `learn` is called."""

    @abc.abstractmethod
    def learn(self, batch: SequenceBatch, steps: int, num_envs: int) -> list[TrainResult]:
        """Takes what `steps` environment steps gave, and runs the updates that are then owed."""

    def _track(self, network: Callable[..., Any], *arguments: Any) -> Tracked:
        self._parts.append(Tracked(lambda: network(*arguments)))
        return self._parts[-1]

    def _compile(self, function: Callable[..., dict[str, tf.Tensor]]) -> Compiled:
        self._programs.append(Compiled(function))
        return self._programs[-1]

    def _decide(self, frames: list[tf.Tensor], noise: tf.Tensor, chance: tf.Tensor) -> tf.Tensor:
        layout, inputs = self.interface.action, self._read(frames)
        choices, parts = Choices(layout.sizes), split_noise(noise, layout)
        results = [torso(inputs) for torso in self._torsos[: None if self.recurrent else 1]]
        features = results[0][0]
        action = self._choose(features, parts)
        if self.explores_at_random:
            at_random = [parts.uniform] if layout.numbers else []
            if layout.sizes:
                at_random.insert(0, choices.best(rule_out(parts.gumbel, features.illegal)))
            action = tf.where(parts.coin < chance, join(at_random), action)
        state = [state for _, states in results for state in states]
        if self.config.feed_previous:
            state += [choices.one_hot(action[:, : layout.components])] if layout.sizes else []
            state += [action[:, layout.components :]] if layout.numbers else []
            state.append(tf.zeros_like(action[:, :1]))
        if self.traits.points and features.illegal is not None:
            stuck = tf.reduce_min(choices.total(1 - features.illegal), axis=1, keepdims=True) < 1
            action = tf.where(stuck, -1.0, action)
        return join([action, *state])

    def _penalty(self) -> tf.Tensor | float:
        return sum((p for torso in self._torsos for p in torso.penalties()), 0.0)

    def _update_batch_norm(self, frames: list[tf.Tensor], real: tf.Tensor) -> None:
        """Runs the encoders in training mode on real frames only, repeated to fill the shape."""
        if self._has_statistics:
            count = tf.maximum(tf.cast(tf.reduce_sum(real), tf.int32), 1)
            order = tf.argsort(-real, stable=True)
            rows = tf.gather(order, tf.range(real.shape[0]) % count)
            inputs = self._read([tf.gather(column, rows) for column in frames])
            for torso in self._torsos:
                torso(inputs, training=True)

    def _finish(self, frames: list[Any], outputs: dict[str, np.ndarray], steps: int) -> TrainResult:
        """Takes the new weights and the metrics' sums from a compiled update on `frames`."""
        self.counters.saw_masks |= bool(self.interface.name_columns(frames).illegal.size)
        self.graph.forget_weights(outputs.pop("weights"))
        self.counters.gradient_steps += steps
        metrics = {name: float(total) / max(steps, 1) for name, total in outputs.items()}
        if not math.isfinite(sum(metrics.values())):
            raise DivergedError(
                f"The update at step {self.steps:,} diverged: loss {metrics['loss']}, gradient "
                f"norm {metrics['gradient_norm']}. Lower learning_rate, or scale the inputs."
            )
        return TrainResult(metrics["loss"], metrics, steps)

    def _scheduled(self, start: float, end: float | None, length: float | None = None) -> Any:
        """Moves linearly with the environment steps. Without a length it stays at `start`."""
        length = length or self.counters.schedule_steps
        if end is not None and length:
            start += (end - start) * min(self.counters.steps / length, 1.0)
        return np.float32(start)

    def _learning_rate(self) -> Any:
        return self._scheduled(self.config.learning_rate, self.config.final_learning_rate)

    def begin(self, steps: int) -> None:
        """Is called when a run of `steps` starts. The first run fixes the schedules' length."""
        self.counters.schedule_steps = self.counters.schedule_steps or self.steps + steps

    @property
    def has_stopped_learning(self) -> bool:
        return not self.factories["optimizer"] and self._learning_rate() == 0

    def count(self, steps: int) -> None:
        self.counters.steps += steps

    def exploration(self) -> float:
        """The chance of a random legal action."""
        return 0.0

    @property
    def steps(self) -> int:
        """The environment steps that the policy has explored. Schedules follow these."""
        return self.counters.steps

    @property
    def compilations(self) -> int:
        return sum(program.compilations for program in (*self._programs, self.graph.compiled))

    @property
    def variables(self) -> tuple[tf.Variable, ...]:
        """Of the normaliser, the networks and their targets, in creation order."""
        self.graph.is_exposed = True
        return self._variables()

    def _variables(self) -> tuple[tf.Variable, ...]:
        return (*self._read.variables, *(v for part in self._parts for v in part.variables))

    @property
    def trainable_variables(self) -> tuple[tf.Variable, ...]:
        self.graph.is_exposed = True
        return tuple(self._optimizer.learned)

    def get_weights(self) -> list[np.ndarray]:
        return [np.asarray(variable.numpy()) for variable in self._variables()]

    def set_weights(self, weights: Sequence[np.ndarray]) -> None:
        _assign(self._variables(), weights, "weights")
        self.graph.forget_weights()

    @property
    def is_on_policy(self) -> bool:
        return not self.explores_at_random

    def summary(self) -> dict[str, Any]:
        """Plain settings that tell this agent from one that is more than another seed of it."""
        return dataclasses.asdict(self.config) | {
            "agent": self.name,
            "weights": self.graph.offsets[-1],
        }

    def description(self) -> dict[str, Any]:
        """What it takes to build this agent again, but for the factories themselves."""
        interface = self.interface
        return {
            "kind": self.config_type.__name__.removesuffix("Config").lower(),
            "config": dataclasses.asdict(self.config),
            "observation": describe(interface.observation_spec),
            "action": describe(interface.action.spec),
            "state": describe(interface.central.spec) if interface.central else None,
            "factories": [name for name, factory in self.factories.items() if factory],
            "references": {  # Only ever shown, as a reminder of what to pass again.
                name: factory.reference
                for name, factory in self.factories.items()
                if factory and hasattr(factory, "reference")
            },
            "seed": self.seed,
        }

    def state(self) -> dict[str, Any]:
        """Everything but the steps that it holds, which `held_steps` returns."""
        weights = self.get_weights()
        if not all(np.isfinite(array).all() for array in weights):
            raise DivergedError(f"The weights at step {self.steps:,} hold NaN or infinity.")
        return {
            "description": self.description(),
            "weights": weights,
            "probe": self._probe(),
            "optimizer": [np.asarray(v.numpy()) for v in self._optimizer.variables],
            "counters": dataclasses.asdict(self.counters),
            "random": self._rng.bit_generator.state,
        }

    def _probe(self) -> np.ndarray:
        """A custom network's features for a made-up observation, to recognise it by."""
        if not self.factories["network"] and not self.factories["cell"]:
            return np.zeros(0)

        def made_up(leaf: tf.Tensor) -> tf.Tensor:
            wave = np.cos(np.arange(leaf.shape.num_elements())).reshape(leaf.shape) ** 2
            return tf.constant(wave, leaf.dtype) if leaf.dtype.is_floating else leaf

        example = self._blueprint.example
        observation = tf.nest.map_structure(made_up, example.observation)
        state = tf.zeros((2, self.traits.memory_size))
        features, _ = self._torsos[0](example._replace(observation=observation, state=state))
        return join(features.vectors).numpy()

    def restore(self, state: dict[str, Any]) -> None:
        before = self.get_weights()
        self.set_weights(state["weights"])
        probe, stored = self._probe(), state["probe"]
        if probe.shape != stored.shape or not np.allclose(
            probe, stored, 1e-2, 1e-3, equal_nan=True
        ):
            self.set_weights(before)
            raise UserError(
                "This network is not the stored one: with the same weights it gives other features."
            )
        if ("optimizer" in state["description"]["factories"]) == bool(self.factories["optimizer"]):
            _assign(self._optimizer.variables, state["optimizer"], "optimizer's variables")
        self.counters = Counters(**state["counters"])
        self._rng.bit_generator.state = state["random"]

    @abc.abstractmethod
    def held_steps(self) -> Any:
        """The state of the replay, or the rollout that is not yet complete."""

    @abc.abstractmethod
    def restore_held_steps(self, state: Any) -> None: ...

    def save(self, directory: str | os.PathLike[str]) -> None:
        """Writes the weights, optimizer and counters for `tfagents_lite.load`."""
        archive.write(os.path.join(directory, archive.AGENT_FILE), {"agents": {"": self.state()}})


class _CountersState(tf.train.experimental.PythonState):
    """Lets `tf.train.Checkpoint` keep an agent's counters, and tells the policy of a restore."""

    def __init__(self, agent: Agent) -> None:
        self._agent = agent

    def serialize(self) -> str:
        return json.dumps(dataclasses.asdict(self._agent.counters))

    def deserialize(self, string_value: str) -> None:
        self._agent.counters = Counters(**json.loads(string_value))
        self._agent.graph.forget_weights()


def _assign(variables: Sequence[tf.Variable], values: Sequence[np.ndarray], what: str) -> None:
    for position, (variable, value) in enumerate(zip(variables, values)):
        if variable.shape != np.shape(value):
            raise UserError(
                f"The {what} do not fit this network: number {position}, {variable.name!r}, has "
                f"shape {variable.shape}, but the given one has {np.shape(value)}."
            )
    if len(variables) != len(values):
        raise UserError(
            f"The {what} do not fit this network: it has {len(variables)}, not {len(values)}."
        )
    for variable, value in zip(variables, values):
        variable.assign(value)
