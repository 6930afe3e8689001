"""How gradients become steps: by a built-in Adam, or by the user's Keras optimizer."""

import abc
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from tfagents_lite.errors import UserError
from tfagents_lite.runtime.keras_versions import check_backend, is_keras3_variable, keras3

BETA_1, BETA_2 = 0.9, 0.999
LARGE = 16_384


class Parameter(NamedTuple):
    variable: tf.Variable
    in_keras: Any  # The variable as its layer holds it, with its path and constraint.
    scale: float  # Of the learning rate.


class UpdateRule(abc.ABC):
    """Steps a fixed list of variables. Small ones travel as one vector, which saves kernels."""

    scales_loss = False

    def __init__(self, parameters: Sequence[Parameter]) -> None:
        self.parameters = parameters
        self._sizes = [parameter.variable.shape.num_elements() for parameter in parameters]
        small = [i for i, size in enumerate(self._sizes) if size < LARGE]
        large = [[i] for i, size in enumerate(self._sizes) if size >= LARGE]
        self._groups = [small, *large] if small else large
        self.steps = tf.Variable(0, dtype=tf.int64, trainable=False, name="gradient_steps")

    def to_vectors(self, gradients: Sequence[tf.Tensor | None]) -> list[tf.Tensor]:
        flat = [
            tf.zeros(size) if gradient is None else tf.cast(tf.reshape(gradient, [-1]), tf.float32)
            for gradient, size in zip(gradients, self._sizes)
        ]
        return [tf.concat([flat[i] for i in group], axis=0) for group in self._groups]

    def _per_variable(self, vectors: list[tf.Tensor]) -> list[tf.Tensor]:
        parts: dict[int, tf.Tensor] = {}
        for group, vector in zip(self._groups, vectors):
            parts.update(zip(group, tf.split(vector, [self._sizes[i] for i in group])))
        variables = [parameter.variable for parameter in self.parameters]
        return [tf.cast(tf.reshape(parts[i], v.shape), v.dtype) for i, v in enumerate(variables)]

    def loss_scale(self) -> tf.Tensor | float:
        return 1.0

    @abc.abstractmethod
    def step(self, vectors: list[tf.Tensor], moves: list[bool], learning_rate: tf.Tensor) -> None:
        """Takes what `to_vectors` gave, and leaves alone each variable whose `moves` is false."""


class Adam(UpdateRule):
    """Kingma and Ba 2015, algorithm 1."""

    def __init__(self, parameters: Sequence[Parameter], epsilon: float) -> None:
        super().__init__(parameters)
        self._epsilon = epsilon
        zeros = [tf.zeros(sum(self._sizes[i] for i in group)) for group in self._groups]
        self._means = [tf.Variable(start, trainable=False, name="mean") for start in zeros]
        self._squares = [tf.Variable(start, trainable=False, name="square") for start in zeros]

    def step(self, vectors: list[tf.Tensor], moves: list[bool], learning_rate: tf.Tensor) -> None:
        steps = tf.cast(self.steps.assign_add(1), tf.float32)
        correction = tf.sqrt(1 - BETA_2**steps)
        rate = learning_rate * correction / (1 - BETA_1**steps)
        changes = []
        for gradient, mean, square in zip(vectors, self._means, self._squares):
            mean.assign(BETA_1 * mean + (1 - BETA_1) * gradient)
            square.assign(BETA_2 * square + (1 - BETA_2) * gradient * gradient)
            changes.append(rate * mean / (tf.sqrt(square) + self._epsilon * correction))
        for parameter, change, is_free in zip(self.parameters, self._per_variable(changes), moves):
            if is_free:
                parameter.variable.assign_sub(
                    change if parameter.scale == 1 else parameter.scale * change
                )


class KerasRule(UpdateRule):
    """The user's optimizer, used as `fit` would use it. It has its own learning rate."""

    def __init__(self, parameters: Sequence[Parameter], factory: Callable[[], Any]) -> None:
        super().__init__(parameters)
        self.optimizer = optimizer = factory()
        check_backend(optimizer)
        if not hasattr(optimizer, "build") or not hasattr(optimizer, "apply_gradients"):
            raise UserError(
                f"The optimizer factory returned {optimizer!r:.60}, not a current optimizer of "
                "tf_keras or Keras 3."
            )
        keras = keras3()
        self._is_keras3 = bool(keras and isinstance(optimizer, keras.optimizers.Optimizer))
        self._variables = [
            self._in_its_form(i, parameter) for i, parameter in enumerate(parameters)
        ]
        optimizer.build(self._variables)
        self.scales_loss = hasattr(optimizer, "inner_optimizer")

    def _in_its_form(self, position: int, parameter: Parameter) -> Any:
        if self._is_keras3 and is_keras3_variable(parameter.in_keras):
            return parameter.in_keras
        if self._is_keras3:  # Muon and MultiOptimizer tell variables apart by their paths.
            parameter.variable.path = f"{position}/{parameter.variable.name.removesuffix(':0')}"
        return parameter.variable

    def loss_scale(self) -> tf.Tensor | float:
        if self._is_keras3:
            return self.optimizer.scale_loss(tf.constant(1.0))
        return self.optimizer.get_scaled_loss(tf.constant(1.0)) if self.scales_loss else 1.0

    def step(self, vectors: list[tf.Tensor], moves: list[bool], learning_rate: tf.Tensor) -> None:
        self.steps.assign_add(1)
        if self._is_keras3:  # It takes scaled gradients, where tf_keras takes plain ones.
            scale = self.loss_scale()
            vectors = [vector * scale for vector in vectors]
        slowed = [parameter for parameter in self.parameters if parameter.scale != 1]
        before = [parameter.variable.read_value() for parameter in slowed]
        pairs = zip(self._per_variable(vectors), self._variables)
        if any(moves):
            self.optimizer.apply_gradients([pair for pair, is_free in zip(pairs, moves) if is_free])
        for parameter, start in zip(slowed, before):
            parameter.variable.assign(start + parameter.scale * (parameter.variable - start))
