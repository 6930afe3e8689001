"""The base classes of agents."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from tfagents_lite import UserError, parts
from tfagents_lite.compat._src import common, nest_utils, tensor_specs
from tfagents_lite.compat._src.agents import optimizers
from tfagents_lite.compat._src.module import Module
from tfagents_lite.compat._src.networks.layers import unique
from tfagents_lite.compat._src.networks.network import Network, variables_within
from tfagents_lite.compat._src.policies.base import TFPolicy
from tfagents_lite.compat._src.trajectories import Trajectory
from tfagents_lite.environments.tf_agents import TimeStep, nests


class LossInfo(NamedTuple):
    """The total loss, and its parts."""

    loss: Any
    extra: Any


class TFAgent(Module):
    """Define `_train(experience, weights)`, which returns a `LossInfo`.

    Args:
        train_sequence_length: The steps in each row of experience, or None for any number.
        num_outer_dims: The axes of experience before its specs' own: 2 for [batch, time].
        training_data_spec: The specs of experience, if they are not those of what is collected.
        debug_summaries: Writes histograms of the loss's ingredients.
        summarize_grads_and_vars: Writes histograms of gradients and variables.
        enable_summaries: Without it, no summary is written.
        train_step_counter: A variable that counts updates. By default, the global step.
    """

    def __init__(
        self,
        time_step_spec: TimeStep,
        action_spec: Any,
        policy: TFPolicy,
        collect_policy: TFPolicy,
        train_sequence_length: int | None,
        num_outer_dims: int = 2,
        training_data_spec: Any = None,
        debug_summaries: bool = False,
        summarize_grads_and_vars: bool = False,
        enable_summaries: bool = True,
        train_step_counter: tf.Variable | None = None,
    ) -> None:
        if "_name" not in vars(self):
            super().__init__()
        if train_step_counter is None:
            train_step_counter = parts.global_step()
        if not hasattr(train_step_counter, "assign_add"):
            raise UserError(f"train_step_counter takes a tf.Variable, not {train_step_counter!r}.")
        self._time_step_spec = tensor_specs.from_spec(time_step_spec)
        self._action_spec = tensor_specs.from_spec(action_spec)
        self._policy = policy
        self._collect_policy = collect_policy
        self._train_step_counter = train_step_counter
        self._training_data_spec = tensor_specs.from_spec(training_data_spec)
        self._num_outer_dims = num_outer_dims
        self.train_sequence_length = train_sequence_length
        self.summaries_enabled = enable_summaries
        self.debug_summaries = debug_summaries and enable_summaries
        self.summarize_grads_and_vars = summarize_grads_and_vars and enable_summaries

    time_step_spec = property(lambda self: self._time_step_spec)
    action_spec = property(lambda self: self._action_spec)
    policy = property(lambda self: self._policy)
    collect_policy = property(lambda self: self._collect_policy)
    train_step_counter = property(lambda self: self._train_step_counter)
    collect_data_spec = property(lambda self: self._collect_policy.collect_data_spec)
    training_data_spec = property(lambda self: self._training_data_spec or self.collect_data_spec)
    variables = property(lambda self: tuple(variables_within(self)))

    def initialize(self) -> None:
        """Copies the networks' weights to their targets."""
        self._initialize()

    def train(self, experience: Any, weights: Any = None, **kwargs: Any) -> LossInfo:
        """Learns from trajectories with the axes [batch, time]. `weights` scales their losses."""
        return self._train(experience=experience, weights=weights, **kwargs)

    def loss(
        self, experience: Any, weights: Any = None, training: bool = False, **kwargs: Any
    ) -> LossInfo:
        """The loss that `train` would descend, without an update."""
        return self._loss(experience=experience, weights=weights, training=training, **kwargs)

    def preprocess_sequence(self, experience: Any) -> Any:
        """Turns what was collected into what `train` takes."""
        return self._preprocess_sequence(experience)

    def _initialize(self) -> None:
        pass

    def _preprocess_sequence(self, experience: Any) -> Any:
        return experience

    def _train(self, experience: Any, weights: Any) -> LossInfo:
        raise NotImplementedError(f"{type(self).__name__} must define _train.")

    def _loss(self, experience: Any, weights: Any = None, training: bool = False) -> LossInfo:
        raise NotImplementedError(f"{type(self).__name__} computes its loss only in train.")

    def _checked(self, experience: Any) -> Trajectory:
        """Returns the experience as tensors of the specs' dtypes, if its shapes are right."""
        spec = self.training_data_spec
        if not hasattr(experience, "next_step_type"):
            raise UserError(
                f"train takes a Trajectory, but got a {type(experience).__name__}. A dataset gives "
                "pairs: `experience, _ = next(iterator)`."
            )
        given = Trajectory(*(getattr(experience, field) for field in Trajectory._fields))
        experience = nests.map_leaves(lambda like, leaf: tf.cast(leaf, like.dtype), spec, given)
        shape, length = experience.step_type.shape, self.train_sequence_length
        rank = nest_utils.get_outer_rank(experience, spec)
        if rank != self._num_outer_dims or not shape[1:2].is_compatible_with([length]):
            advice = f" Sample with num_steps={length}." if length else ""
            raise UserError(
                f"{type(self).__name__} trains on steps with the axes [batch, {length or 'time'}], "
                f"but got {shape}.{advice}"
            )
        return experience


class GradientAgent(TFAgent):
    """What the built-in agents share: a traced update, gradient steps and summaries."""

    def _use(
        self,
        roles: Mapping[str, tuple[Any, Sequence[tf.Variable]]],
        networks: Sequence[Network],
        gradient_clipping: float | None,
    ) -> None:
        """Takes each optimizer and its variables, by the name of the optimizer's argument."""
        self._networks = list(networks)
        self._gradient_clipping = gradient_clipping
        slots = []
        for name, (optimizer, _) in roles.items():
            served = [
                v for other, variables in roles.values() if other is optimizer for v in variables
            ]
            slots += optimizers.prepare(name, optimizer, served)
        self._optimizer_variables = unique(slots)
        is_plain = self._is_built_in() and not (
            self.debug_summaries or self.summarize_grads_and_vars
        )
        has_python = any(optimizers.has_python_rate(optimizer) for optimizer, _ in roles.values())
        self._update: Callable[..., LossInfo] = self._train
        if is_plain and not has_python and self.collect_policy._is_traceable:
            is_one_shape = self.train_sequence_length is not None
            self._update = parts.GraphFunction(self._train, jit=is_one_shape, or_eagerly=True)

    @property
    def trainable_variables(self) -> tuple[tf.Variable, ...]:
        return tuple(unique([v for network in self._networks for v in network.trainable_variables]))

    @tf.autograph.experimental.do_not_convert
    def train(self, experience: Any, weights: Any = None, **kwargs: Any) -> LossInfo:
        weights = None if weights is None else tf.cast(weights, tf.float32)
        info = self._update(experience, weights, **kwargs)
        loss = tf.debugging.check_numerics(info.loss, "The loss is infinite or NaN")
        if common.may_record_summaries():
            terms = {"total_loss": loss} | getattr(info.extra, "_asdict", dict)()
            for name, term in terms.items():
                if name.endswith("loss") and tf.is_tensor(term):
                    tf.summary.scalar(f"Losses/{name}", tf.reduce_mean(term), self._summary_step())
        return info._replace(loss=loss)

    def _minimize(
        self, compute: Callable[[], Any], optimizer: Any, variables: Sequence[tf.Variable]
    ) -> Any:
        """Takes one gradient step on what `compute` returns: a loss, or a `LossInfo`."""
        if not variables:
            raise UserError(f"{type(self).__name__} has no trainable variables to update.")
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(variables)
            result = compute()
        gradients = tape.gradient(getattr(result, "loss", result), variables)
        if self._gradient_clipping:
            gradients = self._clip(gradients, self._gradient_clipping)
        pairs = [pair for pair in zip(gradients, variables) if pair[0] is not None]
        for position, (gradient, variable) in enumerate(pairs * self.summarize_grads_and_vars):
            name = f"{position}_{variable.name.replace(':', '_')}"
            tf.summary.histogram(f"Variables/{name}", variable, self._summary_step())
            dense = tf.convert_to_tensor(gradient)
            tf.summary.histogram(f"Gradients/{name}", dense, self._summary_step())
        optimizer.apply_gradients(pairs)
        for network in self._networks:
            network.apply_constraints()
        return result

    def _clip(self, gradients: list[Any], limit: float) -> list[Any]:
        return optimizers.clip_each(gradients, limit)

    def _debug(self, **tensors: tf.Tensor) -> None:
        if self.debug_summaries:
            for name, tensor in tensors.items():
                tf.summary.histogram(f"Debug/{name}", tensor, self._summary_step())

    def _summary_step(self) -> tf.Tensor:
        return tf.cast(self.train_step_counter, tf.int64)


def sum_over_time(losses: tf.Tensor) -> tf.Tensor:
    """A recurrent agent's losses are [batch, time], and a row counts with all of its steps."""
    return tf.reduce_sum(losses, axis=1) if losses.shape.rank > 1 else losses
