"""Replayed windows as N transitions, so that a loss reads the same with and without memory."""

from typing import Any

import tensorflow as tf

from tfagents_lite.agents.burst import merge_axes
from tfagents_lite.data.padding import WindowShape
from tfagents_lite.losses.returns import n_step_return
from tfagents_lite.networks.inputs import Reader
from tfagents_lite.networks.torso import Features, Torso


class Transitions:
    """Takes one update's arrays of `data.padding.windows`. Its own are [N] or [N, ...].

    `reward` is the sum over n steps, and `discount` the weight of the value after those.
    """

    def __init__(
        self,
        frames: list[tf.Tensor],
        arrays: dict[str, tf.Tensor],
        shape: WindowShape,
        discount: float,
        read: Reader,
    ) -> None:
        self._frames, self._shape, self._read = frames, shape, read
        self._restart = arrays.get("restart")
        reward, weight, self._steps = n_step_return(
            arrays["reward"], arrays["terminated"], arrays["real"], discount, shape.n_step
        )
        self.reward, self.discount = merge_axes(reward), merge_axes(weight)
        self.action = merge_axes(arrays["action"])
        self.real = merge_axes(arrays["real"][: shape.length])
        self.importance = (
            tf.tile(arrays["importance"], [shape.length]) if "importance" in arrays else 1.0
        )
        self.noise = arrays.get("noise")
        self.frames = self._between(shape.burn_in, shape.burn_in + shape.length)

    def _between(self, start: int, stop: int | None) -> list[tf.Tensor]:
        return [merge_axes(column[start:stop]) for column in self._frames]

    def features(self, torso: Torso, training: bool = False) -> tuple[Features, Features]:
        """Returns the features of each step, and of the frame that it bootstraps from.

        Training mode would let padding into BatchNorm, so it applies only without memory.
        """
        if self._restart is None:
            later = torso(self._read(self._between(1, None)))[0]
            return torso(self._read(self.frames), training=training)[0], later
        burn_in, length = self._shape.burn_in, self._shape.length
        carry: Any = None
        if burn_in:
            _, carry = torso(self._read(self._between(0, burn_in), self._restart[:burn_in]))
            carry = [tf.stop_gradient(state) for state in carry]
        unrolled, _ = torso(
            self._read(self._between(burn_in, None), self._restart[burn_in:]), carry
        )
        windows = self._restart.shape[1]
        ahead = tf.range(length * windows) + windows * tf.cast(merge_axes(self._steps), tf.int32)
        now = unrolled.map(lambda values: values[: length * windows])
        return now, unrolled.map(lambda values: tf.gather(values, ahead))

    def priorities(self, errors: tf.Tensor) -> tf.Tensor:
        """Mixes the largest and the mean error of each window (Kapturowski et al. 2019)."""
        if self._shape.length == 1:
            return errors
        real, errors = (tf.reshape(x, (self._shape.length, -1)) for x in (self.real, errors))
        mean = tf.reduce_sum(errors * real, axis=0) / tf.reduce_sum(real, axis=0)
        return 0.9 * tf.reduce_max(errors * real, axis=0) + 0.1 * mean
