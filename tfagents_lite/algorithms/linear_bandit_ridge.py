"""The linear bandit's reward model: Bayesian ridge regression from running sums."""

import math

import numpy as np
import tensorflow as tf

from tfagents_lite import UserError, parts

MAX_SUMS = 2**23  # Of one discrete action. Each update inverts them.
TINY = 1e-30


class Ridge(tf.Module):
    """The rewards of one discrete action: a model for each arm, or one for arms with features.

    With A = P + sum of x x', the weights are A^-1 (P prior + sum of x r), and the standard
    error of the mean reward at x is sqrt(x' A^-1 x) times the rewards' std. P is `ridge` times the
    identity: for the raw features, or, given their `context_size`, for standardized ones.
    """

    def __init__(
        self,
        build: parts.Builder,
        features: tf.Tensor,
        arms: int,
        ridge: float,
        context_size: int | None,
    ) -> None:
        super().__init__()
        self.arms = arms
        self.ridge = ridge
        self.context_size = context_size
        self.size = size = features.shape[2]
        self.models = models = arms // features.shape[1]
        if models * size**2 > MAX_SUMS:
            raise UserError(
                f"{models} linear models of {size:,} features are too large. Make fewer features, "
                "with hidden=(64,), a network= or interactions=False."
            )

        def state(value: np.ndarray, name: str, dtype: type = np.float32) -> tf.Variable:
            return build.variable(value, name, trainable=False, dtype=dtype)

        self.gram = state(np.zeros((models, size, size)), "gram", np.float64)
        self.moment = state(np.zeros((models, size)), "moment", np.float64)
        # What acting needs of those, laid out for one product each.
        self.weights = state(np.zeros((size, models)), "weights")
        self.root = state(np.tile(np.eye(size), models) / math.sqrt(ridge), "root")
        # The last layer of a network, for standardized rewards. Without a network it stays 0.
        self.layer = build.variable(np.zeros((size, models)), "layer")

    def predict(self, features: tf.Tensor, weights: tf.Variable) -> tf.Tensor:
        return tf.reshape(tf.reshape(features, (-1, self.size)) @ weights, (-1, self.arms))

    def std(self, features: tf.Tensor) -> tf.Tensor:
        whitened = tf.reshape(features, (-1, self.size)) @ self.root
        squares = tf.reshape(tf.square(whitened), (-1, self.arms, self.size))
        return tf.sqrt(tf.reduce_sum(squares, axis=2))

    def add(
        self,
        features: tf.Tensor,
        taken: tf.Tensor,
        reward: tf.Tensor,
        weight: tf.Tensor,
        kept: tf.Tensor,
    ) -> None:
        """Adds weighted rounds to the share `kept` of the sums so far."""
        if self.models == 1:
            x = tf.reduce_sum(features * taken[..., None], axis=1)
            share = weight[:, None]
        else:
            x = features[:, 0]
            share = weight[:, None] * tf.cast(taken, tf.float64)
        x = tf.cast(x, tf.float64)
        by_model = tf.reshape(share[..., None] * x[:, None], (-1, self.models * self.size))
        added = tf.matmul(by_model, tf.concat([x, reward[:, None]], axis=1), transpose_a=True)
        added = tf.reshape(added, (self.models, self.size, self.size + 1))
        self.gram.assign(kept * self.gram + added[..., :-1])
        self.moment.assign(kept * self.moment + added[..., -1])

    def prior_precision(self) -> tf.Tensor:
        """Features are products of an arm's and the context's, so each factor is standardized."""
        if not (size := self.context_size):
            return tf.eye(self.size, dtype=tf.float64)
        gram = tf.reduce_sum(self.gram, axis=0)
        arm, context = (
            standard_precision(gram[::size, ::size]),
            standard_precision(gram[:size, :size]),
        )
        return tf.reshape(arm[:, None, :, None] * context[None, :, None, :], gram.shape)

    def solve(self, mean: tf.Tensor, std: tf.Tensor) -> None:
        """The prior is the mean reward, plus what a network predicts."""
        prior = std * tf.cast(tf.transpose(self.layer), tf.float64)
        prior += mean * np.eye(self.size)[0]
        # Beside huge features the ridge would be lost to rounding, and A be singular.
        precision = self.ridge * self.prior_precision()
        total = self.gram + precision
        diagonal = tf.linalg.diag_part(total) * (1 + 1e-12)
        lower = tf.linalg.cholesky(tf.linalg.set_diag(total, diagonal))
        identity = tf.eye(self.size, batch_shape=[self.models], dtype=tf.float64)
        inverse = tf.linalg.triangular_solve(lower, identity)
        whitened = tf.linalg.matvec(inverse, self.moment + prior @ precision)
        weights = tf.linalg.matvec(inverse, whitened, transpose_a=True)
        root = tf.reshape(tf.transpose(std * inverse, (2, 0, 1)), self.root.shape)
        self.weights.assign(tf.cast(tf.transpose(weights), tf.float32))
        self.root.assign(tf.cast(root, tf.float32))


def standard_precision(gram: tf.Tensor) -> tf.Tensor:
    """The identity matrix of standardized features, in terms of the raw ones. The first is 1."""
    count = tf.maximum(gram[0, 0], TINY)
    is_first = np.eye(gram.shape[0])[0]
    mean = tf.where(is_first > 0, is_first, gram[0] / count)
    variance = variance_or_size(tf.linalg.diag_part(gram) / count - mean**2, mean)
    return mean[:, None] * mean + tf.linalg.diag(variance * (1 - is_first))


def variance_or_size(variance: tf.Tensor, mean: tf.Tensor) -> tf.Tensor:
    """A number that has not varied yet has only its own size to go by, or 1 if it is 0."""
    return tf.where(variance > 1e-13 * mean**2, variance, tf.where(mean == 0, mean + 1, mean**2))
