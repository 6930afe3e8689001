"""The built-in LSTM.

It runs on dense [time, batch, features]. `data.padding` pads ragged sequences to that form.
"""

from collections.abc import Callable
from typing import Any

import tensorflow as tf
import tf_keras

from tfagents_lite.networks.inputs import SequenceInfo
from tfagents_lite.networks.memory import Core, built_in_cell
from tfagents_lite.networks.ops import join
from tfagents_lite.networks.user_modules import Mode


class LSTMCore(Core):
    """Keras' LSTM cell, unrolled with a gradient of its own that XLA runs twice as fast.

    The input projection and both kernels' gradients are single products outside the time loop.
    """

    def __init__(self, size: int) -> None:
        super().__init__(built_in_cell(tf_keras.layers.LSTMCell, size))

    def unroll(
        self, inputs: Any, stored: tf.Tensor, sequences: SequenceInfo, state: tf.Tensor, mode: Mode
    ) -> tuple[tf.Tensor, tf.Tensor]:
        cell = self.user.model
        time, rows, _ = inputs.shape
        projected = tf.reshape(inputs, (time * rows, -1)) @ cell.kernel + cell.bias
        restart = sequences.restart[..., None]
        run = tf.custom_gradient(lambda x, w: _lstm(x, w, stored, restart, state))
        kernel = tf.convert_to_tensor(cell.recurrent_kernel)
        return run(tf.reshape(projected, (time, rows, -1)), kernel)


def _lstm(
    projected: tf.Tensor, kernel: tf.Tensor, stored: tf.Tensor, restart: tf.Tensor, state: tf.Tensor
) -> tuple[tuple[tf.Tensor, tf.Tensor], Callable[..., Any]]:
    size = kernel.shape[0]

    def activate(sums: tf.Tensor) -> list[tf.Tensor]:
        input_gate, forget_gate, candidate, output_gate = tf.split(sums, 4, axis=-1)
        return [
            tf.sigmoid(input_gate),
            tf.sigmoid(forget_gate),
            tf.tanh(candidate),
            tf.sigmoid(output_gate),
        ]

    def forward(carry: Any, step: Any) -> Any:
        carried, _ = carry
        projection, stored_state, restarts = step
        hidden, cell_state = tf.split(tf.where(restarts, stored_state, carried), 2, axis=1)
        sums = projection + hidden @ kernel
        input_gate, forget_gate, candidate, output_gate = activate(sums)
        cell_state = forget_gate * cell_state + input_gate * candidate
        return tf.concat([output_gate * tf.tanh(cell_state), cell_state], axis=1), sums

    start = (state, tf.zeros(projected.shape[1:]))
    states, sums = tf.scan(forward, (projected, stored, restart), start)

    def gradient(d_outputs: tf.Tensor, _: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        # All that does not depend on later steps is worked out for the whole sequence at once.
        before = tf.where(restart, stored, tf.concat([state[None], states[:-1]], axis=0))
        input_gate, forget_gate, candidate, output_gate = activate(sums)
        squashed = tf.tanh(states[..., size:])
        carries = 1 - tf.cast(restart, tf.float32)
        slopes = [
            candidate * input_gate * (1 - input_gate),
            before[..., size:] * forget_gate * (1 - forget_gate),
            input_gate * (1 - candidate**2),
            squashed * output_gate * (1 - output_gate),
        ]
        transposed = tf.transpose(kernel)

        def backward(carry: Any, step: Any) -> Any:
            d_output, slope, into_cell, kept, carried = step
            d_later_hidden, d_later_cell, _ = carry
            d_hidden = d_later_hidden + d_output
            d_cell = d_later_cell + d_hidden * into_cell
            d_sums = slope * tf.concat([d_cell, d_cell, d_cell, d_hidden], axis=1)
            return d_sums @ transposed * carried, d_cell * kept, d_sums

        steps = (
            d_outputs,
            join(slopes),
            output_gate * (1 - squashed**2),
            forget_gate * carries,
            carries,
        )
        zero = tf.zeros(d_outputs.shape[1:])
        d_sums = tf.scan(backward, steps, (zero, zero, start[1]), reverse=True)[2]
        hidden = tf.reshape(before[..., :size], (-1, size))
        return d_sums, tf.matmul(hidden, tf.reshape(d_sums, (-1, 4 * size)), transpose_a=True)

    return (states[..., :size], states[-1]), gradient
