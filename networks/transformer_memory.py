"""A transformer as an agent's memory, in Keras 3: --cell=networks/transformer_memory.py:build

Each step attends to itself and to the `window` steps before it, as in Transformer-XL (Dai et al.
2019). The state holds what every block read at those steps. So acting, one step at a time, gives
what training computes for a whole sequence at once.

`takes_sequences` makes an agent call a cell with whole sequences, and not once for each step:

    features [time, batch, F], state, real [time, batch]  ->  outputs [time, batch, ...], state

`real` is false on the padding that follows a sequence, and the state that is returned is the one
after the last real step. An output must not depend on later steps. A state starts as zeros.
"""

import keras
import numpy as np
import tensorflow as tf


class Block(keras.layers.Layer):
    """Attention and then a feed-forward network, each added to its input after a LayerNorm."""

    def __init__(self, width: int, heads: int, window: int) -> None:
        super().__init__()
        self.width, self.heads, self.window = width, heads, window
        self.before_attention = keras.layers.LayerNormalization()
        self.before_feed_forward = keras.layers.LayerNormalization()
        self.query, self.key, self.value, self.mix = (keras.layers.Dense(width) for _ in range(4))
        self.expand = keras.layers.Dense(2 * width, "relu")
        self.contract = keras.layers.Dense(width)
        # Steps know their order by a learned score for each distance.
        self.distance_scores = self.add_weight(shape=(heads, window + 1), initializer="zeros")

    def call(self, history: tf.Tensor, exists: tf.Tensor) -> tf.Tensor:
        """Maps [batch, window + time, width] to the outputs of the last `time` steps."""
        time = history.shape[1] - self.window
        normalized = self.before_attention(history)
        query = self._by_head(self.query(normalized[:, self.window :]))
        key, value = self._by_head(self.key(normalized)), self._by_head(self.value(normalized))

        distance = self.window + np.arange(time)[:, None] - np.arange(history.shape[1])
        is_in_window = (distance >= 0) & (distance <= self.window)
        scores = tf.matmul(query, key, transpose_b=True) / (self.width // self.heads) ** 0.5
        scores += tf.gather(self.distance_scores, distance * is_in_window, axis=1)
        scores -= 1e9 * (1 - exists[:, None, None] * is_in_window.astype(np.float32))

        attended = tf.transpose(tf.nn.softmax(scores) @ value, (0, 2, 1, 3))
        steps = history[:, self.window :] + self.mix(tf.reshape(attended, (-1, time, self.width)))
        return steps + self.contract(self.expand(self.before_feed_forward(steps)))

    def _by_head(self, values: tf.Tensor) -> tf.Tensor:
        shape = (-1, values.shape[1], self.heads, self.width // self.heads)
        return tf.transpose(tf.reshape(values, shape), (0, 2, 1, 3))


class TransformerMemory(keras.layers.Layer):
    """With several blocks, it can recall what lies up to `blocks * window` steps back."""

    takes_sequences = True

    def __init__(self, width: int = 32, heads: int = 2, blocks: int = 1, window: int = 16) -> None:
        super().__init__()
        self.window = window
        self.state_size = {
            "inputs": [tf.TensorShape([window, width])] * blocks,
            "exists": window,  # 0 for the places that an episode has not filled yet.
        }
        self.embed = keras.layers.Dense(width)
        self.blocks = [Block(width, heads, window) for _ in range(blocks)]

    def call(self, features: tf.Tensor, state: dict, real: tf.Tensor) -> tuple[tf.Tensor, dict]:
        steps = self.embed(tf.transpose(features, (1, 0, 2)))
        is_real = tf.cast(tf.transpose(real), tf.float32)
        exists = tf.concat([state["exists"], is_real], axis=1)

        # The window moves on by as many places as there are real steps.
        moved = tf.cast(tf.reduce_sum(is_real, axis=1, keepdims=True), tf.int32)
        kept = moved + tf.range(self.window)

        remembered = []
        for block, earlier in zip(self.blocks, state["inputs"]):
            history = tf.concat([earlier, steps], axis=1)
            remembered.append(tf.gather(history, kept, batch_dims=1))
            steps = block(history, exists)
        next_state = {"inputs": remembered, "exists": tf.gather(exists, kept, batch_dims=1)}
        return tf.transpose(steps, (1, 0, 2)), next_state


def build() -> keras.layers.Layer:
    """Returns a memory of the last 16 steps, for `cell=`."""
    return TransformerMemory()
