"""Running means and variances, with the constants of TF-Agents."""

from typing import Any

import tensorflow as tf

from tfagents_lite.compat._src import common, tensor_specs
from tfagents_lite.compat._src.module import Module
from tfagents_lite.environments.tf_agents import nests


class StreamingTensorNormalizer(Module):
    """Standardizes values of the specs `tensor_spec` by all that `update` was given."""

    def __init__(self, tensor_spec: Any, scope: str = "normalize_tensor") -> None:
        super().__init__(scope)
        self._spec = tensor_specs.from_spec(tensor_spec)
        self._count = common.create_variable("count", dtype=tf.float64)
        self._moments = [
            common.create_variable("mean_and_variance", 0, [2, *spec.shape], tf.float64)
            for spec in nests.flatten(self._spec)
        ]

    def update(self, tensor: Any) -> None:
        """Takes in values with any outer axes (Chan et al. 1979)."""
        count = self._count.read_value()
        for moments, leaf in zip(self._moments, nests.flatten(tensor), strict=True):
            rows = tf.reshape(tf.cast(leaf, tf.float64), [-1, *moments.shape[1:]])
            total = count + tf.cast(tf.shape(rows)[0], tf.float64)
            old = count / total
            mean, variance = tf.unstack(moments)
            added_mean, added_variance = tf.nn.moments(rows, axes=[0])
            gap = added_mean - mean
            variance = old * variance + (1 - old) * (added_variance + old * tf.square(gap))
            moments.assign(tf.stack([mean + (1 - old) * gap, variance]))
        self._count.assign(total)

    def normalize(
        self,
        tensor: Any,
        clip_value: float = 5.0,
        center_mean: bool = True,
        variance_epsilon: float = 1e-3,
    ) -> Any:
        """Returns the standardized values, in their own dtypes. A `clip_value` of 0 is no limit."""

        def standardize(leaf: Any, moments: tf.Variable) -> tf.Tensor:
            leaf = tf.convert_to_tensor(leaf)
            dtype = tf.float64 if leaf.dtype == tf.float64 else tf.float32
            mean, variance = tf.unstack(tf.cast(moments, dtype))
            values = tf.cast(leaf, dtype) - mean if center_mean else tf.cast(leaf, dtype)
            values *= tf.math.rsqrt(variance + variance_epsilon)
            if clip_value > 0:
                values = tf.clip_by_value(values, -clip_value, clip_value)
            return tf.cast(values, leaf.dtype)

        return nests.pack(self._spec, map(standardize, nests.flatten(tensor), self._moments))

    def reset(self) -> None:
        for variable in (self._count, *self._moments):
            variable.assign(tf.zeros_like(variable))
