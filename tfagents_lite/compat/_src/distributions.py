"""The toolkit's `ActionDistribution`, under the names and shapes of TensorFlow Probability.

Each of these is over one leaf of an action, and takes any number of batch axes.
"""

import copy
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import tensorflow as tf

from tfagents_lite import UserError, parts
from tfagents_lite.compat._src import nest_utils

_RULED_OUT = -1e30  # Programs mask with -inf, which would turn 0 * logit into NaN.


class Distribution:
    """The methods that policies and agents call. `parameters` holds the defining tensors."""

    parameters: dict[str, tf.Tensor]

    def sample(self, sample_shape: int | Sequence[int] = (), seed: int | None = None) -> tf.Tensor:
        """Draws values, with the axes `sample_shape` in front."""
        outer = np.atleast_1d(sample_shape).astype(int).tolist()
        if not outer:
            return self._sample(seed)
        tiled = {
            name: tf.broadcast_to(value, [*outer, *nest_utils.sizes(value, value.shape.rank)])
            for name, value in self.parameters.items()
        }
        return self.copy(**tiled)._sample(seed)

    def copy(self, **parameters: tf.Tensor) -> Self:
        """The same kind of distribution, with some other parameters."""
        other = copy.copy(self)
        other.parameters = self.parameters | parameters
        return other

    def prob(self, value: Any) -> tf.Tensor:
        return tf.exp(self.log_prob(value))

    def log_prob(self, value: Any) -> tf.Tensor:
        raise NotImplementedError

    def _sample(self, seed: int | None) -> tf.Tensor:
        raise NotImplementedError


class Deterministic(Distribution):
    """Always `loc`."""

    def __init__(self, loc: Any) -> None:
        self.parameters = {"loc": tf.convert_to_tensor(loc)}

    @property
    def loc(self) -> tf.Tensor:
        return self.parameters["loc"]

    def mode(self) -> tf.Tensor:
        return self.loc

    mean = mode

    def log_prob(self, value: Any) -> tf.Tensor:
        return tf.where(self.loc == value, 0.0, -np.inf)

    def entropy(self) -> tf.Tensor:
        return tf.zeros_like(self.loc, tf.float32)

    def _sample(self, seed: int | None) -> tf.Tensor:
        return self.loc


class Categorical(Distribution):
    """A choice along the last axis of `logits` or of `probs`, counted from `start`."""

    def __init__(
        self, logits: Any = None, probs: Any = None, dtype: Any = tf.int32, start: Any = 0
    ) -> None:
        if (logits is None) == (probs is None):
            raise UserError("Categorical takes either logits or probs.")
        logits = tf.math.log(probs) if logits is None else logits
        self.parameters = {"logits": tf.cast(logits, tf.float32)}
        self.dtype = tf.as_dtype(dtype)
        self._start = np.asarray(start, self.dtype.as_numpy_dtype)

    @property
    def logits(self) -> tf.Tensor:
        return self.parameters["logits"]

    def logits_parameter(self) -> tf.Tensor:
        return self.logits

    def probs_parameter(self) -> tf.Tensor:
        return tf.nn.softmax(self.logits)

    def mode(self) -> tf.Tensor:
        return self._action(self._rows().mode())

    def log_prob(self, value: Any) -> tf.Tensor:
        index = tf.broadcast_to(tf.cast(value, self.dtype) - self._start, self._batch_shape())
        return tf.reshape(self._rows().log_prob(tf.reshape(index, [-1])), self._batch_shape())

    def entropy(self) -> tf.Tensor:
        return tf.reshape(self._rows().entropy(), self._batch_shape())

    def kl_divergence(self, other: "Categorical") -> tf.Tensor:
        return tf.reshape(self._rows().kl_divergence(other._rows()), self._batch_shape())

    def _sample(self, seed: int | None) -> tf.Tensor:
        uniform = tf.random.uniform(tf.shape(self.logits), 1e-20, seed=seed)
        gumbel = tf.reshape(-tf.math.log(-tf.math.log(uniform)), [-1, self.logits.shape[-1]])
        return self._action(self._rows().sample(parts.Noise(gumbel, 0.0, 0.0, 0.0)))

    def _rows(self) -> parts.ActionDistribution:
        rows = tf.reshape(self.logits, [-1, self.logits.shape[-1]])
        return parts.ActionDistribution.from_logits(tf.maximum(rows, _RULED_OUT))

    def _batch_shape(self) -> Any:
        return nest_utils.sizes(self.logits, self.logits.shape.rank - 1) or tf.zeros(0, tf.int32)

    def _action(self, rows: tf.Tensor) -> tf.Tensor:
        return tf.cast(tf.reshape(rows, self._batch_shape()), self.dtype) + self._start


class Normal(Distribution):
    """Independent Gaussians. With `is_vector`, the last axis is one event and is summed over."""

    _is_squashed = False

    def __init__(self, loc: Any, scale: Any, is_vector: bool = False) -> None:
        loc = tf.convert_to_tensor(loc, dtype_hint=tf.float32)
        self.parameters = {"loc": loc, "scale": tf.cast(scale, loc.dtype) + tf.zeros_like(loc)}
        self.dtype = loc.dtype
        self._is_vector = is_vector

    @property
    def loc(self) -> tf.Tensor:
        return self.parameters["loc"]

    @property
    def scale(self) -> tf.Tensor:
        return self.parameters["scale"]

    def mode(self) -> tf.Tensor:
        return self._action(self._rows().mode())

    def mean(self) -> tf.Tensor:
        return self.mode()

    def stddev(self) -> tf.Tensor:
        return self.scale

    def log_prob(self, value: Any) -> tf.Tensor:
        value = tf.cast(value, self.dtype) + tf.zeros_like(self.loc)
        return self._per_event(self._rows().log_prob(self._as_rows(value)))

    def entropy(self) -> tf.Tensor:
        return self._per_event(self._rows().entropy())

    def kl_divergence(self, other: "Normal") -> tf.Tensor:
        return self._per_event(self._rows().kl_divergence(other._rows()))

    def _sample(self, seed: int | None) -> tf.Tensor:
        return self._action(self._rows().sample(self._noise(seed)))

    def _noise(self, seed: int | None) -> parts.Noise:
        normal = tf.random.normal(tf.shape(self.loc), seed=seed)
        return parts.Noise(0.0, self._as_rows(normal), 0.0, 0.0)

    def _rows(self) -> parts.ActionDistribution:
        log_std = tf.math.log(self._as_rows(self.scale))
        mean = self._as_rows(self.loc)
        return parts.ActionDistribution.from_normal(mean, log_std, squashed=self._is_squashed)

    def _as_rows(self, values: tf.Tensor) -> tf.Tensor:
        width = self.loc.shape[-1] if self._is_vector else 1
        return tf.reshape(tf.cast(values, tf.float32), [-1, width])

    def _action(self, rows: tf.Tensor) -> tf.Tensor:
        return tf.cast(tf.reshape(rows, tf.shape(self.loc)), self.dtype)

    def _per_event(self, rows: tf.Tensor) -> tf.Tensor:
        return tf.reshape(rows, tf.shape(self.loc[..., 0] if self._is_vector else self.loc))


class SquashedNormal(Normal):
    """Gaussians passed through tanh, and stretched to the bounds of `spec`.

    `mode`, `mean` and `stddev` are the Gaussian's, carried through the same map.
    """

    _is_squashed = True

    def __init__(self, loc: Any, scale: Any, spec: Any) -> None:
        super().__init__(loc, scale, is_vector=len(spec.shape) > 0)
        low, high = (np.broadcast_to(bound, spec.shape) for bound in (spec.minimum, spec.maximum))
        self._middle, self._radius = high / 2 + low / 2, high / 2 - low / 2
        logs = np.log(self._radius).astype(np.float32)
        self._log_stretch = logs.sum(-1) if self._is_vector else logs
        self._drawn: tuple[Any, Any, Any] = (None, None, None)

    def stddev(self) -> tf.Tensor:
        return self._action(tf.tanh(self.scale))

    def log_prob(self, value: Any) -> tf.Tensor:
        parameters, sample, noise = self._drawn
        if value is sample and parameters is self.parameters:
            # Where tanh has saturated, only the noise still tells the density and its gradient.
            return self._per_event(-self._rows().number_entropy(noise)) - self._log_stretch
        unit = (tf.cast(value, self.dtype) - self._middle) / self._radius
        return super().log_prob(unit) - self._log_stretch

    def entropy(self) -> tf.Tensor:
        raise NotImplementedError("A squashed Gaussian has no exact entropy.")

    def _sample(self, seed: int | None) -> tf.Tensor:
        noise = self._noise(seed)
        sample = self._action(self._rows().sample(noise))
        self._drawn = (self.parameters, sample, noise)
        return sample

    def _action(self, rows: tf.Tensor) -> tf.Tensor:
        return super()._action(rows) * self._radius + self._middle


def masked(logits: tf.Tensor, mask: Any) -> tf.Tensor:
    """Rules out the choices where `mask` is zero."""
    return logits if mask is None else tf.where(tf.cast(mask, tf.bool), logits, logits.dtype.min)


def as_distribution(output: Any) -> Any:
    """A network may return actions in place of distributions."""
    return output if hasattr(output, "sample") else Deterministic(output)


def tensor_parameters(distribution: Any) -> dict[str, tf.Tensor]:
    """The tensors from which `copy` rebuilds one of ours, or one of TensorFlow Probability's."""
    given = getattr(distribution, "parameters", {})
    tensors = {name: value for name, value in given.items() if tf.is_tensor(value)}
    is_nested = any(hasattr(value, "sample") for value in given.values())
    if is_nested or not tensors or isinstance(distribution, Deterministic):
        raise UserError(
            f"PPO cannot store the parameters of a {type(distribution).__name__}. Have actor_net "
            "return a Categorical, a Normal or a MultivariateNormalDiag."
        )
    return tensors
