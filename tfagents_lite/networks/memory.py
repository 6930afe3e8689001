"""Recurrent cores. A state is one flat vector, whatever nest the cell uses."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf
import tf_keras

from tfagents_lite.errors import UserError
from tfagents_lite.networks.encoders import flatten, join
from tfagents_lite.networks.inputs import reshape_rows
from tfagents_lite.networks.tracking import Part


class Core(Part):
    """Any Keras RNN cell. Every episode starts from a state of zeros."""

    def __init__(self, cell: Any) -> None:
        if not hasattr(cell, "state_size"):
            raise UserError(
                f"The cell factory returned {type(cell).__name__}, which has no state_size. "
                "Return an RNN cell, such as LSTMCell, not a layer such as LSTM."
            )
        self.cell = cell
        sizes = cell.state_size
        self.structure = sizes if tf.nest.is_nested(sizes) else [sizes]
        self.shapes = [tf.TensorShape(size) for size in tf.nest.flatten(self.structure)]
        self.size = sum(shape.num_elements() for shape in self.shapes)

    def step(self, inputs: tf.Tensor, state: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Maps [B, F] and [B, size] to the output and the next state."""
        parts = tf.split(state, [shape.num_elements() for shape in self.shapes], axis=1)
        parts = [reshape_rows(part, 1, shape.as_list()) for part, shape in zip(parts, self.shapes)]
        nest = tf.nest.pack_sequence_as(self.structure, parts)
        output, nest = self.cell(inputs, nest)
        return flatten(output), join([flatten(part) for part in tf.nest.flatten(nest)])

    def unroll(
        self, inputs: tf.Tensor, stored: tf.Tensor, restart: tf.Tensor, state: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Runs over [T, B, F] from `state`, taking `stored` wherever `restart` is true.

        Returns the outputs and the last state.
        """

        def advance(carry: Any, step: Any) -> Any:
            return self.step(step[0], tf.where(step[2][:, None], step[1], carry[1]))

        start = (tf.zeros(self.step(inputs[0], state)[0].shape), state)
        outputs, states = tf.scan(advance, (inputs, stored, restart), start)
        return outputs, states[-1]


class LSTMCore(Core):
    """Keras' LSTM cell, unrolled with a gradient of its own that XLA runs twice as fast.

    The input projection and both kernels' gradients are single products outside the time loop.
    """

    def __init__(self, size: int) -> None:
        super().__init__(tf_keras.layers.LSTMCell(size))

    def unroll(
        self, inputs: tf.Tensor, stored: tf.Tensor, restart: tf.Tensor, state: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        cell, (time, rows, _) = self.cell, inputs.shape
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
        hidden, memory = tf.split(tf.where(step[2], step[1], carry[0]), 2, axis=1)
        sums = step[0] + hidden @ kernel
        write, keep, content, show = activate(sums)
        memory = keep * memory + write * content
        return tf.concat([show * tf.tanh(memory), memory], axis=1), sums

    start = (state, tf.zeros(projected.shape[1:]))
    states, sums = tf.scan(forward, (projected, stored, restart), start)

    def gradient(d_outputs: tf.Tensor, _: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        # All that does not depend on later steps is worked out for the whole sequence at once.
        before = tf.where(restart, stored, tf.concat([state[None], states[:-1]], axis=0))
        write, keep, content, show = activate(sums)
        squashed, carries = tf.tanh(states[..., size:]), 1 - tf.cast(restart, tf.float32)
        slopes = [
            content * write * (1 - write),
            before[..., size:] * keep * (1 - keep),
            write * (1 - content**2),
            squashed * show * (1 - show),
        ]
        transposed = tf.transpose(kernel)

        def backward(carry: Any, step: Any) -> Any:
            d_output, slope, into_memory, kept, carried = step
            d_hidden = carry[0] + d_output
            d_memory = carry[1] + d_hidden * into_memory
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
        return Core(cell())
    if kind == "gru":
        return Core(tf_keras.layers.GRUCell(size))
    return LSTMCore(size) if kind == "lstm" else None
