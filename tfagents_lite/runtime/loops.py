"""Many gradient steps in one compiled loop."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf


def repeat(
    step: Callable[[Any], dict[str, tf.Tensor]],
    most: int,
    count: tf.Tensor | None = None,
) -> dict[str, tf.Tensor]:
    """Calls `step(i)` for i below `count`, or until its "stop" is not 0, but at most `most` times.

    Returns the results stacked, [most, ...], with zeros for the steps not taken.
    """
    if most == 1 and count is None:
        return {name: value[None] for name, value in step(0).items()}
    shapes: dict[str, tf.TensorShape] = {}

    def body(i: tf.Tensor, _: tf.Tensor, rows: tf.TensorArray) -> tuple[Any, ...]:
        result = step(i)
        shapes.update({name: value.shape for name, value in result.items()})
        row = tf.concat([tf.reshape(value, [-1]) for value in result.values()], axis=0)
        return (
            i + 1,
            result["stop"] > 0 if "stop" in result else tf.constant(False),
            rows.write(i, row),
        )

    end = most if count is None else count
    start = (0, False, tf.TensorArray(tf.float32, size=most))
    _, _, written = tf.while_loop(lambda i, stopped, _: (i < end) & ~stopped, body, start)
    rows = written.stack()
    sizes = [shape.num_elements() for shape in shapes.values()]
    parts = tf.split(tf.reshape(rows, (most, sum(sizes))), sizes, axis=1)
    return {name: tf.reshape(part, (most, *shapes[name])) for name, part in zip(shapes, parts)}


def merge_axes(values: tf.Tensor) -> tf.Tensor:
    """Maps [A, B, ...] to [A * B, ...]."""
    return tf.reshape(values, (values.shape[0] * values.shape[1], *values.shape[2:]))
