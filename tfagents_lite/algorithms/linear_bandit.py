"""Contextual bandits on ridge regression.

LinUCB is from Li et al. 2010, and linear Thompson sampling from Agrawal and Goyal 2013. On the
features of a network that learns too, they are the neural-linear bandit of Riquelme et al. 2018.
"""

import math

import numpy as np
import tensorflow as tf

from tfagents_lite import Algorithm, LinearBanditConfig, UserError, parts

MOST_SUMS = 2**23  # Of one choice. Each update inverts them.
LOWEST = -1e30
TINY = 1e-30
TIE = 1e-6  # Bounds that differ by this share are equal.
REACH = 4.0  # Deviations within which a draw is taken to fall.
LEVELS = np.append(0, np.geomspace(1e-4, 1, 96)).astype(np.float32)
MOST_CDFS = 2**22  # Of rows, arms and levels, that are computed at once.
FEWEST_LEVELS = 4  # At once, however many rows and arms there are.


class Ridge(tf.Module):
    """The rewards of one choice: a model for each arm, or one for all if they have features.

    With A = P + sum of x x', the weights are A^-1 (P prior + sum of x r), and the deviation of the
    mean reward at x is sqrt(x' A^-1 x) times that of all rewards. P is `ridge` times the identity:
    for the features as they are, or, given their `context_size`, for standardised ones.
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
        if models * size**2 > MOST_SUMS:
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
        # The last layer of a network, for standardised rewards. Without a network it stays 0.
        self.layer = build.variable(np.zeros((size, models)), "layer")

    def predict(self, features: tf.Tensor, weights: tf.Variable) -> tf.Tensor:
        return tf.reshape(tf.reshape(features, (-1, self.size)) @ weights, (-1, self.arms))

    def deviation(self, features: tf.Tensor) -> tf.Tensor:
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
        """Features are products of an arm's and the context's, so each factor is standardised."""
        if not (size := self.context_size):
            return tf.eye(self.size, dtype=tf.float64)
        gram = tf.reduce_sum(self.gram, axis=0)
        arm, context = (
            standard_precision(gram[::size, ::size]),
            standard_precision(gram[:size, :size]),
        )
        return tf.reshape(arm[:, None, :, None] * context[None, :, None, :], gram.shape)

    def solve(self, mean: tf.Tensor, deviation: tf.Tensor) -> None:
        """The prior is the mean reward, plus what a network predicts."""
        prior = deviation * tf.cast(tf.transpose(self.layer), tf.float64)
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
        root = tf.reshape(tf.transpose(deviation * inverse, (2, 0, 1)), self.root.shape)
        self.weights.assign(tf.cast(tf.transpose(weights), tf.float32))
        self.root.assign(tf.cast(root, tf.float32))


def standard_precision(gram: tf.Tensor) -> tf.Tensor:
    """The identity matrix of standardised features, in terms of the raw ones. The first is 1."""
    count = tf.maximum(gram[0, 0], TINY)
    is_first = np.eye(gram.shape[0])[0]
    mean = tf.where(is_first > 0, is_first, gram[0] / count)
    variance = variance_or_size(tf.linalg.diag_part(gram) / count - mean**2, mean)
    return mean[:, None] * mean + tf.linalg.diag(variance * (1 - is_first))


def variance_or_size(variance: tf.Tensor, mean: tf.Tensor) -> tf.Tensor:
    """A number that has not varied yet has only its own size to go by, or 1 if it is 0."""
    return tf.where(variance > 1e-13 * mean**2, variance, tf.where(mean == 0, mean + 1, mean**2))


def highest(scores: tf.Tensor, legal: tf.Tensor) -> tf.Tensor:
    return tf.reduce_max(tf.where(legal, scores, LOWEST), axis=1, keepdims=True)


def shares(amounts: tf.Tensor) -> tf.Tensor:
    amounts = tf.cast(amounts, tf.float32)
    return amounts / tf.maximum(tf.reduce_sum(amounts, axis=1, keepdims=True), TINY)


def ucb_chances(mean: tf.Tensor, deviation: tf.Tensor, legal: tf.Tensor) -> tf.Tensor:
    """Equal shares for the arms with the highest upper bound."""
    bound = mean + deviation
    top = highest(bound, legal)
    return shares(legal & (bound >= top - TIE * tf.abs(top)))


def thompson_chances(mean: tf.Tensor, deviation: tf.Tensor, legal: tf.Tensor) -> tf.Tensor:
    """Each arm's chance to have the highest of independent normal draws.

    Drawing an arm by these is Thompson sampling, with probabilities that are known exactly. The
    highest draw is below a level with the product of the arms' CDFs. Its chance to lie between
    two levels is shared out by the rise in each arm's log CDF. The levels crowd near the lowest,
    since any narrow distribution that can win lies there.
    """
    deviation = tf.maximum(deviation, TIE * tf.abs(mean) + 1e-12)
    low = highest(mean - REACH * deviation, legal)
    span = highest(mean + REACH * deviation, legal) - low

    def wins_between(levels: tf.Tensor) -> tf.Tensor:
        z = ((low - mean)[..., None] + span[..., None] * levels) / deviation[..., None]
        z = tf.clip_by_value(z, -5.0, 6.0)
        # Within 0.0002 of the normal CDF, which LiteRT lacks.
        log_cdf = tf.math.log(tf.sigmoid(1.5976 * z + 0.070566 * z * z * z))
        log_cdf *= tf.cast(legal, tf.float32)[..., None]
        below = tf.exp(tf.reduce_sum(log_cdf, axis=1, keepdims=True))
        between = tf.nn.relu(below[..., 1:] - below[..., :-1])
        rise = tf.nn.relu(log_cdf[..., 1:] - log_cdf[..., :-1])
        return tf.reduce_sum(shares(rise) * between, axis=2)

    if mean.shape[0] is not None:  # A collector's few rows.
        return shares(wins_between(LEVELS))
    # A user's batch may be large, and all levels at once take 400 times the result's memory.
    stride = tf.maximum(MOST_CDFS // tf.maximum(tf.size(mean), 1), FEWEST_LEVELS)

    def add_levels(start: tf.Tensor, wins: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        levels = tf.constant(LEVELS)[start : start + stride + 1]
        return start + stride, wins + wins_between(levels)

    _, wins = tf.while_loop(
        lambda start, _: start < len(LEVELS) - 1,
        add_levels,
        (0, tf.zeros_like(mean)),
        parallel_iterations=1,
    )
    return shares(wins)


class LinearBandit(Algorithm):
    config_type = LinearBanditConfig

    def __init__(self, build: parts.Builder, config: LinearBanditConfig) -> None:
        super().__init__(build, config)
        self.arms = build.arms(interactions=config.interactions)
        example = self.arms(build.example)
        has_weights = any(net and net.variables for net in (self.arms, self.arms.torso))
        standardizes = config.standardize_prior and not has_weights
        self.ridges = [
            Ridge(build, features, legal.shape[1], config.ridge, size if standardizes else None)
            for features, legal, size in zip(example.features, example.legal, example.context_sizes)
        ]
        # The count of rewards, their sum and the sum of their squares.
        self.totals = build.variable(np.zeros(3), "totals", trainable=False, dtype=np.float64)
        self.optimizer = None
        if has_weights or config.normalize_observations:
            self.optimizer = build.optimizer(self.arms, *(ridge.layer for ridge in self.ridges))

    def feed(self) -> parts.Feed:
        return parts.Replay.of(self.config)

    def act(self, inputs: parts.Inputs, noise: parts.Noise) -> parts.Decision:
        config, arms = self.config, self.arms(inputs)
        rule = thompson_chances if config.strategy == "thompson" else ucb_chances
        means, deviations, chances = [], [], []
        for ridge, features, legal in zip(self.ridges, arms.features, arms.legal):
            means.append(ridge.predict(features, ridge.weights))
            deviations.append(ridge.deviation(features))
            own = rule(means[-1], config.exploration_scale * deviations[-1], legal)
            chances.append((1 - config.epsilon) * own + config.epsilon * shares(legal))
        drawn = tf.math.log(tf.concat(chances, axis=1) + TINY) + noise.gumbel
        explores = tf.reduce_max(tf.abs(noise.gumbel), axis=1, keepdims=True) > 0
        action = arms.best(tf.where(explores, drawn, tf.concat(means, axis=1)))

        def shown() -> dict[str, tf.Tensor]:
            values = [tf.where(legal, own, -math.inf) for own, legal in zip(means, arms.legal)]
            return {
                "q_values": arms.nest(values),
                "uncertainty": arms.nest(deviations),
                "probabilities": arms.nest(chances),
            }

        return parts.Decision(action, shown)

    def reward_moments(self) -> tuple[tf.Tensor, tf.Tensor]:
        """The mean and deviation. One made-up round keeps a run of equal rewards exploring."""
        count, total, squares = tf.unstack(self.totals)
        mean = total / tf.maximum(count, TINY)
        spread = tf.nn.relu(squares - total * mean)
        variance = variance_or_size(spread / tf.maximum(count, TINY), mean)
        made_up = variance if self.config.standardize_prior else 1
        return mean, tf.sqrt((made_up + spread) / (1 + count))

    def squared_error(self, steps: parts.Steps, predictions: list[tf.Tensor]) -> tf.Tensor:
        pairs = zip(predictions, self.arms(steps.inputs).taken(steps.action))
        errors = [tf.reduce_sum(own * taken, axis=1) - steps.reward for own, taken in pairs]
        return steps.mean(tf.reduce_mean(tf.square(errors), axis=0))

    def ridge_error(self, steps: parts.Steps) -> tf.Tensor:
        pairs = zip(self.ridges, self.arms(steps.inputs).features)
        return self.squared_error(steps, [ridge.predict(x, ridge.weights) for ridge, x in pairs])

    def tally(self, steps: parts.Steps, restart: tf.Tensor) -> dict[str, tf.Tensor]:
        error = self.ridge_error(steps)
        real, reward = tf.cast(steps.real, tf.float64), tf.cast(steps.reward, tf.float64)
        fading = math.log(0.5) / (self.config.half_life or math.inf)
        weight = real * tf.exp(fading * tf.cumsum(real, exclusive=True, reverse=True))
        kept = tf.exp(fading * tf.reduce_sum(real)) * tf.cast(~restart, tf.float64)
        powers = tf.stack([weight, weight * reward, weight * reward**2])
        self.totals.assign(kept * self.totals + tf.reduce_sum(powers, axis=1))
        arms = self.arms(steps.inputs)
        for ridge, features, taken in zip(self.ridges, arms.features, arms.taken(steps.action)):
            ridge.add(features, taken, reward, weight, kept)
            ridge.solve(*self.reward_moments())
        return {"loss": error}

    def update(self, steps: parts.Steps, context: parts.Context) -> parts.Update:
        """Only features are learned by gradients."""
        if not self.optimizer:
            return parts.Update({"loss": self.ridge_error(steps)})
        mean, deviation = (tf.cast(value, tf.float32) for value in self.reward_moments())
        pairs = zip(self.ridges, self.arms(steps.inputs).features)
        predictions = [mean + deviation * ridge.predict(x, ridge.layer) for ridge, x in pairs]
        error = self.squared_error(steps, predictions)
        self.optimizer.minimize(error / tf.square(deviation), context)
        return parts.Update({"loss": error})
