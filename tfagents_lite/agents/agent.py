"""An agent: an algorithm with all that it needs to act, learn and be stored."""

import contextlib
import dataclasses
import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfagents_lite.agents import serialization
from tfagents_lite.agents.tf_checkpoint import CheckpointedState
from tfagents_lite.data.batch import SequenceBatch
from tfagents_lite.data.experience import Experience, to_batch
from tfagents_lite.data.replay.buffer import ReplayBuffer, Sample
from tfagents_lite.errors import UserError, check_count
from tfagents_lite.learners.agent_core import AgentCore, AgentSpec
from tfagents_lite.learners.factory import make_learner
from tfagents_lite.learners.learner import Learner, TrainResult
from tfagents_lite.learners.off_policy import OffPolicyLearner
from tfagents_lite.learners.offline_data import check_rewards
from tfagents_lite.networks.preprocessor import PreprocessingOptions
from tfagents_lite.networks.user_modules import Factory, check_factory
from tfagents_lite.parts.algorithm import Algorithm, Replay
from tfagents_lite.parts.schedule import Counters, Schedule
from tfagents_lite.policies.policy import NetworkPolicy
from tfagents_lite.runtime.modules import PlainModule, set_checkpointed
from tfagents_lite.settings.configs import FACTORIES
from tfagents_lite.settings.defaults import NO_RUN, RunFacts
from tfagents_lite.settings.resolution import (
    given_settings,
    resolve,
    settings_of_run,
    stored_settings,
)
from tfagents_lite.specs.interface import Interface
from tfagents_lite.specs.spaces import from_description
from tfagents_lite.storage import archive, run_layout
from tfagents_lite.storage.paths import PathLike, local_path
from tfagents_lite.transforms.goal_functions import goal_rewards
from tfagents_lite.transforms.transform import Transform, apply_transforms


class Agent(PlainModule):
    """Makes an agent of an algorithm. `agent.policy` acts, and `tfl.train` trains it.

    Args:
        algorithm: A subclass of `Algorithm`.
        observation_space: A Gymnasium space, or a nest of specs.
        action_space: The same.
        config: The algorithm's config, or a dict of settings. Unset: the defaults.
        network: A function that returns a new encoder, on which the toolkit puts its outputs.
        q_network: A function that returns a new custom Q-network.
        actor_network: A function that returns a new custom actor.
        critic_network: A function that returns a new custom critic.
        cell: A function that returns a new Keras RNN cell, as the memory.
        optimizer: A function that returns a new Keras optimizer, in place of Adam.
        transforms: Functions or `Transform`s that change each batch before it is learned from.
        seed: Seeds the weights and the updates, and by default a run's environments.
        state_space: The space of the environment's `state()`, for PPO's critic or a mixer to read.
    """

    def __init__(
        self,
        algorithm: type[Algorithm],
        observation_space: Any,
        action_space: Any,
        config: Any = None,
        *,
        network: Factory | None = None,
        q_network: Factory | None = None,
        actor_network: Factory | None = None,
        critic_network: Factory | None = None,
        cell: Factory | None = None,
        optimizer: Factory | None = None,
        transforms: Iterable[Transform] = (),
        seed: int = 0,
        state_space: Any = None,
    ) -> None:
        if not isinstance(algorithm, type) or not issubclass(algorithm, Algorithm):
            raise UserError(f"Agent takes a subclass of Algorithm first, not {algorithm!r:.60}.")
        super().__init__(name=algorithm.__name__)
        self._given = given_settings(algorithm.config_type, config, algorithm.__name__)
        self.seed = check_count("seed", seed, 0)
        given = (network, cell, optimizer, q_network, actor_network, critic_network)
        self.factories = dict(zip(FACTORIES, given, strict=True))
        for name, factory in self.factories.items():
            check_factory(name, factory)
        self.interface = Interface(observation_space, action_space, state_space)
        self._build(algorithm, self._resolve(algorithm, {}), transforms)
        self.policy = NetworkPolicy(self.agent_core)

    def _resolve(
        self, algorithm: type[Algorithm], kept: Mapping[str, Any], run: RunFacts = NO_RUN
    ) -> Any:
        """What the user gave comes first, then what is kept, then the defaults."""
        factories = [name for name, factory in self.factories.items() if factory]
        return resolve(
            algorithm.config_type, {**kept, **self._given}, self.interface, factories, run
        )

    def _build(self, algorithm: type[Algorithm], config: Any, transforms: Any) -> None:
        self.interface = self.interface.with_dependencies(config.depends_on)
        preprocessing = PreprocessingOptions(
            config.normalize_custom_inputs, keep_ids=True, unit_free=True
        )
        spec = AgentSpec(
            algorithm, self.interface, config, self.factories, self.seed, preprocessing
        )
        self.agent_core = agent_core = AgentCore(spec, transforms)
        agent_core.given = self._given
        # Another thread's snapshot may be reading the weights.
        self._weights_lock = agent_core.graph.weights.lock
        self._learner = make_learner(agent_core)
        self._custom_loop_learner: Learner | None = None
        statistics = [variable for variable in agent_core.variables if not variable.trainable]
        self._for_outer_modules = (*agent_core.trainable_variables(), *statistics)
        # A flat list, since `tf.train.Checkpoint` would miss Keras 3 layers in lists and dicts.
        stored = [
            *agent_core.variables,
            *serialization.optimizer_variables(agent_core),
            CheckpointedState(agent_core),
        ]
        set_checkpointed(self, stored)

    @property
    def config(self) -> Any:
        """Its settings, all resolved. Those that follow from the run are set as it starts."""
        return self.agent_core.spec.config

    @property
    def algorithm(self) -> Algorithm:
        """The algorithm's own object, with its networks and variables."""
        return self.agent_core.algorithm

    @property
    def networks(self) -> Mapping[str, Any]:
        """The user's live models by role: "q", "actor", "critic", "critic_2" and so on."""
        return dict(self.agent_core.built.users_models)

    @property
    def transforms(self) -> list[Transform]:
        """The transforms that the user gave."""
        return self.agent_core.users_transforms

    @property
    def counters(self) -> Counters:
        """Its `steps` and `gradient_steps` so far."""
        return self.agent_core.counters

    @property
    def steps(self) -> int:
        """The environment steps that the policy has explored. Schedules follow these."""
        return self.counters.steps

    @property
    def replay(self) -> ReplayBuffer:
        """The replay buffer that `tfl.train` fills, if the algorithm is off-policy."""
        if not isinstance(self._learner, OffPolicyLearner):
            raise AttributeError(f"{self.name} learns from rollouts, and has no replay buffer.")
        return self._learner.replay

    @property
    def variables(self) -> tuple[tf.Variable, ...]:
        """The variables of the normalizer, the networks and their targets, in creation order."""
        return self.agent_core.variables

    @property
    def trainable_variables(self) -> tuple[tf.Variable, ...]:
        """The variables that its optimizers update."""
        return self.agent_core.trainable_variables()

    def train(self, experience: Sample | SequenceBatch | Experience) -> TrainResult:
        """Runs one update: all epochs on a rollout, or else one gradient step.

        Args:
            experience: What a collector or `replay.sample` returned, or an `Experience`. All but
                a sample pass through the transforms first.
        """
        if self.agent_core.cost_penalty:
            raise UserError(
                "cost_limits needs tfl.train, which measures what the greedy policy costs. In a "
                "loop of your own, subtract the costs from the rewards."
            )
        if isinstance(experience, SequenceBatch):
            check_rewards(self.agent_core, experience.rewards)
        elif isinstance(experience, Sample) and experience.replay.has_missing_rewards:
            check_rewards(self.agent_core, experience.replay.read(experience.ids).reward)
        with self._weights_lock:
            self._custom_loop_learner = (
                self._custom_loop_learner or self._make_custom_loop_learner()
            )
            return self._custom_loop_learner.train(experience)

    def _make_custom_loop_learner(self) -> Learner:
        """A custom loop's steps may come from any policy, so `n_step` defaults to 1 there."""
        feed = self.agent_core.feed
        follows_run = "n_step" in settings_of_run(self.config) - self._given.keys()
        if not isinstance(feed, Replay) or not follows_run or feed.settings.n_step == 1:
            return self._learner
        settings = dataclasses.replace(feed.settings, n_step=1)
        return OffPolicyLearner(self.agent_core, dataclasses.replace(feed, settings=settings))

    def transform(self, batch: SequenceBatch | Experience, env: Any = None) -> SequenceBatch:
        """Applies `hindsight` and the agent's transforms, for a loop that fills its own buffer.

        Args:
            batch: Newly collected steps.
            env: For `hindsight`, an environment with `compute_reward`.
        """
        if isinstance(batch, Experience):
            batch = to_batch(batch, self.interface)
        reward_function = None if env is None else functools.partial(goal_rewards, env)
        with self.agent_core.using_goal_rewards(reward_function):
            return apply_transforms(self.agent_core.transforms, batch)

    def get_weights(self) -> list[np.ndarray]:
        """Returns the values of `variables`."""
        return serialization.read(self.variables)

    def set_weights(self, weights: Sequence[np.ndarray]) -> None:
        """Assigns to `variables`.

        Args:
            weights: What `get_weights` returned, for the same networks.
        """
        serialization.assign(self.variables, weights, "weights")

    def sync_targets(self) -> None:
        """Copies the online networks into their targets now."""
        for target in self.agent_core.built.targets:
            target.update()

    def save(self, directory: PathLike) -> None:
        """Writes the weights, optimizer and counters for `tfl.load`.

        Args:
            directory: The folder to hold `agent.zip`.
        """
        path = local_path(directory, "The folder to save in") / run_layout.AGENT_FILE
        archive.write(path, {"agents": {"": self.state()}})

    # The rest is what a run asks of its agents.

    @property
    def is_on_policy(self) -> bool:
        return not self.agent_core.replays

    @property
    def has_stopped_learning(self) -> bool:
        return self.agent_core.has_stopped_learning(Schedule(self.steps, self.counters.rate_length))

    @property
    def replay_learner(self) -> OffPolicyLearner:
        assert isinstance(self._learner, OffPolicyLearner)
        return self._learner

    @property
    def compilations(self) -> int:
        programs = (*self.agent_core.programs, self.agent_core.graph.compiled)
        return sum(program.compilations for program in programs)

    def unused_settings(self) -> list[str]:
        """The rates that the user gave, though their own optimizer has one."""
        if not self.factories["optimizer"]:
            return []
        names = ("learning_rate", "final_learning_rate")
        others = {name: value for name, value in self._given.items() if name not in names}
        config_type = self.agent_core.spec.algorithm.config_type
        usual = resolve(config_type, others, self.interface, ["optimizer"])
        return [n for n in names if self._given.get(n) not in (None, getattr(usual, n))]

    def mark_inherited(self, names: Iterable[str]) -> None:
        """Notes that a file or a warm start gave these, so that a resumed run's own come first."""
        for name in names:
            del self._given[name]

    @contextlib.contextmanager
    def resolving_settings(self, stored: dict[str, Any] | None, run: RunFacts) -> Iterator[None]:
        """Resolves its unset settings for a run. An error inside the block undoes that.

        `stored` is its description in the checkpoint that the run resumes.
        """
        agent_core, algorithm = self.agent_core, self.agent_core.spec.algorithm
        parts = (self, self.policy, agent_core, agent_core.algorithm)
        before, preprocessing = (
            [dict(vars(part)) for part in parts],
            agent_core.preprocessor.options,
        )
        try:
            if stored and stored["kind"] == serialization.kind_of(algorithm):
                self._resolve_as_stored(stored)
            elif not stored:
                self._resolve_for_run(run)
            yield
        except BaseException:
            for part, attributes in zip(parts, before):
                vars(part).update(attributes)
            agent_core.set_preprocessing(preprocessing)
            raise

    def _resolve_as_stored(self, stored: dict[str, Any]) -> None:
        algorithm = self.agent_core.spec.algorithm
        self.interface = self.interface.as_in_run(from_description(stored["observation"]))
        config = self._resolve(algorithm, stored_settings(algorithm.config_type, stored))
        shapes_differ = self._changed_in(config) - settings_of_run(config)
        if shapes_differ or self.interface is not self.agent_core.interface:
            self._build(algorithm, config, self.transforms)
            vars(self.policy).update(vars(NetworkPolicy(self.agent_core)))  # Users may hold it.
        else:
            self._take_run_settings(config)
        self.agent_core.set_preprocessing(serialization.preprocessing_of(stored))

    def _resolve_for_run(self, run: RunFacts) -> None:
        """The first online run fixes its defaults. `n_step` must suit each run's data."""
        free = settings_of_run(self.config)
        if self.steps or (not self.is_on_policy and self.replay_learner.holds_steps):
            free &= {"n_step"}
        if free:
            names = [field.name for field in dataclasses.fields(self.config) if field.init]
            kept = {name: getattr(self.config, name) for name in names if name not in free}
            self._take_run_settings(self._resolve(self.agent_core.spec.algorithm, kept, run))

    def _changed_in(self, config: Any) -> set[str]:
        names = [field.name for field in dataclasses.fields(config)]
        return {name for name in names if getattr(config, name) != getattr(self.config, name)}

    def _take_run_settings(self, config: Any) -> None:
        """The networks and any stored steps stay."""
        if not self._changed_in(config):
            return
        self.agent_core.set_run_settings(config)
        before, self._learner = self._learner, make_learner(self.agent_core)
        self._custom_loop_learner = None
        if isinstance(before, OffPolicyLearner) and before.holds_steps:
            self.replay_learner.replay = before.replay

    def begin(self, steps: int) -> None:
        # The first run fixes the schedules' length.
        self.counters.schedule_steps = self.counters.schedule_steps or self.steps + steps
        self.plan(steps)
        self._learner.begin()

    def plan(self, steps: int) -> None:
        """Stretches the learning rate's schedule over so many more steps, unless it was given."""
        if self.agent_core.settings.schedule_steps is None:
            counters = self.counters
            counters.rate_steps = max(counters.rate_length or 0, self.steps + steps)

    def count(self, steps: int) -> None:
        self.agent_core.count(steps)

    def exploration(self) -> float:
        return self.agent_core.exploration()

    def collection_length(self, num_envs: int) -> int:
        return self._learner.collection_length(num_envs)

    def learn(self, batch: SequenceBatch, steps: int, num_envs: int) -> list[TrainResult]:
        with self._weights_lock:
            return self._learner.learn(batch, steps, num_envs)

    def description(self) -> dict[str, Any]:
        return serialization.description(self.agent_core)

    def summary(self) -> dict[str, Any]:
        return serialization.summary(self.agent_core)

    def state(self) -> dict[str, Any]:
        return serialization.state(self.agent_core)

    def restore(self, state: dict[str, Any]) -> None:
        serialization.restore(self.agent_core, state)

    def held_steps(self) -> Any:
        return self._learner.held_steps()

    def restore_held_steps(self, state: Any) -> None:
        self._learner.restore_held_steps(state)
