"""A Dense layer's matrix products, arranged to run quickly in LiteRT and under XLA on a CPU."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

NARROW = 8
LARGE_KERNEL = 16_384


def affine_for_one_row(inputs: tf.Tensor, kernel: tf.Variable, bias: tf.Variable) -> tf.Tensor:
    """LiteRT would pack a large kernel anew for every product, which takes longer than this."""
    return tf.reduce_sum(tf.reshape(inputs, (-1, 1)) * kernel, axis=0, keepdims=True) + bias


def _product(left: tf.Tensor, right: tf.Tensor) -> tf.Tensor:
    """A narrow product is written out, so that it fuses with the operations around it."""
    if left.shape[1] > NARROW:
        return left @ right
    return tf.add_n([left[:, i : i + 1] * right[i : i + 1] for i in range(left.shape[1])])


def _transposed_product(left: tf.Tensor, right: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns left^T right, and the sum of the rows of `right`.

    XLA's fast kernel takes no transposed left operand. The row of ones keeps the transpose from
    being folded into the product.
    """
    result = tf.concat([tf.transpose(left), tf.ones((1, left.shape[0]))], axis=0) @ right
    return result[:-1], result[-1]


@tf.custom_gradient
def affine_for_training(
    inputs: tf.Tensor, kernel: tf.Tensor, bias: tf.Tensor
) -> tuple[tf.Tensor, Callable[..., Any]]:
    """`inputs @ kernel + bias`, with a gradient that keeps to XLA's fast kernel."""

    def gradient(d_outputs: tf.Tensor) -> tuple[tf.Tensor, ...]:
        d_inputs = _product(d_outputs, tf.transpose(kernel))
        if inputs.shape[1] <= d_outputs.shape[1]:  # The narrower one is transposed.
            return d_inputs, *_transposed_product(inputs, d_outputs)
        d_kernel = tf.transpose(_transposed_product(d_outputs, inputs)[0])
        return d_inputs, d_kernel, tf.reduce_sum(d_outputs, axis=0)

    return _product(inputs, kernel) + bias, gradient
