"""An agent's networks, optimizers and counters, without its replay buffer."""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfagents_lite.errors import UserError
from tfagents_lite.learners.policy_function import AlgorithmPolicyFunction
from tfagents_lite.networks.preprocessor import PreprocessingOptions, Preprocessor
from tfagents_lite.networks.tracking import held_by, shared_variable, with_torsos
from tfagents_lite.networks.user_modules import Factory
from tfagents_lite.parts.algorithm import Algorithm, Replay, Rollouts
from tfagents_lite.parts.builder import Builder
from tfagents_lite.parts.schedule import Counters, Schedule
from tfagents_lite.policies.acting_graph import ActingGraph, trace
from tfagents_lite.runtime import compile_cache, quiet
from tfagents_lite.runtime.compiled_function import CompiledFunction
from tfagents_lite.runtime.graphs import draws_statefully
from tfagents_lite.runtime.keras_versions import is_layer, is_variable
from tfagents_lite.runtime.seeding import seeded
from tfagents_lite.runtime.variable_watcher import unwatched
from tfagents_lite.settings.configs import AgentConfig
from tfagents_lite.specs import previous_step
from tfagents_lite.specs.frames import PolicySpec
from tfagents_lite.specs.interface import Interface
from tfagents_lite.transforms.cost_penalty import CostPenalty
from tfagents_lite.transforms.goal_functions import GoalRewardFunction
from tfagents_lite.transforms.hindsight import Hindsight
from tfagents_lite.transforms.novelty import NoveltyBonus
from tfagents_lite.transforms.transform import Transform, as_transforms


class AgentSpec(NamedTuple):
    """All that it takes to build an `AgentCore`, in this process or in a worker."""

    algorithm: type[Algorithm]
    interface: Interface
    config: Any
    factories: Mapping[str, Factory | None]
    seed: int
    preprocessing: PreprocessingOptions


class AgentCore:
    """An algorithm, built for some spaces, with its transforms and its acting graph.

    Policies refer to this and not to their agent, so a dropped agent frees its buffer at once.
    """

    def __init__(self, spec: AgentSpec, transforms: Any = ()) -> None:
        self.spec = spec
        self.name = spec.algorithm.__name__
        self.interface = spec.interface
        self.seed = spec.seed
        self.given: Collection[str] = ()  # The names of the settings that the user gave.
        self.settings = settings = AgentConfig.taken_from(spec.config)
        self.counters = Counters(schedule_steps=settings.schedule_steps)
        self.rng = np.random.default_rng(spec.seed)
        with seeded(spec.seed):
            self.preprocessor = Preprocessor(
                spec.interface,
                spec.preprocessing,
                settings.normalize_observations,
                settings.encode_observations,
                settings.scale_bytes,
                settings.normalize_bytes,
            )
            self._build()
        self.feed = self.algorithm.feed()
        if not isinstance(self.feed, Rollouts | Replay):
            raise UserError(
                f"{self.name}.feed must return Rollouts or a Replay, not {self.feed!r}."
            )
        self._check_all_is_used()
        self.users_transforms = as_transforms(transforms)
        self.feeds_transforms = as_transforms(self.feed.transforms)
        self.layers = [layer for network in self.built.networks for layer in network.layers]
        self.first_trainable = self._trainable = [layer.trainable for layer in self.layers]
        self._has_users_models = bool(self.built.users_models)
        self.programs: list[CompiledFunction] = []
        self._make_graph()
        self.hindsight = None
        self.cost_penalty = None
        if limits := settings.cost_limits:
            self.cost_penalty = CostPenalty(limits, is_on_policy=not self.replays)
        self.transforms: list[Transform] = [
            *self.users_transforms,
            *filter(None, [self.cost_penalty]),
            *self.feeds_transforms,
        ]
        if isinstance(self.feed, Replay) and (copies := self.feed.settings.hindsight):
            self.hindsight = Hindsight(copies, self.interface, self.policy_spec, self.seed)
            self.transforms.insert(0, self.hindsight)  # The others then change its copies too.
        compile_cache.fill(tf.__version__, tf.config.threading.get_intra_op_parallelism_threads())
        quiet.start_xla()

    def set_run_settings(self, config: Any) -> None:
        """Takes a config that differs only in settings that shape no network. The networks stay."""
        self.spec = self.spec._replace(config=config)
        self.settings = AgentConfig.taken_from(config)
        self.algorithm.config = config
        self.feed = dataclasses.replace(self.algorithm.feed(), transforms=self.feed.transforms)
        self.programs = []

    def _build(self) -> None:
        spec = self.spec
        builder = Builder(self.name, self.preprocessor, self.settings, spec.factories)
        # A subclass may leave out `super().__init__`, as users of `tf.Module` do.
        self.algorithm = spec.algorithm.__new__(spec.algorithm)
        Algorithm.__init__(self.algorithm, builder, spec.config)
        spec.algorithm.__init__(self.algorithm, builder, spec.config)
        self.built = built = builder.built
        self.variables = (
            *self.preprocessor.variables,
            *(v for n in built.networks for v in n.variables),
        )
        known = set(map(id, self.variables)) | {id(o.steps) for o in built.optimizers}
        for item in held_by(self.algorithm):
            if is_layer(item) or (is_variable(item) and id(item) not in known):
                raise UserError(
                    f"{self.name} holds {item.name!r}, which would be neither trained nor stored. "
                    "Make it with build.model or build.variable."
                )

    def _check_all_is_used(self) -> None:
        built, settings, factories = self.built, self.settings, self.spec.factories
        for name, factory in factories.items():
            if factory and name not in built.used_factories:
                used = [f"{key}=" for key in sorted(built.used_factories) if factories[key]]
                beside = f" beside {' and '.join(used)}" if used else ""
                raise UserError(f"{self.name} has no use for {name}={beside}.")
        if self.interface.central and not built.reads_central:
            raise UserError(f"{self.name} has no use for state_space. PPO and a mixer read it.")
        has_memory = "cell" in built.used_factories and (settings.memory or factories["cell"])
        if settings.feed_previous and not has_memory:
            raise UserError('feed_previous needs a memory. Set memory="lstm" or "gru".')
        if settings.point_at and (factories["network"] or "network" not in built.used_factories):
            raise UserError("point_at is for the default encoder. A network returns its elements.")
        if not settings.encode_observations and not any(
            factory for name, factory in factories.items() if name.endswith("network")
        ):
            raise UserError("encode_observations=False is for a network of your own.")

    def _make_graph(self) -> None:
        built, action = self.built, self.interface.action
        previous = previous_step.size(action) if self.settings.feed_previous else 0
        points = any(torso.module.points for torso in built.torsos)
        policy_spec = PolicySpec(built.memory_size + previous, self.settings.feed_previous, points)
        explores = type(self.algorithm).exploration is not Algorithm.exploration
        self.policy_function = policy_function = AlgorithmPolicyFunction(
            self.algorithm,
            self.preprocessor,
            built.torsos,
            policy_spec,
            explores or self.replays,
            built.mixed_slots,
        )
        traced = trace(policy_function, 1)
        draws = policy_function.has_drawn or draws_statefully(traced)
        self.policy_spec = policy_function.policy_spec = policy_spec._replace(
            draws=draws,
            noise_color=getattr(self.feed, "noise_color", 0.0),
            extras=policy_function.extra_shapes,
            takes_sequences=any(torso.module.takes_sequences for torso in built.torsos),
        )
        known = set(map(id, self.variables))
        for variable in traced.graph.variables:
            if id(variable) not in known:
                raise shared_variable(variable)
        read = set(map(id, traced.graph.variables))
        acting = [n for n in built.networks if any(id(v) in read for v in n.variables)]
        needed = with_torsos(acting)
        ordered = dict.fromkeys([*(torso for torso in built.torsos if torso in needed), *needed])
        variables = [
            *self.preprocessor.acting_variables,
            *(v for n in ordered for v in n.variables),
        ]
        rebuild = functools.partial(_graph_builder, self.spec, self.preprocessor)
        self.graph = ActingGraph(policy_function, variables, self.settings.acting, rebuild)

    @property
    def replays(self) -> bool:
        return isinstance(self.feed, Replay)

    @property
    def cost_limits(self) -> dict[str, float]:
        return self.settings.cost_limits or {}

    @property
    def unroll_length(self) -> int | None:
        """The length of training sequences, or None if minibatches hold single steps."""
        has_sequences = self.policy_spec.memory_size or self.feed.sequences
        return self.settings.sequence_length if has_sequences else None

    @property
    def seeks_rare_rewards(self) -> bool:
        return any(isinstance(item, Hindsight | NoveltyBonus) for item in self.transforms)

    @property
    def reward_scale(self) -> float:
        with tf.init_scope(), unwatched():  # An export reads it while tracing.
            unit = float(self.built.reward_scale.unit()) if self.built.reward_scale else 1.0
        return unit * math.prod(transform.reward_scale for transform in self.transforms)

    @property
    def saw_masks(self) -> bool:
        return self.counters.saw_masks

    def count(self, steps: int) -> None:
        self.counters.steps += steps

    @contextlib.contextmanager
    def using_goal_rewards(self, reward_function: GoalRewardFunction | None) -> Iterator[None]:
        """Lets hindsight call an environment's `compute_reward`, if there are both."""
        hindsight = self.hindsight
        if not hindsight or not reward_function:
            yield
            return
        before, hindsight.reward_function = hindsight.reward_function, reward_function
        try:
            yield
        finally:
            hindsight.reward_function = before

    def exploration(self) -> float:
        counters, feed = self.counters, self.feed
        if isinstance(feed, Replay):
            is_warming_up = counters.steps < feed.settings.warmup_steps
            # A policy that has something to keep plays from the start.
            has_skill = counters.gradient_steps or counters.is_pretrained or self.built.actor_delay
            if is_warming_up and not has_skill:
                return 1.0
        return self.algorithm.exploration(counters.schedule)

    def has_stopped_learning(self, schedule: Schedule) -> bool:
        rate = schedule.linear(self.settings.learning_rate, self.settings.final_learning_rate)
        return not self.spec.factories["optimizer"] and rate == 0

    def compile(self, function: Any) -> CompiledFunction:
        """Compiles a function of frames, which is traced again when the networks change."""
        self.programs.append(CompiledFunction(function, self.preprocessor.group_leaves))
        return self.programs[-1]

    def set_preprocessing(self, preprocessing: PreprocessingOptions) -> None:
        if preprocessing != self.preprocessor.options:
            self.preprocessor.options = preprocessing
            self.graph.forget()
            self.forget_programs()

    def follow_layers(self) -> None:
        """Notices layers that the user has frozen or unfrozen."""
        if not self._has_users_models:
            return
        trainable = [layer.trainable for layer in self.layers]
        if trainable != self._trainable:
            self._trainable = trainable
            for optimizer in self.built.optimizers:
                optimizer.follow_layers()
            self.forget_programs()

    def forget_programs(self) -> None:
        for program in self.programs:
            program.forget()

    def trainable_variables(self) -> tuple[tf.Variable, ...]:
        learned = [v for optimizer in self.built.optimizers for v in optimizer.trainable_variables]
        return tuple({id(variable): variable for variable in learned}.values())


def _graph_builder(spec: AgentSpec, preprocessor: Preprocessor) -> Any:
    """A worker only acts, so it needs neither the user's optimizer nor their transforms."""
    factories = {**spec.factories, "optimizer": None}
    return functools.partial(
        _graph_of, spec._replace(factories=factories, preprocessing=preprocessor.options)
    )


def _graph_of(spec: AgentSpec) -> ActingGraph:
    return AgentCore(spec).graph
