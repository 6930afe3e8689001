"""Recurrent cores. A state is one flat vector, whatever nest the cell uses."""

from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf
import tf_keras

from tfagents_lite.errors import UserError
from tfagents_lite.networks.encoders.default import flatten, join
from tfagents_lite.networks.encoders.leaves import reshape_rows
from tfagents_lite.networks.tracking import Part
from tfagents_lite.networks.user_modules import Mode, UserModule
from tfagents_lite.runtime.seeding import SeedStream


class Core(Part):
    """Any Keras RNN cell. Every episode starts from a state of zeros."""

    def __init__(self, cell: UserModule) -> None:
        if not hasattr(cell.model, "state_size"):
            raise UserError(
                f"The cell factory returned {type(cell.model).__name__}, which has no state_size. "
                "Return an RNN cell, such as LSTMCell, not a layer such as LSTM."
            )
        self.user = cell
        sizes = cell.model.state_size
        self._structure = sizes if tf.nest.is_nested(sizes) else [sizes]
        self._shapes = [tf.TensorShape(size) for size in tf.nest.flatten(self._structure)]
        self.size = sum(shape.num_elements() for shape in self._shapes)

    def unpack(self, state: tf.Tensor) -> Any:
        """Returns the nest that the cell takes, in the precision in which it computes."""
        dtype = getattr(self.user.model, "compute_dtype", None) or tf.float32
        parts = tf.split(tf.cast(state, dtype), [s.num_elements() for s in self._shapes], axis=1)
        parts = [reshape_rows(part, 1, shape.as_list()) for part, shape in zip(parts, self._shapes)]
        return tf.nest.pack_sequence_as(self._structure, parts)

    def pack(self, nest: Any) -> tf.Tensor:
        state = join([flatten(tf.cast(part, tf.float32)) for part in tf.nest.flatten(nest)])
        if state.shape[1] != self.size:
            raise UserError(
                f"The {self.user.name} returned a state of {state.shape[1]} numbers, but its "
                f"state_size says {self.size}."
            )
        return state

    def step(self, inputs: Any, state: tf.Tensor, mode: Mode) -> tuple[tf.Tensor, tf.Tensor]:
        """Maps [B, F] and [B, size] to the output and the next state."""
        output, nest = self.user((inputs, self.unpack(state)), mode._replace(training=False))
        return flatten(tf.cast(output, tf.float32)), self.pack(nest)

    def unroll(
        self, inputs: Any, stored: tf.Tensor, restart: tf.Tensor, state: tf.Tensor, mode: Mode
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Runs over [T, B, F] from `state`, taking `stored` wherever `restart` is true.

        Returns the outputs and the last state.
        """

        def advance(carry: _Carry, given: Any) -> _Carry:
            own, kept, restarts, seed = given
            before = tf.where(restarts[:, None], kept, carry.state)
            output, after = self.step(own, before, mode._replace(draws=SeedStream(seed)))
            penalty = self.user.penalty()
            return _Carry(output, after, tf.constant(0.0) if penalty is None else penalty)

        first = tf.nest.map_structure(lambda values: values[0], inputs)
        start = _Carry(tf.zeros(self.step(first, state, mode)[0].shape), state, tf.constant(0.0))
        seeds = mode.draws.next() + tf.range(restart.shape[0])[:, None] * [0, 1_000_003]
        results = tf.scan(advance, (inputs, stored, restart, seeds), start)
        if self.user.last_penalty is not None:
            self.user.last_penalty = tf.reduce_mean(results.penalty)
        return results.output, results.state[-1]


class _Carry(NamedTuple):
    output: tf.Tensor
    state: tf.Tensor
    penalty: tf.Tensor


def _built_in(cell: type, size: int) -> UserModule:
    return UserModule(lambda: cell(size, dtype="float32"), "memory")


class LSTMCore(Core):
    """Keras' LSTM cell, unrolled with a gradient of its own that XLA runs twice as fast.

    The input projection and both kernels' gradients are single products outside the time loop.
    """

    def __init__(self, size: int) -> None:
        super().__init__(_built_in(tf_keras.layers.LSTMCell, size))

    def unroll(
        self, inputs: Any, stored: tf.Tensor, restart: tf.Tensor, state: tf.Tensor, mode: Mode
    ) -> tuple[tf.Tensor, tf.Tensor]:
        cell = self.user.model
        time, rows, _ = inputs.shape
        projected = tf.reshape(inputs, (time * rows, -1)) @ cell.kernel + cell.bias
        run = tf.custom_gradient(lambda x, w: _lstm(x, w, stored, restart[..., None], state))
        kernel = tf.convert_to_tensor(cell.recurrent_kernel)
        return run(tf.reshape(projected, (time, rows, -1)), kernel)


def _lstm(
    projected: tf.Tensor, kernel: tf.Tensor, stored: tf.Tensor, restart: tf.Tensor, state: tf.Tensor
) -> tuple[tuple[tf.Tensor, tf.Tensor], Callable[..., Any]]:
    size = kernel.shape[0]

    def activate(sums: tf.Tensor) -> list[tf.Tensor]:
        write, keep, content, show = tf.split(sums, 4, axis=-1)
        return [tf.sigmoid(write), tf.sigmoid(keep), tf.tanh(content), tf.sigmoid(show)]

    def forward(carry: Any, step: Any) -> Any:
        carried, _ = carry
        own, kept, restarts = step
        hidden, memory = tf.split(tf.where(restarts, kept, carried), 2, axis=1)
        sums = own + hidden @ kernel
        write, keep, content, show = activate(sums)
        memory = keep * memory + write * content
        return tf.concat([show * tf.tanh(memory), memory], axis=1), sums

    start = (state, tf.zeros(projected.shape[1:]))
    states, sums = tf.scan(forward, (projected, stored, restart), start)

    def gradient(d_outputs: tf.Tensor, _: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        # All that does not depend on later steps is worked out for the whole sequence at once.
        before = tf.where(restart, stored, tf.concat([state[None], states[:-1]], axis=0))
        write, keep, content, show = activate(sums)
        squashed = tf.tanh(states[..., size:])
        carries = 1 - tf.cast(restart, tf.float32)
        slopes = [
            content * write * (1 - write),
            before[..., size:] * keep * (1 - keep),
            write * (1 - content**2),
            squashed * show * (1 - show),
        ]
        transposed = tf.transpose(kernel)

        def backward(carry: Any, step: Any) -> Any:
            d_output, slope, into_memory, kept, carried = step
            d_later_hidden, d_later_memory, _ = carry
            d_hidden = d_later_hidden + d_output
            d_memory = d_later_memory + d_hidden * into_memory
            d_sums = slope * tf.concat([d_memory, d_memory, d_memory, d_hidden], axis=1)
            return d_sums @ transposed * carried, d_memory * kept, d_sums

        steps = (d_outputs, join(slopes), show * (1 - squashed**2), keep * carries, carries)
        zero = tf.zeros(d_outputs.shape[1:])
        d_sums = tf.scan(backward, steps, (zero, zero, start[1]), reverse=True)[2]
        hidden = tf.reshape(before[..., :size], (-1, size))
        return d_sums, tf.matmul(hidden, tf.reshape(d_sums, (-1, 4 * size)), transpose_a=True)

    return (states[..., :size], states[-1]), gradient


def make_core(kind: str | None, size: int, cell: Callable[[], Any] | None) -> Core | None:
    if cell:
        return Core(UserModule(cell, "cell"))
    if kind == "gru":
        return Core(_built_in(tf_keras.layers.GRUCell, size))
    return LSTMCore(size) if kind == "lstm" else None
