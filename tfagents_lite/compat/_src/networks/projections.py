"""The last layers of an actor, which turn features into the distribution of one action leaf."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
import tf_keras

from tfagents_lite import UserError
from tfagents_lite.compat._src import common, distributions, nest_utils, tensor_specs
from tfagents_lite.compat._src.arguments import refuse
from tfagents_lite.compat._src.networks.encoding import dense
from tfagents_lite.compat._src.networks.network import Network
from tfagents_lite.compat._src.networks.q_networks import count_options
from tfagents_lite.environments.tf_agents import array_spec

Transform = Callable[[tf.Tensor], tf.Tensor] | None


def tanh_squash_to_spec(inputs: tf.Tensor, spec: Any) -> tf.Tensor:
    """Maps any numbers into the bounds of `spec`."""
    middle, radius = common.spec_means_and_magnitudes(_bounded(spec))
    return middle + radius * tf.tanh(inputs)


def _bounded(spec: Any) -> Any:
    if not array_spec.is_bounded(spec) or not np.isfinite([spec.minimum + spec.maximum]).all():
        raise UserError(f"A continuous action needs finite bounds here, but its spec is {spec}.")
    return spec


def _scaled(factor: float, seed: int | None = None) -> Any:
    return tf_keras.initializers.VarianceScaling(factor, seed=seed)


def _project(layer: Any, inputs: tf.Tensor, outer_rank: int, shape: Any) -> tf.Tensor:
    return nest_utils.reshape_inner(
        layer(inputs if outer_rank else inputs[None]), outer_rank, shape
    )


def legal_options(spec: Any) -> np.ndarray | None:
    """If the entries of a discrete action have different ranges, which options each has."""
    counts = np.broadcast_to(spec.maximum.astype(np.int64) - spec.minimum + 1, spec.shape)
    return None if np.ptp(counts) == 0 else np.arange(counts.max()) < counts[..., None]


def categorical(logits: tf.Tensor, spec: Any, mask: Any = None) -> distributions.Categorical:
    """The distribution of a discrete leaf. A mask without the leaf's own axes holds for all."""
    if mask is not None:
        mask = tf.convert_to_tensor(mask)
        if len(spec.shape) and 1 < mask.shape.rank < logits.shape.rank:
            mask = mask[..., None, :]
    logits = distributions.masked(distributions.masked(logits, mask), legal_options(spec))
    return distributions.Categorical(logits, dtype=spec.dtype, start=spec.minimum)


class CategoricalProjectionNetwork(Network):
    """Gives a `Categorical`. `logits_init_output_factor` scales the first weights' variance."""

    def __init__(
        self,
        sample_spec: Any,
        logits_init_output_factor: float = 0.1,
        name: str = "CategoricalProjectionNetwork",
    ) -> None:
        super().__init__(name=name)
        self._spec = tensor_specs.from_spec(sample_spec)
        self._shape = (*self._spec.shape, count_options(self._spec))
        self._logits = dense(math.prod(self._shape), _scaled(logits_init_output_factor))

    def call(self, inputs: tf.Tensor, outer_rank: int, *, mask: Any = None) -> tuple[Any, Any]:
        logits = _project(self._logits, inputs, outer_rank, self._shape)
        return categorical(logits, self._spec, mask), ()


class NormalProjectionNetwork(Network):
    """Gives a Gaussian.

    Args:
        init_means_output_factor: Scales the variance of the first weights.
        std_bias_initializer_value: The first standard deviation, before `std_transform`.
        mean_transform: A function of the mean and the spec.
        state_dependent_std: Computes the standard deviation from the features.
        scale_distribution: Squashes samples into the bounds, in place of `mean_transform`.
    """

    def __init__(
        self,
        sample_spec: Any,
        activation_fn: Any = None,
        init_means_output_factor: float = 0.1,
        std_bias_initializer_value: float = 0.0,
        mean_transform: Callable[[tf.Tensor, Any], tf.Tensor] | None = tanh_squash_to_spec,
        std_transform: Transform = tf.nn.softplus,
        state_dependent_std: bool = False,
        scale_distribution: bool = False,
        seed: int | None = None,
        seed_stream_class: None = None,
        name: str = "NormalProjectionNetwork",
    ) -> None:
        super().__init__(name=name)
        refuse(self, "seed_stream_class", seed_stream_class, "Pass seed alone.")
        self._spec = spec = tensor_specs.from_spec(sample_spec)
        self._mean_transform = None if scale_distribution else mean_transform
        self._std_transform = std_transform or tf.identity
        self._is_squashed = scale_distribution
        width = spec.shape.num_elements()
        self._mean = dense(width, _scaled(init_means_output_factor, seed), activation_fn)
        self._first_std = tf_keras.initializers.Constant(std_bias_initializer_value)
        self._std = None
        if state_dependent_std:
            kernel = _scaled(init_means_output_factor, tensor_specs.leaf_seed(seed, 1))
            self._std = dense(width, kernel, activation_fn, bias_initializer=self._first_std)

    def call(self, inputs: tf.Tensor, outer_rank: int) -> tuple[Any, Any]:
        spec = self._spec
        mean = _project(self._mean, inputs, outer_rank, spec.shape)
        if self._mean_transform:
            mean = self._mean_transform(mean, spec)
        if self._std is None:
            with tf.init_scope():
                self._std = self.add_weight("std_bias", spec.shape, initializer=self._first_std)
        is_layer = callable(self._std)
        std = _project(self._std, inputs, outer_rank, spec.shape) if is_layer else self._std
        mean, std = tf.cast(mean, spec.dtype), self._std_transform(tf.convert_to_tensor(std))
        if self._is_squashed:
            return distributions.SquashedNormal(mean, std, _bounded(spec)), ()
        return distributions.Normal(mean, std, is_vector=spec.shape.rank > 0), ()


class TanhNormalProjectionNetwork(Network):
    """Gives a Gaussian that is squashed into the bounds, as SAC needs."""

    def __init__(
        self,
        sample_spec: Any,
        activation_fn: Any = None,
        std_transform: Transform = tf.exp,
        name: str = "TanhNormalProjectionNetwork",
    ) -> None:
        super().__init__(name=name)
        self._spec = _bounded(tensor_specs.from_spec(sample_spec))
        self._std_transform = std_transform or tf.identity
        self._both = dense(2 * self._spec.shape.num_elements(), "glorot_uniform", activation_fn)

    def call(self, inputs: tf.Tensor, outer_rank: int) -> tuple[Any, Any]:
        both = _project(self._both, inputs, outer_rank, (2, *self._spec.shape))
        mean, std = tf.unstack(tf.cast(both, self._spec.dtype), axis=outer_rank)
        return distributions.SquashedNormal(mean, self._std_transform(std), self._spec), ()
